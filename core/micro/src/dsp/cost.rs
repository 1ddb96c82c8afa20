//! Counting for the kernels' costs.

use crate::layers::Axis;

/// How many taps fall on the input rather than on padding, over all the outputs of an axis.
pub fn taps_inside(axis: &Axis) -> u64 {
    // Taps and outputs play the same part, so this walks whichever are fewer.
    let (taps, outputs) = ((axis.kernel, axis.dilation), (axis.output, axis.stride));
    let ((few, few_step), (many, many_step)) = (taps.min(outputs), taps.max(outputs));
    let before = |i: usize, end: usize| end.saturating_sub(i * few_step).div_ceil(many_step).min(many) as u64;
    (0..few).map(|i| before(i, axis.padding + axis.input) - before(i, axis.padding)).sum()
}

/// `amount * part / whole`.
pub fn share(amount: u64, part: u64, whole: usize) -> u64 {
    (u128::from(amount) * u128::from(part) / whole as u128) as u64
}
