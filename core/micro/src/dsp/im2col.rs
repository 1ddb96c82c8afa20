//! Widens the windows of a tile's pixels to the columns that [`gemm`](super::gemm) reads.

use super::gemm::TILE;
use super::simd::{even, load, odd, splat};
use crate::layers::Conv;

/// How a window is read: in runs of adjacent bytes, each rounded up to whole words. Zero weights meet the excess.
#[derive(Clone, Copy)]
pub struct Runs {
    /// In each row of the window: one, or one for each tap if they are dilated.
    pub count: usize,
    pub bytes: usize,
}

impl Runs {
    #[inline(always)]
    pub fn of(layer: &Conv) -> Self {
        let x = &layer.window.x;
        let (count, taps) = if x.dilation == 1 { (1, x.kernel) } else { (x.kernel, 1) };
        Self { count, bytes: taps * layer.input_channels }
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

/// The input as one row of the output sees it. im2col.s reads the first six fields, in this order.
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
    pub fn new(layer: &Conv, scratch: *mut u8) -> Self {
        let (x, runs) = (&layer.window.x, Runs::of(layer));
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
    #[inline(never)]
    pub unsafe fn widen_pixel(&self, mut left: usize, pixel: usize, pixels: usize) {
        let (inside, run_bytes) = (self.row_bytes.saturating_sub(3), self.run_bytes);
        // SAFETY: The columns have room for the tile. Only words that start below `inside` are read whole.
        unsafe {
            let mut column = self.columns.add(pixel);
            let mut put = |word| {
                *column = even(word);
                *column.add(pixels) = odd(word);
                column = column.wrapping_add(2 * pixels);
            };
            for _ in 0..self.runs {
                let (mut rows, end) = (self.rows, left.wrapping_add(run_bytes));
                while rows != self.rows_end {
                    let (row, mut at) = (rows.read_unaligned(), left);
                    let inside = if row.is_null() { 0 } else { inside };
                    loop {
                        put(if at < inside { load(row.add(at)) } else { self.edge(row, at as isize) });
                        at = at.wrapping_add(4);
                        if at == end {
                            break;
                        }
                    }
                    rows = rows.add(1);
                }
                left = left.wrapping_add(self.run_step);
            }
        }
    }

    /// A word that is partly or wholly padding: the row's nearest word, shifted.
    #[inline(always)]
    unsafe fn edge(&self, row: *const u8, at: isize) -> u32 {
        if row.is_null() || at.wrapping_add(3) as usize >= self.row_bytes + 3 {
            return self.padding;
        }
        // SAFETY: Only the row's bytes are read.
        let differences = unsafe {
            match self.row_bytes.checked_sub(4) {
                Some(_) if at < 0 => (load(row) ^ self.padding) << (8 * -at),
                Some(last) => (load(row.add(last)) ^ self.padding) >> (8 * (at as usize - last)),
                None => (0..self.row_bytes as isize).fold(0, |word, i| {
                    word | u32::from(*row.offset(i) ^ self.padding as u8).unbounded_shl((8 * (i - at)) as u32)
                }),
            }
        };
        differences ^ self.padding
    }

    /// Widens a whole tile of neighbours, whose windows are each one run that lies inside the row.
    #[inline(never)]
    pub unsafe fn widen_tile(&self, left: usize) {
        // SAFETY: The caller vouches for the windows, and the columns have room for them.
        #[cfg(dsp)]
        unsafe {
            const { assert!(TILE == 3) };
            super::assembly::routine!("im2col.s", in("r0") self, in("r1") left)
        }
        #[cfg(not(dsp))]
        for pixel in 0..TILE {
            let left = left + pixel * self.pixel_step;
            debug_assert!(self.runs == 1 && left + self.run_bytes <= self.row_bytes);
            // SAFETY: Likewise.
            unsafe { self.widen_pixel(left, pixel, TILE) }
        }
    }
}
