//! The part of a back end that runs a loaded plan.

use std::sync::Arc;

use crate::device::{Arena, DeviceTensor, Event, LoopForm, Tracer};
use crate::error::Result;

/// A plan that is ready to replay. It belongs to one executable, which runs one plan at a time.
pub(crate) trait PlanRunner: Send + Sync {
    /// Blocks until the launch is over, and returns how many steps ran. The ports and buffers have the plan's types and
    /// sizes. After a failure too, nothing uses them any more, but the state and the outputs may be half written.
    ///
    /// # Safety
    ///
    /// Until this returns, nothing else writes the state, or reads it after [`Launch::before_update`].
    unsafe fn run(&mut self, ports: Ports<'_, '_>, buffers: Buffers<'_>, launch: Launch) -> Result<u32>;

    /// How the device replays the plan, if not command by command, and why not in a better way.
    fn form(&self) -> Option<(LoopForm, Option<&str>)> {
        None
    }

    /// The bytes of each tensor that the latest launch fetched for `step`, which is after any that it collected.
    /// `None` if that launch fetched straight into the arena.
    fn fetched(&self, _step: u32) -> Option<Vec<Vec<u8>>> {
        None
    }

    /// The size of the device's memory that holds copies of the host's inputs and outputs.
    fn staging_bytes(&self) -> u64 {
        0
    }

    /// Frees that memory, until a launch needs it again.
    fn release_staging(&mut self) {}
}

/// The memory that an executable lends to a launch. The state is in the plan's order.
pub(crate) struct Buffers<'a> {
    pub state: &'a [DeviceTensor],
    pub arena: &'a mut Arena,
}

/// A launch's inputs and outputs, in the plan's order.
pub(crate) enum Ports<'a, 'b> {
    Host {
        inputs: &'a mut dyn Iterator<Item = &'b [u8]>,
        outputs: &'a mut dyn Iterator<Item = &'b mut [u8]>,
    },
    /// Only for a device with memory of its own.
    Device {
        inputs: &'a [&'a DeviceTensor],
        outputs: &'a [&'a DeviceTensor],
    },
}

#[derive(Clone, Default)]
pub(crate) struct Launch {
    /// A plan with no loop runs once.
    pub steps: u32,
    /// Runs one kernel at a time, over poisoned memory, in the legal order that this seed picks.
    pub shuffle: Option<u64>,
    /// What every kernel that changes the state must wait for.
    pub before_update: Option<Arc<Event>>,
    pub tracer: Option<Arc<Tracer>>,
}
