//! Makes a product of floats and a dequantised weight, or a gather from one, read the weight as it is stored.

use std::sync::Arc;

use crate::ir::{
    BlockGather, BlockOp, BlockWeights, Function, Granularity, Instruction, Op, Operands, PackedMatrix,
    Program, QuantizedOp, Value, ViewOp,
};
use crate::tensor::DType;

pub(super) fn fuse(program: &mut Program) {
    let mut has_fused = false;
    for at in 0..program.instructions.len() {
        let instruction = &program.instructions[at];
        if let Some(fused) = product(program, instruction).or_else(|| gather(program, instruction)) {
            program.instructions[at] = fused;
            has_fused = true;
        }
    }
    if has_fused {
        program.prune();
    }
}

fn product(program: &Program, product: &Instruction) -> Option<Instruction> {
    let Op::MatMul { mut transposed_rhs, epilogue } = product.op else { return None };
    let mut rhs =
        producer(program, product.inputs[1]).filter(|rhs| program.ty(rhs.output).dtype() == DType::F32)?;
    while program.ty(rhs.output).rank() == 2 {
        match &rhs.op {
            Op::View(ViewOp::Transpose(_)) => transposed_rhs = !transposed_rhs,
            // A half-precision model rounds the weight on its way, which only loses precision.
            Op::Map(Function::Cast(dtype)) if dtype.is_float() => (),
            &Op::Quantized(QuantizedOp::Dequantize(granularity)) => {
                let stored = [rhs.inputs[0], rhs.inputs[1], rhs.inputs[2]];
                let weights = Arc::new(weights(program, stored, granularity, transposed_rhs)?);
                let mut inputs = Operands::from_slice(&product.inputs);
                inputs.remove(1);
                inputs.insert_from_slice(1, &stored);
                let op = BlockOp::MatMul { weights, epilogue }.into();
                return Some(Instruction { op, inputs, output: product.output });
            }
            _ => return None,
        }
        rhs = producer(program, rhs.inputs[0])?;
    }
    None
}

fn gather(program: &Program, gather: &Instruction) -> Option<Instruction> {
    let Op::Gather { axis: gather_axis } = gather.op else { return None };
    let Instruction { op, inputs, output } = producer(program, gather.inputs[0])?;
    let &Op::Quantized(QuantizedOp::Dequantize(Granularity::Block { axis, len })) = op else { return None };
    let dtype = program.ty(inputs[0]).dtype();
    let table = BlockGather {
        element: dtype.element(),
        shape: program.ty(*output).shape().into(),
        gather_axis,
        block_axis: axis,
        block: len,
        shares_zero_point: program.ty(inputs[2]).elements() == 1,
    };
    let inputs = Operands::from_slice(&[inputs[0], gather.inputs[1], inputs[1], inputs[2]]);
    is_narrow(dtype).then(|| Instruction {
        op: BlockOp::Gather(Arc::new(table)).into(),
        inputs,
        output: gather.output,
    })
}

fn is_narrow(dtype: DType) -> bool {
    matches!(dtype, DType::I4 | DType::U4 | DType::I8 | DType::U8)
}

fn producer(program: &Program, value: Value) -> Option<&Instruction> {
    program.producer(value).map(|at| &program.instructions[at])
}

/// The right-hand side that these codes, scales and zero points make, if they are constants, and each scale serves
/// whole columns or a block of one.
fn weights(
    program: &Program,
    stored: [Value; 3],
    granularity: Granularity,
    is_transposed: bool,
) -> Option<BlockWeights> {
    let [codes, scales, zero_points] = stored.map(|value| program.ty(value));
    let depth_axis = usize::from(is_transposed);
    let (depth, columns) = (codes.shape()[depth_axis], codes.shape()[1 - depth_axis]);
    let block = match granularity {
        Granularity::Tensor => depth,
        Granularity::Axis(axis) if axis != depth_axis => depth,
        Granularity::Block { axis, len } if axis == depth_axis => len,
        _ => return None,
    };
    if !is_narrow(codes.dtype()) || !stored.iter().all(|&value| program.is_constant(value)) {
        return None;
    }
    let [scales, zero_points] = [scales, zero_points].map(|ty| {
        let shape = if ty.elements() == 1 { [1, 1] } else { [depth.div_ceil(block), columns] };
        PackedMatrix::new(ty.dtype().element(), shape, is_transposed)
    });
    let codes = PackedMatrix::new(codes.dtype().element(), [depth, columns], is_transposed);
    Some(BlockWeights::new(depth, block, [codes, scales, zero_points]))
}
