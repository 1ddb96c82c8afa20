//! NVIDIA's GPUs: generated CUDA C++, and cuBLAS for matrix products.
//!
//! Views and elementwise functions make no kernels of their own. They build up a [`LazyTensor`](lazy::LazyTensor),
//! which the next kernel computes as it reads. One is stored only if it is used twice, or if cuBLAS or the caller needs
//! it in memory.

mod emit;
mod gemm;
mod indexing;
mod lazy;
mod lowering;
mod rows;
mod source;
mod window;

use anabranch_core::Capability;
pub(crate) use gemm::{Gemm, MatrixStack};
pub(crate) use source::{LAUNCH_SOURCE, ModuleSource};

use super::lacks::Lacks;
use super::{Lowered, TargetKernel};
use crate::error::Result;
use crate::ir::Program;
use crate::lower::{Closure, KernelOp, Lowering};

/// What errors call it.
pub(super) const NAME: &str = "CUDA";

/// The threads in a block of a generated kernel, as in `kernels/launch.cu`.
pub(crate) const BLOCK_THREADS: u32 = 256;

/// The most elements, a gibibyte of floats, in an im2col or a broadcast that is stored for cuBLAS. Beyond that a
/// generated kernel does without the copy. The limit also keeps such a copy within what a kernel can index.
const COPY_LIMIT: usize = 1 << 28;

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub multiprocessors: u32,
    pub capability: Capability,
    /// The most blocks along a grid's first axis.
    pub max_blocks: u32,
}

impl Target {
    pub fn lower(&self, program: &Program) -> Result<Lowered> {
        Lacks::of_program(NAME, program).check()?;
        emit::Emitter::new(self, program).lower()
    }
}

#[derive(Debug)]
pub(crate) enum Kernel {
    /// An entry point that is passed the address of each access, and then a `Site` at which to report a bad value.
    Generated {
        /// Its parameters and body. A [`ModuleSource`] gives it a name.
        definition: String,
        blocks: u32,
    },
    /// Its accesses are the left factor, the right factor, the workspace and the result.
    Gemm(Gemm),
}

impl Kernel {
    pub fn of(op: &KernelOp<TargetKernel>) -> Option<&Self> {
        if let KernelOp::Target(TargetKernel::Cuda(kernel)) = op { Some(kernel) } else { None }
    }
}

/// What a custom operator holds for this target: the launch of the user's kernel, or why that cannot be launched.
pub(crate) struct UserKernel(pub Result<Closure>);
