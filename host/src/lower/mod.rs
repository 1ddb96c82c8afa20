//! What a target makes of a program: buffers and kernels, as plain data.

mod aliases;
mod builder;
mod closure;
mod operands;
mod program;
mod status;

pub(crate) use builder::{Builder, Lowering, SourceNode};
pub(crate) use closure::{Closure, HostFn};
pub(crate) use operands::{Operands, address, extents};
pub(crate) use program::{BufferSource, KernelOp, LoweredKernel, LoweredProgram, Port, copy_cost};
pub(crate) use status::Status;
