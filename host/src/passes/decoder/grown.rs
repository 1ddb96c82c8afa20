//! Recognises the keys or the values that grow with each step.

use super::moves::{Moved, is_float_cast, joined};
use super::probe::Probe;
use crate::error::Result;
use crate::ir::{Instruction, Op, Value, ViewOp, reference};
use crate::tensor::{PerAxis, Shape};

/// A product's right-hand side, as the keys or the values of a past input and then of the new tokens.
pub(super) struct Grown<'p> {
    pub product: &'p Instruction,
    /// From the concatenation to the product.
    pub all: Moved<'p>,
    pub new: Value,
    /// The heads, and their size.
    pub shape: [usize; 2],
}

impl<'p> Grown<'p> {
    pub fn of(probe: &'p Probe<'_>, product: &'p Instruction) -> Option<Self> {
        let (all, new) = if probe.past == 0 {
            first_tokens(probe, product.inputs[1])
        } else {
            appended(probe, product.inputs[1])
        }?;
        match *probe.shape(all.source) {
            [1, heads, total, size] if total == probe.total() => {
                Some(Self { product, all, new, shape: [heads, size] })
            }
            _ => None,
        }
    }

    /// Whether the whole concatenation is an output, and so the next step's past.
    pub fn is_kept(&self, probe: &Probe<'_>) -> bool {
        let mut presents = probe
            .presents
            .iter()
            .map(|&present| Moved::until(probe, present, |value| value == self.all.source));
        presents.any(|present| present.is_copy() && present.source == self.all.source)
    }

    /// Whether the product takes each of `heads` with the head of its group, token by token. It sums over the tokens if
    /// these `are_values`, and otherwise over each head's size.
    pub fn is_grouped(&self, probe: &Probe<'_>, heads: usize, are_values: bool) -> Result<bool> {
        let mut numbers = self.all.numbers(probe)?;
        if matches!(self.product.op, Op::MatMul { transposed_rhs, .. } if transposed_rhs == are_values) {
            let mut order: PerAxis<_> = (0..numbers.shape().len()).collect();
            order[numbers.shape().len() - 2..].reverse();
            numbers = reference::evaluate(&Op::View(ViewOp::Transpose(order)), &[&numbers])?;
        }
        let ([own_heads, size], output) = (self.shape, probe.shape(self.product.output));
        let (batch, matrix) = (&output[..output.len() - 2], [probe.total(), size]);
        let matrices: usize = batch.iter().product();
        if !(numbers.shape().ends_with(&matrix)
            && heads.is_multiple_of(matrices)
            && heads.is_multiple_of(own_heads))
        {
            return Ok(false);
        }
        let stack: Shape = batch.iter().copied().chain(matrix).collect();
        let numbers = reference::evaluate(&Op::View(ViewOp::Expand(stack)), &[&numbers])?;
        let (numbers, len) = (numbers.values::<i64>()?, probe.total() * size);
        Ok((0..heads).all(|head| {
            let (matrix, first) = (head / (heads / matrices), head / (heads / own_heads) * len);
            numbers[matrix * len..][..len].iter().copied().eq(first as i64..(first + len) as i64)
        }))
    }
}

/// The way from a past input that is joined to new tokens to `value`, and those tokens.
fn appended<'p>(probe: &'p Probe<'_>, value: Value) -> Option<(Moved<'p>, Value)> {
    let all = Moved::of(probe, value);
    let concat = probe.producer(all.source).filter(|inst| inst.op == Op::Concat { axis: 2 })?;
    let [past, new] = joined(probe, concat)[..] else { return None };
    let past = Moved::of(probe, past);
    (past.is_copy() && probe.is_past(past.source)).then_some((all, new))
}

/// The same where the past is empty. That may leave no concatenation, so the way starts at a present.
fn first_tokens<'p>(probe: &'p Probe<'_>, value: Value) -> Option<(Moved<'p>, Value)> {
    let is_present = |value: Value| {
        let is_cast = |&present: &Value| {
            probe.producer(present).is_some_and(|inst| is_float_cast(probe, inst) && inst.inputs[0] == value)
        };
        probe.presents.contains(&value) || probe.presents.iter().any(is_cast)
    };
    let all = Moved::until(probe, value, is_present);
    let new = match probe.producer(all.source) {
        Some(concat) if concat.op == (Op::Concat { axis: 2 }) && joined(probe, concat).len() == 1 => {
            joined(probe, concat)[0]
        }
        _ => all.source,
    };
    is_present(all.source).then_some((all, new))
}
