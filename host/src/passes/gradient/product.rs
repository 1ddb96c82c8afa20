//! Gradients of matrix products.

use super::{Backward, unbroadcast};
use crate::error::Result;
use crate::frontend::operators::Call;
use crate::ir::{Epilogue, Op, Value};

pub fn matmul(c: &mut Call<'_>, transposed_rhs: bool, step: Backward<'_>) -> Result<Value> {
    let (a, b) = (step.inputs[0], step.inputs[1]);
    if step.position == 0 {
        let op = Op::MatMul { transposed_rhs: !transposed_rhs, epilogue: Epilogue::default() };
        return c.graph.apply(op, &[step.gradient, b]).and_then(|all| unbroadcast(c, all, a));
    }
    // With the factors in this order, the result lies as `b` does.
    let (left, right) = if transposed_rhs { (step.gradient, a) } else { (a, step.gradient) };
    let shape = c.shape(b);
    if shape[..shape.len() - 2].iter().any(|&dim| dim != 1) {
        return over_rows(c, left, right).and_then(|all| unbroadcast(c, all, b));
    }
    // Against a single matrix a stack is only more rows, which the product then sums over.
    let [left, right] = [left, right].map(|stack| {
        let shape = c.shape(stack);
        c.reshape(stack, [shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1]])
    });
    over_rows(c, left?, right?).and_then(|sum| c.reshape(sum, shape))
}

/// The transpose of each matrix of `left`, times that of `right`.
pub fn over_rows(c: &mut Call<'_>, left: Value, right: Value) -> Result<Value> {
    let rank = c.shape(left).len();
    let left = c.transpose(left, (0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())?;
    c.graph.apply(Op::MatMul { transposed_rhs: false, epilogue: Epilogue::default() }, &[left, right])
}
