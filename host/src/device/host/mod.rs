//! Work that the host itself does, on its own memory: all of it for the CPU and the simulator.

mod locks;
mod plan;
mod poison;
mod task;

pub(crate) use locks::TensorLocks;
pub(super) use plan::HostPlan;
pub(super) use poison::{POISON, Poisoner};
pub(super) use task::{EventRecord, HostEvent, Task, perform};
