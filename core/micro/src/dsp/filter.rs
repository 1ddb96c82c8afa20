//! The constants of one output channel, and how two channels share words of weights.
//!
//! A word holds two weights of a *low* channel in bytes 0 and 2, and two of a *high* channel in bytes 1 and 3. SXTB16
//! widens the former. The latter need no widening: each half of the word is packed to equal `256 * high + low`, so
//! SMLAD on the word as it is gives a *mixed* sum, from which the high channel's is `(mixed - low) / 256`. That needs
//! room for 8 more bits, so the general form of a routine widens both.

use super::scale::Scale;
use crate::fixed_point::Multiplier;
use crate::layers::{Conv, Filters};

#[derive(Clone, Copy)]
pub struct Filter<'a> {
    weights: &'a [i8],
    /// With the input's zero point folded in, so that padding must read as that.
    pub bias: i32,
    pub multiplier: Multiplier,
}

impl<'a> Filter<'a> {
    /// A channel beyond the last has only zeros.
    pub fn of(layer: &Conv, filters: &Filters<'a>, channel: usize) -> Self {
        let depth = filters.weights.len() / layer.output_channels;
        let Some(weights) = filters.weights.chunks(depth).nth(channel) else {
            return Self { weights: &[], bias: 0, multiplier: Multiplier { fraction: 0, shift: 0 } };
        };
        let fold = |bias: i32, &weight| bias.wrapping_sub(layer.input_zero_point * i32::from(weight));
        let bias = weights.iter().fold(filters.biases[channel], fold);
        Self { weights, bias, multiplier: filters.multipliers[channel] }
    }

    /// Zero for `None`.
    pub fn weight(&self, index: Option<usize>) -> i8 {
        index.and_then(|index| self.weights.get(index).copied()).unwrap_or(0)
    }

    /// Whether its products can be a mixed sum's high channel, if they start from `start`.
    pub fn mixes(&self, start: i32) -> bool {
        let greatest: u64 = self.weights.iter().map(|weight| 128 * u64::from(weight.unsigned_abs())).sum();
        // Beside a negative weight, -128 would overflow its half.
        greatest + u64::from(start.unsigned_abs()) < 1 << 23 && !self.weights.contains(&i8::MIN)
    }
}

/// Whether every channel has a fast [`Scale`].
pub fn scales_are_fast(layer: &Conv, filters: &Filters<'_>) -> bool {
    filters.multipliers.iter().all(|&multiplier| Scale::fast(multiplier, layer.output).is_some())
}

/// The word with two weights of each of a low and a high channel.
pub fn shared_word([low, high]: &[Filter<'_>; 2], indices: [Option<usize>; 2], is_general: bool) -> i32 {
    let halves = indices.map(|index| {
        let (low, high) = (low.weight(index), high.weight(index));
        let borrow = i8::from(low < 0 && !is_general);
        [low, high - borrow]
    });
    i32::from_le_bytes(bytemuck::cast(halves))
}

/// Adds the products of two widened inputs and a shared word to a low sum, and to a high or mixed one.
#[cfg(not(dsp))]
pub fn multiply_shared(is_general: bool, [low, high]: [i32; 2], inputs: u32, word: u32) -> [i32; 2] {
    use super::simd::{dot, even, odd};
    [dot(low, inputs, even(word)), dot(high, inputs, if is_general { odd(word) } else { word })]
}
