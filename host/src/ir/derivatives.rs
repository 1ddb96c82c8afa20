//! The derivatives of the functions of one element. At a kink they take PyTorch's side.

use std::f32::consts::FRAC_2_SQRT_PI;

use super::Unary;
use super::functions::{ROOT_2_OVER_PI, gelu_logit, normal_cdf};

#[inline(always)]
fn only_if(passes: bool, gradient: f32) -> f32 {
    if passes { gradient } else { 0.0 }
}

#[inline(always)]
fn gelu_slope(at: f32) -> f32 {
    let bell = ROOT_2_OVER_PI * (-0.5 * at * at).exp();
    normal_cdf(at) + 0.5 * at * bell
}

impl Unary {
    /// Whether [`backward`](Self::backward) takes the function's result, and not its argument. The argument can
    /// then be fused away.
    pub fn backward_uses_output(self) -> bool {
        match self {
            Self::Clip { .. } | Self::HardSigmoid { .. } | Self::Sigmoid | Self::Tanh => true,
            Self::Exp | Self::Neg | Self::Reciprocal | Self::Sqrt | Self::Tan => true,
            Self::LeakyRelu { alpha } => alpha >= 0.0,
            _ => false,
        }
    }

    /// `gradient` times the derivative at `at`. A closed clip has a rule of its own, in `passes::gradient`.
    #[inline(always)]
    pub fn backward(self, gradient: f32, at: f32) -> f32 {
        match self {
            Self::Abs if at < 0.0 => -gradient,
            Self::Abs => only_if(at > 0.0, gradient),
            Self::Acos => -gradient / ((1.0 - at) * (1.0 + at)).sqrt(),
            Self::Acosh => gradient / ((at - 1.0).sqrt() * (at + 1.0).sqrt()),
            Self::Asin => gradient / ((1.0 - at) * (1.0 + at)).sqrt(),
            Self::Asinh => gradient / at.hypot(1.0),
            Self::Atan => gradient / (1.0 + at * at),
            Self::Atanh => gradient / ((1.0 - at) * (1.0 + at)),
            Self::Ceil | Self::Floor | Self::Round => 0.0,
            Self::Clip { min, max, .. } => only_if((at > min) & (at < max), gradient),
            Self::Cos => -gradient * at.sin(),
            Self::Cosh => gradient * at.sinh(),
            Self::Elu { .. } | Self::LeakyRelu { .. } if at > 0.0 => gradient,
            Self::Elu { alpha } => gradient * alpha * at.exp(),
            Self::LeakyRelu { alpha } => gradient * alpha,
            Self::Erf => gradient * FRAC_2_SQRT_PI * (-at * at).exp(),
            Self::Exp => gradient * at,
            Self::Gelu => gradient * gelu_slope(at),
            Self::GeluTanh => {
                let gate = Self::Sigmoid.apply(gelu_logit(at));
                let inner = 2.0 * ROOT_2_OVER_PI * (1.0 + 3.0 * 0.044715 * at * at);
                gradient * (gate + at * gate * (1.0 - gate) * inner)
            }
            Self::HardSigmoid { alpha, .. } => only_if((at > 0.0) & (at < 1.0), gradient * alpha),
            Self::HardSwish if at >= 3.0 => gradient,
            Self::HardSwish => only_if(at > -3.0, gradient * (at * (1.0 / 3.0) + 0.5)),
            Self::Log => gradient / at,
            Self::Neg => -gradient,
            Self::Reciprocal => -gradient * at * at,
            Self::ScaledGelu { scale } => gradient * gelu_slope(scale * at),
            Self::Sigmoid => gradient * at * (1.0 - at),
            Self::Silu => {
                let gate = Self::Sigmoid.apply(at);
                gradient * gate * (1.0 + at * (1.0 - gate))
            }
            Self::Sin => gradient * at.cos(),
            Self::Sinh => gradient * at.cosh(),
            Self::Softplus => gradient * Self::Sigmoid.apply(at),
            Self::Sqrt => gradient * 0.5 / at,
            Self::Tan => gradient * (1.0 + at * at),
            Self::Tanh => gradient * (1.0 - at * at),
        }
    }
}
