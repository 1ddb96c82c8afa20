//! Turns float operators between dequantisations and quantisations into operators on the integers. Whatever is left
//! computes in floats, as the file says.

mod movement;
mod products;
mod requantize;
mod rewriter;

use rewriter::rewrite;

use crate::error::Result;
use crate::ir::{Op, Program};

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
    rewrite(program, |r, inst| match movement::of_integers(r, inst)? {
        None => products::of_integers(r, inst),
        moved => Ok(moved),
    })?;
    fuse_epilogues(program)?;
    rewrite(program, requantize::fuse)
}
