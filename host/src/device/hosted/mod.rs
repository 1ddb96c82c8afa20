//! What the CPU and the simulator share: work that the host itself does, on its own memory.

mod bytes;
mod code;
mod locks;
mod memory;
mod rows;
mod task;

pub(crate) use bytes::{ALIGNMENT, AlignedBytes};
pub(crate) use code::{Code, Home, Routine};
pub(crate) use locks::Locks;
pub(crate) use memory::Operands;
pub(super) use memory::{Memory, Poisoner};
pub(super) use rows::{Kernel, Rows};
pub(super) use task::{Mark, Records, Task};
