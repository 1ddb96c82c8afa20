//! Division that suits the machine. On a 32-bit chip, the compiler's own takes most of a kilobyte of flash.

use core::num::NonZeroU64;

/// The quotient and the remainder.
pub(crate) fn divide(dividend: u64, divisor: NonZeroU64) -> (u64, u64) {
    if cfg!(target_os = "none") {
        long_division(dividend, divisor.get())
    } else {
        (dividend / divisor, dividend % divisor)
    }
}

/// The dividend's bits move into the remainder, and the quotient's take their place.
#[inline(never)]
fn long_division(mut bits: u64, divisor: u64) -> (u64, u64) {
    let mut remainder = 0;
    for _ in 0..u64::BITS {
        (remainder, bits) = (remainder << 1 | bits >> 63, bits << 1);
        if remainder >= divisor {
            (remainder, bits) = (remainder - divisor, bits | 1);
        }
    }
    (bits, remainder)
}

#[cfg(test)]
mod tests {
    #[test]
    fn long_division_agrees_with_the_operators() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let mut draw = || rng.u64(..) >> rng.u32(..64);
            let (a, b) = (draw(), draw().max(1));
            assert_eq!(super::long_division(a, b), (a / b, a % b));
        }
    }
}
