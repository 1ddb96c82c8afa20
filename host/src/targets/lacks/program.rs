//! The primitives and element types of a program that no accelerator has.

use super::{ACCELERATOR_TYPES, Lacks, UNNAMED_OPERATOR};
use crate::ir::{Instruction, Op, Program};
use crate::tensor::DType;

impl Lacks {
    pub fn of_program(device: &str, program: &Program) -> Self {
        let mut lacks = Self::new(device);
        for (name, value) in program.inputs.iter().chain(&program.outputs) {
            lacks.add_type(program.ty(*value).dtype(), name);
        }
        for inst in &program.instructions {
            let node = program.name(inst.output);
            if !has_primitive(program, inst) {
                lacks.add(UNNAMED_OPERATOR, node.clone());
            }
            operand_types(program, inst).for_each(|dtype| lacks.add_type(dtype, node));
        }
        for guard in &program.guards {
            lacks.add("a branch on data within one plan", program.name(guard.condition).clone());
        }
        lacks
    }
}

/// Whether accelerators have the instruction's primitive and element types.
pub(in crate::targets) fn is_portable(program: &Program, inst: &Instruction) -> bool {
    has_primitive(program, inst)
        && operand_types(program, inst).all(|dtype| ACCELERATOR_TYPES.contains(&dtype))
}

fn operand_types(program: &Program, inst: &Instruction) -> impl Iterator<Item = DType> {
    inst.inputs.iter().chain([&inst.output]).map(|&value| program.ty(value).dtype())
}

/// A new primitive is lacking until it is listed here.
fn has_primitive(program: &Program, inst: &Instruction) -> bool {
    match inst.op {
        Op::Pool { .. } => !program.ty(inst.inputs[0]).dtype().is_integer(),
        Op::Custom(_) | Op::CustomResult(_) | Op::DrawCounter => true,
        Op::Map(_) | Op::View(_) | Op::Concat { .. } | Op::Reduce { .. } | Op::Row(_) => true,
        Op::Gather { .. } | Op::GatherElements { .. } | Op::GatherNd { .. } => true,
        Op::Interpolate { .. } | Op::ScatterNd(_) | Op::MatMul { .. } => true,
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::ConvBackwardWeights(_) | Op::Patch { .. } => true,
        Op::CrossEntropy | Op::CrossEntropyGradient => true,
        _ => false,
    }
}
