//! Several outputs in a line, summed in registers a vector of channels at a time. Each pixel is loaded once for all the
//! outputs that see it, and padding is skipped.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::BitOps;

use super::reducers::Reducer;
use crate::kernels::Rows;
use crate::kernels::microkernel::tile_rows;

/// The most outputs in a strip.
pub(super) const STRIP_LIMIT: usize = 12;

/// Leaves registers for seven weights and a pixel.
#[inline(always)]
pub(super) const fn strip_len<I: Isa>() -> usize {
    if const { tile_rows::<I>() >= STRIP_LIMIT } { STRIP_LIMIT } else { 8 }
}

/// Repeats `$body` with `$at` set to each number below `$end`. The compiler may not unroll a loop this long, and
/// the results would then leave the registers.
macro_rules! unrolled {
    ($at:ident in [$($number:literal)*] below $end:expr => $body:block) => {
        const { assert!($end <= [$($number),*].len()) };
        $(if const { $number < $end } {
            let $at: usize = $number;
            $body
        })*
    };
}

/// The window is `TAPS` wide, and moves by `STRIDE`.
pub(super) struct Strip<'a, const TAPS: usize, const STRIDE: usize> {
    pub image: &'a [f32],
    /// Where the first output's first tap falls. In padding, it may wrap below zero.
    pub offset: usize,
    /// From one of the window's lines to the next, and from one pixel to the next.
    pub pitches: [usize; 2],
    /// What is not padding, counted from that tap. Fewer than `TAPS` columns come before it.
    pub lines: Range<usize>,
    pub columns: Range<usize>,
    /// The outputs as the reducer numbers them, and the row that the first goes to.
    pub outputs: Range<usize>,
    pub first_row: usize,
}

impl<const TAPS: usize, const STRIDE: usize> Strip<'_, TAPS, STRIDE> {
    /// Computes `channels`, which are at least a vector. A last vector that would be ragged overlaps the one before.
    #[inline(always)]
    pub fn run<I: Isa, R: Reducer>(
        &self,
        isa: I,
        reducer: R,
        channels: Range<usize>,
        out: &mut Rows<'_, f32>,
    ) {
        let (ops, depth, [line_pitch, pitch]) = (isa.f32(), out.row_len(), self.pitches);
        assert!(channels.len() >= ops.len() && channels.end <= depth && self.columns.start < TAPS);
        let (lines, pixels) = self.pixels(depth);
        let first_line = pixels.as_ptr().wrapping_sub(self.columns.start * pitch);
        let weights = reducer.weights(self.lines.start * TAPS, 0, lines * TAPS * depth).unwrap_or_default();
        let (first_target, row_stride) = out.raw(self.first_row..self.first_row + self.outputs.len());
        for channel in channels.clone().step_by(ops.len()) {
            let channel = channel.min(channels.end - ops.len());
            let mut results = [reducer.initial(isa, channel); STRIP_LIMIT];
            let (mut line, mut weight) =
                (first_line.wrapping_add(channel), weights.as_ptr().wrapping_add(channel));
            for _ in 0..lines {
                let mut taps = [ops.zero(); TAPS];
                for tap in taps.iter_mut().filter(|_| R::HAS_WEIGHTS) {
                    // SAFETY: `weights` holds `depth` values for each tap of each line, and this vector is among those.
                    *tap = unsafe { ops.load_ptr(weight) };
                    weight = stepped(weight, depth);
                }
                // SAFETY: `pixels` holds `depth` values at each of these lines and columns, and likewise.
                unsafe { self.add_line(isa, reducer, line, taps, &mut results) };
                line = stepped(line, line_pitch);
            }
            let mut target = first_target.wrapping_add(channel).cast_const();
            unrolled!(at in [0 1 2 3 4 5 6 7 8 9 10 11] below strip_len::<I>() => {
                if at < self.outputs.len() {
                    let result = reducer.finish(isa, results[at], self.outputs.start + at, channel);
                    // SAFETY: this vector lies in one of the rows that `out` has lent.
                    unsafe { ops.store_ptr(result, target.cast_mut()) };
                    target = stepped(target, row_stride);
                }
            });
            _ = target;
        }
    }

    /// How many lines it sees, and the image from the first pixel that it sees to the last.
    #[inline(always)]
    fn pixels(&self, depth: usize) -> (usize, &[f32]) {
        let Self { lines, columns, pitches: [line_pitch, pitch], .. } = self;
        if lines.is_empty() || columns.is_empty() {
            return (0, &[]);
        }
        let skipped = lines.start.wrapping_mul(*line_pitch).wrapping_add(columns.start * pitch);
        let len = (lines.len() - 1) * line_pitch + (columns.len() - 1) * pitch + depth;
        (lines.len(), &self.image[self.offset.wrapping_add(skipped)..][..len])
    }

    /// Takes in one line of the window, whose first tap is at `pixel`.
    ///
    /// # Safety
    ///
    /// A vector can be read at each of the strip's columns from there.
    #[inline(always)]
    unsafe fn add_line<I: Isa>(
        &self,
        isa: I,
        reducer: impl Reducer,
        mut pixel: *const f32,
        taps: [I::F32; TAPS],
        results: &mut [I::F32; STRIP_LIMIT],
    ) {
        unrolled!(
            column in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28]
            below (strip_len::<I>() - 1) * STRIDE + TAPS => {
                if column >= self.columns.end {
                    return;
                }
                if column + 1 >= TAPS || column >= self.columns.start {
                    // SAFETY: this is one of the columns.
                    let value = unsafe { isa.f32().load_ptr(pixel) };
                    Self::add_pixel(isa, reducer, column, value, taps, results);
                }
                pixel = stepped(pixel, self.pitches[1]);
            }
        );
        _ = pixel;
    }

    /// Gives the value at a column to each output that has a tap on it.
    #[inline(always)]
    fn add_pixel<I: Isa>(
        isa: I,
        reducer: impl Reducer,
        column: usize,
        value: I::F32,
        taps: [I::F32; TAPS],
        results: &mut [I::F32; STRIP_LIMIT],
    ) {
        for (tap, &weight) in taps.iter().enumerate() {
            let first = column.wrapping_sub(tap);
            if first.is_multiple_of(STRIDE) && first / STRIDE < strip_len::<I>() {
                results[first / STRIDE] = reducer.accumulate(isa, results[first / STRIDE], value, weight);
            }
        }
    }
}

/// `pointer`, moved on. The sum is hidden from the compiler, which would otherwise keep a pointer for each column, and spill
/// them.
#[inline(always)]
fn stepped(pointer: *const f32, by: usize) -> *const f32 {
    let pointer = pointer.wrapping_add(by);
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    let pointer = pointer.map_addr(|mut address| {
        // SAFETY: there is no instruction.
        unsafe { std::arch::asm!("/* {} */", inout(reg) address, options(nomem, nostack, preserves_flags)) };
        address
    });
    pointer
}
