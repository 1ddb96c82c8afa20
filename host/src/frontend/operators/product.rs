//! Matrix products.

use super::arithmetic::scaled;
use super::call::Call;
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Epilogue, Op, Value};
use crate::tensor::PerAxis;

pub(super) const OPERATORS: &[Definition] = &[define("Gemm", gemm), define("MatMul", matmul)];

fn matmul(c: &mut Call<'_>) -> Result<Value> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    product(c, a, b, false)
}

fn product(c: &mut Call<'_>, a: Value, b: Value, transposed_rhs: bool) -> Result<Value> {
    let matmul = Op::MatMul { transposed_rhs, epilogue: Epilogue::default() };
    with_matrices(c, a, b, |c, a, b| c.apply(matmul, &[a, b]))
}

/// Applies `multiply`, which takes stacks of matrices, to operands that may be vectors.
pub fn with_matrices(
    c: &mut Call<'_>,
    a: Value,
    b: Value,
    multiply: impl FnOnce(&mut Call<'_>, Value, Value) -> Result<Value>,
) -> Result<Value> {
    if c.rank(a) > 1 && c.rank(b) > 1 {
        return multiply(c, a, b);
    }
    let (a_shape, b_shape) = (c.shape(a), c.shape(b));
    ensure!(!a_shape.is_empty() && !b_shape.is_empty(), "a scalar is not a matrix");
    // A vector is a matrix with one row on the left, or one column on the right, which the result loses.
    let a = if let [len] = a_shape[..] { c.reshape(a, [1, len])? } else { a };
    let b = if let [len] = b_shape[..] { c.reshape(b, [len, 1])? } else { b };
    let result = multiply(c, a, b)?;
    let mut shape = c.shape(result);
    if a_shape.len() == 1 {
        shape.remove(shape.len() - 2);
    }
    if b_shape.len() == 1 {
        shape.pop();
    }
    c.reshape(result, shape)
}

fn gemm(c: &mut Call<'_>) -> Result<Value> {
    // Before opset 7 the addend was broadcast only on request.
    c.attribute::<i64>("broadcast")?;
    let (mut a, b) = (c.input(0)?, c.input(1)?);
    if let [len] = c.shape(a)[..] {
        a = c.reshape(a, [1, len])?;
    }
    let mut order: PerAxis<_> = (0..c.rank(a)).collect();
    let are_matrices = c.rank(b) == 2 && (order.len() == 2 || c.opset() >= 29);
    ensure!(are_matrices, "{:?} and {:?} are not both matrices", c.shape(a), c.shape(b));
    if let (true, [.., rows, columns]) = (c.flag("transA", false)?, &mut order[..]) {
        std::mem::swap(rows, columns);
        a = c.transpose(a, order)?;
    }
    let transposed_rhs = c.flag("transB", false)?;
    let alpha = c.attribute_or("alpha", 1.0)?;
    let beta = c.attribute_or("beta", 1.0)?;
    let result = product(c, a, b, transposed_rhs)?;
    let result = scaled(c, result, alpha)?;
    let Some(addend) = c.optional(2).filter(|_| beta != 0.0) else { return Ok(result) };
    let addend = scaled(c, addend, beta)?;
    let sum = c.binary(Binary::Add, result, addend)?;
    ensure!(
        c.shape(sum) == c.shape(result),
        "{:?} does not broadcast to {:?}",
        c.shape(addend),
        c.shape(result)
    );
    Ok(sum)
}
