//! What a target makes of a program: buffers and kernels, as plain data.

mod operands;
mod program;
mod status;

pub(crate) use operands::{Operands, address, extents};
pub(crate) use program::{Code, Home, Routine};
pub(crate) use status::Status;
