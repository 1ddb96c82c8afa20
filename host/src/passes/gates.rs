//! Moves a squeeze-and-excite's gate from the image to the weights of the projection after it, where those are far fewer.

use crate::ir::{Binary, Function, Instruction, Op, Operands, Program, Value};
use crate::tensor::DType;

/// Gated weights are also packed again in each run, so one costs as much as so many of the image's elements.
const WEIGHT_COST: usize = 8;

/// Makes `conv(x * gate, weights)` into `conv(x, weights * gate)`.
pub(super) fn fold(program: &mut Program) {
    let mut use_counts = None;
    for at in 0..program.instructions.len() {
        let Some((gating, [x, gate])) = gating(program, &program.instructions[at]) else { continue };
        let (gated, weights) = (program.instructions[gating].output, program.instructions[at].inputs[1]);
        if use_counts.get_or_insert_with(|| program.use_counts())[gated.0] == 1 {
            program.retype(gated, program.ty(weights).clone());
            program.instructions[gating].inputs = Operands::from_slice(&[weights, gate]);
            program.instructions[at].inputs[..2].copy_from_slice(&[x, gated]);
        }
    }
}

/// If a pointwise convolution of one image is better off with gated weights: the position of the product before it, and
/// that product's image and gate.
fn gating(program: &Program, conv: &Instruction) -> Option<(usize, [Value; 2])> {
    let Op::Conv { window, groups: 1, .. } = &conv.op else { return None };
    let (gated, weights) = (program.ty(conv.inputs[0]), program.constant(conv.inputs[1])?);
    let position = program.producer(conv.inputs[0])?;
    let Instruction { op: Op::Map(Function::Binary(Binary::Mul)), inputs, .. } =
        &program.instructions[position]
    else {
        return None;
    };
    let pays = window.taps() == 1
        && gated.dtype() == DType::F32
        && gated.shape()[0] == 1
        && weights.as_half().is_none()
        && weights.ty().elements() * WEIGHT_COST <= gated.elements();
    let is_gate = |value| {
        let ty = program.ty(value);
        ty.rank() == gated.rank() && ty.elements() == ty.shape()[1] && !program.is_constant(value)
    };
    let orders = [[inputs[0], inputs[1]], [inputs[1], inputs[0]]];
    let operands = orders.into_iter().find(|&[x, gate]| pays && program.ty(x) == gated && is_gate(gate))?;
    Some((position, operands))
}
