//! The MPI library, which one thread calls at a time.

use std::sync::{Arc, Mutex, Weak};

use mpi::Threading;
use mpi::environment::{Universe, is_finalized, is_initialized, threading_support};
use mpi::request::{Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use crate::error::{Result, failure};
use crate::signal::poll_until;
use crate::sync::unpoisoned;

/// MPI, if we have initialised it. Every call of MPI holds this lock. Waits for requests let go of it between tests, so
/// that `abort` can have it. Joining does not: MPI duplicates and splits a communicator only once every rank has asked.
static LIBRARY: Mutex<Weak<Universe>> = Mutex::new(Weak::new());

pub(super) fn locked<T>(call: impl FnOnce() -> T) -> T {
    let _guard = unpoisoned(LIBRARY.lock());
    call()
}

/// Initialises MPI unless someone has. It is finalised with the last share in it.
pub(super) fn initialize() -> Option<Arc<Universe>> {
    let mut library = unpoisoned(LIBRARY.lock());
    let universe = Arc::new(mpi::initialize_with_threading(Threading::Serialized)?.0);
    *library = Arc::downgrade(&universe);
    Some(universe)
}

/// Checks that any thread may call MPI, and takes a share in it if it is ours to finalise.
pub(super) fn share() -> Result<Option<Arc<Universe>>> {
    let library = unpoisoned(LIBRARY.lock());
    if !is_initialized() || is_finalized() {
        return Err(failure!(Device, "MPI is not initialised, or has been finalised"));
    }
    if threading_support() < Threading::Serialized {
        return Err(failure!(
            Device,
            "MPI was initialised for one thread, and training needs MPI_THREAD_SERIALIZED or more"
        ));
    }
    Ok(library.upgrade())
}

pub(super) fn abort(status: u8) -> ! {
    let _guard = unpoisoned(LIBRARY.lock());
    if is_finalized() {
        std::process::exit(status.into());
    }
    SimpleCommunicator::world().abort(status.into())
}

/// Waits for a request, and calls `meanwhile` between tests. MPI's own wait would spin on a core that may have the
/// backward pass to do.
pub(super) fn wait<'a, D: ?Sized, S: Scope<'a>>(request: Request<'a, D, S>, mut meanwhile: impl FnMut()) {
    let mut pending = Some(request);
    _ = poll_until(None, || {
        pending = pending.take().and_then(|request| locked(|| request.test()).err());
        if pending.is_some() {
            meanwhile();
        }
        Ok(pending.is_none())
    });
}
