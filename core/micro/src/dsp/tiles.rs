//! Walks a band of a [square](super::square) depthwise convolution, tile by tile.

use super::depthwise::GROUP;
use super::scale::clamp;
use super::simd::{even, splat};
use super::square::Shape;
use super::strips::{Tile, multiply};
use crate::band::Band;
use crate::layers::Conv;

pub unsafe fn run_square_depthwise<
    const KERNEL: usize,
    const STRIDE: usize,
    const WIDTH: usize,
    const GENERAL: bool,
>(
    layer: &Conv,
    band: &Band,
) {
    let routine = const {
        &Routine::new(
            Shape { kernel: KERNEL, stride: STRIDE, width: WIDTH },
            multiply::<KERNEL, STRIDE, WIDTH, GENERAL>,
        )
    };
    // SAFETY: The band is valid.
    unsafe { run(layer, band, routine) }
}

/// A routine, and what follows from its shape.
struct Routine {
    multiply: unsafe fn(&Tile),
    shape: Shape,
    height: usize,
    columns: usize,
    /// The words of the strips of one row.
    row_words: usize,
    filter_bytes: usize,
}

impl Routine {
    const fn new(shape: Shape, multiply: unsafe fn(&Tile)) -> Self {
        let (height, columns) = (shape.height(), shape.reach(shape.width));
        let (row_words, filter_bytes) = (GROUP * shape.strip_words(), 4 * shape.filter_words());
        Self { multiply, shape, height, columns, row_words, filter_bytes }
    }
}

#[inline(never)]
unsafe fn run(layer: &Conv, band: &Band, routine: &Routine) {
    let (row_bytes, end) = (layer.window.x.output * layer.groups, band.first + band.rows);
    let (mut y, mut output) = (band.first, band.output);
    // SAFETY: The band is valid.
    unsafe {
        while y < end {
            let rows = routine.height.min(end - y);
            let mut tile = prepare_rows(layer, band, routine, y, rows);
            run_tiles(layer, routine, &mut tile, output);
            (y, output) = (y + rows, output.add(rows * row_bytes));
        }
        clamp(&layer.output, band.output, band.rows * row_bytes);
    }
}

/// Fills the table, and the strips of padding, for tiles of so many `rows` from `y`. Their columns are left unset.
#[inline(always)]
unsafe fn prepare_rows(layer: &Conv, band: &Band, routine: &Routine, y: usize, rows: usize) -> Tile {
    let (axis, input, row_words) = (&layer.window.y, band.inputs[0], routine.row_words);
    let (top, reach) = ((y * axis.stride).wrapping_sub(axis.padding), routine.shape.reach(rows));
    let (table, padding) = (band.scratch.cast::<*const u8>(), splat(layer.input_zero_point));
    // SAFETY: The scratch has a table and strips for the rows within reach, on which the band depends.
    unsafe {
        let (strips, mut rows_end) = (table.add(reach).cast::<u32>(), table);
        for i in 0..reach {
            if top.wrapping_add(i) < axis.input {
                rows_end.write_unaligned(input.row(top.wrapping_add(i)));
                rows_end = rows_end.add(1);
            } else {
                fill(strips.add(i * row_words), row_words, even(padding));
            }
        }
        Tile {
            rows: table,
            rows_end,
            inner_strips: strips.add(axis.padding.saturating_sub(y * axis.stride) * row_words),
            offset: 0,
            channels: layer.groups,
            outside: 0,
            padding,
            strips,
            output: band.output,
            output_end: band.output,
            row_gap: layer.window.x.output * layer.groups - GROUP,
            strips_end: strips.wrapping_add(rows * axis.stride * row_words),
            zero_point: layer.output.zero_point,
            filters: band.packed,
        }
    }
}

/// `words` is a multiple of 4.
#[inline(always)]
unsafe fn fill(mut strips: *mut u32, words: usize, word: u32) {
    // SAFETY: The caller vouches for so many words.
    unsafe {
        let end = strips.add(words);
        while strips != end {
            (*strips, *strips.add(1), *strips.add(2), *strips.add(3)) = (word, word, word, word);
            strips = strips.add(4);
        }
    }
}

/// Runs the tiles across the rows that start at `output`. The last may overlap the one before.
#[inline(always)]
unsafe fn run_tiles(layer: &Conv, routine: &Routine, tile: &mut Tile, output: *mut u8) {
    let (axis, channels, width) = (&layer.window.x, layer.groups, routine.shape.width);
    let (whole, last, mut x) = (channels / GROUP * GROUP, axis.output - width, 0);
    loop {
        let left = (x * axis.stride) as isize - axis.padding as isize;
        let (before, inside) = ((-left).max(0) as u32, (axis.input as isize - left) as usize);
        tile.outside = !(u32::MAX << before) | u32::MAX << inside.min(routine.columns);
        tile.offset = (left * channels as isize) as usize;
        // SAFETY: The tile lies within the band, and a whole group was packed for the last channels.
        unsafe {
            tile.output = output.add(x * channels);
            tile.output_end = tile.output.add(whole);
            (routine.multiply)(tile);
            if whole < channels {
                run_last_group(routine, tile, whole);
            }
        }
        if x == last {
            return;
        }
        x = last.min(x + width);
    }
}

/// Runs the group that overlaps the `whole` channels before it.
#[inline(never)]
unsafe fn run_last_group(routine: &Routine, tile: &mut Tile, whole: usize) {
    let (first, filters) = (tile.channels - GROUP, tile.filters);
    // SAFETY: The caller vouches for the tile.
    unsafe {
        (tile.output, tile.output_end) = (tile.output.add(first), tile.output.add(tile.channels));
        (tile.offset, tile.filters) =
            (tile.offset.wrapping_add(first), filters.add(whole * routine.filter_bytes));
        (routine.multiply)(tile);
    }
    tile.filters = filters;
}
