//! The activations of a recurrent layer's gates.

use super::steps::StepMath;
use crate::ir::{Real, Unary};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    Unary(Unary),
    Affine { alpha: f32, beta: f32 },
    ScaledTanh { alpha: f32, beta: f32 },
    Softsign,
    ThresholdedRelu { alpha: f32 },
}

#[inline(always)]
fn update<T: Copy>(values: &mut [T], function: impl Fn(T) -> T) {
    values.iter_mut().for_each(|value| *value = function(*value));
}

impl Activation {
    #[inline(always)]
    pub(super) fn apply<T: Real>(self, math: &impl StepMath<T>, values: &mut [T]) {
        let (zero, one) = (T::from(0.0), T::from(1.0));
        match self {
            Self::Unary(unary) => math.activate(unary, values),
            Self::Affine { alpha, beta } => update(values, |x| x * alpha.into() + beta.into()),
            Self::ScaledTanh { alpha, beta } => {
                update(values, |x| x * beta.into());
                math.activate(Unary::Tanh, values);
                update(values, |x| x * alpha.into());
            }
            Self::Softsign => update(values, |x| x / if x < zero { one - x } else { one + x }),
            Self::ThresholdedRelu { alpha } => update(values, |x| if x > alpha.into() { x } else { zero }),
        }
    }
}
