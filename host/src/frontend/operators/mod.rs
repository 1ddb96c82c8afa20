//! The ONNX operators, each spelt out in primitives. Each module lists its own.

mod activation;
mod arithmetic;
mod attribute;
mod batch_normalization;
mod bitwise;
mod blocks;
mod call;
mod cast;
mod constants;
mod contrib;
mod control;
mod definition;
mod einsum;
mod indexing;
mod integer_products;
pub(crate) mod internal;
mod logic;
mod losses;
mod matrix;
mod movement;
mod ngrams;
mod normalization;
mod one_hot;
mod pooling;
mod product;
mod promotion;
mod qlinear;
mod quantized;
mod quantized_layers;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod search;
mod signal;
mod slicing;
mod softmax;
mod spatial;
pub(crate) mod tflite;
mod transformer;
mod trigonometry;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub use attribute::Attribute;
pub(crate) use attribute::{AttributeReader, AttributeType};
pub(crate) use call::{Call, Dialect, Operator, axis_in};
pub(crate) use definition::{Definition, Half};
pub(crate) use indexing::element_tuples;

/// The versions of the default operator set that the definitions follow.
pub(crate) const OPSETS: RangeInclusive<i64> = 1..=29;

const GROUPS: &[&[Definition]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    batch_normalization::OPERATORS,
    bitwise::OPERATORS,
    blocks::OPERATORS,
    cast::OPERATORS,
    constants::OPERATORS,
    contrib::OPERATORS,
    control::OPERATORS,
    einsum::OPERATORS,
    indexing::OPERATORS,
    integer_products::OPERATORS,
    logic::OPERATORS,
    losses::OPERATORS,
    matrix::OPERATORS,
    movement::OPERATORS,
    ngrams::OPERATORS,
    normalization::OPERATORS,
    one_hot::OPERATORS,
    pooling::OPERATORS,
    product::OPERATORS,
    qlinear::OPERATORS,
    quantized::OPERATORS,
    quantized_layers::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    sampling::OPERATORS,
    search::OPERATORS,
    signal::OPERATORS,
    slicing::OPERATORS,
    softmax::OPERATORS,
    spatial::OPERATORS,
    transformer::OPERATORS,
    trigonometry::OPERATORS,
];

static BY_NAME: LazyLock<BTreeMap<&str, &Definition>> = LazyLock::new(|| {
    GROUPS.iter().copied().flatten().map(|definition| (definition.name, definition)).collect()
});

pub(crate) fn find(op_type: &str) -> Option<&'static Definition> {
    let internal = || internal::OPERATORS.iter().find(|own| own.name == op_type);
    BY_NAME.get(op_type).copied().or_else(internal).or_else(|| tflite::find(op_type))
}

/// Whether a model may name the operator.
pub(crate) fn is_supported(op_type: &str) -> bool {
    BY_NAME.contains_key(op_type)
}

/// The names of the ONNX operators that Anabranch runs, in alphabetical order.
pub fn operators() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied()
}

#[test]
fn no_operator_is_defined_twice() {
    assert_eq!(BY_NAME.len(), GROUPS.iter().map(|group| group.len()).sum::<usize>());
}
