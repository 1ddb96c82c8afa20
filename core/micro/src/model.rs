//! What firmware lends a compiled model, and what it learns of one.

/// Memory for a compiled model, which several may use in turn. It holds nothing between one inference and the next.
#[derive(Debug)]
#[repr(C, align(4))]
pub struct Arena<const BYTES: usize>(pub [u8; BYTES]);

impl<const BYTES: usize> Arena<BYTES> {
    /// All zeros, so that a `static` one takes no flash.
    pub const fn new() -> Self {
        Self([0; BYTES])
    }
}

impl<const BYTES: usize> Default for Arena<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

/// The bytes that were lent cannot hold a model's arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too little room for the model's arena: {needed} bytes needed, {available} available")]
#[non_exhaustive]
pub struct ArenaTooSmall {
    /// The arena's size, and the bytes before the first address that is a multiple of 4.
    pub needed: usize,
    /// What was lent.
    pub available: usize,
}

/// An input or an output of a compiled model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Port {
    /// As in the model's file.
    pub name: &'static str,
    /// The elements are in row-major order.
    pub shape: &'static [usize],
}

/// What the levels of an 8-bit input or output stand for: `(level - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The step from one level to the next.
    pub scale: f32,
    /// The level of 0.
    pub zero_point: i32,
}

impl Quantization {
    /// The int8 level nearest to `x`, as TFLite rounds it.
    pub fn quantize(self, x: f32) -> i8 {
        crate::fixed_point::quantize(x, self.scale, self.zero_point)
    }

    /// Likewise for an input of uint8.
    pub fn quantize_unsigned(self, x: f32) -> u8 {
        Self { zero_point: self.zero_point.wrapping_sub(128), ..self }.quantize(x) as u8 ^ 0x80
    }

    /// What an int8 or a uint8 `level` stands for.
    pub fn dequantize(self, level: impl Into<i32>) -> f32 {
        level.into().wrapping_sub(self.zero_point) as f32 * self.scale
    }
}

#[test]
fn unsigned_levels_round_and_saturate() {
    let quantization = Quantization { scale: 0.5, zero_point: 200 };
    assert_eq!([-999.0, -50.25, 0.0, 999.0].map(|x| quantization.quantize_unsigned(x)), [0, 99, 200, 255]);
}
