//! TFLite's integer arithmetic, which the host's runs and the chips' kernels share.

mod functions;
mod softmax;

pub use functions::{logistic, tanh};
pub use softmax::{softmax, softmax_by, softmax_exponential, softmax_scaling};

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
        let is_small = self.shift < 0;
        let high = high_product(if is_small { x } else { x.wrapping_shl(self.shift as u32) }, self.fraction);
        // This `rounding_shift` is cheaper, and holds since `high` is neither the least nor the greatest int32.
        if is_small { ((high + (high >> 31)).wrapping_shr(!self.shift as u32) + 1) >> 1 } else { high }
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
    if cfg!(thumb1) {
        return high_product_by_halves(a, b);
    }
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31) as i32
}

/// For a Cortex-M0, whose products have only 32 bits.
#[inline(always)]
fn high_product_by_halves(a: i32, b: i32) -> i32 {
    let (a_high, a_low, b_high, b_low) = (a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF);
    let carried = a_high * b_low + ((a_low as u32 * b_low as u32) >> 16) as i32;
    let middle = a_low * b_high + (carried & 0xFFFF) + (1 << 14);
    ((a_high * b_high + (carried >> 16)) << 1).wrapping_add(middle >> 15)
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
    let steps = x / scale;
    // Adding a whole half would round up the float32 just below 0.5.
    let rounded = (steps + 0.5f32.next_down().copysign(steps)) as i32;
    rounded.saturating_add(zero_point).clamp(i8::MIN.into(), i8::MAX.into()) as i8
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

#[test]
fn a_product_by_halves_is_that_of_64_bits() {
    let mut rng = fastrand::Rng::with_seed(0);
    let edges = [i32::MIN + 1, -0x7FFF_0001, -0x1_0000, -1, 0, 1, 0x8000, 0xFFFF, 1 << 30, i32::MAX];
    let numbers: Vec<_> = (0..300).map(|_| rng.i32(..) >> rng.u8(..31)).chain(edges).collect();
    for &a in numbers.iter().chain(&[i32::MIN]) {
        numbers.iter().for_each(|&b| assert_eq!(high_product_by_halves(a, b), high_product(a, b), "{a} {b}"));
    }
}
