//! Concatenation, into which producers write directly where they can.

use foldhash::HashMap;

use super::CpuLowering;
use super::layouts::Views;
use super::view::BufferView;
use crate::ir::{Instruction, Op, Program, Value};
use crate::lower::Lowering;

/// How many concatenations deep a value is still written in place.
const NESTING_LIMIT: usize = 4;

#[derive(Default)]
pub struct Concats<'a> {
    /// For a value that only a concatenation uses: that instruction, and where along its axis the value goes.
    parts: HashMap<Value, (&'a Instruction, usize)>,
    /// Where each concatenation goes that a part has already been written into.
    targets: HashMap<Value, BufferView>,
}

impl<'a> Concats<'a> {
    pub fn of(ir: &'a Program) -> Self {
        let (mut concats, mut use_counts) = (Self::default(), None);
        for inst in &ir.instructions {
            let Op::Concat { axis } = inst.op else { continue };
            let mut start = 0;
            for &input in &inst.inputs {
                if use_counts.get_or_insert_with(|| ir.use_counts())[input.0] == 1 {
                    concats.parts.insert(input, (inst, start));
                }
                start += ir.ty(input).shape()[axis];
            }
        }
        concats
    }
}

impl CpuLowering<'_> {
    /// Where to write `value`, such that [`BufferView::as_rows`] succeeds for `order`.
    pub fn destination(&mut self, value: Value, order: &[usize]) -> BufferView {
        self.nested_destination(value, order, 0)
    }

    fn nested_destination(&mut self, value: Value, order: &[usize], nesting: usize) -> BufferView {
        if nesting < NESTING_LIMIT
            && let Some(&(&Instruction { op: Op::Concat { axis }, output, .. }, start)) =
                self.concats.parts.get(&value)
        {
            let known = self.concats.targets.remove(&output);
            let whole = known.unwrap_or_else(|| self.nested_destination(output, order, nesting + 1));
            let len = self.ir.ty(value).shape()[axis];
            let part = whole.with(whole.layout.clone().sliced(axis, (start..start + len).into()));
            self.concats.targets.insert(output, whole);
            // A part of a part must still be rows, whichever axis it is cut along.
            let producer = self.ir.producer(value).map(|position| &self.ir.instructions[position].op);
            if (nesting == 0 || producer == Some(&Op::Concat { axis })) && part.as_rows(order).is_some() {
                return part;
            }
        }
        self.allocate_for(value, order)
    }

    pub fn concat(&mut self, inst: &Instruction, axis: usize) -> BufferView {
        let parts: Views = inst.inputs.iter().map(|&input| self.operand(input)).collect();
        let known = self.concats.targets.remove(&inst.output);
        let whole =
            known.unwrap_or_else(|| self.nested_destination(inst.output, &self.prevailing_order(&parts), 1));
        let mut start = 0;
        for part in parts {
            let end = start + part.shape()[axis];
            if part.buffer != whole.buffer {
                self.copy(part, &whole.with(whole.layout.clone().sliced(axis, (start..end).into())));
            }
            start = end;
        }
        whole
    }
}
