//! The simulator's target. Each instruction is one kernel, which runs the reference evaluation on row-major buffers.
//! It shares nothing with the CPU's tuned kernels, so each checks the other.

use anabranch_core::{Access, BufferId, Region};

use super::{Lowered, TargetKernel};
use crate::error::Result;
use crate::ir::reference::Evaluator;
use crate::ir::{DecoderOp, Instruction, Op, Program, ViewOp};
use crate::lower::{Builder, KernelOp, LoweredProgram, Lowering, Operands};
use crate::tensor::{ALIGNMENT, DType, Lender, TensorType, ViewType};

/// Costs are nanoseconds on an imagined accelerator.
const LAUNCH_COST: u64 = 1_000;
const WAIT_COST: u64 = 100;
const OPERATIONS_PER_NANOSECOND: u64 = 16;

/// Reads each input whole, and then writes the output.
pub(crate) struct Kernel {
    evaluator: Evaluator,
    inputs: Vec<DType>,
    output: DType,
}

impl Kernel {
    pub fn run(&self, operands: &mut Operands<'_>) -> Result<()> {
        let inputs: Vec<_> =
            self.inputs.iter().map(|&dtype| operands.read(ViewType::flat(dtype)).bytes()).collect();
        self.evaluator.run(&inputs, operands.write(ViewType::flat(self.output)).bytes(), 0)
    }
}

/// An operand is all of a buffer.
type Operand = (BufferId, Region);

struct Reference<'a>(Builder<'a, TargetKernel, Operand>);

pub(super) fn lower(program: &Program) -> Result<Lowered> {
    Reference(Builder::new(program, LoweredProgram::new(ALIGNMENT as u64, WAIT_COST), LAUNCH_COST)).lower()
}

impl<'a> Lowering<'a> for Reference<'a> {
    type Kernel = TargetKernel;
    type Operand = Operand;

    fn builder(&mut self) -> &mut Builder<'a, TargetKernel, Operand> {
        &mut self.0
    }

    fn whole(&mut self, buffer: BufferId, ty: &TensorType) -> Operand {
        (buffer, Region::new(0, ty.bytes() as u64))
    }

    fn instruction(&mut self, inst: &Instruction) -> Result<Operand> {
        if let Op::View(ViewOp::Reshape(_)) = inst.op {
            return Ok(self.operand(inst.inputs[0]));
        }
        let ir = self.0.ir;
        let (inputs, output): (Vec<_>, _) =
            (inst.inputs.iter().map(|&input| ir.ty(input)).collect(), ir.ty(inst.output));
        let reads = inst.inputs.iter().map(|&input| self.operand(input));
        let mut accesses: Vec<_> = reads.map(|(buffer, region)| Access::read(buffer, region)).collect();
        let buffer = self.0.add_feature("", output.bytes());
        if inst.op == Op::Decoder(DecoderOp::Append) {
            self.0.allow_in_place(buffer);
        }
        let (_, region) = self.whole(buffer, output);
        accesses.push(Access::write(buffer, region));

        let cost = inst.op.operations(&inputs, output) / OPERATIONS_PER_NANOSECOND;
        let evaluator = Evaluator::new(&inst.op, &inputs)?;
        let kernel = Kernel {
            evaluator,
            inputs: inputs.iter().map(|ty| ty.dtype()).collect(),
            output: output.dtype(),
        };
        self.0.add_kernel(KernelOp::Target(TargetKernel::Reference(kernel.into())), cost, accesses);
        Ok((buffer, region))
    }

    fn materialize(&mut self, operand: &Operand) -> Result<Operand> {
        Ok(*operand)
    }
}
