//! Functions of one element, applied in place.

use rten_simd::functional::simd_apply;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath as math;

use crate::ops::Unary;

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

impl SimdOp for Activate<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self(unary, values) = self;
        match unary {
            Unary::Erf => vectors(isa, values, math::Erf {}),
            Unary::Exp => vectors(isa, values, math::Exp {}),
            Unary::Gelu => vectors(isa, values, math::Gelu {}),
            Unary::GeluTanh => vectors(isa, values, math::ApproxGelu {}),
            Unary::Sigmoid => vectors(isa, values, math::Sigmoid {}),
            Unary::Silu => vectors(isa, values, math::Silu {}),
            Unary::Tanh => vectors(isa, values, math::Tanh {}),
            Unary::Abs => elements(values, Unary::Abs),
            Unary::Ceil => elements(values, Unary::Ceil),
            Unary::Clip { min, max } => elements(values, Unary::Clip { min, max }),
            Unary::Floor => elements(values, Unary::Floor),
            Unary::HardSigmoid { alpha, beta } => elements(values, Unary::HardSigmoid { alpha, beta }),
            Unary::HardSwish => elements(values, Unary::HardSwish),
            Unary::LeakyRelu { alpha } => elements(values, Unary::LeakyRelu { alpha }),
            Unary::Neg => elements(values, Unary::Neg),
            Unary::Reciprocal => elements(values, Unary::Reciprocal),
            Unary::Round => elements(values, Unary::Round),
            Unary::Sqrt => elements(values, Unary::Sqrt),
            Unary::Cos | Unary::Elu { .. } | Unary::Log | Unary::Sin | Unary::Softplus => {
                elements(values, unary)
            }
        }
    }
}

/// A product's activation. A clip is done in registers; anything else just afterwards, from the cache.
#[derive(Clone, Copy)]
pub struct Finish {
    min: f32,
    max: f32,
    pub afterwards: Option<Unary>,
}

impl Finish {
    pub fn new(activation: Option<Unary>) -> Self {
        match activation {
            Some(Unary::Clip { min, max }) => Self { min, max, afterwards: None },
            afterwards => Self { min: f32::NEG_INFINITY, max: f32::INFINITY, afterwards },
        }
    }

    /// With the operands in this order, NaN survives.
    #[inline(always)]
    pub fn clip<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        ops.min(ops.splat(self.max), ops.max(ops.splat(self.min), x))
    }
}
