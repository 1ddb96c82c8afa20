//! Gradients of operators that move elements: each goes back to where it came from.

use super::accumulator::{Contribution, Indexing};
use super::{Backward, masked, zeros};
use crate::error::Result;
use crate::frontend::operators::element_tuples;
use crate::ir::{Binary, Emitter, Op, Value, joined};
use crate::tensor::{DType, Span};

pub fn slice(e: &mut Emitter<'_>, axis: usize, span: Span, back: Backward<'_>) -> Result<Contribution> {
    if span.step == 1 {
        return Ok(Contribution::Slice {
            axis,
            range: span.start..span.start + span.len,
            gradient: back.gradient,
        });
    }
    let indices = e.table([span.len], |at| span.start as i64 + at as i64 * span.step as i64)?;
    gather_transpose(e, &e.shape(back.input()), axis, indices, back.gradient)
}

pub fn gather(e: &mut Emitter<'_>, axis: usize, back: Backward<'_>) -> Result<Contribution> {
    gather_transpose(e, &e.shape(back.input()), axis, back.inputs[1], back.gradient)
}

pub fn interpolate(e: &mut Emitter<'_>, axis: usize, back: Backward<'_>) -> Result<Contribution> {
    let (shape, table) = (e.shape(back.input()), e.shape(back.inputs[1]));
    let inner = shape[axis + 1..].iter().product();
    let gradient = e.reshape(back.gradient, [shape[..axis].iter().product(), table[0], 1, inner])?;
    let weights = e.reshape(back.inputs[2], [table[0], table[1], 1])?;
    let shares = e.binary(Binary::Mul, gradient, weights)?;
    gather_transpose(e, &shape, axis, back.inputs[1], shares)
}

/// The transpose of gathering `indices` along `axis` of data of `shape`.
fn gather_transpose(
    e: &mut Emitter<'_>,
    shape: &[usize],
    axis: usize,
    indices: Value,
    gathered: Value,
) -> Result<Contribution> {
    let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let picks = e.ty(indices).elements();
    let tuples = e.cast(indices, DType::I64).and_then(|indices| e.reshape(indices, [picks, 1]))?;
    let updates = e.reshape(gathered, [outer, picks, inner])?;
    let updates = e.transpose(updates, [1, 0, 2])?;
    Ok(Contribution::Picks { indexing: Indexing::Axis(axis), tuples, updates })
}

pub fn gather_elements(e: &mut Emitter<'_>, axis: usize, back: Backward<'_>) -> Result<Contribution> {
    let tuples = element_tuples(e, back.inputs[1], axis)?;
    gather_tuples(e, tuples, back)
}

pub fn gather_tuples(e: &mut Emitter<'_>, tuples: Value, back: Backward<'_>) -> Result<Contribution> {
    let (mut places, shape) = (e.shape(tuples), e.shape(back.input()));
    let (depth, picks) = (places.pop().unwrap_or(0), places.iter().product());
    let tuples = e.cast(tuples, DType::I64).and_then(|tuples| e.reshape(tuples, [picks, depth]))?;
    let updates = e.reshape(back.gradient, [&[picks], &shape[depth..]].concat())?;
    Ok(Contribution::Picks { indexing: Indexing::Leading(depth), tuples, updates })
}

/// The updates replace the data, or are added to it.
pub fn scatter(e: &mut Emitter<'_>, merge: Option<Binary>, back: Backward<'_>) -> Result<Value> {
    match (back.position, merge) {
        (0, Some(_)) => Ok(back.gradient),
        (0, None) => {
            let holes = zeros(e, &e.shape(back.inputs[2]))?;
            e.apply(Op::ScatterNd(None), &[back.gradient, back.inputs[1], holes])
        }
        _ => {
            let gradient = e.apply(Op::GatherNd { batch_dims: 0 }, &[back.gradient, back.inputs[1]])?;
            if merge.is_some() {
                return Ok(gradient);
            }
            survivors(e, back).and_then(|survives| masked(e, survives, gradient))
        }
    }
}

/// Whether each update is the last to its place. One that is overwritten has no effect, and so no gradient.
fn survivors(e: &mut Emitter<'_>, back: Backward<'_>) -> Result<Value> {
    let (tuples, shape) = (back.inputs[1], e.shape(back.output));
    let mut places = e.shape(tuples);
    let depth = places.pop().unwrap_or(0);
    let numbers = e.table(&places[..], |number| number as i32)?;
    let blank = e.table(&shape[..depth], |_| 0i32)?;
    let writers = e.apply(Op::ScatterNd(None), &[blank, tuples, numbers])?;
    let last = e.apply(Op::GatherNd { batch_dims: 0 }, &[writers, tuples])?;
    let survives = e.binary(Binary::Equal, last, numbers)?;
    e.reshape(survives, joined([&places, &vec![1; shape.len() - depth]]))
}
