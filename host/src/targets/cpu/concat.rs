//! Concatenation, into which producers write directly where they can.

use std::collections::HashMap;

use super::Lowering;
use super::places::Place;
use crate::error::Result;
use crate::ir::{Instruction, Op, Program, Value};
use crate::tensor::Layout;

/// How many concatenations deep a value is still written in place.
const NESTING_LIMIT: usize = 4;

pub fn joins(program: &Program) -> HashMap<Value, (&Instruction, usize)> {
    let (use_counts, mut joins) = (program.use_counts(), HashMap::new());
    for inst in &program.instructions {
        let Op::Concat { axis } = inst.op else { continue };
        let mut start = 0;
        for &input in &inst.inputs {
            joins.extend((use_counts[input.0] == 1).then_some((input, (inst, start))));
            start += program.ty(input).shape()[axis];
        }
    }
    joins
}

impl Lowering<'_> {
    /// Where to write `value`, such that [`Place::as_rows`] succeeds for `order`.
    pub fn destination(&mut self, value: Value, order: &[usize]) -> Place {
        self.nested_destination(value, order, 0)
    }

    fn nested_destination(&mut self, value: Value, order: &[usize], nesting: usize) -> Place {
        let ty = self.program.ty(value);
        if let Some(&(&Instruction { op: Op::Concat { axis }, output, .. }, start)) =
            self.joins.get(&value).filter(|_| nesting < NESTING_LIMIT)
        {
            let whole = self
                .places
                .get(&output)
                .cloned()
                .unwrap_or_else(|| self.nested_destination(output, order, nesting + 1));
            let part =
                whole.with(whole.layout.clone().sliced(axis, (start..start + ty.shape()[axis]).into()));
            self.places.insert(output, whole);
            // A part of a part must still be rows, whichever axis it is cut along.
            let stays_rows = nesting == 0 || self.joins_along(value) == Some(axis);
            if stays_rows && part.as_rows(order).is_some() {
                return part;
            }
        }
        self.fresh(ty.dtype(), Layout::dense_in(ty.shape(), order))
    }

    fn joins_along(&self, value: Value) -> Option<usize> {
        if let Op::Concat { axis } = self.program.instructions[self.program.producer(value)?].op {
            Some(axis)
        } else {
            None
        }
    }

    pub fn concat(&mut self, inst: &Instruction, axis: usize) -> Result<Place> {
        let parts: Vec<_> = inst.inputs.iter().map(|&input| self.place(input)).collect();
        let whole = self.places.get(&inst.output).cloned().unwrap_or_else(|| {
            let order = self.prevailing_order(&parts);
            self.nested_destination(inst.output, &order, 1)
        });
        let mut start = 0;
        for part in parts {
            let end = start + part.layout.shape[axis];
            if part.slot != whole.slot {
                self.copy(&part, &whole.with(whole.layout.clone().sliced(axis, (start..end).into())))?;
            }
            start = end;
        }
        Ok(whole)
    }
}
