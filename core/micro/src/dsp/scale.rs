//! Requantisation in three instructions, which give the bits of TFLite's two roundings.
//!
//! SMMLAR rounds the high half of a product with ties up, which is the first. SMMLSR by a power of two is the second,
//! and adds the zero point, but TFLite rounds its ties away from zero. The *fast* form mends that for nothing, and the
//! *general* one takes any multiplier. SSAT clamps to int8, and a narrower range is a pass of its own.

use super::simd::{load, max, min, splat, store};
use crate::fixed_point::{Levels, Multiplier};

/// A multiplier as the routines read it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Scale {
    /// Twice the multiplier's fraction, less 2^32.
    pub fraction: i32,
    /// About `-2^(32 - n)` for a shift to the right by `n`. Only in the general form, a shift to the left.
    pub power: i32,
}

impl Scale {
    pub const ZERO: Self = Self { fraction: i32::MIN, power: -1 };

    #[inline(always)]
    pub fn general(multiplier: Multiplier) -> Self {
        let Multiplier { fraction, shift } = multiplier;
        let power = if shift < 0 { -1 << (32 + shift) } else { shift };
        if fraction == 0 { Self::ZERO } else { Self { fraction: fraction << 1, power } }
    }

    pub fn fast(multiplier: Multiplier, output: Levels) -> Option<Self> {
        let scale = Self::general(multiplier);
        let clamps_negatives = output.low >= output.zero_point;
        if multiplier.fraction == 0 || multiplier.shift < 0 && clamps_negatives {
            return Some(scale);
        }
        // This adds `x / 2^32` to `x / 2^n`, which moves a tie away from zero. It moves nothing else across a tie
        // unless `|x| >= 2^(32 - n)`, and if n is at most 12, the result is then beyond int8 for any zero point.
        (-12..=-2).contains(&multiplier.shift).then(|| Self { power: scale.power - 1, ..scale })
    }

    /// The fast form needs a multiplier that [`fast`](Self::fast) accepts.
    pub fn new(multiplier: Multiplier, output: Levels, is_general: bool) -> Self {
        Self::fast(multiplier, output).filter(|_| !is_general).unwrap_or(Self::general(multiplier))
    }

    pub fn words(self) -> [i32; 2] {
        [self.fraction, self.power]
    }
}

/// The twin of the `scale` macro of common.s.
#[cfg(not(dsp))]
pub fn scale(is_general: bool, sum: i32, words: [u32; 2], zero_point: i32) -> u8 {
    let [fraction, power] = words.map(|word| i64::from(word as i32));
    let round = |product: i64, addend: i32| addend.wrapping_add(((product + (1 << 31)) >> 32) as i32);
    let times_fraction = |x: i32| round(i64::from(x) * fraction, x);
    let level = if power >= 0 {
        times_fraction(sum.wrapping_shl(power as u32)).wrapping_add(zero_point)
    } else {
        let high = times_fraction(sum);
        round(i64::from(high.wrapping_sub(i32::from(is_general && high < 0))) * -power, zero_point)
    };
    level.clamp(-128, 127) as u8
}

/// The instructions of one `scale`.
pub const fn scale_cost(is_general: bool) -> u64 {
    if is_general { 9 } else { 3 }
}

#[inline(always)]
fn is_narrow(output: &Levels) -> bool {
    output.high - output.low < 255
}

/// Clamps `len` levels to the activation's range, unless that is all of int8.
#[inline(always)]
pub unsafe fn clamp(output: &Levels, levels: *mut u8, len: usize) {
    if is_narrow(output) {
        // SAFETY: The caller vouches for the levels.
        unsafe { clamp_each(output, levels, len) }
    }
}

#[inline(never)]
unsafe fn clamp_each(output: &Levels, mut levels: *mut u8, len: usize) {
    let (low, high) = (splat(output.low), splat(output.high));
    // SAFETY: The caller vouches for the levels.
    unsafe {
        let (words_end, end) = (levels.add(len / 4 * 4), levels.add(len));
        while levels != words_end {
            store(levels, min(max(load(levels), low), high));
            levels = levels.add(4);
        }
        while levels != end {
            *levels = min(max(u32::from(*levels), low), high) as u8;
            levels = levels.add(1);
        }
    }
}

pub fn clamp_cost(output: &Levels, len: u64) -> u64 {
    if is_narrow(output) { 20 + 9 * (len / 4 + len % 4) } else { 0 }
}

#[cfg(all(test, not(dsp)))]
mod tests {
    use super::*;

    /// Random layers seldom meet a tie, least of all the farthest from zero, where the fast form's margin is least.
    #[test]
    fn both_forms_round_every_tie_as_tflite_does() {
        let outputs = [Levels::all(-128), Levels::all(127), Levels { zero_point: 5, low: 5, high: 127 }];
        for (shift, fraction) in
            (-20..=2).flat_map(|shift| [1 << 30, 0x5a82_7999, i32::MAX].map(|q| (shift, q)))
        {
            let multiplier = Multiplier { fraction, shift };
            let ties =
                (-257..257i64).map(|level| (((2 * level + 1) << (30 - shift)) / i64::from(fraction)) as i32);
            for (sum, output) in
                ties.flat_map(|tie| tie - 3..=tie + 3).flat_map(|sum| outputs.map(|o| (sum, o)))
            {
                let forms =
                    [(true, Some(Scale::general(multiplier))), (false, Scale::fast(multiplier, output))];
                for (is_general, form) in
                    forms.into_iter().filter_map(|(is_general, form)| Some((is_general, form?)))
                {
                    let level =
                        scale(is_general, sum, form.words().map(|word| word as u32), output.zero_point);
                    let expected = output.apply(multiplier.apply(sum));
                    assert_eq!(
                        (level as i8).max(output.low as i8),
                        expected,
                        "{sum} {multiplier:?} {output:?}"
                    );
                }
            }
        }
    }
}
