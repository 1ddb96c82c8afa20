//! The ONNX operators, each spelt out in primitives. Each module lists its own.

mod arithmetic;
mod attribute;
mod bitwise;
mod call;
mod contrib;
mod definition;
mod einsum;
mod indexing;
pub(crate) mod internal;
mod movement;
mod normalization;
mod quantized;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod search;
mod signal;
mod spatial;
mod transformer;
mod trigonometry;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub use attribute::Attribute;
pub(crate) use attribute::{AttributeReader, AttributeType};
pub(crate) use call::{Call, Dialect, Operator};
pub(crate) use definition::Definition;
pub(crate) use indexing::element_tuples;

/// The versions of the default operator set that the definitions follow.
pub(crate) const OPSETS: RangeInclusive<i64> = 7..=29;

const GROUPS: &[&[Definition]] = &[
    arithmetic::OPERATORS,
    bitwise::OPERATORS,
    contrib::OPERATORS,
    einsum::OPERATORS,
    indexing::OPERATORS,
    movement::OPERATORS,
    normalization::OPERATORS,
    quantized::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    search::OPERATORS,
    signal::OPERATORS,
    spatial::OPERATORS,
    transformer::OPERATORS,
    trigonometry::OPERATORS,
];

static BY_NAME: LazyLock<BTreeMap<&str, &Definition>> = LazyLock::new(|| {
    GROUPS.iter().copied().flatten().map(|definition| (definition.name, definition)).collect()
});

pub(crate) fn find(op_type: &str) -> Option<&'static Definition> {
    BY_NAME.get(op_type).copied().or_else(|| internal::OPERATORS.iter().find(|own| own.name == op_type))
}

/// Whether a model may name the operator.
pub(crate) fn is_supported(op_type: &str) -> bool {
    BY_NAME.contains_key(op_type)
}

/// Whether the operator meant the same before the first of [`OPSETS`].
pub(crate) fn is_same_in_older_opsets(op_type: &str) -> bool {
    matches!(op_type, "Constant" | "GlobalAveragePool" | "GlobalMaxPool" | "Identity" | "Not")
}

/// The names of the ONNX operators that Anabranch runs, in alphabetical order.
pub fn operators() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied()
}

#[test]
fn no_operator_is_defined_twice() {
    assert_eq!(BY_NAME.len(), GROUPS.iter().map(|group| group.len()).sum::<usize>());
}
