//! The functions of one and two elements.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Real;

/// `√(2/π)`
pub(crate) const ROOT_2_OVER_PI: f32 = FRAC_2_SQRT_PI as f32 * FRAC_1_SQRT_2 as f32;

/// A function of one float.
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
    // `x · Φ(scale · x)`, which is GELU with a rounded constant.
    ScaledGelu { scale: f32 },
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
fn clip<T: Real>(x: T, min: f32, max: f32) -> T {
    let (min, max) = (min.into(), max.into());
    let raised = if x < min { min } else { x };
    if raised > max { max } else { raised }
}

/// The standard normal distribution function. `(1 + erf) / 2` would cancel to nothing in the lower tail.
#[inline(always)]
pub(super) fn normal_cdf<T: Real>(x: T) -> T {
    T::from(0.5) * (-x * T::nearest(FRAC_1_SQRT_2)).erfc()
}

/// The gate of GELU's `tanh` form is the sigmoid of this, which likewise does not cancel.
#[inline(always)]
pub(super) fn gelu_logit<T: Real>(x: T) -> T {
    T::nearest(2.0 * FRAC_2_SQRT_PI) * T::nearest(FRAC_1_SQRT_2) * (x + T::nearest(0.044715) * x * x * x)
}

impl Unary {
    pub const RELU: Self = Self::clip(0.0, f32::INFINITY);

    /// A clip that passes no gradient at its bounds.
    #[inline(always)]
    pub const fn clip(min: f32, max: f32) -> Self {
        Self::Clip { min, max, is_closed: false }
    }

    #[inline(always)]
    pub fn apply<T: Real>(self, x: T) -> T {
        let (zero, one) = (T::from(0.0), T::from(1.0));
        match self {
            Self::Abs => x.abs(),
            Self::Acos => x.acos(),
            // libm gives a number for some negative arguments.
            Self::Acosh if x < one => f32::NAN.into(),
            Self::Acosh => x.acosh(),
            Self::Asin => x.asin(),
            Self::Asinh => x.asinh(),
            Self::Atan => x.atan(),
            Self::Atanh => x.atanh(),
            Self::Ceil => x.ceil(),
            Self::Clip { min, max, .. } => clip(x, min, max),
            Self::Cos => x.cos(),
            Self::Cosh => x.cosh(),
            Self::Elu { alpha } if x < zero => T::from(alpha) * x.exp_m1(),
            Self::LeakyRelu { alpha } if x < zero => T::from(alpha) * x,
            Self::Elu { .. } | Self::LeakyRelu { .. } => x,
            Self::Erf => x.erf(),
            Self::Exp => x.exp(),
            Self::Floor => x.floor(),
            Self::Gelu => x * normal_cdf(x),
            Self::GeluTanh => x / (one + (-gelu_logit(x)).exp()),
            Self::HardSigmoid { alpha, beta } => clip(T::from(alpha) * x + beta.into(), 0.0, 1.0),
            Self::HardSwish => x * clip(x * T::nearest(1.0 / 6.0) + 0.5.into(), 0.0, 1.0),
            Self::Log => x.ln(),
            Self::Neg => -x,
            Self::Reciprocal => one / x,
            Self::Round => x.round_ties_even(),
            Self::ScaledGelu { scale } => x * normal_cdf(x * scale.into()),
            Self::Sigmoid => one / (one + (-x).exp()),
            Self::Silu => x / (one + (-x).exp()),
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
