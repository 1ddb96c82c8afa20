//! Layers from int8 to int8.

use super::Window;
use crate::fixed_point::{Levels, Multiplier};

/// Sums `(input - input_zero_point) * weight` and a bias in int32, which wraps, and scales each channel by its
/// multiplier. Padding adds nothing.
///
/// It is depthwise if `groups` is `input_channels`. A dense layer has a window of one tap, and most often one pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Conv {
    pub window: Window,
    pub input_channels: usize,
    pub output_channels: usize,
    pub groups: usize,
    pub input_zero_point: i32,
    pub output: Levels,
}

/// A [`Conv`]'s constants, before they are packed.
#[derive(Clone, Copy, Debug)]
pub struct Filters<'a> {
    /// `[output_channels, y.kernel, x.kernel, input_channels / groups]`. They may include -128.
    pub weights: &'a [i8],
    /// One for each output channel.
    pub biases: &'a [i32],
    /// Likewise.
    pub multipliers: &'a [Multiplier],
}

/// The maximum of the taps that are not padding, or their mean with ties away from zero; then clamped. A window that
/// is all padding does not occur.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Pool {
    pub window: Window,
    pub channels: usize,
    pub low: i32,
    pub high: i32,
}

/// The sum of each channel over a window, less `input_zero_point` for each tap that is not padding, times a multiplier
/// that holds the division.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Mean {
    pub window: Window,
    pub channels: usize,
    pub input_zero_point: i32,
    pub multiplier: Multiplier,
    pub output: Levels,
}

/// Which elements of two inputs meet. Row `y` of the output depends on row `y` of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Pairing {
    /// The elements in a row of the second input. They repeat along the row of the first.
    pub period: usize,
    /// How many periods make a row of the first input, and of the output.
    pub repeats: usize,
}

/// A sum or a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Add {
    pub pairing: Pairing,
    pub addends: [Addend; 2],
    pub multiplier: Multiplier,
    pub output: Levels,
}

impl Add {
    #[inline(always)]
    pub fn apply(&self, first: i8, second: i8) -> i8 {
        let sum = self.addends[0].apply(first).wrapping_add(self.addends[1].apply(second));
        self.output.apply(self.multiplier.apply(sum))
    }
}

/// Brings one input of an [`Add`] to the scale of the sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Addend {
    pub zero_point: i32,
    /// At most a half.
    pub multiplier: Multiplier,
    /// -1 for what is subtracted, and otherwise 1.
    pub sign: i32,
}

impl Addend {
    /// The fractional bits of a sum.
    pub const SHIFT: u32 = 20;

    #[inline(always)]
    pub fn apply(&self, level: i8) -> i32 {
        self.multiplier.apply((i32::from(level) - self.zero_point) << Self::SHIFT) * self.sign
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Mul {
    pub pairing: Pairing,
    pub zero_points: [i32; 2],
    pub multiplier: Multiplier,
    pub output: Levels,
}

impl Mul {
    #[inline(always)]
    pub fn apply(&self, first: i8, second: i8) -> i8 {
        let product = (i32::from(first) - self.zero_points[0]) * (i32::from(second) - self.zero_points[1]);
        self.output.apply(self.multiplier.apply(product))
    }
}

/// Along the channels of each pixel, to levels of 1/256 with a zero point of -128.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Softmax {
    /// In a row.
    pub pixels: usize,
    pub channels: usize,
    /// From a difference of levels to a number with 26 fractional bits.
    pub multiplier: Multiplier,
    /// A level that is further than this below the greatest counts for nothing.
    pub radius: i32,
}

/// Any function of one element, by a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Lookup {
    /// In a row.
    pub elements: usize,
}
