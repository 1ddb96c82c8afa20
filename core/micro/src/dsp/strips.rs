//! The routine for one tile of a [square](super::square) depthwise convolution.

#[cfg(dsp)]
use core::mem::offset_of;

/// What strips.s reads, in its order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tile {
    /// The start of each row under the tile that is not padding.
    pub rows: *const *const u8,
    pub rows_end: *const *const u8,
    /// The strips of the first of those rows. Those of the padding above and below are filled already.
    pub inner_strips: *mut u32,
    /// Of the first channel of the first column, in a row. It wraps in the padding.
    pub offset: usize,
    pub channels: usize,
    /// A bit for each column that is padding.
    pub outside: u32,
    /// The zero point in each byte.
    pub padding: u32,
    pub strips: *const u32,
    /// Of the first channel of the first pixel.
    pub output: *mut u8,
    /// After the last channel of the first pixel.
    pub output_end: *mut u8,
    /// What is left of a row of the output after one group of channels.
    pub row_gap: usize,
    /// The first strip of the row after the tile's last.
    pub strips_end: *const u32,
    pub zero_point: i32,
    pub filters: *const u8,
}

#[cfg(dsp)]
#[inline(never)]
pub unsafe fn multiply<const KERNEL: usize, const STRIDE: usize, const WIDTH: usize, const GENERAL: bool>(
    tile: &Tile,
) {
    // SAFETY: The caller vouches for the rows, the strips, the filters and the output.
    unsafe {
        super::assembly::routine!(
            "strips.s",
            kernel = const KERNEL,
            stride = const STRIDE,
            width = const WIDTH,
            general = const GENERAL as u8,
            offset = const offset_of!(Tile, offset),
            padding = const offset_of!(Tile, padding),
            strips = const offset_of!(Tile, strips),
            output = const offset_of!(Tile, output),
            row_gap = const offset_of!(Tile, row_gap),
            zero_point = const offset_of!(Tile, zero_point),
            filters = const offset_of!(Tile, filters),
            in("r0") tile
        )
    }
}

#[cfg(not(dsp))]
pub unsafe fn multiply<const KERNEL: usize, const STRIDE: usize, const WIDTH: usize, const GENERAL: bool>(
    tile: &Tile,
) {
    // SAFETY: The caller vouches for the tile.
    unsafe {
        multiply_twin(tile, super::square::Shape { kernel: KERNEL, stride: STRIDE, width: WIDTH }, GENERAL)
    }
}

#[cfg(not(dsp))]
unsafe fn multiply_twin(tile: &Tile, shape: super::square::Shape, is_general: bool) {
    use super::{depthwise::GROUP, scale::scale, simd::Words};
    let strip = |row: usize, lane: usize| 2 * (row * GROUP + lane) * shape.strip_words();
    let rows = (tile.strips_end.addr() - tile.strips.addr()) / (2 * strip(shape.stride, 0));
    // SAFETY: The caller vouches for the rows, the strips, the filters and the output.
    unsafe {
        for channel in 0..tile.output_end.offset_from_unsigned(tile.output) {
            for row in 0..tile.rows_end.offset_from_unsigned(tile.rows) {
                for column in 0..shape.reach(shape.width) {
                    let offset = tile.offset.wrapping_add(column * tile.channels + channel);
                    let is_outside = tile.outside >> column & 1 == 1;
                    let level = if is_outside {
                        tile.padding as u8
                    } else {
                        *tile.rows.add(row).read_unaligned().add(offset)
                    };
                    *tile.inner_strips.cast::<i16>().add(strip(row, channel % GROUP) + column) =
                        (level as i8).into();
                }
            }
            for (y, x) in (0..rows * shape.width).map(|i| (i / shape.width, i % shape.width)) {
                let mut packed = Words(tile.filters.add(4 * channel * shape.filter_words()));
                let mut sum = packed.take::<1>()[0] as i32;
                for row in y * shape.stride..y * shape.stride + shape.kernel {
                    let levels =
                        tile.strips.cast::<i16>().add(strip(row, channel % GROUP) + x * shape.stride);
                    for tap in (0..shape.kernel - 1).step_by(2) {
                        let [a, b, _, c] = packed.take::<1>()[0].to_le_bytes();
                        let weights = [if tap == 0 { a } else { 0 }, b, c];
                        for (i, weight) in weights.into_iter().enumerate() {
                            sum = sum.wrapping_add(i32::from(*levels.add(tap + i)) * i32::from(weight as i8));
                        }
                    }
                }
                let offset = y * (tile.row_gap + GROUP) + x * tile.channels + channel;
                *tile.output.add(offset) = scale(is_general, sum, packed.take(), tile.zero_point);
            }
        }
    }
}
