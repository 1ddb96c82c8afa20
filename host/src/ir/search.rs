//! The primitives that find and order elements. Each gives int64 positions, with which other primitives pick the values.

use super::joined;
use crate::error::{Result, ensure};
use crate::tensor::{DType, TensorType};

/// All but `TopK` give a list of fixed length, whose first entry counts what was found. Entries that it does not use are
/// zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SearchOp {
    /// Where the `k` best of each row along the last axis are, best first. NaN is the largest value, and the earlier of
    /// equals is the better.
    TopK { k: usize, largest: bool },
    /// From bools: the count, and the row-major numbers of the true ones.
    NonZero,
    /// From a matrix: the count of distinct rows, and three lists with room for every row. They are where each distinct
    /// row first is, in ascending order of value; how often it occurs; and which of them each row equals.
    Unique,
    /// From boxes, scores, the most to keep of a class, the overlap that suppresses, and any threshold of scores: the
    /// count, and the row-major numbers of the kept scores. There is room for `capacity` of each class, and after that
    /// for the evaluation's scratch.
    NonMaxSuppression { capacity: usize, is_centered: bool },
}

impl SearchOp {
    /// The entries that suppression needs for each box that it may keep: four edges and an area in float32.
    pub const KEPT_BOX_ENTRIES: usize = 3;

    pub(super) fn output_type(self, inputs: &[&TensorType]) -> Result<TensorType> {
        let shape = inputs[0].shape();
        let found = match self {
            Self::TopK { k, .. } => {
                let (outer, len) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
                ensure!(k <= len, "k is {k}, but the axis has only {len} elements");
                return TensorType::new(DType::I64, joined([outer, &[k]]));
            }
            Self::NonZero => inputs[0].elements(),
            Self::Unique => shape[0].saturating_mul(3),
            Self::NonMaxSuppression { capacity, .. } => {
                let scores = inputs[1].shape();
                let fits = scores.len() == 3 && shape == [scores[0], scores[2], 4];
                ensure!(fits, "boxes {shape:?} do not fit scores {scores:?}");
                for scalar in &inputs[2..] {
                    ensure!(scalar.elements() == 1, "a limit or a threshold is {scalar}, not one number");
                }
                (scores[0] * scores[1] + Self::KEPT_BOX_ENTRIES) * capacity + scores[2]
            }
        };
        TensorType::new(DType::I64, [found.saturating_add(1)])
    }

    /// Roughly how many comparisons it takes at most.
    pub(super) fn operations(self, inputs: &[&TensorType]) -> u64 {
        let depth = |len: usize| u64::from(len.max(2).ilog2());
        let elements = inputs[0].elements() as u64;
        match self {
            Self::TopK { k, .. } => elements * depth(k),
            Self::NonZero => elements,
            Self::Unique => elements * depth(inputs[0].shape()[0]),
            Self::NonMaxSuppression { capacity, .. } => inputs[1].elements() as u64 * capacity as u64,
        }
    }
}
