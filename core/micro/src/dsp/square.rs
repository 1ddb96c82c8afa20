//! Depthwise convolutions with a window of 3×3, 5×5 or 7×7, at a stride of 1 or 2.
//!
//! A *tile* is a few columns of a few rows of the output. For four channels at a time, the inputs under it are
//! transposed to *strips*: one channel of one row, widened, so that SMLAD takes two neighbouring taps at once. Each
//! strip then serves every row of the tile that sees it.

use super::cost::share;
use super::depthwise::{self, GROUP, groups};
use super::filter::scales_are_fast;
use super::scale::{Scale, clamp_cost, scale_cost};
use super::{pack_words, table_bytes, variant};
use crate::kernel::{Kernel, Packer};
use crate::layers::{Axis, Conv, Filters};

/// The widths of a tile. The widest fills the registers.
const WIDTHS: [usize; 4] = [6, 5, 4, 3];
/// Tiles are as tall as fits this, but at least one row.
const SCRATCH_BUDGET: usize = 700;

pub fn suits(layer: &Conv) -> bool {
    let x = layer.window.x;
    let is_regular = |axis: Axis| {
        let last_centre = (axis.output - 1) * axis.stride + axis.kernel / 2;
        let centres_are_inside = axis.padding <= axis.kernel / 2 && last_centre < axis.padding + axis.input;
        (axis.kernel, axis.stride, axis.dilation) == (x.kernel, x.stride, 1) && centres_are_inside
    };
    let has_routine = matches!(x.kernel, 3 | 5 | 7) && x.stride <= 2 && x.output >= 3;
    depthwise::suits(layer) && has_routine && is_regular(x) && is_regular(layer.window.y)
}

/// The sizes that a routine is assembled for.
#[derive(Clone, Copy)]
pub struct Shape {
    pub kernel: usize,
    pub stride: usize,
    pub width: usize,
}

impl Shape {
    fn of(layer: &Conv, width: usize) -> Self {
        Self { kernel: layer.window.x.kernel, stride: layer.window.x.stride, width }
    }

    /// The inputs that so many outputs see, along either axis.
    #[inline(always)]
    pub const fn reach(self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + self.kernel
    }

    #[inline(always)]
    pub const fn strip_words(self) -> usize {
        self.reach(self.width).div_ceil(2)
    }

    /// The most rows of a tile.
    pub const fn height(self) -> usize {
        (SCRATCH_BUDGET / (4 * GROUP * self.strip_words() + 4)).saturating_sub(self.kernel) / self.stride + 1
    }

    /// A bias, `kernel / 2` words of weights for each row, and a scale.
    #[inline(always)]
    pub const fn filter_words(self) -> usize {
        3 + self.kernel * (self.kernel / 2)
    }

    /// A table of the input's rows, and their strips.
    fn scratch_bytes(self, rows: usize) -> usize {
        let rows = self.reach(rows.min(self.height()));
        table_bytes(rows) + rows * 4 * GROUP * self.strip_words()
    }

    fn cost(self, layer: &Conv, rows: usize, is_general: bool) -> u64 {
        let Self { kernel, width, .. } = self;
        let (words, groups) = (self.strip_words(), layer.groups.div_ceil(GROUP) as u64);
        let products = width * kernel.div_ceil(2);
        let loads = kernel / 2 * (3 + (words + 1 - kernel / 2).div_ceil(2));
        let channel =
            (kernel * (products + loads) + width + 5) as u64 + width as u64 * scale_cost(is_general);
        let transposition = (6 * words + 9 * words.div_ceil(2) + 3 * kernel + 1) as u64;
        let blocks = rows.div_ceil(self.height());
        let reach = ((rows - blocks) * self.stride + blocks * kernel) as u64;
        // The rows of padding are filled rather than transposed, and only the first and last tiles see any.
        let y = layer.window.y;
        let overhang = self.reach(y.output).saturating_sub(y.input) as u64;
        let input_rows = reach - share(overhang, rows as u64, y.output).min(reach);
        let tiles = layer.window.x.output.div_ceil(width) as u64;
        let group = rows as u64 * (4 * channel + 5) + input_rows * transposition + blocks as u64 * 16;
        let setup = blocks as u64 * (70 + 45 * tiles) + 14 * reach;
        let outputs = rows as u64 * (layer.window.x.output * layer.groups) as u64;
        90 + setup + tiles * groups * group + clamp_cost(&layer.output, outputs)
    }
}

/// The kernels for a window and a stride, by their width from 3, and then by whether they are general.
macro_rules! kernels {
    ($kernel:literal, $stride:literal) => {
        kernels!($kernel, $stride, [3, 4, 5, 6])
    };
    ($kernel:literal, $stride:literal, [$($width:literal),+]) => {
        [$([kernels!($kernel, $stride, $width, false), kernels!($kernel, $stride, $width, true)]),+]
    };
    ($kernel:literal, $stride:literal, $width:literal, $general:literal) => {
        variant!(
            run_square_depthwise::<$kernel, $stride, $width, $general>,
            |layer, rows| Shape::of(layer, $width).scratch_bytes(rows),
            |layer, rows| Shape::of(layer, $width).cost(layer, rows, $general)
        )
    };
}

/// Packs for each channel its bias, its weights, and its scale. Taps `a`, `b` and `c` of a row make the word
/// `[a, b, b, c]`, which widens to the pairs for a window that starts with a word of the strip, and in the middle of one.
#[inline]
pub fn select(layer: &Conv, filters: &Filters<'_>, packer: Packer<'_>) -> Kernel<Conv> {
    let (x, is_general) = (layer.window.x, !scales_are_fast(layer, filters));
    for filter in groups(layer, filters).flatten() {
        pack_words([filter.bias], packer);
        for row in (0..layer.window.taps()).step_by(x.kernel) {
            for tap in (row..row + x.kernel - 1).step_by(2) {
                packer(&[0, 1, 1, 2].map(|i| filter.weight(Some(tap + i)) as u8));
            }
        }
        pack_words(Scale::new(filter.multiplier, layer.output, is_general).words(), packer);
    }
    let widths = WIDTHS.into_iter().filter(|&width| width <= x.output);
    let width = widths.min_by_key(|&width| Shape::of(layer, width).cost(layer, 2, is_general)).unwrap_or(3);
    let kernels: [[[[Kernel<Conv>; 2]; 4]; 2]; 3] = [
        [kernels!(3, 1), kernels!(3, 2)],
        [kernels!(5, 1), kernels!(5, 2)],
        [kernels!(7, 1), kernels!(7, 2)],
    ];
    kernels[x.kernel / 2 - 1][x.stride - 1][width - 3][usize::from(is_general)]
}
