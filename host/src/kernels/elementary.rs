//! Logarithms, inverse sines and their kin, with a small relative error. None branches, so a loop over one is vectorised.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2, LOG2_E, PI};

const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;

/// The coefficients come lowest first.
#[inline(always)]
fn polynomial<const TERMS: usize>(x: f32, coefficients: [f32; TERMS]) -> f32 {
    let mut sum = coefficients[TERMS - 1];
    for power in (0..TERMS - 1).rev() {
        sum = sum * x + coefficients[power];
    }
    sum
}

/// Unlike the arms of an `if`, both choices are computed.
#[inline(always)]
fn select(condition: bool, yes: f32, no: f32) -> f32 {
    if condition { yes } else { no }
}

/// `eˣ` as a power of two times one more than a fraction, for `x` that is not positive. The power is never subnormal.
#[inline(always)]
fn split_exp(x: f32) -> (f32, f32) {
    // Adding this rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    // Taylor's series of `(eʳ - 1) / r`.
    const SLOPE: [f32; 7] = [1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];
    // The first part has so few bits that its multiples are exact.
    const LN_2_PARTS: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    let x = select(x < -88.0, -88.0, x);
    let rounded = x * LOG2_E + ROUNDER;
    let whole = rounded - ROUNDER;
    let rest = x - whole * LN_2_PARTS[0] - whole * LN_2_PARTS[1];
    (f32::from_bits(rounded.to_bits() << FRACTION_BITS), rest * polynomial(rest, SLOPE))
}

/// `eˣ - 1`, for `x` that is not positive.
#[inline(always)]
fn exp_minus_one(x: f32) -> f32 {
    let (power, fraction) = split_exp(x);
    power * fraction + (power - 1.0)
}

/// `ln((1 + s) / (1 - s))`, for `s` within ±⅓.
#[inline(always)]
fn twice_atanh(s: f32) -> f32 {
    const SERIES: [f32; 6] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0];
    2.0 * s + s * (s * s) * polynomial(s * s, SERIES)
}

#[inline(always)]
pub fn elu(x: f32, alpha: f32) -> f32 {
    select(x < 0.0, alpha * exp_minus_one(-x.abs()), x)
}

#[inline(always)]
pub fn leaky_relu(x: f32, alpha: f32) -> f32 {
    x * select(x < 0.0, alpha, 1.0)
}

#[inline(always)]
pub fn softplus(x: f32) -> f32 {
    let (power, fraction) = split_exp(-x.abs());
    let tail = power * fraction + power;
    select(x < 0.0, 0.0, x) + twice_atanh(tail / (2.0 + tail))
}

#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let is_subnormal = x < f32::MIN_POSITIVE;
    let bits = select(is_subnormal, x * (1 << FRACTION_BITS) as f32, x).to_bits() as i32;
    // This leaves a mantissa between √½ and √2.
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as i32) >> FRACTION_BITS;
    let mantissa = f32::from_bits(bits.wrapping_sub(exponent << FRACTION_BITS) as u32);
    let exponent = exponent as f32 - select(is_subnormal, FRACTION_BITS as f32, 0.0);
    let y = exponent * LN_2 + twice_atanh((mantissa - 1.0) / (mantissa + 1.0));
    select(x > 0.0, select(x == f32::INFINITY, x, y), select(x == 0.0, f32::NEG_INFINITY, f32::NAN))
}

#[inline(always)]
pub fn atan(x: f32) -> f32 {
    // A minimax fit of `(atan(t) - t) / t³` up to 1, in `t²`.
    const CURVE: [f32; 8] = [
        -0.333_331_53,
        0.199_937_73,
        -0.142_110_56,
        0.106_660_03,
        -0.075_522_1,
        0.043_211_814,
        -0.016_367_9,
        0.002_920_684_6,
    ];
    let (size, is_steep) = (x.abs(), x.abs() > 1.0);
    let t = select(is_steep, 1.0, size) / select(is_steep, size, 1.0);
    let angle = t + t * (t * t) * polynomial(t * t, CURVE);
    select(is_steep, FRAC_PI_2 - angle, angle).copysign(x)
}

/// Whether `size` is over a half. If so, the angle of which it is the cosine; and if not, that of which it is the sine.
#[inline(always)]
fn small_angle(size: f32) -> (bool, f32) {
    // A minimax fit of `(asin(t) - t) / t³` up to a half, in `t²`.
    const CURVE: [f32; 5] = [0.166_667_52, 0.074_952_975, 0.045_470_38, 0.024_179_501, 0.042_166_334];
    let is_cosine = size > 0.5;
    let square = select(is_cosine, 0.5 * (1.0 - size), size * size);
    let t = select(is_cosine, square.sqrt(), size);
    (is_cosine, (t + t * square * polynomial(square, CURVE)) * select(is_cosine, 2.0, 1.0))
}

#[inline(always)]
pub fn asin(x: f32) -> f32 {
    let (is_cosine, angle) = small_angle(x.abs());
    select(is_cosine, FRAC_PI_2 - angle, angle).copysign(x)
}

#[inline(always)]
pub fn acos(x: f32) -> f32 {
    let (is_cosine, angle) = small_angle(x.abs());
    select(is_cosine, select(x < 0.0, PI - angle, angle), FRAC_PI_2 - angle.copysign(x))
}
