//! Layers that read or write float32. They mirror those of int8.

use super::{Pairing, Window};

/// A float32 by its bits, so that infinity too has a literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bits(pub u32);

impl Bits {
    pub const fn of(x: f32) -> Self {
        Self(x.to_bits())
    }

    #[inline(always)]
    pub const fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

/// A fused activation. NaN passes through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Clamp {
    pub low: Bits,
    pub high: Bits,
}

impl Clamp {
    pub const NONE: Self = Self { low: Bits::of(f32::NEG_INFINITY), high: Bits::of(f32::INFINITY) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct FloatConv {
    pub window: Window,
    pub input_channels: usize,
    pub output_channels: usize,
    pub groups: usize,
    pub output: Clamp,
}

/// The maximum or the mean of the taps that are not padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct FloatPool {
    pub window: Window,
    pub channels: usize,
    pub output: Clamp,
}

/// The sum of each channel over a window, times `scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct FloatMean {
    pub window: Window,
    pub channels: usize,
    pub scale: Bits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct FloatBinary {
    pub pairing: Pairing,
    pub output: Clamp,
}

/// A function of one element, which the kernel knows, with up to two constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct FloatMap {
    /// In a row.
    pub elements: usize,
    pub constants: [Bits; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct FloatSoftmax {
    /// In a row.
    pub pixels: usize,
    pub channels: usize,
}

/// Between a float32 and the int8 level that stands for `(level - zero_point) * scale`, in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Quantize {
    /// In a row.
    pub elements: usize,
    pub scale: Bits,
    pub zero_point: i32,
}
