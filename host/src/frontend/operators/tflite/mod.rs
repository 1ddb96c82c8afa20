//! TFLite's operators, each spelt out in primitives. Those of int8 give the bits of TFLite Micro.

mod activation;
mod arithmetic;
mod layer;
mod movement;
mod products;
mod windows;

use layer::Layer;

use super::definition::{Definition, define};

const DOMAIN: &str = "tflite.";

macro_rules! builtin {
    ($name:literal, $emit:expr) => {
        define(concat!("tflite.", $name), |call| Layer::emit(call, $emit))
    };
}

/// Only the importer writes these, and no ONNX model may name them.
const OPERATORS: &[Definition] = &[
    builtin!("ADD", arithmetic::add),
    builtin!("AVERAGE_POOL_2D", windows::average_pool),
    builtin!("CONCATENATION", movement::concatenation),
    builtin!("CONV_2D", products::conv).settings(&[2]),
    builtin!("DEPTHWISE_CONV_2D", products::depthwise_conv).settings(&[2]),
    builtin!("DEQUANTIZE", arithmetic::dequantize),
    builtin!("EXPAND_DIMS", movement::reshape),
    builtin!("FULLY_CONNECTED", products::fully_connected).settings(&[2]),
    builtin!("HARD_SWISH", activation::hard_swish),
    builtin!("LEAKY_RELU", activation::leaky_relu),
    builtin!("LOGISTIC", activation::logistic),
    builtin!("MAX_POOL_2D", windows::max_pool),
    builtin!("MEAN", windows::mean).settings(&[1]),
    builtin!("MUL", arithmetic::mul),
    builtin!("PACK", movement::pack),
    builtin!("PAD", movement::pad).settings(&[1]),
    builtin!("PADV2", movement::pad).settings(&[1]),
    builtin!("QUANTIZE", arithmetic::quantize),
    builtin!("REDUCE_MAX", windows::reduce_max).settings(&[1]),
    builtin!("RELU", |c, layer| activation::relu(c, layer, layer::RELU)),
    builtin!("RELU6", activation::relu6),
    builtin!("RELU_0_TO_1", |c, layer| activation::relu(c, layer, [0.0, 1.0])),
    builtin!("RELU_N1_TO_1", |c, layer| activation::relu(c, layer, layer::RELU_N1_TO_1)),
    builtin!("RESHAPE", movement::reshape),
    builtin!("RESIZE_NEAREST_NEIGHBOR", movement::resize_nearest).settings(&[1]),
    builtin!("SOFTMAX", activation::softmax),
    builtin!("SQUEEZE", movement::reshape),
    builtin!("STRIDED_SLICE", movement::strided_slice).settings(&[1, 2, 3]),
    builtin!("SUB", arithmetic::sub),
    builtin!("TANH", activation::tanh),
    builtin!("TRANSPOSE", movement::transpose).settings(&[1]),
];

/// A node's name for TFLite's operator.
pub(crate) fn op_type(operator: &str) -> String {
    format!("{DOMAIN}{operator}")
}

pub(crate) fn find(op_type: &str) -> Option<&'static Definition> {
    OPERATORS.iter().find(|definition| definition.name == op_type)
}

/// Whether TFLite's operator has weights as its second input.
pub(crate) fn has_weights(operator: &str) -> bool {
    matches!(operator, "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED")
}

impl crate::frontend::Model {
    pub(crate) fn is_tflite(&self) -> bool {
        self.nodes.iter().any(|node| node.custom.is_none() && node.op_type.starts_with(DOMAIN))
    }
}
