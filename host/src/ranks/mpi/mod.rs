//! Collectives over MPI.

mod collectives;
mod library;

use std::sync::Mutex;

use collectives::{Collectives, Membership};
use library::locked;
use mpi::environment::is_finalized;
use mpi::topology::SimpleCommunicator;

use super::Communicator;
use crate::error::{BoxedError, Result};
use crate::sync::unpoisoned;

/// The exit status of a Rust program that panics.
const PANICKED: u8 = 101;

/// MPI counts elements in an `int`.
const MAX_COUNT: usize = 1 << 30;

/// The ranks of an MPI job, on communicators of their own.
///
/// Dropping it waits for the other ranks to do the same, and then finalises MPI unless someone else initialised that.
/// If they wait in a collective instead, or if this thread is panicking, the job is aborted.
pub struct Mpi {
    /// The lock serialises collectives. It is `None` only in `drop`.
    collectives: Mutex<Option<Collectives>>,
    world: Membership,
    /// Among the ranks on this machine.
    local: Membership,
}

impl Mpi {
    /// Takes all the ranks of the job, each of which must call this. Without a launcher there is one. MPI is
    /// initialised if it is not yet, and otherwise joined as by [`join`](Self::join).
    pub fn init() -> Result<Self> {
        let universe = library::initialize();
        let joined = Self::join(&SimpleCommunicator::world());
        locked(|| drop(universe));
        joined
    }

    /// Takes the ranks of a communicator of the `mpi` crate's, each of which must call this. It is duplicated, so its
    /// own messages and collectives never meet ours.
    ///
    /// Collectives are called from other threads, so MPI must have been initialised with `Threading::Serialized` at
    /// least, and with `Multiple` if the program also calls it while a model trains.
    pub fn join(ranks: &SimpleCommunicator) -> Result<Self> {
        let collectives = Collectives::new(ranks)?;
        let [world, local] = collectives.memberships();
        Ok(Self { collectives: Mutex::new(Some(collectives)), world, local })
    }

    /// This rank's number among those on its machine.
    pub fn local_rank(&self) -> usize {
        self.local.rank
    }

    /// How many ranks are on its machine.
    pub fn local_ranks(&self) -> usize {
        self.local.size
    }

    /// Ends every rank, with this exit status.
    pub fn abort(&self, status: u8) -> ! {
        library::abort(status)
    }

    fn with_collectives(&self, call: impl FnOnce(&mut Collectives)) -> Result<(), BoxedError> {
        match &mut *unpoisoned(self.collectives.lock()) {
            Some(collectives) if !locked(is_finalized) => {
                call(collectives);
                Ok(())
            }
            _ => Err("MPI has been finalised".into()),
        }
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        let Some(mut collectives) = unpoisoned(self.collectives.get_mut()).take() else { return };
        let is_running = !locked(is_finalized);
        if is_running && self.ranks() > 1 && std::thread::panicking() {
            self.abort(PANICKED);
        }
        if is_running && collectives.leave(false).is_none() {
            locked(|| drop(collectives));
        } else {
            // Finalising would wait for the stranded ranks, which abort once this one has had time to say why it left.
            std::mem::forget(collectives);
        }
    }
}

impl Communicator for Mpi {
    fn rank(&self) -> usize {
        self.world.rank
    }

    fn ranks(&self) -> usize {
        self.world.size
    }

    fn all_reduce(&self, values: &[f32], sums: &mut [f32]) -> Result<(), BoxedError> {
        if values.len() != sums.len() {
            return Err(format!("{} values have no room in {} sums", values.len(), sums.len()).into());
        }
        self.with_collectives(|collectives| {
            for (values, sums) in values.chunks(MAX_COUNT).zip(sums.chunks_mut(MAX_COUNT)) {
                collectives.all_reduce(values, sums);
            }
        })
    }

    fn broadcast(&self, bytes: &mut [u8]) -> Result<(), BoxedError> {
        self.with_collectives(|collectives| {
            bytes.chunks_mut(MAX_COUNT).for_each(|chunk| collectives.broadcast(chunk))
        })
    }
}

impl std::fmt::Debug for Mpi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Mpi(rank {} of {})", self.world.rank, self.world.size)
    }
}
