//! The product of a few pixels' columns and every filter, two channels at a time.

use super::filter::{Filter, shared_word};
use super::pack_words;
use super::scale::{Scale, scale_cost};
use crate::fixed_point::Levels;
use crate::kernel::Packer;

/// The most pixels of a tile. With two channels, they fill the registers.
pub const TILE: usize = 3;

/// What gemm.s reads, in its order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Gemm {
    /// For each step of four inputs: the even two of each pixel, widened, then the odd two of each.
    pub columns: *const u32,
    /// What [`pack_pair`] packed, for one pair or more.
    pub pairs: *const u8,
    /// From one pixel's output to the next.
    pub output_stride: usize,
    pub pairs_end: *const u8,
    pub zero_point: i32,
    pub steps: usize,
}

#[inline(always)]
pub const fn pair_bytes(steps: usize) -> usize {
    8 * steps + 24
}

/// Each step has the indices of the four weights that meet its inputs.
pub fn pack_pair(
    pair: &[Filter<'_>; 2],
    steps: impl Iterator<Item = [Option<usize>; 4]>,
    output: Levels,
    is_general: bool,
    packer: Packer<'_>,
) {
    // Both sums start from the low channel's bias. Unmixing cancels it, and otherwise the other bias does.
    let [low_bias, high_bias] = pair.map(|filter| filter.bias);
    let high_bias = if is_general { high_bias.wrapping_sub(low_bias) } else { high_bias };
    let weights =
        steps.flat_map(|[a, b, c, d]| [[a, c], [b, d]]).map(|two| shared_word(pair, two, is_general));
    let scales = pair.iter().flat_map(|filter| Scale::new(filter.multiplier, output, is_general).words());
    pack_words([low_bias].into_iter().chain(weights).chain([high_bias]).chain(scales), packer);
}

/// The steps of one pass of the inner loop. Tiles at a band's end are rare, and so get less flash.
const fn unrolled(pixels: usize, is_general: bool) -> usize {
    if pixels == TILE && !is_general { 8 } else { 4 }
}

pub fn cost(pixels: usize, is_general: bool, pairs: usize, steps: usize) -> u64 {
    let passes = 1 + (steps - 1) / unrolled(pixels, is_general);
    let step = 4 * pixels + if pixels == TILE { 5 } else { 4 } + if is_general { 3 } else { 0 };
    let unmixing = if is_general { 1 } else { 2 };
    let pair =
        (steps * step + 2 * passes + 8) as u64 + pixels as u64 * (unmixing + 2 + 2 * scale_cost(is_general));
    20 + pairs as u64 * pair
}

#[cfg(dsp)]
#[inline(never)]
pub unsafe fn multiply<const PIXELS: usize, const GENERAL: bool>(gemm: &Gemm, output: *mut u8) {
    // SAFETY: The caller vouches for the columns, the pairs and the output.
    unsafe {
        super::assembly::routine!(
            "gemm.s",
            pixels = const PIXELS,
            general = const GENERAL as u8,
            unrolled = const unrolled(PIXELS, GENERAL),
            in("r0") gemm,
            in("r1") output
        )
    }
}

#[cfg(not(dsp))]
pub unsafe fn multiply<const PIXELS: usize, const GENERAL: bool>(gemm: &Gemm, mut output: *mut u8) {
    use super::{filter::multiply_shared, scale::scale, simd::Words};
    let mut packed = Words(gemm.pairs);
    // SAFETY: The caller vouches for the columns, the pairs and the output.
    unsafe {
        while packed.0 != gemm.pairs_end {
            let [low_bias] = packed.take();
            let mut sums = [[low_bias as i32; 2]; PIXELS];
            for half_step in 0..2 * gemm.steps {
                let [word] = packed.take();
                for (pixel, sums) in sums.iter_mut().enumerate() {
                    *sums =
                        multiply_shared(GENERAL, *sums, *gemm.columns.add(half_step * PIXELS + pixel), word);
                }
            }
            let ([high_bias], low_scale, high_scale) = (packed.take(), packed.take(), packed.take());
            for (pixel, [low, high]) in sums.into_iter().enumerate() {
                let high = if GENERAL { high } else { high.wrapping_sub(low) >> 8 };
                let levels = output.add(pixel * gemm.output_stride);
                *levels = scale(GENERAL, low, low_scale, gemm.zero_point);
                *levels.add(1) =
                    scale(GENERAL, high.wrapping_add(high_bias as i32), high_scale, gemm.zero_point);
            }
            output = output.add(2);
        }
    }
}
