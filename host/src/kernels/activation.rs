//! Functions of one element, applied in place.

use rten_simd::functional::simd_apply;
use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath as math;

use super::erf::{Erf, Gelu, ScaledGelu};
use super::sine::sines;
use crate::ir::{ROOT_2_OVER_PI, Unary};

pub struct Activate<'a>(pub Unary, pub &'a mut [f32]);

#[inline(always)]
fn vectors<I: Isa>(isa: I, values: &mut [f32], function: impl SimdUnaryOp<f32>) {
    simd_apply::<_, _, _, 1>(
        isa.f32(),
        values,
        #[inline(always)]
        |x| function.eval(isa, x),
    );
}

/// With a constant `unary`, the compiler vectorises this loop.
#[inline(always)]
fn elements(values: &mut [f32], unary: Unary) {
    for value in values {
        *value = unary.apply(*value);
    }
}

/// As `x · sigmoid(2u)`, since `1 + tanh(u)` cancels to nothing in the lower tail.
struct GeluTanh;

impl SimdUnaryOp<f32> for GeluTanh {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let (ops, scale) = (isa.f32(), -2.0 * ROOT_2_OVER_PI);
        let exponent = ops.mul(x, ops.mul_add(ops.mul(x, x), ops.splat(scale * 0.044715), ops.splat(scale)));
        ops.div(x, ops.add(ops.one(), math::Exp {}.eval(isa, exponent)))
    }
}

impl SimdOp for Activate<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self(unary, values) = self;
        match unary {
            Unary::Erf => vectors(isa, values, Erf),
            Unary::Exp => vectors(isa, values, math::Exp {}),
            Unary::Gelu => vectors(isa, values, Gelu),
            Unary::GeluTanh => vectors(isa, values, GeluTanh),
            Unary::ScaledGelu { scale } => vectors(isa, values, ScaledGelu(scale)),
            Unary::Sigmoid => vectors(isa, values, math::Sigmoid {}),
            Unary::Silu => vectors(isa, values, math::Silu {}),
            Unary::Tanh => vectors(isa, values, math::Tanh {}),
            Unary::Cos => sines::<I, true>(isa, values),
            Unary::Sin => sines::<I, false>(isa, values),
            Unary::Abs => elements(values, Unary::Abs),
            Unary::Ceil => elements(values, Unary::Ceil),
            Unary::Clip { min, max, .. } => elements(values, Unary::clip(min, max)),
            Unary::Floor => elements(values, Unary::Floor),
            Unary::HardSigmoid { alpha, beta } => elements(values, Unary::HardSigmoid { alpha, beta }),
            Unary::HardSwish => elements(values, Unary::HardSwish),
            Unary::LeakyRelu { alpha } => elements(values, Unary::LeakyRelu { alpha }),
            Unary::Neg => elements(values, Unary::Neg),
            Unary::Reciprocal => elements(values, Unary::Reciprocal),
            Unary::Round => elements(values, Unary::Round),
            Unary::Sqrt => elements(values, Unary::Sqrt),
            _ => elements(values, unary),
        }
    }
}
