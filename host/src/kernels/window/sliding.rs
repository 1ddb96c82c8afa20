//! A window of three by three, which slides along a line with its weights and its last columns in registers.

use std::ops::Range;

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

use super::Sweep;
use super::reducers::Reducer;
use crate::ir::WindowAxis;
use crate::kernels::simd::{LANE_LIMIT, load, store};

/// What the pixels of one segment of a line may take up. Each vector of channels passes over them again, so the three
/// lines and the output are to stay in the first-level cache.
const SEGMENT_BYTES: usize = 6 << 10;

/// A shorter segment would spend its time loading weights.
const LEAST_SEGMENT: usize = 14;

pub(super) struct Sliding<'a, R> {
    pub sweep: Sweep<'a, R>,
    pub axis: WindowAxis,
    /// From one pixel of the image to the next.
    pub pitch: usize,
}

/// Some outputs in a line, and the pixels that they see.
struct Segment<'a> {
    rows: Range<usize>,
    /// The columns of padding in front, and the columns of the image after those.
    padding: usize,
    columns: usize,
    /// From the first of those columns on; `None` in padding.
    lines: [Option<&'a [f32]>; 3],
}

impl<R: Reducer> SimdOp for Sliding<'_, R> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let (kernel, lanes, mut row) = (self.sweep.kernel, isa.f32().len(), 0);
        let (patches, channels) = (&*kernel.patches, kernel.patches.depth);
        let longest = (SEGMENT_BYTES / size_of::<f32>() / channels / self.axis.stride).max(LEAST_SEGMENT);
        let longest = self.axis.output.div_ceil((self.axis.output / longest).max(1));
        let mut origins = patches.origins(kernel.first_patch);
        while row < self.sweep.out.count() {
            let (origin, len) = origins.advance_line(longest.min(self.sweep.out.count() - row));
            let reach = origin.column() + ((len - 1) * self.axis.stride + 3) as isize;
            let [first, end] =
                [origin.column(), reach].map(|column| column.clamp(0, self.axis.input as isize));
            let (padding, columns) = ((first - origin.column()).max(0) as usize, (end - first) as usize);
            let mut lines = [None; 3];
            for (line, tap) in lines.iter_mut().zip(patches.taps.iter().step_by(3)) {
                if columns > 0 && patches.sees_line(&origin, tap) {
                    let start = origin.offset.wrapping_add(kernel.offset).wrapping_add(tap.offset);
                    *line = Some(&self.sweep.image[start.wrapping_add(padding * self.pitch)..]);
                }
            }
            let segment = Segment { rows: row..row + len, padding, columns, lines };
            for channel in (0..channels).step_by(lanes) {
                // As constants, the stride needs no moves and the usual length no masks.
                match (self.axis.stride, channels - channel) {
                    (stride, len) if len < lanes => self.slide(isa, &segment, stride, channel, len),
                    (1, _) => self.slide(isa, &segment, 1, channel, lanes),
                    _ => self.slide(isa, &segment, 2, channel, lanes),
                }
            }
            for row in segment.rows {
                self.sweep.reducer.finish_row(self.sweep.simd, self.sweep.out.row(row));
            }
            row += len;
        }
    }
}

impl<R: Reducer> Sliding<'_, R> {
    /// Computes `len` channels, which fill a vector or part of one.
    #[inline(always)]
    fn slide<I: Isa>(&mut self, isa: I, segment: &Segment<'_>, stride: usize, channel: usize, len: usize) {
        let (ops, Sweep { reducer, out, .. }) = (isa.f32(), &mut self.sweep);
        let (start, mut weights) = (reducer.initial(isa, channel), [ops.zero(); 9]);
        for (tap, weight) in weights.iter_mut().enumerate() {
            if let Some(values) = reducer.weights(tap, channel, len) {
                *weight = load(isa, values);
            }
        }
        let mut lines: [(&[f32], usize); 3] = [(&const { [R::PADDING; LANE_LIMIT] }[..len], 0); 3];
        for (line, values) in lines.iter_mut().zip(segment.lines) {
            if let Some(values) = values {
                *line = (&values[channel..][..(segment.columns - 1) * self.pitch + len], self.pitch);
            }
        }
        let mut next = segment.padding.wrapping_neg();
        macro_rules! next_column {
            () => {{
                let mut column = [ops.splat(R::PADDING); 3];
                if next < segment.columns {
                    for (value, (line, pitch)) in column.iter_mut().zip(lines) {
                        // SAFETY: the line was cut to hold `len` values at each of the segment's columns.
                        *value = load(isa, unsafe { line.get_unchecked(next * pitch..next * pitch + len) });
                    }
                }
                if R::SHARES_COLUMNS {
                    let upper = reducer.accumulate(isa, column[0], column[1], ops.zero());
                    column[0] = reducer.accumulate(isa, upper, column[2], ops.zero());
                }
                next = next.wrapping_add(1);
                column
            }};
        }
        let first = next_column!();
        let mut window = [first, first, if stride == 1 { next_column!() } else { first }];
        for row in segment.rows.clone() {
            window = match stride {
                1 => [window[1], window[2], next_column!()],
                _ => [window[2], next_column!(), next_column!()],
            };
            let mut result = start;
            for (tap, &weight) in weights[..if R::SHARES_COLUMNS { 3 } else { 9 }].iter().enumerate() {
                result = reducer.accumulate(isa, result, window[tap % 3][tap / 3], weight);
            }
            store(isa, reducer.finish(isa, result, row, channel), &mut out.row(row)[channel..][..len]);
        }
    }
}
