//! TFLite's integer arithmetic, which the host's runs and the chips' kernels share.

mod functions;
mod softmax;

pub use functions::{logistic, tanh};
pub use softmax::{softmax, softmax_scaling};

/// A real number of at least 0, as `fraction * 2^(shift - 31)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Multiplier {
    /// 0, or from 2^30 up; but a [divided](Self::divided) one may be less.
    pub fraction: i32,
    /// From -31 to 30.
    pub shift: i32,
}

impl Multiplier {
    /// Rounds ties away from zero, and flushes what is too small to zero. `None` unless `real` is from 0 to below 2^30.
    pub fn new(real: f64) -> Option<Self> {
        let (fraction, shift) = libm::frexp(real);
        let (fraction, shift) = match libm::round(fraction * f64::from(1u32 << 31)) as i64 {
            0x8000_0000 => (1 << 30, shift + 1),
            fraction => (fraction as i32, shift),
        };
        let multiplier = if shift < -31 { Self { fraction: 0, shift: 0 } } else { Self { fraction, shift } };
        (real >= 0.0 && real.is_finite() && shift <= 30).then_some(multiplier)
    }

    /// `x` times the number, rounded twice: the high half of a product with ties up, then a shift with ties away.
    #[inline(always)]
    pub fn apply(self, x: i32) -> i32 {
        let (left, right) = (self.shift.max(0) as u32, (-self.shift).max(0) as u32);
        rounding_shift(high_product(x.wrapping_shl(left), self.fraction), right)
    }

    /// Divided by `count`, which is at least 1, as a mean does it: the fraction is rounded down, and not normalised.
    pub fn divided(self, count: u32) -> Self {
        let bits = (count.ilog2() as i32).min(31 + self.shift);
        let fraction = (i64::from(self.fraction) << bits) / i64::from(count);
        Self { fraction: fraction as i32, shift: self.shift - bits }
    }
}

/// `a * b / 2^31`, with ties up. One of them is above `i32::MIN`.
#[inline(always)]
fn high_product(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31) as i32
}

/// `sum / count`, with ties away from zero. `count` is at least 1.
#[inline(always)]
pub fn average(sum: i32, count: i32) -> i32 {
    let count = count.max(1) as u32;
    let magnitude = ((sum.unsigned_abs() + count / 2) / count) as i32;
    if sum < 0 { magnitude.wrapping_neg() } else { magnitude }
}

/// The level nearest to `x`, with ties away from zero. It saturates, and NaN gives the zero point.
#[inline(always)]
pub fn quantize(x: f32, scale: f32, zero_point: i32) -> i8 {
    (libm::roundf(x / scale) as i32).saturating_add(zero_point).clamp(i8::MIN.into(), i8::MAX.into()) as i8
}

/// `x / 2^bits`, with ties away from zero. `bits` is below 32.
#[inline(always)]
pub fn rounding_shift(x: i32, bits: u32) -> i32 {
    let mask = 1u32.wrapping_shl(bits).wrapping_sub(1) as i32;
    x.wrapping_shr(bits) + i32::from(x & mask > (mask >> 1) + i32::from(x < 0))
}

/// The last step of an int8 layer: add the zero point, and clamp to the activation's range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Levels {
    pub zero_point: i32,
    /// From -128 up to `high`.
    pub low: i32,
    /// At most 127.
    pub high: i32,
}

impl Levels {
    /// With no activation.
    pub const fn all(zero_point: i32) -> Self {
        Self { zero_point, low: i8::MIN as i32, high: i8::MAX as i32 }
    }

    #[inline(always)]
    pub fn apply(self, x: i32) -> i8 {
        x.wrapping_add(self.zero_point).max(self.low).min(self.high) as i8
    }
}
