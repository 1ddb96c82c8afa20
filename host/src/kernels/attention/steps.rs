//! What is done to the scores between their product and their softmax: masks, biases, scales and caps. Each step also
//! bounds its results, which shows where keys have no weight.

use super::masks::{Hiding, Mask, MaskBase, ScoreBlock, higher};
use crate::ir::{Binary, Unary};
use crate::kernels::Simd;
use crate::kernels::activation::Activate;

#[derive(Debug)]
pub enum ScoreStep {
    Unary(Unary),
    /// One of the [supported](Self::supports) functions, with the scores on its left.
    Binary(Binary, Mask),
    Hide(Hiding),
}

impl ScoreStep {
    pub fn supports(binary: Binary) -> bool {
        matches!(binary, Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Max)
    }

    /// `scores` has a row of `width` for each key. `spare` is at least as long.
    pub(super) fn apply(
        &self,
        simd: Simd,
        block: &ScoreBlock<'_>,
        width: usize,
        scores: &mut [f32],
        spare: &mut [f32],
    ) {
        match self {
            Self::Unary(unary) => simd.run(Activate(*unary, scores)),
            Self::Hide(hiding) => hiding.apply(simd, block, width, scores),
            Self::Binary(binary, mask) => {
                mask.compute(simd, block, width, &mut spare[..scores.len()]);
                simd.vectorize(
                    #[inline(always)]
                    || combine(*binary, scores, spare),
                );
            }
        }
    }

    /// From a bound on the scores of at most a run of keys to one after this step. NaN stands for scores that might be NaN.
    #[inline(always)]
    pub(super) fn ceiling(&self, run: &ScoreBlock<'_>, before: f32) -> f32 {
        match self {
            Self::Hide(hiding) => hiding.ceiling(run, before),
            Self::Binary(Binary::Add, mask) => match mask.ceiling(run) {
                // It might meet a score of minus infinity.
                f32::INFINITY => f32::NAN,
                addend => before + addend,
            },
            Self::Binary(Binary::Max, mask) => higher(before, mask.ceiling(run)),
            Self::Binary(binary, Mask { base: MaskBase::Scalar(scalar), hidings })
                if hidings.is_empty() && *scalar > 0.0 && scalar.is_finite() =>
            {
                let mut after = [before];
                combine(*binary, &mut after, &[*scalar]);
                after[0]
            }
            Self::Unary(Unary::Tanh) if !before.is_nan() => 1.0,
            Self::Binary(..) | Self::Unary(_) => f32::NAN,
        }
    }
}

#[inline(always)]
fn combine(binary: Binary, scores: &mut [f32], mask: &[f32]) {
    let pairs = scores.iter_mut().zip(mask);
    match binary {
        Binary::Add => pairs.for_each(|(score, mask)| *score += mask),
        Binary::Sub => pairs.for_each(|(score, mask)| *score -= mask),
        Binary::Mul => pairs.for_each(|(score, mask)| *score *= mask),
        Binary::Div => pairs.for_each(|(score, mask)| *score /= mask),
        Binary::Max => pairs.for_each(|(score, &mask)| *score = higher(*score, mask)),
        _ => unreachable!("a step has only the functions that it supports"),
    }
}
