//! Widens the windows of a tile's pixels to the columns that [`gemm`](super::gemm) reads.

#[cfg(dsp)]
use core::mem::offset_of;

use super::gemm::TILE;
use super::simd::splat;
use crate::layers::Conv;

/// A layer is cut into slices of whole groups, and each is a matrix product of its own. Groups of one or two input
/// channels share a slice, since a window is read in words anyway.
#[derive(Clone, Copy)]
pub struct Slices {
    pub count: usize,
    /// Of each slice, as is `output_channels`.
    pub input_channels: usize,
    pub output_channels: usize,
}

impl Slices {
    #[inline(always)]
    pub fn of(layer: &Conv) -> Self {
        let divide = |channels: usize, parts: usize| channels.checked_div(parts).unwrap_or(0);
        let mut groups = divide(4 * layer.groups, layer.input_channels).max(1);
        while !layer.groups.is_multiple_of(groups) {
            groups -= 1;
        }
        let count = divide(layer.groups, groups);
        let (input_channels, output_channels) =
            (divide(layer.input_channels, count), divide(layer.output_channels, count));
        Self { count, input_channels, output_channels }
    }
}

/// How a slice's window is read: in runs of adjacent bytes, each rounded up to whole words. Zero weights meet the excess.
#[derive(Clone, Copy)]
pub struct Runs {
    /// In each row of the window: one, or one for each tap if they do not adjoin.
    pub count: usize,
    pub bytes: usize,
}

impl Runs {
    #[inline(always)]
    pub fn of(layer: &Conv, slices: Slices) -> Self {
        let x = &layer.window.x;
        let (count, taps) = if x.dilation == 1 && slices.count == 1 { (1, x.kernel) } else { (x.kernel, 1) };
        Self { count, bytes: taps * slices.input_channels }
    }

    #[inline(always)]
    pub fn words(self) -> usize {
        self.bytes.div_ceil(4)
    }

    /// The words of a whole window.
    #[inline(always)]
    pub fn steps(self, layer: &Conv) -> usize {
        self.count * layer.window.y.kernel * self.words()
    }

    /// For each word in the order that it is read, the index in a filter of each byte's weight.
    pub fn indices(self, layer: &Conv) -> impl Iterator<Item = [Option<usize>; 4]> {
        let rows = layer.window.y.kernel;
        (0..self.steps(layer)).map(move |step| {
            let (run, row) = (step / self.words() / rows, step / self.words() % rows);
            let (start, first_byte) = ((row * self.count + run) * self.bytes, step % self.words() * 4);
            [0, 1, 2, 3].map(|byte| (first_byte + byte < self.bytes).then_some(start + first_byte + byte))
        })
    }
}

/// The input as one row of the output sees it. The routines read its fields in this order.
#[repr(C)]
pub struct Source {
    pub columns: *mut u32,
    /// The start of each row of the window, or null for padding.
    pub rows: *mut *const u8,
    pub rows_end: *mut *const u8,
    /// From one pixel's window to the next, in bytes.
    pub pixel_step: usize,
    /// A multiple of 4.
    pub run_bytes: usize,
    /// The zero point in each byte.
    pub padding: u32,
    pub row_bytes: usize,
    pub runs: usize,
    pub run_step: usize,
}

impl Source {
    /// The table of rows goes first in `scratch`, and the columns after it.
    #[inline(always)]
    pub fn new(layer: &Conv, runs: Runs, scratch: *mut u8) -> Self {
        let x = &layer.window.x;
        let rows = scratch.cast::<*const u8>();
        let rows_end = rows.wrapping_add(layer.window.y.kernel);
        Self {
            columns: rows_end.cast(),
            rows,
            rows_end,
            pixel_step: x.stride * layer.input_channels,
            run_bytes: 4 * runs.words(),
            padding: splat(layer.input_zero_point),
            row_bytes: x.input * layer.input_channels,
            runs: runs.count,
            run_step: x.dilation * layer.input_channels,
        }
    }

    /// Widens any window, as one `pixel` of a tile of so many `pixels`. It starts `left` bytes into each row, which
    /// wraps if it starts in the padding.
    #[inline(always)]
    pub unsafe fn widen_pixel(&self, left: usize, pixel: usize, pixels: usize) {
        // SAFETY: The caller vouches for the table, and the columns have room for the tile.
        unsafe { self.widen(left, self.columns.add(pixel), 4 * pixels) }
    }

    #[cfg(dsp)]
    #[inline(never)]
    unsafe fn widen(&self, left: usize, column: *mut u32, half_step: usize) {
        // SAFETY: Likewise, and it reads only bytes of the rows.
        unsafe {
            super::assembly::routine!(
                "widen_pixel.s",
                runs = const offset_of!(Self, runs),
                run_step = const offset_of!(Self, run_step),
                in("r0") self,
                in("r1") left,
                in("r2") column,
                in("r3") half_step
            )
        }
    }

    #[cfg(not(dsp))]
    unsafe fn widen(&self, left: usize, mut column: *mut u32, half_step: usize) {
        use super::simd::{even, odd};
        // SAFETY: Likewise, and it reads only bytes of the rows.
        unsafe {
            for run in 0..self.runs {
                for row in 0..self.rows_end.offset_from_unsigned(self.rows) {
                    let row = self.rows.add(row).read_unaligned();
                    let level = |byte: usize| match left.wrapping_add(run * self.run_step + byte) {
                        at if !row.is_null() && at < self.row_bytes => *row.add(at),
                        _ => self.padding as u8,
                    };
                    for first in (0..self.run_bytes).step_by(4) {
                        let word = u32::from_le_bytes([0, 1, 2, 3].map(|i| level(first + i)));
                        (*column, *column.byte_add(half_step)) = (even(word), odd(word));
                        column = column.wrapping_byte_add(2 * half_step);
                    }
                }
            }
        }
    }

    /// From the start of a window's first run to the end of its last.
    #[inline(always)]
    pub fn window_bytes(&self) -> usize {
        (self.runs - 1) * self.run_step + self.run_bytes
    }

    /// Widens a whole tile of neighbours, whose windows lie inside the row.
    #[cfg(dsp)]
    #[inline(never)]
    pub unsafe fn widen_tile(&self, left: usize) {
        const { assert!(TILE == 3) };
        // SAFETY: The caller vouches for the windows, and the columns have room for them.
        unsafe {
            super::assembly::routine!(
                "widen_tile.s",
                rows = const offset_of!(Self, rows),
                padding = const offset_of!(Self, padding),
                runs = const offset_of!(Self, runs),
                in("r0") self,
                in("r1") left
            )
        }
    }

    #[cfg(not(dsp))]
    pub unsafe fn widen_tile(&self, left: usize) {
        for pixel in 0..TILE {
            let left = left + pixel * self.pixel_step;
            debug_assert!(left + self.window_bytes() <= self.row_bytes);
            // SAFETY: The caller vouches for the windows, and the columns have room for them.
            unsafe { self.widen_pixel(left, pixel, TILE) }
        }
    }
}
