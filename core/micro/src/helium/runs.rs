//! Cuts a row of the output into runs of pixels whose windows meet the padding alike.

use crate::layers::Axis;
use crate::portable::window::Taps;

#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first: usize,
    pub pixels: usize,
}

/// The outputs whose windows meet no padding.
#[inline(always)]
fn interior(axis: &Axis) -> Run {
    let outputs_before = |column: usize| (column + axis.stride - 1).checked_div(axis.stride).unwrap_or(0);
    let first = outputs_before(axis.padding);
    let end = outputs_before((axis.padding + axis.input).saturating_sub((axis.kernel - 1) * axis.dilation));
    Run { first, pixels: end.min(axis.output).saturating_sub(first) }
}

/// How many outputs' windows meet padding.
pub(super) fn edges(axis: &Axis) -> usize {
    axis.output - interior(axis).pixels
}

/// Scales the `cost` of a whole window by the mean share of its taps along `axis` that are not padding.
pub(super) fn less_padding(axis: &Axis, cost: u64) -> u64 {
    let Run { first, pixels } = interior(axis);
    let edges = (0..first.min(axis.output)).chain(first + pixels..axis.output);
    let padded: usize = edges.map(|output| axis.kernel - Taps::of(axis, output).len).sum();
    cost - cost * padded as u64 / (axis.output * axis.kernel) as u64
}

/// The interior is one run, and each other pixel is a run by itself.
#[inline(always)]
pub(super) fn runs(axis: &Axis) -> impl Iterator<Item = Run> {
    let (interior, mut first) = (interior(axis), 0);
    core::iter::from_fn(move || {
        let run = Run { first, pixels: if first == interior.first { interior.pixels.max(1) } else { 1 } };
        first += run.pixels;
        (run.first < axis.output).then_some(run)
    })
}
