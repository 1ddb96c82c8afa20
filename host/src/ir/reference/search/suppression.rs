//! Non-maximum suppression: boxes are taken in order of score, unless they overlap one that was taken too much.

use std::ops::Range;

use super::Task;
use super::keys::{packed, position_of};
use crate::error::{Result, ensure};
use crate::ir::SearchOp;

/// So many scores, or kept boxes, are compared at once.
const BLOCK: usize = 16;

/// Returns how many positions it wrote.
pub(super) fn run(task: Task<'_>, capacity: usize, is_centered: bool, out: &mut [u64]) -> Result<usize> {
    let (classes, len) = (task.shape(1)[1], task.shape(1)[2]);
    let limit = task.input::<i64>(2)[0].clamp(0, capacity as i64) as usize;
    let max_overlap = task.input::<f32>(3)[0];
    ensure!(
        (0.0..=1.0).contains(&max_overlap),
        "iou_threshold is {max_overlap}, outside the range from 0 to 1"
    );
    let threshold = (task.inputs.len() > 4).then(|| task.input::<f32>(4)[0]);

    let (positions, scratch) = out.split_at_mut(out.len() - len - SearchOp::KEPT_BOX_ENTRIES * capacity);
    let (candidates, columns) = scratch.split_at_mut(len);
    let mut count = 0;
    for (row, scores) in task.input::<f32>(1).chunks(len.max(1)).enumerate().filter(|_| limit > 0) {
        let boxes = &task.input::<[f32; 4]>(0)[row / classes * len..];
        let mut kept = KeptBoxes::new(bytemuck::cast_slice_mut(columns), limit);
        for position in best_first(above(scores, threshold, candidates), limit) {
            let rectangle = Rectangle::new(boxes[position], is_centered);
            if !kept.suppresses(rectangle, max_overlap) {
                kept.push(rectangle);
                positions[count] = (row * len + position) as u64;
                count += 1;
                if kept.len == limit {
                    break;
                }
            }
        }
    }
    out[count..].fill(0);
    Ok(count)
}

/// The scores above any threshold, [`packed`] into the start of `room`.
fn above<'a>(scores: &[f32], threshold: Option<f32>, room: &'a mut [u64]) -> &'a mut [u64] {
    let passes = |score: f32| threshold.is_none_or(|threshold| score > threshold);
    let mut count = 0;
    for (block, start) in scores.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
        if block.iter().fold(false, |any, &score| any | passes(score)) {
            for (&score, position) in block.iter().zip(start..) {
                room[count] = packed(score, position, true);
                count += usize::from(passes(score));
            }
        }
    }
    &mut room[..count]
}

/// The candidates' positions. They are sorted in growing batches, as the last are often not `wanted`.
fn best_first(mut candidates: &mut [u64], wanted: usize) -> impl Iterator<Item = usize> {
    let mut batch_len = wanted;
    let batches = std::iter::from_fn(move || {
        batch_len = (batch_len * 2).min(candidates.len());
        if batch_len < candidates.len() {
            candidates.select_nth_unstable(batch_len);
        }
        let batch = candidates.split_off_mut(..batch_len).filter(|batch| !batch.is_empty())?;
        batch.sort_unstable();
        Some(batch)
    });
    batches.flatten().map(|candidate| position_of(*candidate))
}

#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
    area: f32,
}

impl Rectangle {
    /// From a centre and sizes, or else from any two opposite corners.
    fn new([a, b, c, d]: [f32; 4], is_centered: bool) -> Self {
        let (low, high) = if is_centered {
            ([a - c / 2.0, b - d / 2.0], [a + c / 2.0, b + d / 2.0])
        } else {
            ([a.min(c), b.min(d)], [a.max(c), b.max(d)])
        };
        Self { low, high, area: (high[0] - low[0]) * (high[1] - low[1]) }
    }

    /// The lengths of the sides of the intersection, which are positive if there is one.
    #[inline(always)]
    fn intersection(self, other: Self) -> [f32; 2] {
        // Unlike `f32::min` and `max`, these are one instruction each.
        let side = |axis: usize| {
            let high = if self.high[axis] < other.high[axis] { self.high[axis] } else { other.high[axis] };
            high - if self.low[axis] > other.low[axis] { self.low[axis] } else { other.low[axis] }
        };
        [side(0), side(1)]
    }

    #[inline(always)]
    fn meets(self, other: Self) -> bool {
        let [height, width] = self.intersection(other);
        (height > 0.0) & (width > 0.0)
    }

    #[inline(always)]
    fn intersection_over_union(self, other: Self) -> f32 {
        let [height, width] = self.intersection(other);
        height * width / (self.area + other.area - height * width)
    }
}

/// A column for each field of the rectangles, so that comparisons with them are vectorised.
struct KeptBoxes<'a> {
    columns: [&'a mut [f32]; 5],
    len: usize,
}

impl<'a> KeptBoxes<'a> {
    fn new(room: &'a mut [f32], capacity: usize) -> Self {
        let mut columns = room.chunks_mut(capacity);
        Self { columns: std::array::from_fn(|_| columns.next().unwrap_or_default()), len: 0 }
    }

    fn push(&mut self, Rectangle { low, high, area }: Rectangle) {
        for (column, field) in self.columns.iter_mut().zip([low[0], low[1], high[0], high[1], area]) {
            column[self.len] = field;
        }
        self.len += 1;
    }

    #[inline(always)]
    fn any(&self, range: Range<usize>, test: impl Fn(Rectangle) -> bool) -> bool {
        let column = |number: usize| &self.columns[number][range.clone()];
        let [top, left, bottom, right, area] = [column(0), column(1), column(2), column(3), column(4)];
        (0..range.len()).fold(false, |any, at| {
            any | test(Rectangle { low: [top[at], left[at]], high: [bottom[at], right[at]], area: area[at] })
        })
    }

    fn suppresses(&self, new: Rectangle, max_overlap: f32) -> bool {
        (0..self.len).step_by(4 * BLOCK).any(|start| {
            let range = start..self.len.min(start + 4 * BLOCK);
            // Most boxes do not meet, and then need no division.
            self.any(range.clone(), |kept| kept.meets(new))
                && self.any(range, |kept| kept.meets(new) & (kept.intersection_over_union(new) > max_overlap))
        })
    }
}
