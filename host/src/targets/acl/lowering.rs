//! Chooses each instruction's formula.

use std::cell::RefMut;

use anabranch_core::{BufferId, Region};

use super::elementwise::{self, BiasCorrections};
use super::emit::{AclBuilder, Emitter};
use super::{DataType, Supported, Target, TensorDesc, Var, indexing, products, rows, saturation};
use crate::error::Result;
use crate::ir::{Function, Instruction, Op, Program};
use crate::lower::Lowering;
use crate::targets::lacks::is_portable;
use crate::targets::{ACCELERATOR_TYPES, Lowered, TargetKernel};
use crate::tensor::{DType, TensorType};

struct AclLowering<'a> {
    ir: &'a Program,
    emitter: &'a Emitter<'a>,
    /// The emitter's builder, while [`Lowering`] has borrowed it. A [`Var`] adds kernels through the emitter, so this
    /// is given back before each formula.
    borrowed: Option<RefMut<'a, AclBuilder<'a>>>,
    corrections: BiasCorrections<'a>,
}

pub(super) fn lower(target: &Target, ir: &Program) -> Result<Lowered> {
    let emitter = &Emitter::new(target, ir);
    let lowered =
        AclLowering { ir, emitter, borrowed: None, corrections: BiasCorrections::default() }.lower();
    emitter.check_support().and(lowered)
}

/// A value of a type that is lacking has been refused, and no call reads it, so any type can stand for that.
fn stand_in(dtype: DType) -> DataType {
    if ACCELERATOR_TYPES.contains(&dtype) { dtype.into() } else { DataType::Bool }
}

impl<'a> Lowering<'a> for AclLowering<'a> {
    type Kernel = TargetKernel;
    type Operand = Var<'a>;

    fn builder(&mut self) -> &mut AclBuilder<'a> {
        self.borrowed.get_or_insert_with(|| self.emitter.builder.borrow_mut())
    }

    fn whole(&mut self, buffer: BufferId, ty: &TensorType) -> Var<'a> {
        self.emitter.var(TensorDesc::whole(buffer.index(), stand_in(ty.dtype()), ty.shape()))
    }

    fn instruction(&mut self, inst: &Instruction) -> Result<Var<'a>> {
        let inputs: Vec<_> = inst.inputs.iter().map(|&input| self.operand(input)).collect();
        self.borrowed = None;
        let formula = is_portable(self.ir, inst).then(|| self.formula(inst, &inputs));
        let result = formula.and_then(|formula| formula.map_err(|lack| self.emitter.refuse(lack)).ok());
        // The rest is lowered all the same, so that one error can list everything.
        let ty = self.ir.ty(inst.output);
        Ok(result.unwrap_or_else(|| self.emitter.feature(stand_in(ty.dtype()), ty.shape())))
    }

    fn materialize(&mut self, operand: &Var<'a>) -> Result<(BufferId, Region)> {
        self.borrowed = None;
        Ok(operand.whole().desc().storage())
    }

    fn input(&mut self, buffer: BufferId, ty: &TensorType) -> Var<'a> {
        self.borrowed = None;
        self.whole(buffer, ty).checked_bits()
    }

    fn output(&mut self, operand: &Var<'a>) -> Result<(BufferId, Region)> {
        self.borrowed = None;
        self.materialize(&operand.checked_output())
    }
}

impl<'a> AclLowering<'a> {
    fn formula(&mut self, inst: &Instruction, inputs: &[Var<'a>]) -> Supported<'a> {
        let (x, shape) = (inputs[0], self.ir.ty(inst.output).shape());
        let mut constants = inst.inputs.iter().filter_map(|&input| self.ir.constant(input));
        let reads_nan = self.emitter.target.arithmetic.saturates && constants.any(saturation::has_nan);
        match &inst.op {
            Op::Map(Function::Where) if reads_nan => Ok(x.choose(inputs[1], inputs[2]).checked_bits()),
            _ if reads_nan => Err("a constant that holds NaN, on a chip that saturates".into()),
            Op::Concat { axis } => Ok(indexing::concat(inputs, *axis, shape)),
            _ if inputs.iter().any(|input| input.elements() == 0) => {
                Err("an operator on an empty tensor".into())
            }
            Op::Map(Function::Update(update)) => Ok(self.corrections.update(*update, inputs)),
            Op::Map(function) => elementwise::map(*function, inputs),
            Op::View(view) => Ok(x.view(view)),
            Op::MatMul { transposed_rhs, epilogue } => {
                products::matmul(inputs, *transposed_rhs, *epilogue, shape)
            }
            Op::Conv { window, groups, epilogue } => {
                products::conv(inputs, window, *groups, *epilogue, shape)
            }
            Op::Pool { pooling, window } => products::pool(x, *pooling, window, shape),
            Op::Reduce { reduction, axis } => rows::reduce(x, *reduction, *axis),
            Op::Row(op) => rows::row_op(*op, inputs),
            Op::CrossEntropy => Ok(rows::cross_entropy(x, inputs[1])),
            Op::CrossEntropyGradient => Ok(rows::cross_entropy_gradient(x, inputs[1])),
            Op::Gather { axis } => Ok(x.select(*axis, self.indices(inst, inputs, *axis)).reshaped(shape)),
            Op::GatherElements { axis } => Ok(x.gather(*axis, self.indices(inst, inputs, *axis))),
            Op::Interpolate { axis } => {
                Ok(indexing::interpolate(x, *axis, self.indices(inst, inputs, *axis), inputs[2]))
            }
            Op::GatherNd { batch_dims } => Ok(indexing::gather_nd(x, inputs[1], *batch_dims).reshaped(shape)),
            Op::ScatterNd(_) => Err("ScatterND, which is also a gather's gradient".into()),
            Op::ConvTranspose { .. } => Err("ConvTranspose, which is also a convolution's gradient".into()),
            Op::Patch { .. } | Op::ConvBackwardWeights(_) => {
                Err("the gradient of a convolution or a pooling".into())
            }
            Op::Custom(_) | Op::CustomResult(_) => unreachable!("the builder lowers custom operators"),
            op => unreachable!("{op:?} is not portable"),
        }
    }

    /// The instruction's second input, as int64 indices from the start of an axis of its first.
    fn indices(&self, inst: &Instruction, inputs: &[Var<'a>], axis: usize) -> Var<'a> {
        let len = inputs[0].shape()[axis] as i64;
        match self.ir.constant(inst.inputs[1]).and_then(|indices| indexing::normalized(indices, len)) {
            Some(normalized) => self.emitter.constant(normalized).reshaped(&inputs[1].shape()),
            None => inputs[1].checked_indices(len),
        }
    }
}
