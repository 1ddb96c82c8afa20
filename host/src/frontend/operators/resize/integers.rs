//! Linear and cubic resizing of integers.

use super::coordinates::Target;
use super::{Call, Filter, Mode, over};
use crate::error::Result;
use crate::ir::{Binary, Op, Reduction, Unary, Value, joined};
use crate::tensor::DType;

impl Filter {
    /// Rounds as onnxruntime does: to the nearest after each axis with `antialias` or for cubic bytes, and otherwise
    /// once, towards zero.
    pub(super) fn interpolate_integers(
        &self,
        c: &mut Call<'_>,
        x: Value,
        targets: &[Target],
    ) -> Result<Value> {
        /// Lifts a value that has missed a whole number only by the rounding of the weights.
        const SLACK: f64 = 1.0 + 1.0 / (1 << 21) as f64;
        let dtype = c.dtype(x);
        if self.antialias || (self.mode == Mode::Cubic && dtype.bytes() == 1) {
            return targets.iter().try_fold(x, |y, target| self.interpolate_rounded(c, y, target));
        }
        if dtype.bytes() > 2 {
            return self.interpolate_wide(c, x, targets);
        }
        let floats = c.cast(x, DType::F32)?;
        let y = targets.iter().try_fold(floats, |y, target| self.interpolate(c, y, target))?;
        let y = c.with_float(Binary::Mul, y, SLACK)?;
        saturating_cast(c, y, dtype)
    }

    fn interpolate_rounded(&self, c: &mut Call<'_>, x: Value, target: &Target) -> Result<Value> {
        let floats = c.cast(x, DType::F32)?;
        let y = self.interpolate(c, floats, target)?;
        let y = c.with_float(Binary::Add, y, 0.5)?;
        let y = c.unary(Unary::Floor, y)?;
        saturating_cast(c, y, c.dtype(x))
    }

    /// Only differences from the nearest input pass through floats, so large integers keep their last digits.
    fn interpolate_wide(&self, c: &mut Call<'_>, x: Value, targets: &[Target]) -> Result<Value> {
        let mut nearest = c.cast(x, DType::I64)?;
        let zero = c.scalar(0f32);
        let mut offset = c.expand(zero, c.shape(x))?;
        for target in targets {
            let ((indices, weights), axis) = (self.tables(c, target, DType::F32)?, target.axis);
            let taps = c.apply(Op::Gather { axis }, &[nearest, indices])?;
            nearest = self.pick_nearest(c, nearest, target)?;
            let mut shape = c.shape(nearest);
            shape.insert(axis + 1, 1);
            let centres = c.reshape(nearest, &shape)?;
            let differences = c.binary(Binary::Sub, taps, centres)?;
            let differences = c.cast(differences, DType::F32)?;
            let offsets = c.apply(Op::Gather { axis }, &[offset, indices])?;
            let offsets = c.binary(Binary::Add, offsets, differences)?;
            let weights =
                c.reshape(weights, joined([&c.shape(weights), &vec![1; shape.len() - axis - 2]]))?;
            let terms = c.binary(Binary::Mul, offsets, weights)?;
            let sums = over(c, Reduction::Sum, terms, &[axis + 1])?;
            offset = c.reshape(sums, c.shape(nearest))?;
        }
        let y = truncated_sum(c, nearest, offset)?;
        c.cast(y, c.dtype(x))
    }
}

/// A cubic filter overshoots, and a cast to a narrow integer would wrap.
fn saturating_cast(c: &mut Call<'_>, floats: Value, dtype: DType) -> Result<Value> {
    let (min, max) = dtype.integer_range().expect("only integers are resized here").into_inner();
    let clipped = c.unary(Unary::clip(min as f32, max as f32), floats)?;
    c.cast(clipped, dtype)
}

/// An int64 plus a float, rounded towards zero.
fn truncated_sum(c: &mut Call<'_>, integer: Value, float: Value) -> Result<Value> {
    /// A sum this close to a whole number has missed it only by the rounding of the weights.
    const SLACK: f32 = 1.0 / 16384.0;
    let whole = c.cast(float, DType::I64)?;
    let fraction = c.cast(whole, DType::F32).and_then(|whole| c.binary(Binary::Sub, float, whole))?;
    let sum = c.binary(Binary::Add, integer, whole)?;
    // A stand-in of the same sign for the sum, small enough to leave the fraction its digits.
    let small = c.cast(sum, DType::F32).and_then(|sum| c.unary(Unary::clip(-1.0, 1.0), sum))?;
    let moved = c.binary(Binary::Add, small, fraction)?;
    let moved = c.with_float(Binary::Mul, moved, 1.0 + SLACK)?;
    let (small, moved) = (c.cast(small, DType::I64)?, c.cast(moved, DType::I64)?);
    let carry = c.binary(Binary::Sub, moved, small)?;
    c.binary(Binary::Add, sum, carry)
}
