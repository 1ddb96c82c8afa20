//! Work that the host itself does, on its own memory: all of it for the CPU and the simulator.

mod addresses;
mod launcher;
mod locks;
mod plan;
mod task;

pub(super) use launcher::{KernelLauncher, POISON, Poisoner};
pub(crate) use locks::TensorLocks;
pub(super) use plan::HostPlan;
pub(super) use task::{EventRecord, HostEvent, Task, perform};
