//! Finds the keys that can be skipped without changing any result: those that the masks leave so far below a query's
//! highest score that their weights are 0. It asks no more of a mask than its values, so any mask and any fill will do.

use super::KEY_RUN;
use super::masks::{ScoreBlock, highest};
use super::steps::ScoreStep;
use crate::kernels::Simd;

/// A score this far below the highest has a weight of exactly 0.
const WEIGHTLESS: f32 = -104.0;

/// What is known of a block's scores before they are computed.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// No product is larger, on either side of 0.
    product: f32,
    /// Each query's highest score is at least this.
    floor: f32,
}

impl Bounds {
    /// `None` unless the queries, the keys and the values are all finite, since even a hidden one may then make NaN.
    pub fn new(simd: Simd, query_size: u32, keys: &[f32], values: &[f32], depth: usize) -> Option<Self> {
        let [key_size, value_size] = [keys, values].map(|block| f32::from_bits(largest_size(simd, block)));
        // The factor of two is for rounding.
        let product = f32::from_bits(query_size) * key_size * (2 * depth) as f32;
        (product.is_finite() && value_size.is_finite()).then_some(Self { product, floor: f32::MIN })
    }

    /// For scores that are their products plus this bias, and no more.
    pub fn with_only_bias(self, key_bias: &[f32]) -> Self {
        Self { floor: self.floor.max(highest(key_bias) - self.product), ..self }
    }

    /// The key from which on the block has no weight. `maxima` has its queries' highest scores so far.
    pub fn end_of_weights(
        self,
        simd: Simd,
        block: &ScoreBlock<'_>,
        maxima: &[f32],
        key_bias: &[f32],
        steps: &[ScoreStep],
    ) -> usize {
        let floor = maxima.iter().copied().fold(f32::INFINITY, f32::min).max(self.floor);
        let (mut run, first) = (block.clone(), block.keys.start);
        simd.vectorize(
            #[inline(always)]
            || {
                while run.keys.end > first {
                    run.keys.start = first + (run.keys.end - first - 1) / KEY_RUN * KEY_RUN;
                    let mut ceiling =
                        self.product + highest(&key_bias[run.keys.start - first..run.keys.end - first]);
                    for step in steps {
                        ceiling = step.ceiling(&run, ceiling);
                    }
                    if (ceiling - floor).is_nan() || ceiling - floor >= WEIGHTLESS {
                        break;
                    }
                    run.keys.end = run.keys.start;
                }
                run.keys.end
            },
        )
    }
}

/// The bits of the largest absolute value, or of NaN if there is one. They are in the order of the numbers.
pub fn largest_size(simd: Simd, values: &[f32]) -> u32 {
    simd.vectorize(
        #[inline(always)]
        || values.iter().fold(0, |most, value| value.abs().to_bits().max(most)),
    )
}
