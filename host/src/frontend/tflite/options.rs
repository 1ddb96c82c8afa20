//! Reads an operator's options as attributes, under their names in TFLite's schema.

use Field::{Byte, Dilation, Float, Int};

use super::flatbuffer::Table;
use crate::error::Result;
use crate::frontend::operators::Attribute;

#[derive(Clone, Copy)]
enum Field {
    /// An enum or a bool.
    Byte,
    Int,
    /// An integer whose default is 1.
    Dilation,
    Float,
}

/// The slot, the name and the type of each option that is read.
type Fields = &'static [(usize, &'static str, Field)];

const ACTIVATION: &str = "fused_activation_function";

const CONV: Fields = &[
    (0, "padding", Byte),
    (1, "stride_w", Int),
    (2, "stride_h", Int),
    (3, ACTIVATION, Byte),
    (4, "dilation_w_factor", Dilation),
    (5, "dilation_h_factor", Dilation),
];

const DEPTHWISE_CONV: Fields = &[
    (0, "padding", Byte),
    (1, "stride_w", Int),
    (2, "stride_h", Int),
    (4, ACTIVATION, Byte),
    (5, "dilation_w_factor", Dilation),
    (6, "dilation_h_factor", Dilation),
];

const POOL: Fields = &[
    (0, "padding", Byte),
    (1, "stride_w", Int),
    (2, "stride_h", Int),
    (3, "filter_width", Int),
    (4, "filter_height", Int),
    (5, ACTIVATION, Byte),
];

const STRIDED_SLICE: Fields = &[
    (0, "begin_mask", Int),
    (1, "end_mask", Int),
    (2, "ellipsis_mask", Int),
    (3, "new_axis_mask", Int),
    (4, "shrink_axis_mask", Int),
    (5, "offset", Byte),
];

/// The number of the operator's table in the union of options, and its fields. Those that the tensors' shapes tell are
/// left out: a depth multiplier, `keep_dims`, `keep_num_dims`, a new shape and the axes to squeeze.
fn layout(operator: &str) -> (u8, Fields) {
    match operator {
        "CONV_2D" => (1, CONV),
        "DEPTHWISE_CONV_2D" => (2, DEPTHWISE_CONV),
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" => (5, POOL),
        "FULLY_CONNECTED" => (8, &[(0, ACTIVATION, Byte), (1, "weights_format", Byte)]),
        "SOFTMAX" => (9, &[(0, "beta", Float)]),
        "CONCATENATION" => (10, &[(0, "axis", Int), (1, ACTIVATION, Byte)]),
        "ADD" => (11, &[(0, ACTIVATION, Byte)]),
        "MUL" => (21, &[(0, ACTIVATION, Byte)]),
        "SUB" => (28, &[(0, ACTIVATION, Byte)]),
        "STRIDED_SLICE" => (32, STRIDED_SLICE),
        "PACK" => (59, &[(1, "axis", Int)]),
        "RESIZE_NEAREST_NEIGHBOR" => (74, &[(0, "align_corners", Byte)]),
        "LEAKY_RELU" => (75, &[(0, "alpha", Float)]),
        _ => (0, &[]),
    }
}

/// As in TFLite, a table that is absent or of another kind leaves every option at its default.
pub fn read(name: &str, operator: Table<'_>) -> Result<Vec<(String, Attribute)>> {
    let (kind, fields) = layout(name);
    let table = if operator.get::<u8>(3)? == kind { operator.table(4, "BuiltinOptions")? } else { None };
    let read = |&(slot, name, field): &(usize, &str, Field)| {
        let value = match (field, table) {
            (Byte, Some(table)) => Attribute::Int(table.get::<i8>(slot)?.into()),
            (Int, Some(table)) => Attribute::Int(table.get::<i32>(slot)?.into()),
            (Dilation, Some(table)) => Attribute::Int(table.optional::<i32>(slot)?.unwrap_or(1).into()),
            (Float, Some(table)) => Attribute::Float(table.get(slot)?),
            (Byte | Int, None) => Attribute::Int(0),
            (Dilation, None) => Attribute::Int(1),
            (Float, None) => Attribute::Float(0.0),
        };
        Ok((name.to_owned(), value))
    };
    fields.iter().map(read).collect()
}
