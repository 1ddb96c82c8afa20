//! The functions of one and two elements.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// `√(2/π)`
pub(crate) const ROOT_2_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// A function of one `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Abs,
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Ceil,
    // If it `is_closed`, the gradient passes at the bounds too. The values are the same.
    Clip { min: f32, max: f32, is_closed: bool },
    Cos,
    Cosh,
    Elu { alpha: f32 },
    Erf,
    Exp,
    Floor,
    Gelu,
    GeluTanh,
    HardSigmoid { alpha: f32, beta: f32 },
    HardSwish,
    LeakyRelu { alpha: f32 },
    Log,
    Neg,
    Reciprocal,
    Round,
    Sigmoid,
    Silu,
    Sin,
    Sinh,
    Softplus,
    Sqrt,
    Tan,
    Tanh,
}

/// Unlike `f32::clamp`, this takes any bounds. Unlike `f32::max`, it keeps NaN.
#[inline(always)]
fn clip(x: f32, min: f32, max: f32) -> f32 {
    let raised = if x < min { min } else { x };
    if raised > max { max } else { raised }
}

/// The standard normal distribution function. `(1 + erf) / 2` would cancel to nothing in the lower tail.
#[inline(always)]
pub(super) fn normal_cdf(x: f32) -> f32 {
    0.5 * libm::erfcf(-x * FRAC_1_SQRT_2)
}

/// The gate of GELU's `tanh` form is the sigmoid of this, which likewise does not cancel.
#[inline(always)]
pub(super) fn gelu_logit(x: f32) -> f32 {
    2.0 * ROOT_2_OVER_PI * (x + 0.044715 * x * x * x)
}

impl Unary {
    pub const RELU: Self = Self::clip(0.0, f32::INFINITY);

    /// A clip that passes no gradient at its bounds.
    #[inline(always)]
    pub const fn clip(min: f32, max: f32) -> Self {
        Self::Clip { min, max, is_closed: false }
    }

    #[inline(always)]
    pub fn apply(self, x: f32) -> f32 {
        match self {
            Self::Abs => x.abs(),
            Self::Acos => x.acos(),
            Self::Acosh => libm::acoshf(x),
            Self::Asin => x.asin(),
            Self::Asinh => libm::asinhf(x),
            Self::Atan => x.atan(),
            Self::Atanh => libm::atanhf(x),
            Self::Ceil => x.ceil(),
            Self::Clip { min, max, .. } => clip(x, min, max),
            Self::Cos => x.cos(),
            Self::Cosh => x.cosh(),
            Self::Elu { alpha } if x < 0.0 => alpha * x.exp_m1(),
            Self::LeakyRelu { alpha } if x < 0.0 => alpha * x,
            Self::Elu { .. } | Self::LeakyRelu { .. } => x,
            Self::Erf => libm::erff(x),
            Self::Exp => x.exp(),
            Self::Floor => x.floor(),
            Self::Gelu => x * normal_cdf(x),
            Self::GeluTanh => x / (1.0 + (-gelu_logit(x)).exp()),
            Self::HardSigmoid { alpha, beta } => clip(alpha * x + beta, 0.0, 1.0),
            Self::HardSwish => x * clip(x * (1.0 / 6.0) + 0.5, 0.0, 1.0),
            Self::Log => x.ln(),
            Self::Neg => -x,
            Self::Reciprocal => 1.0 / x,
            Self::Round => x.round_ties_even(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Silu => x / (1.0 + (-x).exp()),
            Self::Sin => x.sin(),
            Self::Sinh => x.sinh(),
            Self::Softplus => clip(x, 0.0, f32::INFINITY) + (-x.abs()).exp().ln_1p(),
            Self::Sqrt => x.sqrt(),
            Self::Tan => x.tan(),
            Self::Tanh => x.tanh(),
        }
    }
}

/// A function of two elements of one type. Only the exponent of `Pow` may be a float beside an integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// The result has the dividend's sign.
    Remainder,
    /// The result has the divisor's sign.
    Modulo,
    Pow,
    Max,
    Min,
    PRelu,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Bitwise(Bitwise),
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual | Self::Less | Self::LessOrEqual)
    }
}

/// A function of the bits of two integers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bitwise {
    And,
    Or,
    Xor,
    ShiftLeft,
    /// It fills in the sign of a signed integer.
    ShiftRight,
}

impl Bitwise {
    /// The operands are extended to 64 bits. A shift by a negative amount, or by too large a one, shifts all bits out.
    #[inline(always)]
    pub fn apply(self, a: i64, b: i64, is_signed: bool) -> i64 {
        let amount = (b as u64).min(64) as u32;
        match self {
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.unbounded_shl(amount),
            Self::ShiftRight if is_signed => a.unbounded_shr(amount),
            Self::ShiftRight => (a as u64).unbounded_shr(amount) as i64,
        }
    }
}
