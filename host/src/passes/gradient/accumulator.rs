//! Adds up what a value's uses contribute to its gradient.
//!
//! A contribution that covers only a part of the value is kept at its own size until all are known. Many slices or gathers
//! of one tensor then cost one gradient of full size between them, and not one each.

use std::collections::BTreeMap;
use std::ops::Range;

use super::zeros;
use crate::error::Result;
use crate::ir::{Binary, Emitter, Op, Value};

/// What one use of a value adds to its gradient.
pub(crate) enum Contribution {
    Whole(Value),
    /// The gradient of this range of an axis.
    Slice {
        axis: usize,
        range: Range<usize>,
        gradient: Value,
    },
    /// A list of `[picks, depth]` indices, and the gradient of each pick along the first axis of `updates`.
    Picks {
        indexing: Indexing,
        tuples: Value,
        updates: Value,
    },
}

/// What a tuple of indices selects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Indexing {
    /// A place along this axis, as a matrix of the axes before it by those after it.
    Axis(usize),
    /// A place along each of so many leading axes.
    Leading(usize),
}

/// The gradient of one value, so far.
#[derive(Default)]
pub(crate) struct Accumulator {
    whole: Option<Value>,
    /// By axis, and then by start and end.
    slices: BTreeMap<usize, BTreeMap<(usize, usize), Value>>,
    /// The tuples and the updates.
    picks: BTreeMap<Indexing, (Vec<Value>, Vec<Value>)>,
}

fn plus(e: &mut Emitter<'_>, sum: Option<Value>, term: Value) -> Result<Value> {
    if let Some(sum) = sum { e.binary(Binary::Add, sum, term) } else { Ok(term) }
}

impl Accumulator {
    pub fn add(&mut self, e: &mut Emitter<'_>, contribution: Contribution) -> Result<()> {
        match contribution {
            Contribution::Whole(gradient) => self.whole = Some(plus(e, self.whole, gradient)?),
            Contribution::Slice { axis, range, gradient } => {
                let (slices, key) = (self.slices.entry(axis).or_default(), (range.start, range.end));
                slices.insert(key, plus(e, slices.get(&key).copied(), gradient)?);
            }
            Contribution::Picks { indexing, tuples, updates } => {
                let picks = self.picks.entry(indexing).or_default();
                picks.0.push(tuples);
                picks.1.push(updates);
            }
        }
        Ok(())
    }

    /// The whole gradient of `value`.
    pub fn total(self, e: &mut Emitter<'_>, value: Value) -> Result<Value> {
        let shape = e.shape(value);
        let mut total = self.whole;
        for (axis, mut slices) in self.slices {
            while !slices.is_empty() {
                let layer = join_disjoint(e, &shape, axis, &mut slices)?;
                total = Some(plus(e, total, layer)?);
            }
        }
        for (indexing, (tuples, updates)) in self.picks {
            let (tuples, updates) = (join(e, &tuples)?, join(e, &updates)?);
            let scattered = scatter(e, &shape, indexing, tuples, updates)?;
            total = Some(plus(e, total, scattered)?);
        }
        if let Some(total) = total { Ok(total) } else { zeros(e, &shape) }
    }
}

/// Takes out slices that do not overlap, and joins them into a tensor of `shape` with zeros in the gaps.
fn join_disjoint(
    e: &mut Emitter<'_>,
    shape: &[usize],
    axis: usize,
    slices: &mut BTreeMap<(usize, usize), Value>,
) -> Result<Value> {
    let gap = |e: &mut Emitter<'_>, len| zeros(e, &[&shape[..axis], &[len], &shape[axis + 1..]].concat());
    let (mut parts, mut reached) = (Vec::new(), 0);
    while let Some((&(start, end), &gradient)) = slices.range((reached, 0)..).next() {
        slices.remove(&(start, end));
        if start > reached {
            parts.push(gap(e, start - reached)?);
        }
        parts.push(gradient);
        reached = end;
    }
    parts.push(gap(e, shape[axis] - reached)?);
    e.apply(Op::Concat { axis }, &parts)
}

fn join(e: &mut Emitter<'_>, lists: &[Value]) -> Result<Value> {
    if let &[only] = lists { Ok(only) } else { e.apply(Op::Concat { axis: 0 }, lists) }
}

/// Adds the updates to zeros of `shape`.
fn scatter(
    e: &mut Emitter<'_>,
    shape: &[usize],
    indexing: Indexing,
    tuples: Value,
    updates: Value,
) -> Result<Value> {
    let mut onto_zeros = |shape: &[usize]| {
        let zeros = zeros(e, shape)?;
        e.apply(Op::ScatterNd(Some(Binary::Add)), &[zeros, tuples, updates])
    };
    let Indexing::Axis(axis) = indexing else { return onto_zeros(shape) };
    let sums =
        onto_zeros(&[shape[axis], shape[..axis].iter().product(), shape[axis + 1..].iter().product()])?;
    let sums = e.transpose(sums, [1, 0, 2])?;
    e.reshape(sums, shape)
}
