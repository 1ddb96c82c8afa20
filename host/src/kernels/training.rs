//! The elementwise parts of training: the loss's gradient, the chain rule and the optimisers' updates.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Sigmoid};

use super::normal::NormalCdf;
use super::simd::{load, store};
use crate::error::Result;
use crate::ir::reference::{class_of, typed};
use crate::ir::{ROOT_2_OVER_PI, Unary, Update};

/// Takes whole rows of logarithms of probabilities. `scale` is the reciprocal of the whole batch's rows.
pub struct CrossEntropyGradient<'a> {
    pub logarithms: &'a [f32],
    pub labels: &'a [i64],
    pub classes: usize,
    pub scale: f32,
    pub out: &'a mut [f32],
}

impl SimdOp for CrossEntropyGradient<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Result<()> {
        let ops = isa.f32();
        for (out, logarithms) in self.out.chunks_mut(ops.len()).zip(self.logarithms.chunks(ops.len())) {
            store(isa, ops.mul(Exp {}.eval(isa, load(isa, logarithms)), ops.splat(self.scale)), out);
        }
        for (row, &label) in self.out.chunks_mut(self.classes).zip(self.labels) {
            row[class_of(label, self.classes)?] -= self.scale;
        }
        Ok(())
    }
}

/// [`Unary::chain`] of slices, which are at least as long as `out`.
pub struct UnaryGrad<'a> {
    pub unary: Unary,
    pub gradient: &'a [f32],
    pub at: &'a [f32],
    pub out: &'a mut [f32],
}

impl UnaryGrad<'_> {
    /// With a constant `unary`, the compiler vectorises this loop.
    #[inline(always)]
    fn elements(self, unary: Unary) {
        for ((out, &gradient), &at) in self.out.iter_mut().zip(self.gradient).zip(self.at) {
            *out = unary.backward(gradient, at);
        }
    }

    /// Multiplies the gradient by `slope` of each vector of arguments.
    #[inline(always)]
    fn vectors<I: Isa>(self, isa: I, slope: impl Fn(I::F32) -> I::F32) {
        let lanes = isa.f32().len();
        for ((out, gradient), at) in
            self.out.chunks_mut(lanes).zip(self.gradient.chunks(lanes)).zip(self.at.chunks(lanes))
        {
            store(isa, isa.f32().mul(load(isa, gradient), slope(load(isa, at))), out);
        }
    }
}

impl SimdOp for UnaryGrad<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        match self.unary {
            Unary::Clip { min, max, .. } => self.elements(Unary::clip(min, max)),
            Unary::HardSigmoid { alpha, beta } => self.elements(Unary::HardSigmoid { alpha, beta }),
            Unary::HardSwish => self.elements(Unary::HardSwish),
            Unary::LeakyRelu { alpha } => self.elements(Unary::LeakyRelu { alpha }),
            Unary::Sigmoid => self.elements(Unary::Sigmoid),
            Unary::Tanh => self.elements(Unary::Tanh),
            Unary::Silu => self.vectors(
                isa,
                #[inline(always)]
                |x| {
                    let gate = Sigmoid {}.eval(isa, x);
                    ops.mul(gate, ops.mul_add(x, ops.sub(ops.one(), gate), ops.one()))
                },
            ),
            Unary::Gelu => self.vectors(
                isa,
                #[inline(always)]
                |x| {
                    let bell = Exp {}.eval(isa, ops.mul(ops.mul(x, x), ops.splat(-0.5)));
                    ops.mul_add(ops.mul(x, ops.splat(0.5 * ROOT_2_OVER_PI)), bell, NormalCdf.eval(isa, x))
                },
            ),
            unary => self.elements(unary),
        }
    }
}

/// Every slice of floats starts where `state` does.
pub struct UpdateKernel<'a> {
    pub update: Update,
    /// The old state, unless `state` holds it.
    pub old: Option<&'a [f32]>,
    /// The inputs after that.
    pub operands: &'a [&'a [u8]],
    pub state: &'a mut [f32],
}

impl UpdateKernel<'_> {
    /// With a constant kind of `update`, the compiler vectorises this loop.
    #[inline(always)]
    fn elements(self, update: Update) {
        let (a, b) = (self.operands[0], self.operands.get(1).unwrap_or(&self.operands[0]));
        let elements = self.state.iter_mut().zip(typed(a)).zip(typed(b));
        if let Some(old) = self.old {
            for (((state, &a), &b), &old) in elements.zip(old) {
                *state = update.apply(old, a, b);
            }
        } else {
            for ((state, &a), &b) in elements {
                *state = update.apply(*state, a, b);
            }
        }
    }
}

impl SimdOp for UpdateKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        match self.update.corrected(self.operands.get(2).map(|steps| typed(steps)[0])) {
            Update::Blend { keep, gain } => self.elements(Update::Blend { keep, gain }),
            Update::BlendSquare { keep, gain } => self.elements(Update::BlendSquare { keep, gain }),
            Update::Adam { rate, epsilon, betas } => self.elements(Update::Adam { rate, epsilon, betas }),
        }
    }
}
