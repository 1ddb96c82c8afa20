//! The elementwise parts of training: the loss's gradient, the chain reducer and the optimisers' updates.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::{Exp, Sigmoid};

use super::bundle::BundleFunction;
use super::erf::NormalCdf;
use super::simd::{Simd, SimdKernel, load, store};
use crate::error::Result;
use crate::ir::reference::{class_of, typed};
use crate::ir::{ROOT_2_OVER_PI, Unary, Update};

/// Reads whole rows of logarithms of probabilities, and their labels.
#[derive(Clone, Copy, Debug)]
pub struct CrossEntropyGradient {
    pub classes: usize,
    /// The reciprocal of the whole batch's rows.
    pub scale: f32,
}

impl CrossEntropyGradient {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: &mut [f32]) -> Result<()> {
        simd.run_kernel(self, reads, out);
        for (row, &label) in out.chunks_mut(self.classes).zip(typed::<i64>(reads[1])) {
            row[class_of(label, self.classes)?] -= self.scale;
        }
        Ok(())
    }
}

/// The scaled probabilities.
impl SimdKernel for CrossEntropyGradient {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, reads: &[&[u8]], out: &mut [f32]) {
        let (ops, scale) = (isa.f32(), isa.f32().splat(self.scale));
        for (out, logarithms) in out.chunks_mut(ops.len()).zip(typed(reads[0]).chunks(ops.len())) {
            store(isa, ops.mul(Exp {}.eval(isa, load(isa, logarithms)), scale), out);
        }
    }
}

/// [`Unary::backward`] of its two reads.
#[derive(Debug)]
pub struct UnaryGrad(pub Unary);

struct GradOperands<'a> {
    gradient: &'a [f32],
    at: &'a [f32],
    out: &'a mut [f32],
}

impl GradOperands<'_> {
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

impl SimdKernel for UnaryGrad {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, reads: &[&[u8]], out: &mut [f32]) {
        let (ops, operands) =
            (isa.f32(), GradOperands { gradient: typed(reads[0]), at: typed(reads[1]), out });
        match self.0 {
            Unary::Clip { min, max, .. } => operands.elements(Unary::clip(min, max)),
            Unary::HardSigmoid { alpha, beta } => operands.elements(Unary::HardSigmoid { alpha, beta }),
            Unary::HardSwish => operands.elements(Unary::HardSwish),
            Unary::LeakyRelu { alpha } => operands.elements(Unary::LeakyRelu { alpha }),
            Unary::Sigmoid => operands.elements(Unary::Sigmoid),
            Unary::Tanh => operands.elements(Unary::Tanh),
            Unary::Silu => operands.vectors(
                isa,
                #[inline(always)]
                |x| {
                    let gate = Sigmoid {}.eval(isa, x);
                    ops.mul(gate, ops.mul_add(x, ops.sub(ops.one(), gate), ops.one()))
                },
            ),
            Unary::Gelu => operands.vectors(
                isa,
                #[inline(always)]
                |x| {
                    let bell = Exp {}.eval(isa, ops.mul(ops.mul(x, x), ops.splat(-0.5)));
                    ops.mul_add(
                        ops.mul(x, ops.splat(0.5 * ROOT_2_OVER_PI)),
                        bell,
                        NormalCdf.of_vector(isa, x),
                    )
                },
            ),
            unary => operands.elements(unary),
        }
    }
}

/// Reads the old state and the update's operands. If the old state is an empty read, the output holds it.
#[derive(Debug)]
pub struct OptimizerUpdate(pub Update);

impl SimdKernel for OptimizerUpdate {
    #[inline(always)]
    fn eval<I: Isa>(&self, _: I, reads: &[&[u8]], state: &mut [f32]) {
        match self.0.corrected(reads.get(3).map(|steps| typed(steps)[0])) {
            Update::Blend { keep, gain } => update_each(Update::Blend { keep, gain }, reads, state),
            Update::BlendSquare { keep, gain } => {
                update_each(Update::BlendSquare { keep, gain }, reads, state)
            }
            Update::Adam { rate, epsilon, betas } => {
                update_each(Update::Adam { rate, epsilon, betas }, reads, state)
            }
        }
    }
}

/// With a constant kind of `update`, the compiler vectorises this loop.
#[inline(always)]
fn update_each(update: Update, reads: &[&[u8]], state: &mut [f32]) {
    let (old, a, b) = (reads[0], reads[1], reads.get(2).unwrap_or(&reads[1]));
    let elements = state.iter_mut().zip(typed(a)).zip(typed(b));
    if old.is_empty() {
        for ((state, &a), &b) in elements {
            *state = update.apply(*state, a, b);
        }
    } else {
        for (((state, &a), &b), &old) in elements.zip(typed(old)) {
            *state = update.apply(old, a, b);
        }
    }
}
