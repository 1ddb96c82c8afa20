//! Adds up the shares that a value's uses have in its gradient.
//!
//! A share that covers only a part of the value is kept at its own size until all are known. Many slices or gathers
//! of one tensor then cost one gradient of full size between them, and not one each.

use std::collections::BTreeMap;
use std::ops::Range;

use super::zeros;
use crate::error::Result;
use crate::frontend::operators::Call;
use crate::ir::{Binary, Op, Value};

/// What one use of a value adds to its gradient.
pub(crate) enum Share {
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
pub(crate) struct Sum {
    whole: Option<Value>,
    /// By axis, and then by start and end.
    slices: BTreeMap<usize, BTreeMap<(usize, usize), Value>>,
    /// The tuples and the updates.
    picks: BTreeMap<Indexing, (Vec<Value>, Vec<Value>)>,
}

fn plus(c: &mut Call<'_>, sum: Option<Value>, term: Value) -> Result<Value> {
    if let Some(sum) = sum { c.binary(Binary::Add, sum, term) } else { Ok(term) }
}

impl Sum {
    pub fn add(&mut self, c: &mut Call<'_>, share: Share) -> Result<()> {
        match share {
            Share::Whole(gradient) => self.whole = Some(plus(c, self.whole, gradient)?),
            Share::Slice { axis, range, gradient } => {
                let (slices, key) = (self.slices.entry(axis).or_default(), (range.start, range.end));
                slices.insert(key, plus(c, slices.get(&key).copied(), gradient)?);
            }
            Share::Picks { indexing, tuples, updates } => {
                let picks = self.picks.entry(indexing).or_default();
                picks.0.push(tuples);
                picks.1.push(updates);
            }
        }
        Ok(())
    }

    /// The whole gradient of `value`.
    pub fn total(self, c: &mut Call<'_>, value: Value) -> Result<Value> {
        let (shape, mut total) = (c.shape(value), self.whole);
        for (axis, mut slices) in self.slices {
            while !slices.is_empty() {
                let layer = join_disjoint(c, &shape, axis, &mut slices)?;
                total = Some(plus(c, total, layer)?);
            }
        }
        for (indexing, (tuples, updates)) in self.picks {
            let (tuples, updates) = (join(c, &tuples)?, join(c, &updates)?);
            let scattered = scatter(c, &shape, indexing, tuples, updates)?;
            total = Some(plus(c, total, scattered)?);
        }
        if let Some(total) = total { Ok(total) } else { zeros(c, &shape) }
    }
}

/// Takes out slices that do not overlap, and joins them into a tensor of `shape` with zeros in the gaps.
fn join_disjoint(
    c: &mut Call<'_>,
    shape: &[usize],
    axis: usize,
    slices: &mut BTreeMap<(usize, usize), Value>,
) -> Result<Value> {
    let gap = |c: &mut Call<'_>, len| zeros(c, &[&shape[..axis], &[len], &shape[axis + 1..]].concat());
    let (mut parts, mut reached) = (Vec::new(), 0);
    while let Some((&(start, end), &gradient)) = slices.range((reached, 0)..).next() {
        slices.remove(&(start, end));
        if start > reached {
            parts.push(gap(c, start - reached)?);
        }
        parts.push(gradient);
        reached = end;
    }
    parts.push(gap(c, shape[axis] - reached)?);
    c.graph.apply(Op::Concat { axis }, &parts)
}

fn join(c: &mut Call<'_>, lists: &[Value]) -> Result<Value> {
    if let &[only] = lists { Ok(only) } else { c.graph.apply(Op::Concat { axis: 0 }, lists) }
}

/// Adds the updates to zeros of `shape`.
fn scatter(
    c: &mut Call<'_>,
    shape: &[usize],
    indexing: Indexing,
    tuples: Value,
    updates: Value,
) -> Result<Value> {
    let mut onto_zeros = |shape: &[usize]| {
        let zeros = zeros(c, shape)?;
        c.graph.apply(Op::ScatterNd(Some(Binary::Add)), &[zeros, tuples, updates])
    };
    let Indexing::Axis(axis) = indexing else { return onto_zeros(shape) };
    let sums =
        onto_zeros(&[shape[axis], shape[..axis].iter().product(), shape[axis + 1..].iter().product()])?;
    let sums = c.transpose(sums, [1, 0, 2])?;
    c.reshape(sums, shape)
}
