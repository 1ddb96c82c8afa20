//! Powers of two, the error function and GELU, with a small relative error everywhere. rten-vecmath's bound only the
//! absolute error, and so lose all their digits near 0 and in GELU's lower tail.
//!
//! The coefficients, lowest first, are minimax fits of the relative error. GELU's is below that of rounding, since a
//! quantiser often follows it, and any more would move its levels.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use rten_simd::Isa;

use super::bundle::{Bundle, BundleFunction};

/// Two to the power of a fraction between -½ and ½, to within 2e-9.
const POWER: [f32; 7] =
    [1.0, LN_2, 0.240_226_48, 0.055_503_6, 0.009_618_507, 0.001_339_080_9, 0.000_153_260_07];

/// The same to within 1e-7, which is a unit in the last place.
#[expect(clippy::approx_constant, reason = "the slope is fitted, and only near ln 2")]
const SHORT_POWER: [f32; 6] = [1.0, 0.693_147, 0.240_222_42, 0.055_507_34, 0.009_671_523, 0.001_326_475_6];

#[inline(always)]
pub fn polynomial<I: Isa, const TERMS: usize>(isa: I, coefficients: [f32; TERMS], x: I::F32) -> I::F32 {
    Bundle { isa, vectors: [x] }.polynomial(coefficients).vectors[0]
}

/// Parts `x` into a fraction and a whole number, and gives two to the power of that number less `shift`, which is whole
/// too. The power is 0 where it would be subnormal. `x` is at most `128 + shift`, where the power is infinite.
#[inline(always)]
fn split_power<I: Isa, const N: usize>(x: Bundle<I, N>, shift: f32) -> [Bundle<I, N>; 2] {
    // Adding this rounds to a whole number, and leaves the power's biased exponent in the lowest bits.
    let rounder = (3 << 22) as f32 + 127.0 - shift;
    let x = x.at_least(shift - 127.0);
    let rounded = x + rounder;
    [x - (rounded - rounder), rounded.low_bits_as_exponent()]
}

/// Two to the power of `x - shift`, where `x` is not positive and `shift` is whole. It is 0 where it would be subnormal.
#[inline(always)]
pub fn shifted_exp2<I: Isa, const N: usize>(x: Bundle<I, N>, shift: f32) -> Bundle<I, N> {
    let [fraction, power] = split_power(x, shift);
    fraction.polynomial(SHORT_POWER) * power
}

/// `1 + 2ˣ`, which is the denominator of a sigmoid.
#[inline(always)]
pub fn one_plus_exp2<I: Isa, const N: usize>(x: Bundle<I, N>) -> Bundle<I, N> {
    let [fraction, power] = split_power(x.at_most(128.0), 0.0);
    fraction.polynomial(SHORT_POWER).mul_add(power, x.filled(1.0))
}

/// Two to the power of `x`, which is not positive. It is 0 where it would be subnormal.
#[derive(Clone, Copy)]
struct Exp2;

impl BundleFunction for Exp2 {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        let [fraction, power] = split_power(x, 0.0);
        fraction.polynomial(POWER) * power
    }
}

/// [`Exp2`] of one vector.
#[inline(always)]
pub fn exp2<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    Exp2.of_vector(isa, x)
}

/// The chance that a standard normal variable exceeds `x`, which is not negative.
#[inline(always)]
fn upper_tail<I: Isa, const N: usize>(x: Bundle<I, N>) -> Bundle<I, N> {
    const RATIO: [f32; 9] = [
        0.105_988_7,
        0.105_537_04,
        0.102_573_28,
        0.061_820_526,
        0.134_188_89,
        -0.110_621_83,
        0.212_153_27,
        -0.142_309_46,
        0.030_669_58,
    ];
    let one = x.filled(1.0);
    let t = one / x.mul_add(x.filled(0.265_625), one);
    let bell = Exp2.of(x * x * (-0.5 * LOG2_E));
    t.polynomial(RATIO) * t * bell
}

/// The standard normal distribution function.
#[derive(Clone, Copy)]
pub struct NormalCdf;

impl BundleFunction for NormalCdf {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        let tail = upper_tail(x.abs());
        x.if_below(0.0, tail, x.filled(1.0) - tail)
    }
}

#[derive(Clone, Copy)]
pub struct Gelu;

impl BundleFunction for Gelu {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        x * NormalCdf.of(x)
    }
}

#[derive(Clone, Copy)]
pub struct ScaledGelu(pub f32);

impl BundleFunction for ScaledGelu {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        x * NormalCdf.of(x * self.0)
    }
}

#[derive(Clone, Copy)]
pub struct Erf;

impl BundleFunction for Erf {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        // Of the square of an argument below a half, where `1 - 2 * tail` would cancel.
        const SLOPE: [f32; 4] = [FRAC_2_SQRT_PI, -0.376_107_34, 0.112_456_15, -0.024_388_833];
        let size = x.abs();
        let far = upper_tail(size * SQRT_2).mul_add(x.filled(-2.0), x.filled(1.0));
        size.if_below(0.5, size * (x * x).polynomial(SLOPE), far).times_sign_of(x)
    }
}
