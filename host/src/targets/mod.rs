//! What a program can be compiled for. A target is a description, so lowering needs no open device.

pub(crate) mod acl;
pub(crate) mod cpu;
pub(crate) mod cuda;
mod lacks;
pub(crate) mod micro;
#[cfg(test)]
pub(crate) mod random_models;
pub(crate) mod reference;
#[cfg(test)]
mod tests;

pub(crate) use lacks::{ACCELERATOR_TYPES, name_operators};

use crate::error::Result;
use crate::ir::Program;
use crate::lower::LoweredProgram;

#[derive(Clone)]
pub(crate) enum Target {
    Cpu(cpu::Target),
    Cuda(cuda::Target),
    Acl(acl::Target),
    Reference,
}

/// A kernel of any target's. A device runs only those of its own.
pub(crate) enum TargetKernel {
    Cpu(cpu::InstructionSet, cpu::Kernel),
    Cuda(Box<cuda::Kernel>),
    Acl(Box<acl::Kernel>),
    Reference(Box<reference::Kernel>),
}

impl TargetKernel {
    /// About how much memory it holds beside its own size.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Cpu(_, kernel) => kernel.heap_bytes(),
            Self::Cuda(kernel) => match &**kernel {
                cuda::Kernel::Generated { definition, .. } => {
                    size_of::<cuda::Kernel>() + definition.capacity()
                }
                cuda::Kernel::Gemm(_) => size_of::<cuda::Kernel>(),
            },
            Self::Acl(_) => size_of::<acl::Kernel>() + size_of::<acl::Call>(),
            Self::Reference(_) => size_of::<reference::Kernel>(),
        }
    }
}

pub(crate) type Lowered = LoweredProgram<TargetKernel>;

impl Target {
    /// Cuts the program into kernels, in the target's own layout, for at most `streams` streams.
    pub fn lower(&self, program: &Program, streams: usize) -> Result<Lowered> {
        match self {
            Self::Cpu(target) => target.lower(program, streams),
            Self::Cuda(target) => target.lower(program),
            Self::Acl(target) => target.lower(program),
            Self::Reference => reference::lower(program),
        }
    }

    /// The same for a shape that may not come again, where planning a kernel costs more than a warm cache saves it.
    pub fn lower_quickly(&self, program: &Program, streams: usize) -> Result<Lowered> {
        let Self::Cpu(target) = self else { return self.lower(program, streams) };
        cpu::Target { caches: target.caches.outermost(streams), ..*target }.lower(program, streams)
    }

    /// Whether its buffers lie where the host cannot address them.
    pub fn has_own_memory(&self) -> bool {
        matches!(self, Self::Cuda(_) | Self::Acl(_))
    }

    /// The bytes that kernels may touch in a buffer of so many.
    pub fn padded(&self, bytes: u64) -> u64 {
        if let Self::Acl(_) = self { acl::padded(bytes) } else { bytes }
    }

    /// How many streams a lowered program of this total cost can keep usefully busy.
    pub fn useful_streams(&self, cost: u64) -> usize {
        if let Self::Cpu(_) = self { cpu::useful_streams(cost) } else { usize::MAX }
    }
}
