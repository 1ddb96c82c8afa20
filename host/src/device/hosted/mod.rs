//! Work that the host itself does, on its own memory: all of it for the CPU and the simulator.

mod locks;
mod memory;
mod poison;
mod task;

pub(crate) use locks::Locks;
pub(super) use memory::Memory;
pub(super) use poison::{POISON, Poisoner};
pub(super) use task::{Mark, Records, Task};
