//! A softmax that takes its scores a stretch at a time, and rescales what it has summed whenever their maximum grows.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, Simd, SimdUnaryOp};
use rten_vecmath::Tanh;

use crate::kernels::erf::exp2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RunningSoftmax {
    /// It is never below the lowest finite float, so that scores of minus infinity have weights of 0 and not NaN.
    pub max: f32,
    /// Of the weights, each of which is `exp(score - max)`.
    pub total: f32,
}

impl RunningSoftmax {
    pub const EMPTY: Self = Self { max: f32::MIN, total: 0.0 };

    pub fn of_sink(score: f32) -> Self {
        let max = score.max(f32::MIN);
        Self { max, total: (score - max).exp() }
    }

    /// Takes scores, which fill whole vectors, to their weights. Returns the factor for what was summed before.
    #[inline(always)]
    pub fn weigh<I: Isa>(&mut self, isa: I, scores: &mut [f32]) -> f32 {
        let ops = isa.f32();
        let old_max = ops.splat(self.max);
        let mut max = old_max;
        for scores in scores.chunks_exact(ops.len()) {
            max = ops.max(max, ops.load(scores));
        }
        self.max = largest(max.to_array().as_ref());
        let (max, mut total) = (ops.splat(self.max), ops.zero());
        for scores in scores.chunks_exact_mut(ops.len()) {
            let weights = exp_of_difference(isa, ops.load(scores), max);
            ops.store(weights, scores);
            total = ops.add(total, weights);
        }
        let factor = exp_of_difference(isa, old_max, max).to_array()[0];
        self.total = self.total * factor + ops.sum(total);
        factor
    }
}

#[inline(always)]
fn exp_of_difference<I: Isa>(isa: I, x: I::F32, max: I::F32) -> I::F32 {
    let ops = isa.f32();
    exp2(isa, ops.mul(ops.sub(x, max), ops.splat(LOG2_E)))
}

/// Of the lanes of a vector, in a tree of comparisons.
#[inline(always)]
fn largest(lanes: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    let (quads, _) = lanes.as_chunks::<4>();
    let mut quad = quads[0];
    for other in &quads[1..] {
        for lane in 0..4 {
            quad[lane] = larger(quad[lane], other[lane]);
        }
    }
    larger(larger(quad[0], quad[2]), larger(quad[1], quad[3]))
}

/// Squashes scores, which fill whole vectors, to within `bound`.
#[inline(always)]
pub fn cap<I: Isa>(isa: I, scores: &mut [f32], bound: f32) {
    let ops = isa.f32();
    for scores in scores.chunks_exact_mut(ops.len()) {
        let squashed = Tanh {}.eval(isa, ops.mul(ops.load(scores), ops.splat(bound.recip())));
        ops.store(ops.mul(squashed, ops.splat(bound)), scores);
    }
}

/// Replaces the scores outside `visible`, which may come from any bytes, with minus infinity.
#[inline(always)]
pub fn hide(scores: &mut [f32], visible: Range<usize>) {
    scores[..visible.start].fill(f32::NEG_INFINITY);
    scores[visible.end..].fill(f32::NEG_INFINITY);
}
