//! Convolutions of one group, as im2col and a matrix product for each tile of pixels. Tiles run across a band's rows.

use core::ptr;

use super::filter::{Filter, scales_are_fast};
use super::gemm::{self, Gemm, TILE, multiply, pair_bytes};
use super::im2col::{Runs, Source};
use super::scale::{clamp, clamp_cost};
use super::{share, table_bytes, taps_inside, variant};
use crate::band::Band;
use crate::kernel::{Kernel, Packer};
use crate::layers::{Axis, Conv, Filters, Window};

#[inline]
pub fn select(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let pairs = (0..layer.output_channels.div_ceil(2))
        .map(|pair| [0, 1].map(|i| Filter::of(layer, filters, 2 * pair + i)));
    let is_general = !scales_are_fast(layer, filters) || !pairs.clone().all(|[_, high]| high.mixes(0));
    for pair in pairs {
        gemm::pack_pair(&pair, Runs::of(layer).indices(layer), layer.output, is_general, packer);
    }
    if is_general {
        variant!(run_conv::<true>, scratch_bytes, |layer, rows| cost(layer, rows, true))
    } else {
        variant!(run_conv::<false>, scratch_bytes, |layer, rows| cost(layer, rows, false))
    }
}

fn scratch_bytes(layer: &Conv, rows: usize) -> usize {
    let pixels = TILE.min(rows * layer.window.x.output);
    table_bytes(layer.window.y.kernel) + 8 * pixels * Runs::of(layer).steps(layer)
}

/// Where each pixel's window starts in a row. The offsets wrap in the padding.
struct Lefts {
    first: usize,
    end: usize,
    /// A tile that starts below this lies within the row, and within a row of the output.
    tiles_end: usize,
}

impl Lefts {
    #[inline(always)]
    fn of(layer: &Conv, source: &Source) -> Self {
        let (x, step) = (&layer.window.x, source.pixel_step);
        let first = (x.padding * layer.input_channels).wrapping_neg();
        let end = first.wrapping_add(x.output * step);
        let last = (source.row_bytes as isize - source.run_bytes as isize).min(end as isize - step as isize);
        let tiles_end = if source.runs == 1 { last + 1 - ((TILE - 1) * step) as isize } else { 0 };
        Self { first, end, tiles_end: tiles_end.max(0) as usize }
    }

    /// How many tiles of a band are widened whole.
    fn tiles(&self, source: &Source, width: usize, rows: usize) -> usize {
        let [start, end] =
            [0, self.tiles_end].map(|left| left.wrapping_sub(self.first).div_ceil(source.pixel_step));
        let in_row = |row: usize| (row * width + end).div_ceil(TILE) - (row * width + start).div_ceil(TILE);
        // Tiles start at the same places again after as many rows as a tile has pixels.
        (0..TILE.min(rows)).map(|row| in_row(row) * (rows - row).div_ceil(TILE)).sum()
    }
}

fn cost(layer: &Conv, rows: usize, is_general: bool) -> u64 {
    let (steps, channels) = (Runs::of(layer).steps(layer), layer.output_channels);
    let pixels = rows * layer.window.x.output;
    let product = |tile: usize| {
        let odd = if channels.is_multiple_of(2) { 0 } else { 55 + 8 * tile as u64 };
        gemm::cost(tile, is_general, channels.div_ceil(2), steps) + 25 + odd
    };
    let ragged = if pixels.is_multiple_of(TILE) { 0 } else { product(pixels % TILE) };
    let products = (pixels / TILE) as u64 * product(TILE) + ragged;
    110 + products + widening_cost(layer, rows) + clamp_cost(&layer.output, pixels as u64 * channels as u64)
}

fn widening_cost(layer: &Conv, rows: usize) -> u64 {
    let (source, Window { y, x }) = (Source::new(layer, ptr::null_mut()), &layer.window);
    let (runs, words) = (source.runs as u64, source.run_bytes as u64 / 4);
    let tiles = Lefts::of(layer, &source).tiles(&source, x.output, rows) as u64;
    let singles = rows as u64 * x.output as u64 - TILE as u64 * tiles;
    let edge_words = rows as u64 * (x.output as u64 * runs * words - words_inside(layer, &source));

    // For one row of each window of the band.
    let edge = if source.row_bytes < 4 { 26 } else { 10 };
    let real =
        tiles * (6 + 12 * words) + singles * runs * (9 + 9 * words) + edge * edge_words + 14 * rows as u64;
    let padding = tiles * (13 + 3 * words) + singles * runs * (7 + 6 * words) + 8 * rows as u64;
    let (all, inside) = ((y.output * y.kernel) as u64, taps_inside(y));
    let each_row = share(real * inside + padding * (all - inside), 1, y);
    each_row + 28 * tiles + (28 + 13 * runs) * singles + 30 * rows as u64
}

/// How many words of the windows of one row lie wholly inside the input.
fn words_inside(layer: &Conv, source: &Source) -> u64 {
    let (x, words) = (layer.window.x, source.run_bytes / 4);
    if source.runs > 1 {
        return taps_inside(&x) * words as u64;
    }
    let (input, padding) = (source.row_bytes.saturating_sub(3), x.padding * layer.input_channels);
    taps_inside(&Axis { input, kernel: words, stride: source.pixel_step, dilation: 4, padding, ..x })
}

pub unsafe fn run_conv<const GENERAL: bool>(layer: &Conv, band: &Band) {
    let products =
        const { &[multiply::<1, GENERAL> as Multiply, multiply::<2, GENERAL>, multiply::<3, GENERAL>] };
    // SAFETY: The band is valid.
    unsafe { convolve(layer, band, products) }
}

type Multiply = unsafe fn(&Gemm, *mut u8);

/// `products` has the routine for each size of tile.
unsafe fn convolve(layer: &Conv, band: &Band, products: &[Multiply; TILE]) {
    let (source, channels) = (Source::new(layer, band.scratch), layer.output_channels);
    let (lefts, steps) = (Lefts::of(layer, &source), Runs::of(layer).steps(layer));
    let gemm = Gemm {
        columns: source.columns,
        pairs: band.packed,
        output_stride: channels,
        pairs_end: band.packed.wrapping_add(channels / 2 * pair_bytes(steps)),
        zero_point: layer.output.zero_point,
        steps,
    };
    let pixels = band.rows * layer.window.x.output;
    let (mut remaining, mut y, mut left, mut output) = (pixels, band.first, lefts.end, band.output);
    // SAFETY: The band is valid, and its scratch holds the source's table and a tile's columns.
    unsafe {
        while remaining > 0 {
            let (tile, mut pixel) = (remaining.min(TILE), 0);
            while pixel < tile {
                if left == lefts.end {
                    find_rows(layer, band, y, &source);
                    (y, left) = (y + 1, lefts.first);
                }
                if pixel == 0 && left < lefts.tiles_end {
                    source.widen_tile(left);
                    left += TILE * source.pixel_step;
                    break;
                }
                source.widen_pixel(left, pixel, tile);
                (pixel, left) = (pixel + 1, left.wrapping_add(source.pixel_step));
            }
            let product = *products.get_unchecked(tile - 1);
            if channels.is_multiple_of(2) {
                product(&gemm, output);
            } else {
                multiply_odd(product, &gemm, output, tile);
            }
            (remaining, output) = (remaining - tile, output.add(tile * channels));
        }
        clamp(&layer.output, band.output, pixels * channels);
    }
}

/// Fills the source's table for row `y` of the output.
#[inline(never)]
unsafe fn find_rows(layer: &Conv, band: &Band, y: usize, source: &Source) {
    let (axis, input, end) = (layer.window.y, band.inputs[0], source.rows_end);
    let (mut entry, mut row) = (source.rows, (y * axis.stride).wrapping_sub(axis.padding));
    while entry != end {
        // SAFETY: The table has an entry for each tap, and the band depends on the rows that they fall on.
        unsafe {
            entry.write_unaligned(if row < axis.input { input.row(row) } else { ptr::null() });
            (entry, row) = (entry.add(1), row.wrapping_add(axis.dilation));
        }
    }
}

/// The last of an odd number of channels has a dummy for a partner, so that pair's levels go by way of the stack.
#[inline(never)]
unsafe fn multiply_odd(product: Multiply, gemm: &Gemm, output: *mut u8, pixels: usize) {
    let (channels, mut levels) = (gemm.output_stride, [[0; 2]; TILE]);
    let pairs_end = gemm.pairs_end.wrapping_add(pair_bytes(gemm.steps));
    // SAFETY: One more pair was packed, and the output has room for the tile.
    unsafe {
        if channels > 1 {
            product(gemm, output);
        }
        product(
            &Gemm { pairs: gemm.pairs_end, pairs_end, output_stride: 2, ..*gemm },
            levels.as_mut_ptr().cast(),
        );
        for (pixel, [level, _]) in levels.iter().take(pixels).enumerate() {
            *output.add((pixel + 1) * channels - 1) = *level;
        }
    }
}
