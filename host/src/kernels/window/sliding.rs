//! Slides a window of the usual widths along the lines of an image, a [strip](super::strip) of outputs at a time.

use std::ops::Range;

use rten_simd::{Isa, SimdOp};

use super::Sweep;
use super::reducers::Reducer;
use super::strip::{STRIP_LIMIT, Strip, strip_len};
use crate::ir::WindowAxis;
use crate::kernels::patches::Origin;
use crate::kernels::simd::LINE;

/// The outputs of a group of lines are activated together, from the second-level cache.
const GROUP_BYTES: usize = 96 << 10;
const GROUP_LINES: usize = 16;

/// What a tall window's lines and weights may take up in one pass, so that they stay in the first-level cache.
const PASS_BYTES: usize = 24 << 10;

/// A window of at most two axes, with no dilation across.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    down: WindowAxis,
    across: WindowAxis,
    /// From one of the window's lines to the next, and from one pixel to the next.
    pitches: [usize; 2],
}

/// Some adjacent outputs in a line.
#[derive(Clone, Default)]
pub(super) struct Line {
    rows: Range<usize>,
    origin: Origin,
    /// The window's lines that are not padding.
    seen: Range<usize>,
}

/// Computes some channels, which are at least a vector, of some lines.
pub(super) type Pass<R> = fn(&mut Sweep<'_, R>, Plane, &[Line], Range<usize>);

/// The pass for a window that is `TAPS` wide and moves across by `STRIDE`.
pub(super) fn pass<R: Reducer, const TAPS: usize, const STRIDE: usize>(
    sweep: &mut Sweep<'_, R>,
    plane: Plane,
    lines: &[Line],
    channels: Range<usize>,
) {
    sweep.simd.run(Strips::<R, TAPS, STRIDE> { sweep, plane, lines, channels });
}

impl<R: Reducer> Sweep<'_, R> {
    /// The window, if it can slide.
    pub fn plane(&self) -> Option<Plane> {
        let patches = &self.kernel.patches;
        let ([down, across], [line_pitch, pitch]) = patches.plane()?;
        let slides = across.dilation == 1
            && across.pad_before < across.kernel as isize
            && patches.depth >= self.simd.lanes();
        slides.then_some(Plane { down, across, pitches: [line_pitch.wrapping_mul(down.dilation), pitch] })
    }

    pub fn slide(&mut self, plane: Plane, pass: Pass<R>) {
        let (patches, count) = (&*self.kernel.patches, self.out.count());
        let (channels, pass_len) = (patches.depth, plane.pass_len(patches.depth));
        let group_rows = (GROUP_BYTES / size_of::<f32>()).div_ceil(channels);
        let longest = group_rows.next_multiple_of(4 * STRIP_LIMIT);
        let (mut origins, mut row) = (patches.origins(self.kernel.first_patch), 0);
        let mut lines = <[Line; GROUP_LINES]>::default();
        while row < count {
            let (first_row, mut len) = (row, 0);
            // Passes over a few lines would not use a line's pixels again.
            while row < count && len < GROUP_LINES && (row - first_row < group_rows || pass_len < channels) {
                let (origin, outputs) = origins.advance_line(longest.min(count - row));
                lines[len] = Line { rows: row..row + outputs, origin, seen: plane.seen_lines(&origin) };
                (row, len) = (row + outputs, len + 1);
            }
            for start in (0..channels).step_by(pass_len) {
                let end = channels.min(start + pass_len);
                pass(self, plane, &lines[..len], start.min(end - self.simd.lanes())..end);
            }
            self.reducer.finish_rows(self.simd, &mut self.out, first_row..row);
        }
    }
}

impl Plane {
    /// The window's taps across, and its stride.
    pub fn width_and_stride(&self) -> (usize, usize) {
        (self.across.kernel, self.across.stride)
    }

    /// The channels of one pass. A low window gains more from reading whole pixels in order.
    fn pass_len(&self, channels: usize) -> usize {
        let channel_bytes = self.down.kernel * (self.across.input + self.across.kernel) * size_of::<f32>();
        if self.down.kernel > 3 {
            PASS_BYTES.div_ceil(channel_bytes).next_multiple_of(2 * LINE)
        } else {
            channels
        }
    }

    fn seen_lines(&self, origin: &Origin) -> Range<usize> {
        let WindowAxis { input, kernel, dilation, .. } = self.down;
        let above = |line: isize| ((line - origin.line()).max(0) as usize).div_ceil(dilation).min(kernel);
        above(0)..above(input as isize)
    }
}

struct Strips<'s, 'a, R, const TAPS: usize, const STRIDE: usize> {
    sweep: &'s mut Sweep<'a, R>,
    plane: Plane,
    lines: &'s [Line],
    channels: Range<usize>,
}

impl<R: Reducer, const TAPS: usize, const STRIDE: usize> SimdOp for Strips<'_, '_, R, TAPS, STRIDE> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { sweep, plane: Plane { across, pitches, .. }, lines, channels } = self;
        for line in lines {
            let (origin, reducer) = (line.origin, sweep.reducer.starting_at(line.rows.start));
            for skipped in (0..line.rows.len()).step_by(strip_len::<I>()) {
                let outputs = skipped..line.rows.len().min(skipped + strip_len::<I>());
                let first = origin.column() + (skipped * STRIDE) as isize;
                let reach = ((outputs.len() - 1) * STRIDE + TAPS) as isize;
                let strip = Strip::<TAPS, STRIDE> {
                    image: sweep.image,
                    offset: origin
                        .offset
                        .wrapping_add(sweep.kernel.offset)
                        .wrapping_add(skipped * STRIDE * pitches[1]),
                    pitches,
                    lines: line.seen.clone(),
                    columns: (-first).max(0) as usize
                        ..(across.input as isize - first).clamp(0, reach) as usize,
                    first_row: line.rows.start + skipped,
                    outputs,
                };
                strip.run(isa, reducer, channels.clone(), &mut sweep.out);
            }
        }
    }
}
