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
    /// The weights of one tap.
    depth: usize,
    /// It is read as if each tap had `span` weights, of which its own start at `first`, and the others are zero.
    span: usize,
    first: usize,
    /// With the input's zero point folded in, so that padding must read as that.
    pub bias: i32,
    pub multiplier: Multiplier,
}

impl<'a> Filter<'a> {
    /// A channel beyond the last has only zeros.
    pub fn of(layer: &Conv, filters: &Filters<'a>, channel: usize) -> Self {
        let depth = layer.input_channels / layer.groups;
        let weights = filters.weights.chunks(depth * layer.window.taps()).nth(channel).unwrap_or_default();
        let fold = |bias: i32, &weight| bias.wrapping_sub(layer.input_zero_point * i32::from(weight));
        let bias = weights.iter().fold(filters.biases.get(channel).copied().unwrap_or(0), fold);
        let multiplier =
            filters.multipliers.get(channel).copied().unwrap_or(Multiplier { fraction: 0, shift: 0 });
        Self { weights, depth, span: depth, first: 0, bias, multiplier }
    }

    /// As a filter over `span` input channels, of which its own are the `group`th.
    pub fn among(self, span: usize, group: usize) -> Self {
        Self { span, first: group * self.depth, ..self }
    }

    /// Zero for `None`.
    pub fn weight(&self, index: Option<usize>) -> i8 {
        let own = |index: usize| {
            let channel =
                (index % self.span).checked_sub(self.first).filter(|&channel| channel < self.depth)?;
            self.weights.get(index / self.span * self.depth + channel).copied()
        };
        index.and_then(own).unwrap_or(0)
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

#[cfg(all(test, not(dsp)))]
mod tests {
    use super::*;

    fn filter(weights: &[i8]) -> Filter<'_> {
        Filter {
            weights,
            depth: 1,
            span: 1,
            first: 0,
            bias: 0,
            multiplier: Multiplier { fraction: 0, shift: 0 },
        }
    }

    #[test]
    fn the_longest_filter_that_mixes_is_unmixed_exactly_at_the_extremes() {
        for (weight, inputs, level) in
            [(127, 0xff80_ff80, -128), (-127, 0xff80_ff80, -128), (127, 0x007f_007f, 127)]
        {
            let (low, high) = ([-128; 516], [weight; 517]);
            let pair = [filter(&low), filter(&high[..516])];
            assert!(pair[1].mixes(0) && !pair[1].mixes(512) && !filter(&high).mixes(0));
            let word = shared_word(&pair, [Some(0), Some(1)], false) as u32;
            let [low, mixed] = (0..258).fold([0; 2], |sums, _| multiply_shared(false, sums, inputs, word));
            assert_eq!(
                [low, mixed.wrapping_sub(low) >> 8],
                [-128, weight.into()].map(|w: i32| 516 * level * w)
            );
        }
    }
}
