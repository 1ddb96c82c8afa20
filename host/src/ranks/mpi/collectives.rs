//! Collectives that end the job, and do not hang, when a rank has left it.

use std::sync::Arc;
use std::time::Duration;

use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::ffi;
use mpi::request::{Request, Scope, scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Destination, Root, Source};

use super::library::{self, abort, locked, wait};
use crate::error::Result;
use crate::signal::poll_until;

/// The exit status of a job that a rank has left early.
const RANK_LEFT: u8 = 3;

/// Time for that rank to print its error, before the job is aborted.
const GRACE: Duration = Duration::from_secs(1);

/// This rank's number in a group, and the group's size.
pub(super) struct Membership {
    pub rank: usize,
    pub size: usize,
}

/// A rank's communicators, and what it knows of ranks that have left.
///
/// An early return drops an `Mpi` just as a finished job does. So a rank that leaves sends the next in a ring a
/// notice of how many collectives it completed, and a rank that waits in a later one knows that it is stranded.
pub(super) struct Collectives {
    data: SimpleCommunicator,
    notices: SimpleCommunicator,
    completed: u64,
    /// The notice of the previous rank in the ring, once it has arrived.
    notice: Option<u64>,
    /// The last one to be dropped finalises MPI, after its communicators are freed.
    _universe: Option<Arc<Universe>>,
}

// SAFETY: MPI's handles belong to no thread, `new` has checked that any may call it, and `locked` serialises them.
unsafe impl Send for Collectives {}

impl Collectives {
    pub fn new(ranks: &SimpleCommunicator) -> Result<Self> {
        let _universe = library::share()?;
        let [data, notices] = locked(|| [duplicate(ranks), duplicate(ranks)]);
        Ok(Self { data, notices, completed: 0, notice: None, _universe })
    }

    /// In the job, and on this machine.
    pub fn memberships(&self) -> [Membership; 2] {
        let of = |group: &SimpleCommunicator| Membership {
            rank: group.rank() as usize,
            size: group.size() as usize,
        };
        locked(|| [of(&self.data), of(&self.data.split_shared(0))])
    }

    pub fn all_reduce(&mut self, values: &[f32], sums: &mut [f32]) {
        scope(|scope| {
            let sum = SystemOperation::sum();
            let request = locked(|| self.data.immediate_all_reduce_into(scope, values, sums, sum));
            self.complete(request);
        });
    }

    pub fn broadcast(&mut self, bytes: &mut [u8]) {
        scope(|scope| {
            let request = locked(|| self.data.process_at_rank(0).immediate_broadcast_into(scope, bytes));
            self.complete(request);
        });
        // A broadcast can end on some ranks without another, and a notice must count only what all have entered.
        let barrier = locked(|| self.data.immediate_barrier());
        self.complete(barrier);
    }

    /// Waits for a collective. One that cannot end cannot be cancelled either, so then the job is aborted.
    fn complete<'a, D: ?Sized, S: Scope<'a>>(&mut self, request: Request<'a, D, S>) {
        wait(request, || {
            if self.poll_notice().is_some_and(|theirs| theirs <= self.completed) {
                self.abort_stranded();
            }
        });
        self.completed += 1;
    }

    fn abort_stranded(&mut self) -> ! {
        let first = self.leave(true);
        let own = locked(|| self.notices.rank());
        if first == Some(own) {
            eprintln!(
                "anabranch: rank {own} waits for a rank that has left the job, which is therefore aborted"
            );
        }
        std::thread::sleep(GRACE);
        abort(RANK_LEFT)
    }

    fn poll_notice(&mut self) -> Option<u64> {
        if self.notice.is_none() {
            let receive =
                || Some(self.notices.any_process().immediate_matched_probe()?.0.matched_receive().0);
            self.notice = locked(receive);
        }
        self.notice
    }

    /// Waits until every rank has left or is stranded, and returns the first that is stranded.
    pub fn leave(&mut self, is_stranded: bool) -> Option<i32> {
        let (rank, ranks) = locked(|| (self.notices.rank(), self.notices.size()));
        // A notice of 0 strands the next rank in whichever collective it is.
        let (notice, vote) = if is_stranded { (0, rank) } else { (self.completed, ranks) };
        let mut first = ranks;
        scope(|scope| {
            let sent =
                locked(|| self.notices.process_at_rank((rank + 1) % ranks).immediate_send(scope, &notice));
            _ = poll_until(None, || Ok(self.poll_notice().is_some()));
            wait(sent, || ());
        });
        scope(|scope| {
            let least = SystemOperation::min();
            wait(locked(|| self.notices.immediate_all_reduce_into(scope, &vote, &mut first, least)), || ());
        });
        (first < ranks).then_some(first)
    }
}

/// The `mpi` crate ignores return codes, so errors must be fatal, whatever the owner of `ranks` chose.
fn duplicate(ranks: &SimpleCommunicator) -> SimpleCommunicator {
    let own = ranks.duplicate();
    // SAFETY: both handles are alive.
    unsafe { ffi::MPI_Comm_set_errhandler(own.as_raw(), ffi::RSMPI_ERRORS_ARE_FATAL) };
    own
}
