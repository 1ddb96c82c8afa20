//! The inner loops of convolutions, which add the products of inputs and a tile's weights to its sums.
//!
//! They are never inlined, so that each has every register.

use core::ops::Range;

use super::Convolution;
use crate::portable::{LANES, lanes, repeat};

/// Of `depth` inputs of one pixel.
#[inline(never)]
pub(super) unsafe fn dot<C: Convolution>(
    totals: &mut [C::Sum; LANES],
    mut inputs: *const C::Element,
    mut weights: *const [C::Weight; LANES],
    depth: usize,
) {
    let mut sums = *totals;
    // SAFETY: The caller vouches for so many inputs and weights.
    unsafe {
        let (unrolled_end, end) = (inputs.add(depth - depth % LANES), inputs.add(depth));
        while inputs != unrolled_end {
            lanes!(k => accumulate::<C>(&mut sums, *inputs.add(k), &*weights.add(k)));
            (inputs, weights) = (inputs.add(LANES), weights.add(LANES));
        }
        while inputs != end {
            accumulate::<C>(&mut sums, *inputs, &*weights);
            (inputs, weights) = (inputs.add(1), weights.add(1));
        }
    }
    *totals = sums;
}

#[inline(always)]
fn accumulate<C: Convolution>(sums: &mut [C::Sum; LANES], input: C::Element, weights: &[C::Weight; LANES]) {
    *sums = lanes!(lane => C::multiply_add(sums[lane], input.into(), weights[lane].into()));
}

/// Of `depth` inputs of each of two pixels. Unrolled, it would spill.
#[inline(never)]
pub(super) unsafe fn dot_pair<C: Convolution>(
    totals: &mut [[C::Sum; LANES]; 2],
    mut first: *const C::Element,
    mut second: *const C::Element,
    mut weights: *const [C::Weight; LANES],
    depth: usize,
) {
    let [mut first_sums, mut second_sums] = *totals;
    // SAFETY: The caller vouches for so many inputs and weights.
    unsafe {
        repeat(depth, || {
            accumulate::<C>(&mut first_sums, *first, &*weights);
            accumulate::<C>(&mut second_sums, *second, &*weights);
            (first, second, weights) = (first.add(1), second.add(1), weights.add(1));
        });
    }
    *totals = [first_sums, second_sums];
}

/// A pointer to the pixel under a tap, in a scratch that is aligned only to 4.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Tap<T>(pub *const T);

/// Of the channels from `first` on, under each of at least one tap. It starts from zero.
#[inline(never)]
pub(super) unsafe fn dot_depthwise<C: Convolution>(
    totals: &mut [C::Sum; LANES],
    taps: &Range<*const Tap<C::Element>>,
    mut weights: *const [C::Element; LANES],
    first: usize,
) {
    let (mut sums, mut tap) = (lanes!(_lane => C::Sum::default()), taps.start);
    loop {
        // SAFETY: The caller vouches for the channels of each tap, and for their weights.
        unsafe {
            let inputs = (*tap).0.add(first);
            sums = lanes!(lane => C::multiply_add(sums[lane], (*inputs.add(lane)).into(), (*weights)[lane].into()));
            (tap, weights) = (tap.add(1), weights.add(1));
        }
        if tap == taps.end {
            break;
        }
    }
    *totals = sums;
}
