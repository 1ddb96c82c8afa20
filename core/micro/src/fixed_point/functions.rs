//! The exponential, the logistic function and the hyperbolic tangent, bit for bit as TFLite has them from gemmlowp.
//!
//! A number in Qn is an int32 with n integer bits beside its sign, so Q0 reaches from -1 to just below 1.

use super::{high_product, rounding_shift};

/// The nearest to 1 in Q0.
const ONE: i32 = i32::MAX;

/// `exp(-2^k)` in Q0, for `k` from -2 to 4.
const EXP_OF_POWERS: [i32; 7] =
    [1_672_461_947, 1_302_514_674, 790_015_084, 290_630_308, 39_332_535, 720_401, 242];

/// From Q`integer_bits`, at most 0, to Q0. There are at most five integer bits.
#[inline]
pub(super) fn exp(x: i32, integer_bits: u32) -> i32 {
    if x == 0 {
        return ONE;
    }
    let quarter_bit = 29 - integer_bits;
    let rest = (x & ((1 << quarter_bit) - 1)) - (1 << quarter_bit);
    let mut quarters = rest.wrapping_sub(x) >> quarter_bit;
    let mut result = exp_of_last_quarter(rest << integer_bits);
    for &factor in &EXP_OF_POWERS {
        if quarters & 1 != 0 {
            result = high_product(result, factor);
        }
        quarters >>= 1;
    }
    result
}

/// In Q0, from -1/4 to below 0, by Taylor's series around -1/8.
#[inline]
fn exp_of_last_quarter(x: i32) -> i32 {
    const EXP_OF_CENTRE: i32 = 1_895_147_668;
    const THIRD: i32 = 715_827_883;
    let offset = x + (1 << 28);
    let square = high_product(offset, offset);
    let (cube, fourth) = (high_product(square, offset), high_product(square, square));
    let higher_terms = rounding_shift(high_product(rounding_shift(fourth, 2) + cube, THIRD) + square, 1);
    EXP_OF_CENTRE + high_product(EXP_OF_CENTRE, offset + higher_terms)
}

/// `2 / (1 + x)` in Q2, of `x` in Q0 and at least 0, by three steps of Newton's method from `48/17 - 32/17 * half`.
fn two_over_one_plus(x: i32) -> i32 {
    let half = (x >> 1) + (1 << 30);
    let mut estimate = 1_515_870_810 + high_product(half, -1_010_580_540);
    for _ in 0..3 {
        let error = (1 << 29) - high_product(half, estimate);
        estimate += high_product(estimate, error) << 2;
    }
    estimate
}

/// `1 / (1 + x)` in Q0, of `x` in Q0 and at least 0.
pub(super) fn one_over_one_plus(x: i32) -> i32 {
    two_over_one_plus(x).saturating_mul(2)
}

/// From Q4 to Q0.
pub fn logistic(x: i32) -> i32 {
    let of_magnitude = one_over_one_plus(exp(x.wrapping_abs().wrapping_neg(), 4));
    match x {
        0 => 1 << 30,
        1.. => of_magnitude,
        _ => ONE - of_magnitude,
    }
}

/// From Q4 to Q0.
pub fn tanh(x: i32) -> i32 {
    // The same bits in Q5 are twice the number.
    let exponential = exp(x.wrapping_abs().wrapping_neg(), 5);
    (two_over_one_plus(exponential) - (1 << 29)).saturating_mul(4) * x.signum()
}

#[test]
fn the_functions_are_close_to_those_of_floats() {
    let real = |x: i32, integer_bits: i32| f64::from(x) / 2f64.powi(31 - integer_bits);
    for x in (i32::MIN..=i32::MAX).step_by(100_003).chain([-1, 0, 1, i32::MAX]) {
        assert!((real(logistic(x), 0) - 1.0 / (1.0 + (-real(x, 4)).exp())).abs() < 1e-6, "{x}");
        assert!((real(tanh(x), 0) - real(x, 4).tanh()).abs() < 1e-6, "{x}");
        assert!(x > 0 || (real(exp(x, 5), 0) - real(x, 5).exp()).abs() < 1e-6, "{x}");
    }
}
