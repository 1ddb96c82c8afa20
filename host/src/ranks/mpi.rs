//! Collectives over MPI.

use std::sync::Mutex;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::request::{Request, Scope, scope};
use mpi::traits::{Communicator as _, CommunicatorCollectives, Root};

use super::Communicator;
use crate::error::{BoxedError, Result, failure};
use crate::signal::poll_until;
use crate::sync::unpoisoned;

/// MPI counts elements in an `int`.
const PIECE: usize = 1 << 30;

/// The ranks of this MPI job. Dropping it finalises MPI, which waits for the other ranks, and must be done on the
/// thread that made it. A rank that has failed calls [`abort`](Self::abort) instead.
pub struct Mpi {
    /// The lock keeps two threads from calling MPI at once.
    universe: Mutex<Universe>,
    /// This rank's number and the number of ranks, in the job and on this machine.
    world: [usize; 2],
    local: [usize; 2],
}

impl Mpi {
    /// Initialises MPI, which a process can do only once. Without a launcher there is one rank.
    pub fn init() -> Result<Self> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
            .ok_or_else(|| failure!(Device, "MPI is initialised already"))?;
        if threading < Threading::Serialized {
            return Err(failure!(Device, "this MPI cannot be called from several threads in turn"));
        }
        let (all, near) = (universe.world(), universe.world().split_shared(0));
        let [world, local] = [all, near].map(|group| [group.rank() as usize, group.size() as usize]);
        Ok(Self { universe: Mutex::new(universe), world, local })
    }

    /// This rank's number among those on its machine.
    pub fn local_rank(&self) -> usize {
        self.local[0]
    }

    /// How many ranks are on its machine.
    pub fn local_ranks(&self) -> usize {
        self.local[1]
    }

    /// Ends every rank, with this exit status.
    pub fn abort(&self, status: u8) -> ! {
        mpi::topology::SimpleCommunicator::world().abort(status.into())
    }
}

/// MPI's own wait would spin on a core that may have the backward pass to do.
fn wait<'a, D: ?Sized, S: Scope<'a>>(request: Request<'a, D, S>) -> Result<()> {
    let mut pending = Some(request);
    let is_over = || {
        pending = pending.take().and_then(|request| request.test().err());
        Ok(pending.is_none())
    };
    poll_until(None, is_over).map(drop)
}

impl Communicator for Mpi {
    fn rank(&self) -> usize {
        self.world[0]
    }

    fn ranks(&self) -> usize {
        self.world[1]
    }

    fn all_reduce(&self, values: &[f32], sums: &mut [f32]) -> Result<(), BoxedError> {
        if values.len() != sums.len() {
            return Err(format!("{} values have no room in {} sums", values.len(), sums.len()).into());
        }
        let universe = unpoisoned(self.universe.lock());
        for (values, sums) in values.chunks(PIECE).zip(sums.chunks_mut(PIECE)) {
            scope(|scope| {
                wait(universe.world().immediate_all_reduce_into(scope, values, sums, SystemOperation::sum()))
            })?;
        }
        Ok(())
    }

    fn broadcast(&self, bytes: &mut [u8]) -> Result<(), BoxedError> {
        let universe = unpoisoned(self.universe.lock());
        bytes.chunks_mut(PIECE).for_each(|piece| universe.world().process_at_rank(0).broadcast_into(piece));
        Ok(())
    }
}

impl std::fmt::Debug for Mpi {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Mpi(rank {} of {})", self.world[0], self.world[1])
    }
}
