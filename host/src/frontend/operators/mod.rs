//! The ONNX operators, each spelt out in primitives.

mod arithmetic;
mod attribute;
mod call;
mod einsum;
mod indexing;
mod movement;
mod normalization;
mod reduction;
mod resize;
mod spatial;

use std::ops::RangeInclusive;

pub use attribute::Attribute;
pub(crate) use attribute::{AttributeReader, AttributeType};
pub(crate) use call::{Call, Dialect, Operator};
pub(crate) use indexing::element_tuples;

use crate::error::Result;
use crate::ir::{Binary, Reduction, RowOp, Unary, Value};

/// The versions of the default operator set that the definitions follow.
pub(crate) const OPSETS: RangeInclusive<i64> = 7..=29;

/// Emits an operator's primitives, and returns its first output.
pub(crate) type Definition = fn(&mut Call<'_>) -> Result<Value>;

pub(crate) fn find(op_type: &str) -> Option<Definition> {
    OPERATORS.binary_search_by_key(&op_type, |&(name, _)| name).ok().map(|at| OPERATORS[at].1)
}

/// Whether the operator meant the same before the first of [`OPSETS`].
pub(crate) fn is_same_in_older_opsets(op_type: &str) -> bool {
    matches!(op_type, "Constant" | "GlobalAveragePool" | "GlobalMaxPool" | "Identity" | "Not")
}

/// The names of the ONNX operators that Anabranch runs, in alphabetical order.
pub fn operators() -> impl Iterator<Item = &'static str> {
    OPERATORS.iter().map(|&(name, _)| name)
}

/// Sorted by name.
const OPERATORS: &[(&str, Definition)] = &[
    ("Abs", arithmetic::abs),
    ("Add", |c| arithmetic::binary(c, Binary::Add)),
    ("And", |c| arithmetic::logical(c, Binary::Min)),
    ("ArgMax", |c| reduction::arg_extreme(c, true)),
    ("ArgMin", |c| reduction::arg_extreme(c, false)),
    ("AveragePool", spatial::average_pool),
    ("BatchNormalization", normalization::batch),
    ("Cast", arithmetic::cast),
    ("CastLike", arithmetic::cast_like),
    ("Ceil", |c| arithmetic::unary(c, Unary::Ceil)),
    ("Clip", arithmetic::clip),
    ("Concat", movement::concat),
    ("Constant", movement::constant),
    ("ConstantOfShape", movement::constant_of_shape),
    ("Conv", spatial::conv),
    ("ConvTranspose", spatial::conv_transpose),
    ("Cos", |c| arithmetic::unary(c, Unary::Cos)),
    ("CumSum", reduction::cum_sum),
    ("DepthToSpace", movement::depth_to_space),
    ("Div", |c| arithmetic::binary(c, Binary::Div)),
    ("Dropout", normalization::dropout),
    ("Einsum", einsum::einsum),
    ("Elu", |c| c.attribute_or("alpha", 1.0).and_then(|alpha| arithmetic::unary(c, Unary::Elu { alpha }))),
    ("Equal", |c| arithmetic::binary(c, Binary::Equal)),
    ("Erf", arithmetic::erf),
    ("Exp", |c| arithmetic::unary(c, Unary::Exp)),
    ("Expand", movement::expand),
    ("Flatten", movement::flatten),
    ("Floor", |c| arithmetic::unary(c, Unary::Floor)),
    ("Gather", indexing::gather),
    ("GatherElements", indexing::gather_elements),
    ("GatherND", indexing::gather_nd),
    ("Gelu", arithmetic::gelu),
    ("Gemm", arithmetic::gemm),
    ("GlobalAveragePool", |c| reduction::global_pool(c, Reduction::Mean)),
    ("GlobalMaxPool", |c| reduction::global_pool(c, Reduction::Max)),
    ("Greater", |c| arithmetic::swapped(c, Binary::Less)),
    ("GreaterOrEqual", |c| arithmetic::swapped(c, Binary::LessOrEqual)),
    ("GroupNormalization", normalization::group),
    ("HardSigmoid", arithmetic::hard_sigmoid),
    ("HardSwish", |c| arithmetic::unary(c, Unary::HardSwish)),
    ("Identity", |c| c.input(0)),
    ("InstanceNormalization", normalization::instance),
    ("IsInf", arithmetic::is_inf),
    ("IsNaN", |c| c.input(0).and_then(|x| c.binary(Binary::NotEqual, x, x))),
    ("LRN", normalization::local_response),
    ("LayerNormalization", normalization::layer),
    ("LeakyRelu", |c| {
        c.attribute_or("alpha", 0.01).and_then(|alpha| arithmetic::unary(c, Unary::LeakyRelu { alpha }))
    }),
    ("Less", |c| arithmetic::binary(c, Binary::Less)),
    ("LessOrEqual", |c| arithmetic::binary(c, Binary::LessOrEqual)),
    ("Log", |c| arithmetic::unary(c, Unary::Log)),
    ("LogSoftmax", |c| normalization::softmax(c, RowOp::LogSoftmax)),
    ("MatMul", arithmetic::matmul),
    ("Max", |c| arithmetic::variadic(c, Binary::Max)),
    ("MaxPool", spatial::max_pool),
    ("Min", |c| arithmetic::variadic(c, Binary::Min)),
    ("Mish", arithmetic::mish),
    ("Mod", arithmetic::modulo),
    ("Mul", |c| arithmetic::binary(c, Binary::Mul)),
    ("Neg", arithmetic::neg),
    ("Not", arithmetic::not),
    ("Or", |c| arithmetic::logical(c, Binary::Max)),
    ("PRelu", arithmetic::prelu),
    ("Pad", indexing::pad),
    ("Pow", arithmetic::pow),
    ("RMSNormalization", normalization::root_mean_square),
    ("Range", movement::range),
    ("Reciprocal", |c| arithmetic::unary(c, Unary::Reciprocal)),
    ("ReduceL1", reduction::reduce_l1),
    ("ReduceL2", reduction::reduce_l2),
    ("ReduceMax", |c| reduction::reduce(c, Reduction::Max)),
    ("ReduceMean", |c| reduction::reduce(c, Reduction::Mean)),
    ("ReduceMin", |c| reduction::reduce(c, Reduction::Min)),
    ("ReduceProd", |c| reduction::reduce(c, Reduction::Product)),
    ("ReduceSum", |c| reduction::reduce(c, Reduction::Sum)),
    ("Relu", arithmetic::relu),
    ("Reshape", movement::reshape),
    ("Resize", resize::resize),
    ("Round", |c| arithmetic::unary(c, Unary::Round)),
    ("ScatterElements", indexing::scatter_elements),
    ("ScatterND", indexing::scatter_nd),
    ("Selu", arithmetic::selu),
    ("Shape", movement::shape),
    ("Sigmoid", |c| arithmetic::unary(c, Unary::Sigmoid)),
    ("Sign", arithmetic::sign),
    ("Sin", |c| arithmetic::unary(c, Unary::Sin)),
    ("Size", movement::size),
    ("Slice", indexing::slice),
    ("Softmax", |c| normalization::softmax(c, RowOp::Softmax)),
    ("Softplus", |c| arithmetic::unary(c, Unary::Softplus)),
    ("Split", indexing::split),
    ("Sqrt", |c| arithmetic::unary(c, Unary::Sqrt)),
    ("Squeeze", movement::squeeze),
    ("Sub", |c| arithmetic::binary(c, Binary::Sub)),
    ("Sum", |c| arithmetic::variadic(c, Binary::Add)),
    ("Tanh", |c| arithmetic::unary(c, Unary::Tanh)),
    ("Tile", movement::tile),
    ("Transpose", movement::transpose),
    ("Trilu", indexing::trilu),
    ("Unsqueeze", movement::unsqueeze),
    ("Upsample", resize::resize),
    ("Where", arithmetic::select),
    ("Xor", |c| arithmetic::logical(c, Binary::NotEqual)),
];

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_sorted() {
        assert!(super::operators().is_sorted());
    }
}
