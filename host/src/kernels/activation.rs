//! Functions of one element, applied in place.

use std::f32::consts::LOG2_E;

use rten_simd::functional::simd_apply;
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath as math;

use super::bundle::{Bundle, BundleFunction};
use super::elementary;
use super::erf::{Erf, Gelu, ScaledGelu, one_plus_exp2};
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

#[inline(always)]
fn map(values: &mut [f32], function: impl Fn(f32) -> f32) {
    for value in values {
        *value = function(*value);
    }
}

/// With a constant `unary`, the compiler vectorises this loop.
#[inline(always)]
fn elements(values: &mut [f32], unary: Unary) {
    for value in values {
        *value = unary.apply(*value);
    }
}

#[derive(Clone, Copy)]
struct Sigmoid;

impl BundleFunction for Sigmoid {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        x.filled(1.0) / one_plus_exp2(x * -LOG2_E)
    }
}

#[derive(Clone, Copy)]
struct Silu;

impl BundleFunction for Silu {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        x / one_plus_exp2(x * -LOG2_E)
    }
}

/// As `x · sigmoid(2u)`, since `1 + tanh(u)` cancels to nothing in the lower tail.
#[derive(Clone, Copy)]
struct GeluTanh;

impl BundleFunction for GeluTanh {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        let scale = -2.0 * ROOT_2_OVER_PI * LOG2_E;
        x / one_plus_exp2(x * (x * x).polynomial([scale, scale * 0.044715]))
    }
}

#[derive(Clone, Copy)]
struct Tanh;

impl BundleFunction for Tanh {
    #[inline(always)]
    fn of<I: Isa, const N: usize>(self, x: Bundle<I, N>) -> Bundle<I, N> {
        // A minimax fit of `(tanh(x) - x) / x³` in `x²`, for where the other form would cancel.
        const CURVE: [f32; 5] = [-0.333_332_8, 0.133_314_42, -0.053_739_708, 0.020_639_066, -0.005_704_963];
        let (size, square) = (x.abs(), x * x);
        let near = square.polynomial(CURVE).mul_add(square * size, size);
        let far = x.filled(1.0) - x.filled(2.0) / one_plus_exp2(size * (2.0 * LOG2_E));
        size.if_below(0.625, near, far).times_sign_of(x)
    }
}

impl SimdOp for Activate<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self(unary, values) = self;
        match unary {
            Unary::Erf => Erf.apply(isa, values),
            Unary::Exp => vectors(isa, values, math::Exp {}),
            Unary::Gelu => Gelu.apply(isa, values),
            Unary::GeluTanh => GeluTanh.apply(isa, values),
            Unary::ScaledGelu { scale } => ScaledGelu(scale).apply(isa, values),
            Unary::Sigmoid => Sigmoid.apply(isa, values),
            Unary::Silu => Silu.apply(isa, values),
            Unary::Tanh => Tanh.apply(isa, values),
            Unary::Cos => sines::<I, true>(isa, values),
            Unary::Sin => sines::<I, false>(isa, values),
            Unary::Abs => elements(values, Unary::Abs),
            Unary::Ceil => elements(values, Unary::Ceil),
            Unary::Clip { min, max, .. } => elements(values, Unary::clip(min, max)),
            Unary::Floor => elements(values, Unary::Floor),
            Unary::HardSigmoid { alpha, beta } => elements(values, Unary::HardSigmoid { alpha, beta }),
            Unary::HardSwish => elements(values, Unary::HardSwish),
            Unary::Neg => elements(values, Unary::Neg),
            Unary::Reciprocal => elements(values, Unary::Reciprocal),
            Unary::Round => elements(values, Unary::Round),
            Unary::Sqrt => elements(values, Unary::Sqrt),
            Unary::Acos => map(values, elementary::acos),
            Unary::Asin => map(values, elementary::asin),
            Unary::Atan => map(values, elementary::atan),
            Unary::Elu { alpha } => map(
                values,
                #[inline(always)]
                |x| elementary::elu(x, alpha),
            ),
            Unary::LeakyRelu { alpha } => map(values, |x| elementary::leaky_relu(x, alpha)),
            Unary::Log => map(values, elementary::ln),
            Unary::Softplus => map(values, elementary::softplus),
            _ => elements(values, unary),
        }
    }
}
