//! Gradients of matrix products.

use super::{Backward, unbroadcast};
use crate::error::Result;
use crate::ir::{Emitter, Epilogue, Op, Value};

pub fn matmul(e: &mut Emitter<'_>, transposed_rhs: bool, back: Backward<'_>) -> Result<Value> {
    let (a, b) = (back.inputs[0], back.inputs[1]);
    if back.position == 0 {
        let op = Op::MatMul { transposed_rhs: !transposed_rhs, epilogue: Epilogue::default() };
        return e.apply(op, &[back.gradient, b]).and_then(|all| unbroadcast(e, all, a));
    }
    // With the factors in this order, the result lies as `b` does.
    let (left, right) = if transposed_rhs { (back.gradient, a) } else { (a, back.gradient) };
    let shape = e.shape(b);
    if shape[..shape.len() - 2].iter().any(|&dim| dim != 1) {
        return over_rows(e, left, right).and_then(|all| unbroadcast(e, all, b));
    }
    // Against a single matrix a stack is only more rows, which the product then sums over.
    let [left, right] = [left, right].map(|stack| {
        let shape = e.shape(stack);
        e.reshape(stack, [shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1]])
    });
    over_rows(e, left?, right?).and_then(|sum| e.reshape(sum, shape))
}

/// The transpose of each matrix of `left`, times that of `right`.
pub fn over_rows(e: &mut Emitter<'_>, left: Value, right: Value) -> Result<Value> {
    let rank = e.rank(left);
    let left = e.transpose(left, (0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())?;
    e.apply(Op::MatMul { transposed_rhs: false, epilogue: Epilogue::default() }, &[left, right])
}
