//! Judges a convolution's weights when compiling: whether they suit Winograd's method, and what the [`Guard`] needs.

use rten_simd::{Isa, SimdOp};

use super::Guard;
use crate::allocate::zeroed;
use crate::error::Result;
use crate::kernels::{PanelLayout, Simd};

/// How many times the energy of one part of a filter's weights may be that of another.
const WEIGHT_RATIO: f32 = 65536.0;

/// With more than this in a filter, a product at a point could overflow where the output does not.
const MOST_ENERGY: f32 = 1e30;

/// The share of the gains that a filter may all but ignore.
const IGNORED_SHARE: f32 = 0.4;

/// Filters are judged so many at a time, side by side, in loops that the compiler vectorises.
const WIDTH: usize = 16;

/// A number for each filter of a panel.
type PerFilter = [f32; WIDTH];

impl Guard {
    /// `None` if the weights, of `[filters, channels, taps]`, are themselves too extreme for the method.
    pub fn new(weights: &[f32], channels: usize, taps: usize) -> Result<Option<Self>> {
        let (simd, filters) = (Simd::for_packing(WIDTH), weights.len() / (channels * taps));
        let layout = PanelLayout::of_filters(filters, channels * taps, WIDTH);
        let mut panel = zeroed::<PerFilter>(channels * taps)?;
        // The share that each channel has in each filter's energy. It is NaN for a filter of zeros, and for padding.
        let mut shares = zeroed::<PerFilter>(layout.panels() * channels)?;
        let mut guard = Self { gains: zeroed(channels)?, is_pruned: false };
        for (number, shares) in shares.chunks_exact_mut(channels).enumerate() {
            layout.pack(simd, weights, panel.as_flattened_mut(), number);
            let (by_tap, least_square) = simd.run(Energies { panel: &panel, by_channel: shares });
            let mut totals = [f32::NAN; WIDTH];
            for filter in 0..WIDTH.min(filters - number * WIDTH) {
                let Some(total) = even_total(by_tap.iter().map(|tap| tap[filter])) else { return Ok(None) };
                if total > 0.0 {
                    totals[filter] = total;
                    guard.is_pruned |= least_square[filter] == 0.0;
                }
            }
            for (shares, gain) in shares.iter_mut().zip(&mut guard.gains) {
                *shares = std::array::from_fn(|filter| shares[filter] / totals[filter]);
                *gain = shares.iter().fold(*gain, |gain, &share| if share > gain { share } else { gain });
            }
        }
        // Filters that are all zero make nothing of any channel, and their cells need only be finite.
        if guard.gains.iter().all(|&gain| gain == 0.0) {
            guard.gains.fill(1.0);
        }
        let are_alike = shares.chunks_exact(channels).all(|shares| guard.is_heeded_by(shares));
        Ok(are_alike.then_some(guard))
    }

    /// Whether each filter of a panel reads enough of what has gain. Large values in the channels that a filter ignores
    /// would hide an outlier in those that it reads.
    fn is_heeded_by(&self, shares: &[PerFilter]) -> bool {
        let mut ignored = [0.0; WIDTH];
        for (shares, &gain) in shares.iter().zip(&self.gains) {
            for (ignored, share) in ignored.iter_mut().zip(shares) {
                *ignored += if share * WEIGHT_RATIO < gain { gain } else { 0.0 };
            }
        }
        let most_ignored = IGNORED_SHARE * self.gains.iter().sum::<f32>();
        ignored.iter().all(|&ignored| ignored <= most_ignored)
    }
}

/// Sums the squares of a panel of `[channels, taps]` into `by_channel`. Returns their sums by tap, and the least.
struct Energies<'a> {
    panel: &'a [PerFilter],
    by_channel: &'a mut [PerFilter],
}

impl SimdOp for Energies<'_> {
    type Output = (Vec<PerFilter>, PerFilter);

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) -> Self::Output {
        let mut by_tap = vec![[0.0; WIDTH]; self.panel.len() / self.by_channel.len()];
        let mut least = [f32::INFINITY; WIDTH];
        for (taps, by_channel) in self.panel.chunks_exact(by_tap.len()).zip(self.by_channel) {
            let mut sums = [0.0; WIDTH];
            for (weights, by_tap) in taps.iter().zip(&mut by_tap) {
                for filter in 0..WIDTH {
                    let square = weights[filter] * weights[filter];
                    sums[filter] += square;
                    by_tap[filter] += square;
                    least[filter] = if square < least[filter] { square } else { least[filter] };
                }
            }
            *by_channel = sums;
        }
        (by_tap, least)
    }
}

/// A filter's energy from those of its taps, unless that is too large or one tap dwarfs another, as in a masked filter.
/// Such a filter hardly reads a part of its window, so the window's energy says too little.
fn even_total(mut by_tap: impl Iterator<Item = f32> + Clone) -> Option<f32> {
    let total: f32 = by_tap.clone().sum();
    let largest = by_tap.clone().fold(0.0, f32::max);
    let is_even = by_tap.all(|energy| energy * WEIGHT_RATIO >= largest);
    (is_even && total <= MOST_ENERGY).then_some(total)
}
