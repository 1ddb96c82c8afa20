//! Some chips have no NaN or infinity: their arithmetic gives 0 and the largest float instead, so a diverging loss can
//! look sound. There a run fails wherever such a value would arise. On the other chips, nothing here adds a kernel.

use super::DataType::{F32, I32};
use super::{Call, Check, TensorDesc, Var};
use crate::ir::Constant;
use crate::tensor::{DType, Tensor};

/// The largest fp16, in which the older chips multiply.
const HALF_LIMIT: f32 = 65504.0;

/// Where a square overflows. A training step that gets here has diverged, and a mean of saturated values is above it.
const TRAINING_LIMIT: f32 = 1.8e19;

#[derive(Clone)]
struct HasNan(bool);

/// A weight is scanned only once. An infinity needs no check: it is a mask, for which the largest float does as well.
pub(super) fn has_nan(constant: &Constant) -> bool {
    let scan = |values: &Tensor| Ok(HasNan(values.values::<f32>()?.iter().any(|value| value.is_nan())));
    constant.ty().dtype() == DType::F32 && matches!(constant.owner().summary(scan), Ok(HasNan(true)))
}

impl Var<'_> {
    /// For values that no arithmetic has made, whose NaN and infinities show only in their bits.
    pub fn checked_bits(self) -> Self {
        let largest = |float: f32| i64::from(float.to_bits().cast_signed());
        self.failing_where(|x| {
            let bits = x.emitter.var(TensorDesc { dtype: I32, ..x.desc() });
            bits.below(0i64).choose(bits.above(largest(f32::MIN)), bits.above(largest(f32::MAX)))
        })
    }

    pub fn checked_output(self) -> Self {
        if self.emitter.is_training { self.checked_below(TRAINING_LIMIT) } else { self.checked_finite() }
    }

    /// For the result of an operator that may overflow.
    pub fn checked_finite(self) -> Self {
        self.checked_below(f32::MAX)
    }

    /// For a product's factor or result. A diverging step overflows here first, and a softmax would hide that.
    pub fn checked_in_product(self) -> Self {
        match (self.emitter.is_training, self.emitter.target.arithmetic.multiplies_floats) {
            (false, _) => self,
            (true, true) => self.checked_below(TRAINING_LIMIT),
            (true, false) => self.checked_below(HALF_LIMIT),
        }
    }

    /// For the argument of a root or a logarithm.
    pub fn checked_not_negative(self) -> Self {
        self.failing_where(|x| x.below(0f32))
    }

    pub fn checked_not_zero(self) -> Self {
        self.failing_where(Self::is_zero)
    }

    /// A negative base has only whole powers.
    pub fn checked_base(self, exponent: Self) -> Self {
        self.failing_where(|base| {
            let is_fractional = exponent.cast(I32).cast(F32).compare(exponent, Call::NeTensor);
            base.below(0f32).and(is_fractional)
        })
    }

    fn checked_below(self, magnitude: f32) -> Self {
        let bound = magnitude.next_down();
        self.failing_where(|x| x.above(bound).or(x.below(-bound)))
    }

    fn failing_where(self, is_bad: impl FnOnce(Self) -> Self) -> Self {
        if self.emitter.target.arithmetic.saturates && self.dtype() == F32 && self.elements() > 0 {
            is_bad(self).report_count(Check::Saturation { is_training: self.emitter.is_training });
        }
        self
    }
}
