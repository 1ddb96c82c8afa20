//! What VNNI computes, in plain Rust.

use super::{Dot, DotProduct, LANES, Sums};

pub struct Portable;

// SAFETY: its sums are `Sums`.
unsafe impl Dot for Portable {
    const KIND: DotProduct = DotProduct::Portable;
    type Sums = Sums;
    type Weights = [[i8; 4]; LANES];

    #[inline(always)]
    unsafe fn load(weights: *const u8) -> Self::Weights {
        // SAFETY: these are the bytes of one step.
        unsafe { weights.cast::<Self::Weights>().read() }
    }

    #[inline]
    unsafe fn add_products(mut sums: Sums, lhs: u32, weights: Self::Weights) -> Sums {
        let lhs = lhs.to_le_bytes();
        for (sum, weights) in sums.iter_mut().zip(weights) {
            let product = |at: usize| i32::from(lhs[at]) * i32::from(weights[at]);
            *sum = sum.wrapping_add(product(0) + product(1) + product(2) + product(3));
        }
        sums
    }
}
