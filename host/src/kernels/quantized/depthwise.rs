//! Depthwise convolutions of integers, sixteen channels of a block of pixels at a time.

use super::epilogue::IntegerEpilogue;
use super::lanes::{self, PaddedImage, each, level, sign_of};
use super::microkernel::{LANES, Sums};
use crate::kernels::{Rows, Simd, WindowTile};

pub const DEPTHWISE_TAP_LIMIT: usize = 128;

/// The most pixels in a block, and the most taps that they have in all.
const BLOCK_PIXELS: usize = 112;
const BLOCK_TAPS: usize = USUAL_TAPS * BLOCK_PIXELS;

/// Three by three, in whole pairs. With that a constant, the loop over the taps is unrolled.
const USUAL_TAPS: usize = 10;

/// The weights of one tap, less their zero points.
type Weights = [i16; LANES];

/// It reads weights of `[taps, channels]`.
pub fn run(simd: Simd, tile: &WindowTile, epilogue: &IntegerEpilogue, reads: &[&[u8]], out: Rows<'_, u8>) {
    let (patches, channels) = (&*tile.patches, tile.patches.depth);
    let mut output = epilogue.bind(simd, reads, out, channels);
    let [sign, weight_sign] = [epilogue.dtypes.lhs, epilogue.dtypes.rhs].map(sign_of);
    let (image, all_weights) = (PaddedImage::new(reads[0], output.reads.lhs_zero[0]), reads[1]);
    let zero_point = level(output.reads.lhs_zero[0], sign);

    // Taps go in pairs, so the last may have a partner that is always in the padding.
    let (taps, mut origins) = (patches.taps.len().next_multiple_of(2), patches.origins(tile.first_patch));
    let (mut positions, mut sums) = ([PaddedImage::PADDING; BLOCK_TAPS], [[0; LANES]; BLOCK_PIXELS]);
    let (weights, most_pixels) =
        (&mut [[0; LANES]; DEPTHWISE_TAP_LIMIT][..taps], BLOCK_PIXELS.min(BLOCK_TAPS / taps));
    for first in (0..output.row_count()).step_by(most_pixels) {
        let pixels = most_pixels.min(output.row_count() - first);
        let (positions, sums) = (&mut positions[..pixels * taps], &mut sums[..pixels]);
        for positions in positions.chunks_exact_mut(taps) {
            let origin = origins.advance();
            let start = origin.offset.wrapping_add(tile.offset);
            for (position, tap) in positions.iter_mut().zip(&patches.taps) {
                let is_seen = origin.is_inside || patches.sees(&origin, tap);
                *position = if is_seen { start.wrapping_add(tap.offset) } else { PaddedImage::PADDING };
            }
        }
        for channel in (0..channels).step_by(LANES) {
            let offsets = simd.vectorize(
                #[inline(always)]
                || {
                    let (zero_points, mut offsets) = (output.rhs_zero_points(channel), [0; LANES]);
                    weights[taps - 1] = [0; LANES];
                    for (weights, tap) in weights.iter_mut().zip(0..patches.taps.len()) {
                        let bytes = lanes::load(&all_weights[tap * channels + channel..]);
                        *weights = each(|lane| (level(bytes[lane], weight_sign) - zero_points[lane]) as i16);
                        offsets = each(|lane| offsets[lane] - zero_point * i32::from(weights[lane]));
                    }
                    offsets
                },
            );
            Channels { image: image.skipping(channel), sign, positions, weights }.multiply(simd, sums);
            output.store(sums, &offsets, first, channel..channels.min(channel + LANES));
        }
        output.activate(first..first + pixels, 0..channels);
    }
}

/// The operands of some channels of a block.
struct Channels<'a> {
    /// From the first of the channels on.
    image: PaddedImage<'a>,
    sign: u8,
    /// For each pixel, where each tap is.
    positions: &'a [usize],
    /// They may be rearranged.
    weights: &'a mut [Weights],
}

impl Channels<'_> {
    fn multiply(self, simd: Simd, sums: &mut [Sums]) {
        match simd {
            // SAFETY: the processor has AVX2, which AVX-512 includes.
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512(_) | Simd::Avx2(_) => unsafe {
                match (self.sign, self.weights.len()) {
                    (0, USUAL_TAPS) => self.multiply_pairs::<false, true>(sums),
                    (_, USUAL_TAPS) => self.multiply_pairs::<true, true>(sums),
                    (0, _) => self.multiply_pairs::<false, false>(sums),
                    _ => self.multiply_pairs::<true, false>(sums),
                }
            },
            _ => self.multiply_singly(sums),
        }
    }

    fn multiply_singly(self, sums: &mut [Sums]) {
        for (positions, target) in self.positions.chunks_exact(self.weights.len()).zip(sums) {
            let mut sums = [0; LANES];
            for (position, weights) in positions.iter().zip(&*self.weights) {
                let bytes = self.image.lanes(*position);
                let levels = each(|lane| level(bytes[lane], self.sign) as i16);
                sums = each(|lane| sums[lane] + i32::from(levels[lane]) * i32::from(weights[lane]));
            }
            *target = sums;
        }
    }

    /// `vpmaddwd` takes two taps at once. Interleaving them swaps channels 4 to 7 with 8 to 11, until the end.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn multiply_pairs<const IS_SIGNED: bool, const IS_USUAL: bool>(self, sums: &mut [Sums]) {
        use std::arch::x86_64::*;

        use bytemuck::cast;

        let interleave = |a, b| [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)];
        let levels = |position: usize| {
            let bytes = cast(*self.image.lanes(position));
            if IS_SIGNED { _mm256_cvtepi8_epi16(bytes) } else { _mm256_cvtepu8_epi16(bytes) }
        };
        let taps = if IS_USUAL { USUAL_TAPS } else { self.weights.len() };
        let weights = self.weights[..taps].as_chunks_mut::<2>().0;
        for pair in weights.iter_mut() {
            *pair = cast(interleave(cast(pair[0]), cast(pair[1])));
        }
        for (positions, target) in self.positions.as_chunks::<2>().0.chunks_exact(weights.len()).zip(sums) {
            let [mut low, mut high] = [_mm256_setzero_si256(); 2];
            for (&[first, second], weights) in positions.iter().zip(&*weights) {
                let levels = interleave(levels(first), levels(second));
                low = _mm256_add_epi32(low, _mm256_madd_epi16(levels[0], cast(weights[0])));
                high = _mm256_add_epi32(high, _mm256_madd_epi16(levels[1], cast(weights[1])));
            }
            *target = cast([
                _mm256_permute2x128_si256::<0x20>(low, high),
                _mm256_permute2x128_si256::<0x31>(low, high),
            ]);
        }
    }
}
