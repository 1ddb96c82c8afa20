//! Follows a value back through the instructions that only move, cast or scale its elements.

use super::probe::Probe;
use crate::error::Result;
use crate::ir::{Binary, Function, Instruction, Op, Value, reference};
use crate::tensor::Tensor;

/// A value as `factor` times the elements of `source`, rearranged.
pub(super) struct Moved<'p> {
    pub source: Value,
    pub factor: f32,
    /// The views on the way, from the last to the first.
    views: Vec<&'p Op>,
}

impl<'p> Moved<'p> {
    /// Goes back as far as it can.
    pub fn of(probe: &'p Probe<'_>, value: Value) -> Self {
        Self::until(probe, value, |_| false)
    }

    /// Goes back to the nearest value that has a name in the model, and is not just a multiple of another.
    pub fn from_named(probe: &'p Probe<'_>, value: Value) -> Self {
        let is_multiple = |value| probe.producer(value).is_some_and(|inst| scaling(probe, inst).is_some());
        Self::until(probe, value, |value| probe.name(value).is_some() && !is_multiple(value))
    }

    /// Goes back to the nearest value that `is_source`, or as far as it can.
    pub fn until(probe: &'p Probe<'_>, value: Value, is_source: impl Fn(Value) -> bool) -> Self {
        let mut moved = Self { source: value, factor: 1.0, views: Vec::new() };
        while let Some(inst) = probe.producer(moved.source).filter(|inst| !is_source(inst.output)) {
            moved.source = match (&inst.op, scaling(probe, inst)) {
                (_, Some((x, factor))) => {
                    moved.factor *= factor;
                    x
                }
                (Op::View(_), _) => {
                    moved.views.push(&inst.op);
                    inst.inputs[0]
                }
                (Op::Concat { .. }, _) if joined(probe, inst).len() == 1 => joined(probe, inst)[0],
                (Op::Map(Function::Where), _)
                    if is_always(probe, inst.inputs[0])
                        && probe.shape(inst.inputs[1]) == probe.shape(inst.output) =>
                {
                    inst.inputs[1]
                }
                _ if is_float_cast(probe, inst) => inst.inputs[0],
                _ => break,
            };
        }
        moved
    }

    /// Whether the value is its source, but for the type.
    pub fn is_copy(&self) -> bool {
        self.views.is_empty() && self.factor == 1.0
    }

    /// For each element of the value, the row-major number of the source's element that it comes from.
    pub fn numbers(&self, probe: &Probe<'_>) -> Result<Tensor> {
        let numbers = Tensor::from_fn(probe.shape(self.source), |number| number as i64);
        self.views.iter().rev().try_fold(numbers?, |numbers, view| reference::evaluate(view, &[&numbers]))
    }
}

/// The inputs of a concatenation that are not empty.
pub(super) fn joined(probe: &Probe<'_>, concat: &Instruction) -> Vec<Value> {
    concat.inputs.iter().copied().filter(|&input| probe.program.ty(input).elements() > 0).collect()
}

/// Whether all these bools are true, whatever the tokens.
pub(super) fn is_always(probe: &Probe<'_>, condition: Value) -> bool {
    !probe.is_data(condition) && probe.evaluate(condition).is_ok_and(|bools| !bools.bytes().contains(&0))
}

pub(super) fn is_float_cast(probe: &Probe<'_>, inst: &Instruction) -> bool {
    matches!(inst.op, Op::Map(Function::Cast(to)) if to.is_float() && probe.program.ty(inst.inputs[0]).dtype().is_float())
}

/// The input that `inst` multiplies by a positive constant, and that constant.
pub(super) fn scaling(probe: &Probe<'_>, inst: &Instruction) -> Option<(Value, f32)> {
    let (&Op::Map(Function::Binary(binary)), &[a, b]) = (&inst.op, &inst.inputs[..]) else { return None };
    let (x, factor) = match (binary, probe.program.known_scalar(a), probe.program.known_scalar(b)) {
        (Binary::Mul, Some(factor), None) => (b, factor),
        (Binary::Mul, None, Some(factor)) => (a, factor),
        (Binary::Div, None, Some(divisor)) => (a, divisor.recip()),
        _ => return None,
    };
    (factor.is_normal() && factor > 0.0 && probe.shape(x) == probe.shape(inst.output)).then_some((x, factor))
}
