//! Moves biases, residuals and activations into the epilogue of the convolution or matrix product before them.

use crate::error::Result;
use crate::ir::{
    Binary, BlockOp, Emitter, Epilogue, Function, IntegerProduct, Op, Program, QuantizedOp, Value,
};
use crate::tensor::DType;

pub(super) fn fuse(program: &mut Program) -> Result<()> {
    let use_counts = program.use_counts();
    // The position of the product of floats that makes `value`, if it has one reader, and no activation yet.
    let open_product = |program: &Program, value: Value| {
        let at = program.producer(value)?;
        let (Op::Conv { epilogue, .. }
        | Op::MatMul { epilogue, .. }
        | Op::Blocks(BlockOp::MatMul { epilogue, .. })
        | Op::Quantized(QuantizedOp::Product(IntegerProduct { epilogue, .. }))) =
            &program.instructions[at].op
        else {
            return None;
        };
        let is_open = epilogue.activation.is_none() && use_counts[value.0] == 1;
        (is_open && program.ty(value).dtype() == DType::F32).then_some(at)
    };
    for at in 0..program.instructions.len() {
        let instruction = &program.instructions[at];
        let output = instruction.output;
        match (&instruction.op, &instruction.inputs[..]) {
            (&Op::Map(Function::Unary(activation)), &[input]) => {
                if let Some(product) = open_product(program, input) {
                    epilogue_of(&mut program.instructions[product].op).activation = Some(activation);
                    take_place(program, product, at);
                }
            }
            (Op::Map(Function::Binary(Binary::Add)), &[a, b]) => {
                // Of two products that are added, the later one can start when it would have anyway.
                for (input, addend) in [(a.max(b), a.min(b)), (a.min(b), a.max(b))] {
                    if let Some(product) = open_product(program, input)
                        && program.ty(input) == program.ty(output)
                        && absorb_addend(program, product, addend)?
                    {
                        take_place(program, product, at);
                        break;
                    }
                }
            }
            _ => (),
        }
    }
    program.prune();
    Ok(())
}

fn epilogue_of(product: &mut Op) -> &mut Epilogue {
    match product {
        Op::Conv { epilogue, .. }
        | Op::MatMul { epilogue, .. }
        | Op::Blocks(BlockOp::MatMul { epilogue, .. }) => epilogue,
        Op::Quantized(QuantizedOp::Product(product)) => &mut product.epilogue,
        _ => unreachable!("only products absorb other instructions"),
    }
}

/// Makes `addend` the bias or the residual of the product at this position, if it can be either.
fn absorb_addend(program: &mut Program, product: usize, addend: Value) -> Result<bool> {
    let Epilogue { bias: has_bias, residual: has_residual, .. } =
        *epilogue_of(&mut program.instructions[product].op);
    if !has_bias && let Some(bias) = as_bias(program, product, addend)? {
        let product = &mut program.instructions[product];
        epilogue_of(&mut product.op).bias = true;
        product.inputs.insert(product.inputs.len() - usize::from(has_residual), bias);
        return Ok(true);
    }
    if !has_residual && program.ty(addend) == program.ty(program.instructions[product].output) {
        let product = &mut program.instructions[product];
        epilogue_of(&mut product.op).residual = true;
        product.inputs.push(addend);
        return Ok(true);
    }
    Ok(false)
}

/// `addend` as a vector with an entry for each of the product's channels, if it is one, or a constant that varies no
/// other way.
fn as_bias(program: &mut Program, product: usize, addend: Value) -> Result<Option<Value>> {
    let product = &program.instructions[product];
    let shape = program.ty(product.output).shape();
    let channel_axis = match &product.op {
        Op::Conv { .. } => 1,
        Op::Quantized(QuantizedOp::Product(product)) => product.kind.channel_axis(shape.len()),
        _ => shape.len() - 1,
    };
    let channels = shape[channel_axis];
    let addend_shape = program.ty(addend).shape();
    let mut axes = addend_shape.iter().rev().zip((0..shape.len()).rev());
    if axes.any(|(&len, axis)| len != 1 && axis != channel_axis) {
        return Ok(None);
    }
    if addend_shape == [channels] {
        return Ok(Some(addend));
    }
    if !program.is_constant(addend) {
        return Ok(None);
    }
    let name = program.name(addend).clone();
    let mut e = Emitter::new(program, name);
    let flat = e.reshape(addend, [e.ty(addend).elements()])?;
    e.expand(flat, [channels]).map(Some)
}

/// Moves a product to the place of the instruction that it has absorbed, where all that it now reads is ready. That
/// instruction is left in the product's old place, where nothing reads its output.
fn take_place(program: &mut Program, product: usize, absorbed: usize) {
    let old_output = program.instructions[product].output;
    let new_output = program.instructions[absorbed].output;
    program.instructions.swap(product, absorbed);
    program.instructions[product].output = old_output;
    program.instructions[absorbed].output = new_output;
    program.rename_after(new_output, old_output);
}
