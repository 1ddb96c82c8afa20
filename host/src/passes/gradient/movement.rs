//! Gradients of operators that move elements: each goes back to where it came from.

use super::sums::{Indexing, Share};
use super::{Backward, masked, zeros};
use crate::error::Result;
use crate::frontend::operators::{Call, element_tuples};
use crate::ir::{Binary, Op, Value};
use crate::tensor::{DType, Span};

pub fn slice(c: &mut Call<'_>, axis: usize, span: Span, step: Backward<'_>) -> Result<Share> {
    if span.step == 1 {
        return Ok(Share::Slice { axis, range: span.start..span.start + span.len, gradient: step.gradient });
    }
    let indices = c.table([span.len], |at| span.start as i64 + at as i64 * span.step as i64)?;
    ungather(c, &c.shape(step.input()), axis, indices, step.gradient)
}

pub fn gather(c: &mut Call<'_>, axis: usize, step: Backward<'_>) -> Result<Share> {
    ungather(c, &c.shape(step.input()), axis, step.inputs[1], step.gradient)
}

pub fn interpolate(c: &mut Call<'_>, axis: usize, step: Backward<'_>) -> Result<Share> {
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
) -> Result<Share> {
    let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let picks = c.graph.type_of(indices).elements();
    let tuples = c.cast(indices, DType::I64).and_then(|indices| c.reshape(indices, [picks, 1]))?;
    let updates = c.reshape(gathered, [outer, picks, inner])?;
    let updates = c.transpose(updates, [1, 0, 2])?;
    Ok(Share::Picks { indexing: Indexing::Axis(axis), tuples, updates })
}

pub fn gather_elements(c: &mut Call<'_>, axis: usize, step: Backward<'_>) -> Result<Share> {
    let tuples = element_tuples(c, step.inputs[1], axis)?;
    gather_tuples(c, tuples, step)
}

pub fn gather_tuples(c: &mut Call<'_>, tuples: Value, step: Backward<'_>) -> Result<Share> {
    let (mut places, shape) = (c.shape(tuples), c.shape(step.input()));
    let (depth, picks) = (places.pop().unwrap_or(0), places.iter().product());
    let tuples = c.cast(tuples, DType::I64).and_then(|tuples| c.reshape(tuples, [picks, depth]))?;
    let updates = c.reshape(step.gradient, [&[picks], &shape[depth..]].concat())?;
    Ok(Share::Picks { indexing: Indexing::Leading(depth), tuples, updates })
}

/// The updates replace the data, or are added to it.
pub fn scatter(c: &mut Call<'_>, merge: Option<Binary>, step: Backward<'_>) -> Result<Value> {
    match (step.position, merge) {
        (0, Some(_)) => Ok(step.gradient),
        (0, None) => {
            let holes = zeros(c, &c.shape(step.inputs[2]))?;
            c.graph.apply(Op::ScatterNd(None), &[step.gradient, step.inputs[1], holes])
        }
        _ => {
            let gradient = c.graph.apply(Op::GatherNd { batch_dims: 0 }, &[step.gradient, step.inputs[1]])?;
            if merge.is_some() {
                return Ok(gradient);
            }
            survivors(c, step).and_then(|survives| masked(c, survives, gradient))
        }
    }
}

/// Whether each update is the last to its place. One that is overwritten has no effect, and so no gradient.
fn survivors(c: &mut Call<'_>, step: Backward<'_>) -> Result<Value> {
    let (tuples, shape) = (step.inputs[1], c.shape(step.output));
    let mut places = c.shape(tuples);
    let depth = places.pop().unwrap_or(0);
    let numbers = c.table(&places[..], |number| number as i32)?;
    let blank = c.table(&shape[..depth], |_| 0i32)?;
    let writers = c.graph.apply(Op::ScatterNd(None), &[blank, tuples, numbers])?;
    let last = c.graph.apply(Op::GatherNd { batch_dims: 0 }, &[writers, tuples])?;
    let survives = c.binary(Binary::Equal, last, numbers)?;
    c.reshape(survives, [places, vec![1; shape.len() - depth]].concat())
}
