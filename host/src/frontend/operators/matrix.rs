//! Determinants and inverses.

use super::call::Call;
use super::definition::{Definition, define};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Op, Reduction, Value};
use crate::tensor::Span;

pub(super) const OPERATORS: &[Definition] = &[define("Det", det), define("com.microsoft.Inverse", inverse)];

fn det(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let matrices = square_matrices(c, x)?;
    let triangular = c.apply(Op::Eliminate, &[matrices])?;
    let pivots = diagonals(c, triangular)?;
    let products = c.apply(Op::Reduce { reduction: Reduction::Product, axis: 1 }, &[pivots])?;
    c.reshape(products, &c.shape(x)[..c.rank(x) - 2])
}

fn inverse(c: &mut Call<'_>) -> Result<Value> {
    let x = c.input(0)?;
    let matrices = square_matrices(c, x)?;
    let (shape, len) = (c.shape(matrices), c.shape(matrices)[1]);
    let identity = c.table([len, len], |number| number % (len + 1) == 0)?;
    let identity = c.cast(identity, c.dtype(x))?;
    let identity = c.expand(identity, shape)?;
    let system = c.apply(Op::Concat { axis: 2 }, &[matrices, identity])?;
    let solved = c.apply(Op::Eliminate, &[system])?;
    let (pivots, scaled) = (diagonals(c, solved)?, c.slice(solved, 2, len..2 * len)?);
    let inverses = c.binary(Binary::Div, scaled, pivots)?;
    c.reshape(inverses, c.shape(x))
}

/// `x` with one axis for its batch.
fn square_matrices(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let shape = c.shape(x);
    ensure!(matches!(shape[..], [.., rows, columns] if rows == columns), "the input {shape:?} is not square");
    let (batch, matrix) = shape.split_at(shape.len() - 2);
    c.reshape(x, [batch.iter().product(), matrix[0], matrix[1]])
}

/// As `[batch, rows, 1]`.
fn diagonals(c: &mut Call<'_>, matrices: Value) -> Result<Value> {
    let shape = c.shape(matrices);
    let elements = c.reshape(matrices, [shape[0], shape[1] * shape[2], 1])?;
    c.slice(elements, 1, Span { start: 0, step: shape[2] as isize + 1, len: shape[1] })
}
