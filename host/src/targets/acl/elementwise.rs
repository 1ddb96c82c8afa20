//! The functions of elements, their derivatives, and the optimisers' updates, as the IR defines them.

use std::collections::HashMap;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::DataType::{Bool, F32, F64, I32, I64};
use super::{Call, Check, Supported, Var};
use crate::ir::{Binary, Function, ROOT_2_OVER_PI, Unary, Update};
use crate::tensor::DType;

pub(super) fn map<'a>(function: Function, inputs: &[Var<'a>]) -> Supported<'a> {
    match function {
        Function::Cast(dtype) => Ok(cast(inputs[0], dtype)),
        Function::Unary(function) => unary(function, inputs[0]),
        Function::Binary(function) => binary(function, inputs[0], inputs[1]),
        Function::Where => Ok(inputs[0].choose(inputs[1], inputs[2])),
        Function::UnaryGrad(function) => unary_grad(function, inputs[0], inputs[1]),
        Function::Update(_) => unreachable!("updates share their corrections"),
    }
}

impl Var<'_> {
    fn exp(self) -> Self {
        self.map(Call::Exp)
    }

    /// `exp(self) - 1` for what is not positive, which stays precise near 0.
    fn exp_m1(self) -> Self {
        let half = (self * 0.5).map(Call::Tanh);
        half * 2.0 / (1.0 - half)
    }

    /// `ln(1 + self)` for what is not negative, which stays precise near 0.
    fn ln_1p(self) -> Self {
        self.below(0.02f32)
            .choose(self * (self * (self * (1.0 / 3.0) + -0.5) + 1.0), (self + 1.0).map(Call::Log))
    }

    fn clip(self, min: f32, max: f32) -> Self {
        let raised = match min {
            0.0 => self.map(Call::Relu),
            f32::NEG_INFINITY => self,
            _ => self.below(min).choose(self.emitter.literal(min), self),
        };
        if max == f32::INFINITY {
            raised
        } else {
            raised.above(max).choose(self.emitter.literal(max), raised)
        }
    }

    /// This where `x` is above `bound`, and otherwise 0. `aclnnThresholdBackward` would do it in one call, but keeps its
    /// threshold in a global that threads race for.
    fn if_above(self, x: Self, bound: f32) -> Self {
        x.above(bound).choose(self, self.emitter.literal(0f32))
    }

    fn if_between(self, x: Self, min: f32, max: f32) -> Self {
        let above = self.if_above(x, min);
        if max == f32::INFINITY { above } else { x.below(max).choose(above, self.emitter.literal(0f32)) }
    }
}

/// A float that an integer cannot hold gives the nearest that it can, which CANN does not promise.
fn cast(x: Var<'_>, dtype: DType) -> Var<'_> {
    let (bound, [lowest, highest]) = match (x.dtype(), dtype) {
        (F32, DType::I32) => (i32::MIN as f32, [i32::MIN, i32::MAX].map(|end| x.emitter.literal(end))),
        (F32, DType::I64) => (i64::MIN as f32, [i64::MIN, i64::MAX].map(|end| x.emitter.literal(end))),
        _ => return x.cast(dtype.into()),
    };
    x.below(bound).choose(lowest, x.above((-bound).next_down()).choose(highest, x.cast(dtype.into())))
}

pub(super) fn unary(function: Unary, x: Var<'_>) -> Supported<'_> {
    Ok(match function {
        Unary::Abs => x.above(0f32).choose(x, 0.0 - x),
        Unary::Clip { min, max, .. } => x.clip(min, max),
        Unary::Elu { alpha } => x.below(0f32).choose(x.exp_m1() * alpha, x),
        Unary::Erf => x.map(Call::Erf),
        Unary::Exp => x.exp().checked_finite(),
        Unary::Gelu => x.map(|x, out| Call::GeluV2(x, 0, out)),
        Unary::ScaledGelu { scale } => unary(Unary::Gelu, x * scale)? * (1.0 / scale),
        Unary::GeluTanh => x.map(|x, out| Call::GeluV2(x, 1, out)),
        Unary::HardSigmoid { alpha, beta } => (x * alpha + beta).clip(0.0, 1.0),
        Unary::HardSwish => x * (x * (1.0 / 6.0) + 0.5).clip(0.0, 1.0),
        Unary::LeakyRelu { alpha } => x.below(0f32).choose(x * alpha, x),
        Unary::Log => x.checked_not_negative().checked_not_zero().map(Call::Log),
        Unary::Neg => -x,
        Unary::Reciprocal => (1.0 / x).checked_finite(),
        Unary::Sigmoid => x.map(Call::Sigmoid),
        Unary::Silu => x * x.map(Call::Sigmoid),
        Unary::Softplus => x.map(Call::Relu) + x.below(0f32).choose(x, -x).exp().ln_1p(),
        Unary::Sqrt => x.checked_not_negative().map(Call::Sqrt),
        Unary::Tanh => x.map(Call::Tanh),
        _ => return Err(format!("{function:?}")),
    })
}

fn binary<'a>(function: Binary, a: Var<'a>, b: Var<'a>) -> Supported<'a> {
    // A comparison with NaN is false, which keeps `a`.
    let extreme = |takes_b: Var<'a>| match takes_b.choose(b, a) {
        chosen if a.dtype() == F32 => b.is_nan().choose(b, chosen),
        chosen => chosen,
    };
    Ok(match (function, a.dtype()) {
        (Binary::Add, _) => a + b,
        (Binary::Sub, _) => a - b,
        (Binary::Mul, _) => a * b,
        (Binary::Div, F32) => (a / b.checked_not_zero()).checked_finite(),
        (Binary::Div, I32) => quotient(a, b),
        (Binary::Pow, F32) => a.checked_base(b).zip(b, Call::PowTensorTensor).checked_finite(),
        (Binary::Max, Bool) => a.or(b),
        (Binary::Min, Bool) => a.and(b),
        (Binary::Max, _) => extreme(a.compare(b, Call::LtTensor)),
        (Binary::Min, _) => extreme(b.compare(a, Call::LtTensor)),
        (Binary::PRelu, _) => a.below(0i64).choose(a * b, a),
        (Binary::Equal, _) => a.compare(b, Call::EqTensor),
        (Binary::NotEqual, _) => a.compare(b, Call::NeTensor),
        (Binary::Less, _) => a.compare(b, Call::LtTensor),
        (Binary::LessOrEqual, _) => a.compare(b, Call::LeTensor),
        (Binary::Div, _) => return Err("Div of int64".into()),
        (Binary::Pow, _) => return Err("Pow of integers".into()),
        (Binary::Remainder | Binary::Modulo, _) => return Err("Mod".into()),
        (Binary::Bitwise(_), _) => return Err("bitwise operators".into()),
    })
}

/// aclnn divides only truly, but a double holds an int32 quotient closely enough to truncate.
fn quotient<'a>(a: Var<'a>, b: Var<'a>) -> Var<'a> {
    let is_zero = b.is_zero();
    is_zero.report_count(Check::Divisor);
    let divisor = is_zero.choose(b.emitter.literal(1i32), b);
    // The one quotient that int32 cannot hold wraps from int64.
    (a.cast(F64) / divisor.cast(F64)).cast(I64).cast(I32)
}

/// See [`Unary::backward`].
fn unary_grad<'a>(function: Unary, gradient: Var<'a>, at: Var<'a>) -> Supported<'a> {
    Ok(match function {
        Unary::Abs => at.below(0f32).choose(-gradient, gradient.if_above(at, 0.0)),
        Unary::Clip { min, max, .. } => gradient.if_between(at, min, max),
        Unary::Elu { alpha } => at.above(0f32).choose(gradient, gradient * alpha * at.exp()),
        Unary::LeakyRelu { alpha } => at.above(0f32).choose(gradient, gradient * alpha),
        Unary::Erf => gradient * FRAC_2_SQRT_PI * (-at * at).exp(),
        Unary::Exp => gradient * at,
        Unary::Gelu => {
            let bell = (at * at * -0.5).exp() * ROOT_2_OVER_PI;
            gradient * 0.5 * ((at * FRAC_1_SQRT_2).map(Call::Erf) + 1.0 + at * bell)
        }
        Unary::ScaledGelu { scale } => unary_grad(Unary::Gelu, gradient, at * scale)?,
        Unary::GeluTanh => {
            let square = at * at;
            let gate = (at.plus_times(0.044715, square * at) * (2.0 * ROOT_2_OVER_PI)).map(Call::Sigmoid);
            let inner = (square * (3.0 * 0.044715) + 1.0) * (2.0 * ROOT_2_OVER_PI);
            gradient * gate * (at * (1.0 - gate) * inner + 1.0)
        }
        Unary::HardSigmoid { alpha, .. } => (gradient * alpha).if_between(at, 0.0, 1.0),
        Unary::HardSwish => {
            at.below(3f32).choose((gradient * (at * (1.0 / 3.0) + 0.5)).if_above(at, -3.0), gradient)
        }
        Unary::Log => gradient / at,
        Unary::Neg => -gradient,
        Unary::Reciprocal => -gradient * at * at,
        Unary::Sigmoid => gradient * at * (1.0 - at),
        Unary::Silu => {
            let gate = at.map(Call::Sigmoid);
            gradient * gate * (at * (1.0 - gate) + 1.0)
        }
        Unary::Softplus => gradient * at.map(Call::Sigmoid),
        Unary::Sqrt => gradient * 0.5 / at,
        Unary::Tanh => gradient * (1.0 - at * at),
        _ => return Err(format!("{function:?}")),
    })
}

/// Adam's rate and epsilon for this step, which every weight shares, by the variable that counts the steps.
#[derive(Default)]
pub(super) struct BiasCorrections<'a>(HashMap<usize, (Update, [Var<'a>; 2])>);

impl<'a> BiasCorrections<'a> {
    /// Each formula ends with a sum that has the old state as an addend, so that it can run in place.
    pub fn update(&mut self, update: Update, inputs: &[Var<'a>]) -> Var<'a> {
        let (old, a) = (inputs[0], inputs[1]);
        match update {
            Update::Blend { keep: 1.0, gain } => old.plus_times(gain, a),
            Update::Blend { keep, gain: 1.0 } => a.plus_times(keep, old),
            Update::Blend { keep, gain } => (a * gain).plus_times(keep, old),
            Update::BlendSquare { keep, gain } => (a * gain * a).plus_times(keep, old),
            Update::Adam { rate, epsilon, betas } => {
                let corrected = |steps: Var<'a>| {
                    let count = steps.cast(F32).clip(1.0, f32::INFINITY);
                    let [first, second] = betas.map(|beta| -(count * beta.ln() as f32).exp_m1());
                    let root = second.map(Call::Sqrt);
                    [root * rate / first, root * epsilon]
                };
                let [rate, epsilon] = match inputs.get(3) {
                    Some(&steps) => {
                        match *self.0.entry(steps.id).or_insert_with(|| (update, corrected(steps))) {
                            (first, shared) if first == update => shared,
                            _ => corrected(steps),
                        }
                    }
                    None => [rate, epsilon].map(|value| old.emitter.literal(value)),
                };
                old.plus_times(-1.0, a * rate / (inputs[2].map(Call::Sqrt) + epsilon))
            }
        }
    }
}
