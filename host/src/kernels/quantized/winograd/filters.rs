//! Transformed filters. For each set of filters and each point they have, for each two channels, a pair of words from
//! every filter.

use bytemuck::{Zeroable, cast_slice_mut};

use super::transforms::{self, GRID, OUTPUT_LIMIT, TAPS, Words};
use crate::kernels::quantized::lanes::{LANES, SIGN, sign_of};
use crate::tensor::DType;

/// The words of a set of filters for a chunk of channels.
type Chunk = [Words; LANES];

/// The shape of weights that are `[filters, channels, 3, 3]`, and whose zero point is the middle of their type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IntegerFilters {
    pub filters: usize,
    pub channels: usize,
    pub dtype: DType,
}

impl IntegerFilters {
    /// The filters in a set, and the channels in a chunk.
    pub const WIDTH: usize = LANES;

    pub fn sets(&self) -> usize {
        self.filters.div_ceil(LANES)
    }

    pub fn set_bytes(&self) -> usize {
        GRID * self.channels.next_multiple_of(LANES) * LANES * size_of::<i16>()
    }

    pub fn zero_point(&self) -> u8 {
        sign_of(self.dtype) ^ SIGN
    }

    /// Whether the method is exact with these weights, whatever the levels and their zero point.
    pub fn are_exact(&self, weights: &[u8]) -> bool {
        weights.chunks_exact(self.channels * TAPS * TAPS).all(|filter| {
            let weights = filter.iter().map(|&byte| (byte ^ self.zero_point()).cast_signed());
            let positive: u64 = weights.clone().map(|weight| u64::from(weight.max(0).unsigned_abs())).sum();
            let negative: u64 = weights.map(|weight| u64::from(weight.min(0).unsigned_abs())).sum();
            255 * positive.max(negative) < OUTPUT_LIMIT
        })
    }

    pub fn transform(&self, weights: &[u8], out: &mut [i16]) {
        let (filter_len, chunks) = (self.channels * TAPS * TAPS, self.channels.div_ceil(LANES));
        let sets = cast_slice_mut::<_, Chunk>(out).chunks_exact_mut(GRID * chunks);
        let mut points = [Chunk::zeroed(); GRID];
        for (set, filters) in sets.zip(weights.chunks(LANES * filter_len)) {
            for chunk in 0..chunks {
                self.transform_chunk(filters, chunk * LANES, &mut points);
                for (point, own) in points.iter().enumerate() {
                    set[point * chunks + chunk] = *own;
                }
            }
        }
    }

    /// Transforms a set of `filters` from the `first` channel on.
    fn transform_chunk(&self, filters: &[u8], first: usize, points: &mut [Chunk; GRID]) {
        let mut taps = [Chunk::zeroed(); TAPS * TAPS];
        for (number, filter) in filters.as_chunks::<{ TAPS * TAPS }>().0.chunks(self.channels).enumerate() {
            for (channel, bytes) in filter[first..].iter().take(LANES).enumerate() {
                for (tap, byte) in taps.iter_mut().zip(bytes) {
                    let weight = (byte ^ self.zero_point()).cast_signed();
                    tap.as_flattened_mut()[(channel / 2 * LANES + number) * 2 + channel % 2] = weight.into();
                }
            }
        }
        let mut transformed = [Words::zeroed(); GRID];
        for part in 0..LANES {
            transforms::of_filters(&std::array::from_fn(|tap| taps[tap][part]), &mut transformed);
            points.iter_mut().zip(&transformed).for_each(|(point, words)| point[part] = *words);
        }
    }
}
