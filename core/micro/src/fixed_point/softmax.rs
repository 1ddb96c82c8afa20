//! The softmax of int8 levels.

use super::functions::{exp, one_over_one_plus};
use super::{Levels, Multiplier, high_product, rounding_shift};

/// The integer bits of a difference of inputs.
const DIFFERENCE_BITS: u32 = 5;
/// Those of the sum of the exponentials.
const SUM_BITS: u32 = 12;

/// The `multiplier` and the `radius` for inputs of this scale. `None` if the scale is negative or NaN.
pub fn softmax_scaling(scale: f64) -> Option<(Multiplier, i32)> {
    let unit = f64::from(1 << (31 - DIFFERENCE_BITS));
    // At this bound, a difference of one level already counts for nothing.
    let multiplier = Multiplier::new((scale * unit).clamp(f64::MIN, f64::from((1 << 30) - 1)))?;
    let widest = f64::from((1 << DIFFERENCE_BITS) - 1) * unit;
    Some((multiplier, libm::ldexp(widest, -multiplier.shift).min(255.0) as i32))
}

/// Gives levels of 1/256 with a zero point of -128. The constants are those of [`softmax_scaling`].
pub fn softmax(multiplier: Multiplier, radius: i32, input: &[i8], output: &mut [i8]) {
    softmax_by(|distance| softmax_exponential(multiplier, radius, distance), input, output);
}

/// In Q0, of a level that is so far below the greatest.
pub fn softmax_exponential(multiplier: Multiplier, radius: i32, distance: u8) -> i32 {
    let distance = i32::from(distance);
    if distance > radius { 0 } else { exp(multiplier.apply(-distance), DIFFERENCE_BITS) }
}

/// A [`softmax`], given its [`softmax_exponential`] of each distance.
pub fn softmax_by(exponential: impl Fn(u8) -> i32, input: &[i8], output: &mut [i8]) {
    let greatest = input.iter().copied().fold(i8::MIN, i8::max);
    let exponential = |level: i8| exponential(greatest.wrapping_sub(level) as u8);
    let terms = input.iter().map(|&level| rounding_shift(exponential(level), SUM_BITS));
    let sum = terms.fold(0, i32::saturating_add);

    // The sum is `(1 + mantissa) * 2^(SUM_BITS - headroom)`.
    let headroom = sum.leading_zeros();
    let reciprocal = one_over_one_plus(sum.wrapping_shl(headroom) & i32::MAX);
    let shift = SUM_BITS + 31 - 8 - headroom;
    for (output, &level) in output.iter_mut().zip(input) {
        let share = high_product(reciprocal, exponential(level));
        // From a sum of 512 on, every share is below half a level.
        *output = Levels::all(-128).apply(if shift < 32 { rounding_shift(share, shift) } else { 0 });
    }
}

#[test]
fn a_softmax_is_within_a_level_of_that_of_floats() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..500 {
        let scale = 2f64.powf(rng.f64() * 40.0 - 32.0);
        let input: Vec<_> = (0..1 << rng.u8(..14)).map(|_| rng.i8(..)).collect();
        let mut output = vec![0; input.len()];
        let (multiplier, radius) = softmax_scaling(scale).unwrap();
        softmax(multiplier, radius, &input, &mut output);

        let greatest = f64::from(*input.iter().max().unwrap());
        let exponentials = input.iter().map(|&level| ((f64::from(level) - greatest) * scale).exp());
        let sum: f64 = exponentials.clone().sum();
        for (level, exponential) in output.into_iter().zip(exponentials) {
            assert!((f64::from(level) + 128.0 - 256.0 * exponential / sum).abs() <= 1.0, "{scale}");
        }
    }
}
