//! Multiplies patches of the input, one for each output pixel, by tiles of filters.

use core::ops::Range;
use core::slice::from_raw_parts;

use super::dot::dot_pair;
use super::im2col::{self, Group};
use super::{Convolution, Shape};
use crate::band::Band;
use crate::kernel::Packer;
use crate::portable::{LANES, instructions, lanes};

/// How many pixels share each load of a weight, where there are registers for their sums.
const PAIR: usize = 2;
const HAS_PAIRS: bool = !cfg!(thumb1);

/// The sizes of a group come first, since a Cortex-M0 cannot divide.
pub(super) fn pack(shape: &Shape<'_>, packer: Packer<'_>, tile: impl Fn([usize; LANES], Packer<'_>)) {
    let filters = shape.output_channels / shape.groups;
    for size in [shape.input_channels / shape.groups, filters] {
        packer(&(size as u32).to_le_bytes());
    }
    for group in 0..shape.groups {
        pack_group(group * filters..(group + 1) * filters, packer, &tile);
    }
}

/// The last filter fills up the last tile.
pub(super) fn pack_group(
    filters: Range<usize>,
    packer: Packer<'_>,
    tile: impl Fn([usize; LANES], Packer<'_>),
) {
    for first in filters.clone().step_by(LANES) {
        tile(lanes!(lane => (first + lane).min(filters.end - 1)), packer);
    }
}

pub(super) fn scratch_bytes<C: Convolution>(layer: &C, _rows: usize) -> usize {
    let shape = layer.shape();
    if im2col::is_needed(&shape) { PAIR * shape.depth() * size_of::<C::Element>() } else { 0 }
}

pub(super) fn cost<C: Convolution>(layer: &C, rows: usize) -> u64 {
    let shape = layer.shape();
    let tiles = (shape.output_channels / shape.groups).div_ceil(LANES);
    let patch = 80 + 3 * shape.depth() + im2col::cost(&shape);
    let group = patch + tiles * (13 * shape.depth() + 130);
    100 + instructions([rows, shape.window.x.output, shape.groups, group])
}

pub(super) fn dense_cost<C: Convolution>(layer: &C, _rows: usize) -> u64 {
    let shape = layer.shape();
    let tile = 14 * shape.depth() + 50 * shape.window.y.kernel + 110;
    (60 + 3 * shape.depth() as u64) + instructions([shape.output_channels.div_ceil(LANES), tile])
}

/// Computes a valid band of any layer.
#[inline(always)]
pub(super) unsafe fn run<C: Convolution>(layer: &C, band: &Band) {
    let shape = layer.shape();
    // SAFETY: The band is valid, so the sizes and the tiles are packed, and the scratch holds a pair of patches.
    unsafe {
        let [channels, filters] = band.packed.cast::<[u32; 2]>().read();
        let mut group = Group { first_channel: 0, channels: channels as usize };
        let (filters, depth) = (filters as usize, shape.window.taps() * group.channels);
        let mut tiles = Tiles { start: band.packed.add(8), filters, depth };
        let mut output = band.output.cast::<C::Element>();
        while group.first_channel < shape.input_channels {
            run_group(layer, band, &group, &tiles, output);
            group.first_channel += group.channels;
            let tile_bytes = depth * size_of::<[C::Weight; LANES]>() + size_of::<C::Constants>();
            tiles.start = tiles.start.add(filters.div_ceil(LANES) * tile_bytes);
            output = output.add(filters);
        }
    }
}

/// Those of one group.
struct Tiles {
    start: *const u8,
    filters: usize,
    depth: usize,
}

impl Tiles {
    /// Gives `function` the weights and the constants of each tile, its first filter, and how many it has.
    #[inline(always)]
    unsafe fn for_each<C: Convolution>(
        &self,
        function: impl Fn(*const [C::Weight; LANES], &C::Constants, usize, usize),
    ) {
        let (mut weights, mut filter) = (self.start.cast::<[C::Weight; LANES]>(), 0);
        while filter < self.filters {
            // SAFETY: The caller vouches that these tiles are packed.
            unsafe {
                let constants = weights.add(self.depth).cast::<C::Constants>();
                function(weights, &*constants, filter, LANES.min(self.filters - filter));
                (weights, filter) = (constants.add(1).cast(), filter + LANES);
            }
        }
    }
}

/// `output` is where the band's first pixel has the group's channels.
#[inline(always)]
unsafe fn run_group<C: Convolution>(
    layer: &C,
    band: &Band,
    group: &Group,
    tiles: &Tiles,
    mut output: *mut C::Element,
) {
    let shape = layer.shape();
    let scratch = band.scratch.cast::<C::Element>();
    let mut waiting = None;
    // SAFETY: The band is valid, and a patch that waits for its partner keeps its half of the scratch.
    unsafe {
        for y in band.first..band.first + band.rows {
            for x in 0..shape.window.x.output {
                let room = if waiting.is_some() { scratch.wrapping_add(tiles.depth) } else { scratch };
                let pixel =
                    Pixel { patch: im2col::patch(&shape, &band.inputs[0], group, [y, x], room), output };
                match waiting.take() {
                    Some(first) => multiply_pair(layer, &[first, pixel], tiles),
                    None if HAS_PAIRS => waiting = Some(pixel),
                    None => multiply(layer, pixel, tiles),
                }
                output = output.wrapping_add(shape.output_channels);
            }
        }
        if let Some(last) = waiting {
            multiply(layer, last, tiles);
        }
    }
}

struct Pixel<T> {
    patch: *const T,
    output: *mut T,
}

/// Computes a group's channels of one pixel, whose patch has the depth of the tiles.
#[inline(never)]
unsafe fn multiply<C: Convolution>(layer: &C, pixel: Pixel<C::Element>, tiles: &Tiles) {
    // SAFETY: The caller vouches for the patch, the output and the tiles.
    unsafe {
        let start = C::correct(C::Sum::default(), from_raw_parts(pixel.patch, tiles.depth));
        tiles.for_each::<C>(|weights, constants, filter, lanes| {
            let mut sums = lanes!(_lane => start);
            C::dot(&mut sums, pixel.patch, weights, tiles.depth);
            layer.store(&sums, constants, pixel.output.add(filter), lanes);
        });
    }
}

/// Likewise, of two pixels.
#[inline(never)]
unsafe fn multiply_pair<C: Convolution>(
    layer: &C,
    [first, second]: &[Pixel<C::Element>; PAIR],
    tiles: &Tiles,
) {
    // SAFETY: The caller vouches for the patches, the outputs and the tiles.
    unsafe {
        let first_start = C::correct(C::Sum::default(), from_raw_parts(first.patch, tiles.depth));
        let second_start = C::correct(C::Sum::default(), from_raw_parts(second.patch, tiles.depth));
        tiles.for_each::<C>(|weights, constants, filter, lanes| {
            let mut sums = [lanes!(_lane => first_start), lanes!(_lane => second_start)];
            dot_pair::<C>(&mut sums, first.patch, second.patch, weights, tiles.depth);
            layer.store(&sums[0], constants, first.output.add(filter), lanes);
            layer.store(&sums[1], constants, second.output.add(filter), lanes);
        });
    }
}

/// Computes a valid band of a layer of one pixel, straight from the input's rows.
#[inline(always)]
pub(super) unsafe fn run_dense<C: Convolution>(layer: &C, band: &Band) {
    let shape = layer.shape();
    let (height, width) = (shape.window.y.kernel, shape.window.x.kernel * shape.input_channels);
    let tiles = Tiles { start: band.packed, filters: shape.output_channels, depth: height * width };
    let mut start = C::Sum::default();
    // SAFETY: The band is valid, the window has no padding, and a tile has a weight for each element under it.
    unsafe {
        for y in 0..height {
            start = C::correct(start, from_raw_parts(band.inputs[0].row(y), width));
        }
        tiles.for_each::<C>(|weights, constants, filter, lanes| {
            let mut sums = lanes!(_lane => start);
            for y in 0..height {
                C::dot(&mut sums, band.inputs[0].row(y), weights.add(y * width), width);
            }
            layer.store(&sums, constants, band.output.cast::<C::Element>().add(filter), lanes);
        });
    }
}
