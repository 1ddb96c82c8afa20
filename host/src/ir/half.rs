//! Half precision in a program, which computes in float32: the casts each way, and weights that stay narrow.

use super::{Constant, Emitter, Function, Op, Operands, Program, Value};
use crate::error::Result;
use crate::tensor::DType;

impl Program {
    /// The float32 value that was [stored as](Emitter::store_as) `x`, if one was.
    pub fn unrounded(&self, x: Value) -> Option<Value> {
        self.unrounded.get(&x).copied()
    }
}

impl<N> Emitter<'_, N> {
    /// `x` as `dtype`. If that is a half type, the next operator that computes goes on from `x` itself, so only what
    /// is stored is rounded.
    pub fn store_as(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let stored = self.cast(x, dtype)?;
        if dtype.is_half() && self.dtype(x) == DType::F32 {
            self.program.unrounded.insert(stored, x);
        }
        Ok(stored)
    }

    /// As [`Program::unrounded`].
    pub fn unrounded(&self, x: Value) -> Option<Value> {
        self.program.unrounded(x)
    }

    /// Applies `op` to the halves behind [widened](Constant::as_half) weights, if it only picks, moves or casts them. What
    /// comes of a weight then stays narrow too, and a lookup widens only the rows that it picks.
    pub(super) fn apply_to_halves(&mut self, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
        let data = match op {
            Op::Concat { .. } => inputs,
            Op::View(_) | Op::Gather { .. } | Op::GatherElements { .. } | Op::GatherNd { .. } => &inputs[..1],
            Op::Map(Function::Cast(_)) => inputs,
            _ => return Ok(None),
        };
        let halves = data.iter().map(|&input| self.program.constant(input)?.as_half().cloned());
        let Some(halves) = halves.collect::<Option<Vec<Constant>>>() else { return Ok(None) };
        if halves.iter().any(|half| half.ty().dtype() != halves[0].ty().dtype()) {
            return Ok(None);
        }
        let mut narrow = Operands::from_slice(inputs);
        for (input, half) in narrow.iter_mut().zip(halves) {
            *input = self.program.add_constant(&self.program.name(*input).clone(), half);
        }
        let result = self.apply(op.clone(), &narrow)?;
        Ok(Some(if let Op::Map(_) = op { result } else { self.cast(result, DType::F32)? }))
    }
}
