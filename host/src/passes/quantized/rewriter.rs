//! A sweep over a program in which a rule may replace an instruction with several, and what rules ask of values.

use crate::error::Result;
use crate::ir::{Affine, Emitter, Granularity, Guard, Instruction, Op, Program, QuantizedOp, Value, ViewOp};

/// Its state is the number of readers of each value.
pub type Rewriter<'a> = Emitter<'a, &'a [usize]>;

/// Emits what replaces the instruction's output, if anything does. What it reads has been rewritten already.
type Rule = fn(&mut Rewriter<'_>, &Instruction) -> Result<Option<Value>>;

pub fn rewrite(program: &mut Program, rule: Rule) -> Result<()> {
    let mut readers = program.use_counts();
    let mut replacements: Vec<_> = (0..program.value_count()).map(Value).collect();
    for mut inst in std::mem::take(&mut program.instructions) {
        inst.inputs.iter_mut().for_each(|input| *input = replacements[input.0]);
        let (name, first_new) = (program.name(inst.output).clone(), Value(program.value_count()));
        if let Some(value) = rule(&mut Emitter { program, name, node: &readers }, &inst)? {
            guard_like(program, first_new, inst.output);
            replacements[inst.output.0] = value;
            readers.resize(program.value_count(), 0);
            readers[value.0] += readers[inst.output.0];
            // The old value stays, as a view that costs nothing, in case it is one of the program's outputs.
            inst.op = Op::View(ViewOp::Reshape(program.ty(value).shape().into()));
            inst.inputs = [value].into_iter().collect();
        }
        program.append(inst);
    }
    program.prune();
    Ok(())
}

/// Puts the values from `first` on in the branches that `replaced` is in.
fn guard_like(program: &mut Program, first: Value, replaced: Value) {
    let values = first..Value(program.value_count());
    let around = program.guards.iter().filter(|guard| guard.values.contains(&replaced));
    let copies = Vec::from_iter(around.map(|guard| Guard { values: values.clone(), ..*guard }));
    program.guards.extend(copies);
}

/// The operands of a dequantisation.
#[derive(Clone, Copy)]
pub struct Quantized {
    pub levels: Value,
    pub scale: Value,
    pub zero_point: Value,
    pub granularity: Granularity,
}

impl Rewriter<'_> {
    pub fn producer(&self, value: Value) -> Option<&Instruction> {
        self.program.producer(value).map(|at| &self.program.instructions[at])
    }

    /// The instruction that makes `value`, if only one other reads that. Otherwise fusing the two would repeat work.
    pub fn sole_producer(&self, value: Value) -> Option<Instruction> {
        self.producer(value).filter(|_| self.node.get(value.0).is_none_or(|&readers| readers <= 1)).cloned()
    }

    /// What `value` is dequantised from, if that is whole bytes.
    pub fn quantized(&self, value: Value) -> Option<Quantized> {
        let Instruction { op: Op::Quantized(QuantizedOp::Dequantize(granularity)), inputs, .. } =
            self.producer(value)?
        else {
            return None;
        };
        let (levels, granularity) = (inputs[0], *granularity);
        (!self.dtype(levels).is_packed()).then_some(Quantized {
            levels,
            scale: inputs[1],
            zero_point: inputs[2],
            granularity,
        })
    }

    pub fn dequantize(
        &mut self,
        Quantized { levels, scale, zero_point, granularity }: Quantized,
    ) -> Result<Value> {
        self.apply(QuantizedOp::Dequantize(granularity).into(), &[levels, scale, zero_point])
    }

    /// A constant scale with a constant zero point of at most 16 bits, if the scale is positive, and far enough from
    /// the ends of float32 that each level comes back from its float.
    pub fn affine(&self, scale: Value, zero_point: Value) -> Option<Affine> {
        let scale = self.program.known_scalar(scale).filter(|scale| (1e-30..1e30).contains(scale))?;
        let zero_point = self.program.known(zero_point).filter(|known| known.dtype().bytes() <= 2)?;
        Some(Affine { scale, zero_point: zero_point.dtype().get(zero_point.bytes(), 0).to_i32() })
    }

    /// The integers that `value` is dequantised from, if they share an [`affine`](Self::affine).
    pub fn levels(&self, value: Value) -> Option<(Value, Affine)> {
        let quantized = self.quantized(value)?;
        Some((quantized.levels, self.affine(quantized.scale, quantized.zero_point)?))
    }
}
