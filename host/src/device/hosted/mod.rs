//! What the CPU and the simulator share: work that the host itself does, on its own memory.

mod locks;
mod task;

pub(crate) use locks::Locks;
pub(super) use task::{Mark, Records, Task};
