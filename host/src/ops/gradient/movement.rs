//! Gradients of operators that move elements: each goes back to where it came from.

use super::{Backward, unbroadcast, zeros};
use crate::error::Result;
use crate::ops::catalog::{Call, Value, element_tuples};
use crate::ops::{Binary, Op, View};
use crate::tensor::{Span, inverse};

pub fn view(c: &mut Call<'_>, view: &View, step: Backward<'_>) -> Result<Value> {
    let mut shape = c.shape(step.input());
    match *view {
        View::Reshape(_) => c.reshape(step.gradient, shape),
        View::Transpose(ref order) => c.transpose(step.gradient, inverse(order)),
        View::Expand(_) => unbroadcast(c, step.gradient, step.input()),
        View::Slice { axis, span: Span { start, step: 1, len } } => {
            let [before, after] = [start, shape[axis] - start - len].map(|margin| {
                shape[axis] = margin;
                zeros(c, &shape)
            });
            c.graph.apply(Op::Concat { axis }, &[before?, step.gradient, after?])
        }
        View::Slice { axis, span } => {
            let indices = c.table([span.len], |at| span.start as i64 + at as i64 * span.step as i64)?;
            ungather(c, &shape, axis, indices, step.gradient)
        }
    }
}

pub fn concat(c: &mut Call<'_>, axis: usize, step: Backward<'_>) -> Result<Value> {
    let start: usize = step.inputs[..step.position].iter().map(|&part| c.shape(part)[axis]).sum();
    c.slice(step.gradient, axis, start..start + c.shape(step.input())[axis])
}

pub fn gather(c: &mut Call<'_>, axis: usize, step: Backward<'_>) -> Result<Value> {
    ungather(c, &c.shape(step.input()), axis, step.inputs[1], step.gradient)
}

pub fn interpolate(c: &mut Call<'_>, axis: usize, step: Backward<'_>) -> Result<Value> {
    let (shape, table) = (c.shape(step.input()), c.shape(step.inputs[1]));
    let inner = shape[axis + 1..].iter().product();
    let gradient = c.reshape(step.gradient, [shape[..axis].iter().product(), table[0], 1, inner])?;
    let weights = c.reshape(step.inputs[2], [table[0], table[1], 1])?;
    let shares = c.binary(Binary::Mul, gradient, weights)?;
    ungather(c, &shape, axis, step.inputs[1], shares)
}

/// The transpose of gathering `indices` along `axis` of data of `shape`.
fn ungather(
    c: &mut Call<'_>,
    shape: &[usize],
    axis: usize,
    indices: Value,
    gathered: Value,
) -> Result<Value> {
    let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let picks = c.graph.type_of(indices).elements();
    let tuples = c.reshape(indices, [picks, 1])?;
    let updates = c.reshape(gathered, [outer, picks, inner])?;
    let updates = c.transpose(updates, [1, 0, 2])?;
    let sums = scatter_onto_zeros(c, &[shape[axis], outer, inner], tuples, updates)?;
    let sums = c.transpose(sums, [1, 0, 2])?;
    c.reshape(sums, shape)
}

pub fn gather_elements(c: &mut Call<'_>, axis: usize, step: Backward<'_>) -> Result<Value> {
    let tuples = element_tuples(c, step.inputs[1], axis)?;
    scatter_onto_zeros(c, &c.shape(step.input()), tuples, step.gradient)
}

pub fn scatter_onto_zeros(c: &mut Call<'_>, shape: &[usize], tuples: Value, updates: Value) -> Result<Value> {
    let zeros = zeros(c, shape)?;
    c.graph.apply(Op::ScatterNd(Some(Binary::Add)), &[zeros, tuples, updates])
}

/// The updates replace the data, or are added to it.
pub fn scatter(c: &mut Call<'_>, merge: Option<Binary>, step: Backward<'_>) -> Result<Value> {
    match (step.position, merge) {
        (0, Some(_)) => Ok(step.gradient),
        (0, None) => {
            let holes = zeros(c, &c.shape(step.inputs[2]))?;
            c.graph.apply(Op::ScatterNd(None), &[step.gradient, step.inputs[1], holes])
        }
        _ => c.graph.apply(Op::GatherNd { batch_dims: 0 }, &[step.gradient, step.inputs[1]]),
    }
}
