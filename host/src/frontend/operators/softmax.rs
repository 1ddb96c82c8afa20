//! Operators that weigh the elements along an axis against each other.

use super::call::Call;
use super::definition::{Definition, define};
use super::movement::as_matrix;
use super::normalization::on_rows;
use super::one_hot::one_hot_mask;
use crate::error::Result;
use crate::ir::{Op, Reduction, RowOp, Value};

pub(super) const OPERATORS: &[Definition] = &[
    define("Hardmax", hardmax),
    define("LogSoftmax", |c| softmax(c, RowOp::LogSoftmax)),
    define("Softmax", |c| softmax(c, RowOp::Softmax)),
];

/// Before opset 13, all the axes from the stated one on were taken as one.
fn softmax(c: &mut Call<'_>, op: RowOp) -> Result<Value> {
    let x = c.input(0)?;
    if c.opset() >= 13 {
        let axis = c.axis(x, -1)?;
        return c.along_axis(Op::Row(op), x, axis);
    }
    let axis = c.axis(x, 1)?;
    on_rows(c, op, x, axis, &[])
}

fn hardmax(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let (shape, is_old) = (c.shape(x), c.opset() < 13);
    let axis = c.axis(x, if is_old { 1 } else { -1 })?;
    if shape.contains(&0) {
        return Ok(x);
    }
    let (rows, axis) = if is_old { (c.reshape(x, as_matrix(&shape, axis))?, 1) } else { (x, axis) };
    let places =
        c.apply(Op::Reduce { reduction: Reduction::Index { largest: true, last: false }, axis }, &[rows])?;
    let is_largest = one_hot_mask(c, places, axis, c.shape(rows)[axis])?;
    c.cast(is_largest, c.dtype(x)).and_then(|ones| c.reshape(ones, shape))
}
