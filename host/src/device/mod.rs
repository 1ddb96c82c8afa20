//! Runs work: a device's streams, events and memory, and the back ends behind those.
//!
//! The modules form layers, each of which imports only from those before it:
//!
//! 1. The files of this folder, which check a user's calls, and `backend`, whose traits they call.
//! 2. `containers`, the arrays and queues; and `host`, which does work in the host's memory.
//! 3. `threads`, streams that are threads.
//! 4. The back ends: `cpu`, `sim` and `accelerator`, and the last one's vendors, `cuda` and `acl`.
//! 5. `discovery`, which opens them.

mod accelerator;
mod acl;
mod arena;
mod backend;
pub(crate) mod containers;
mod cpu;
mod cuda;
mod discovery;
mod download;
mod event;
#[cfg(test)]
mod faults;
mod flags;
mod form;
mod host;
mod library;
mod manager;
mod reservation;
mod sim;
mod stream;
mod tensor;
mod thread_tuner;
mod threads;
mod tracer;
mod work;

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Weak};

pub(crate) use accelerator::raw_closure;
pub use acl::OfflineModel;
use anabranch_core::{Capability, DeviceInfo, HandleTable, StreamTable};
pub(crate) use arena::Arena;
use backend::Properties;
pub(crate) use backend::{Backend, BackendOptions, Buffers, Launch, PlanRunner, Ports, allow_reentry};
pub use cuda::{CudaKernel, CudaModule};
pub use discovery::Unavailable;
pub use download::Download;
pub use event::Event;
pub use flags::{EventFlags, StreamFlags};
pub use form::LoopForm;
pub(crate) use host::TensorLocks;
pub(crate) use reservation::Reservation;
pub use sim::{Simulation, Simulator};
pub use stream::Stream;
pub use tensor::DeviceTensor;
pub(crate) use tracer::{TraceEntry, Tracer};
pub(crate) use work::Work;

use crate::error::{Result, failure, invalid};
use crate::heap::Heap;
use crate::sync::{Mutex, MutexGuard, lock};

/// Somewhere to run work, with the streams, events, arrays and queues that were made on it.
///
/// Clones are the same device. Each [`open`](Self::open) gives one with tables and limits of its own, so
/// separate users, such as tests, cannot disturb each other. Any thread may use it.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

/// The back end of a [`Device`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// `cpu`
    Cpu,
    /// `cuda:N`
    Cuda,
    /// `acl:N`
    Ascend,
    /// `sim`
    Simulator,
}

struct Shared {
    backend: Arc<dyn Backend>,
    tables: Mutex<Tables>,
}

/// No driver call is made, and nothing is dropped that makes one, while these are locked.
pub(crate) struct Tables {
    streams: StreamTable<stream::Entry, Heap>,
    events: HandleTable<event::Entry, Heap>,
    pub containers: HandleTable<Weak<dyn Any + Send + Sync>, Heap>,
    skips_capability_checks: bool,
}

impl Device {
    /// The name that [`open`](Self::open) takes.
    pub fn name(&self) -> String {
        self.properties().name.clone()
    }

    /// Its back end.
    pub fn kind(&self) -> DeviceKind {
        self.properties().kind
    }

    /// The hardware, in a few words.
    pub fn description(&self) -> String {
        self.properties().description.clone()
    }

    /// The limit on a plan's streams unless the options set one.
    pub fn default_streams(&self) -> usize {
        self.properties().default_streams
    }

    /// The hardware's properties. Its driver is asked once, or again after a failure.
    pub fn info(&self) -> Result<DeviceInfo> {
        self.backend()?.info()
    }

    /// Fails if the hardware is older than `needed`, unless capability checks are off.
    pub fn require_capability(&self, needed: Capability) -> Result<()> {
        let actual = self.info()?.capability();
        if actual < needed && self.checks_capability() {
            return Err(failure!(
                Unsupported,
                "{} has capability {actual}, and {needed} is needed",
                self.name()
            ));
        }
        Ok(())
    }

    /// Whether [`require_capability`](Self::require_capability) can refuse, as it can at first.
    pub fn checks_capability(&self) -> bool {
        !self.tables().skips_capability_checks
    }

    /// Turns capability checks on or off.
    pub fn set_capability_checks(&self, is_on: bool) {
        self.tables().skips_capability_checks = !is_on;
    }

    fn new(backend: Arc<dyn Backend>) -> Self {
        let tables = Tables {
            streams: StreamTable::new(backend.properties().stream_limit),
            events: HandleTable::with_limit("events", backend.properties().event_limit),
            containers: HandleTable::new("arrays and queues"),
            skips_capability_checks: false,
        };
        Self(Arc::new(Shared { backend, tables: Mutex::new(tables) }))
    }

    /// The back end, if this thread may call it.
    pub(crate) fn backend(&self) -> Result<&Arc<dyn Backend>> {
        self.properties().id.check_no_reentry().map(|()| &self.0.backend)
    }

    pub(crate) fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.0.tables)
    }

    fn properties(&self) -> &Properties {
        self.0.backend.properties()
    }

    /// Fails unless `owner`, the device of the thing called `what`, is this one.
    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        if self == owner { Ok(()) } else { Err(invalid!("the {what} belongs to another device")) }
    }
}

/// Two are equal if one is a clone of the other.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
