//! Turns float operators between dequantisations and quantisations into operators on the integers. Whatever is left
//! computes in floats, as the file says.

mod in_floats;
mod movement;
mod products;
mod requantize;
pub(super) mod rewriter;
mod tables;

use requantize::Kernels;
use rewriter::{Rewriter, rewrite};

use crate::error::Result;
use crate::ir::{FixedPointOp, Instruction, Op, Program, Value};

/// Puts off each dequantisation for as long as elements are only moved, and multiplies integers where both operands
/// are. Those products give floats, so `fuse_epilogues` treats them as it does any others. Then each quantisation moves
/// into the operator before it.
pub(super) fn fuse_around(
    program: &mut Program,
    fuse_epilogues: fn(&mut Program) -> Result<()>,
) -> Result<()> {
    if !program.instructions.iter().any(|inst| matches!(inst.op, Op::Quantized(_))) {
        return fuse_epilogues(program);
    }
    rewrite(program, of_integers)?;
    fuse_epilogues(program)?;
    rewrite(program, |r, inst| match &inst.op {
        Op::FixedPoint(FixedPointOp::Rescale(rescale)) => products::rescaled(r, inst.inputs[0], rescale),
        _ => requantize::fuse(r, inst, Kernels::Host),
    })
}

/// Likewise, but a chip's integer products give only levels, so those that still give floats then take floats too.
pub(super) fn fuse_for_chip(
    program: &mut Program,
    fuse_epilogues: fn(&mut Program) -> Result<()>,
) -> Result<()> {
    rewrite(program, of_integers)?;
    fuse_epilogues(program)?;
    rewrite(program, |r, inst| requantize::fuse(r, inst, Kernels::Chip))?;
    rewrite(program, in_floats::restate)
}

fn of_integers(r: &mut Rewriter<'_>, inst: &Instruction) -> Result<Option<Value>> {
    match movement::of_integers(r, inst)? {
        None => products::of_integers(r, inst),
        moved => Ok(moved),
    }
}
