//! What a run shares with its leases.
//!
//! Each flag has one writer at a time: the lender sets it while it is clear, and only the holder of its [`Claim`]
//! clears it. So loads and stores are enough.

use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering};

use anabranch_core::Flag;

use super::places::Place;
use super::waker::WakerSlot;

/// A [`Run`](super::Run)'s tables, for a plan with at most this many streams, events, buffers and accesses. A plan's
/// generated ids have those numbers under the same names.
#[derive(Debug)]
pub struct Ledger<const STREAMS: usize, const EVENTS: usize, const BUFFERS: usize, const ACCESSES: usize> {
    pub(super) waker: WakerSlot,
    pub(super) kernels: [KernelLoan; STREAMS],
    pub(super) flags: [Flag; EVENTS],
    pub(super) places: [Place; BUFFERS],
    pub(super) accesses: [AccessLoan; ACCESSES],
}

impl<const STREAMS: usize, const EVENTS: usize, const BUFFERS: usize, const ACCESSES: usize>
    Ledger<STREAMS, EVENTS, BUFFERS, ACCESSES>
{
    /// A ledger that no run has used. It is all zeros, so as a `static` it takes no flash.
    pub const fn new() -> Self {
        Self {
            waker: WakerSlot::new(),
            kernels: [const { KernelLoan::new() }; STREAMS],
            flags: [const { Flag::new() }; EVENTS],
            places: [Place::UNBOUND; BUFFERS],
            accesses: [const { AccessLoan::new() }; ACCESSES],
        }
    }

    /// Forgets an earlier run. Its borrow has ended, so whatever it left out can no longer be used.
    pub(super) fn clear(&mut self) {
        self.kernels.fill_with(KernelLoan::new);
        self.places.fill(Place::UNBOUND);
        self.accesses.fill_with(AccessLoan::new);
    }
}

impl<const STREAMS: usize, const EVENTS: usize, const BUFFERS: usize, const ACCESSES: usize> Default
    for Ledger<STREAMS, EVENTS, BUFFERS, ACCESSES>
{
    fn default() -> Self {
        Self::new()
    }
}

/// Whether a lease or a view is out.
#[derive(Debug)]
pub(super) struct Loan(AtomicBool);

impl Loan {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// If it is not, all that its holder did is visible.
    pub fn is_out(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    /// For a loan that is not out.
    #[inline]
    pub fn claim<'m>(&'m self, waker: &'m WakerSlot) -> Claim<'m> {
        self.0.store(true, Ordering::Relaxed);
        Claim { loan: self, waker }
    }
}

/// Keeps a loan out until it is dropped.
#[derive(Debug)]
pub(super) struct Claim<'m> {
    loan: &'m Loan,
    pub waker: &'m WakerSlot,
}

impl Drop for Claim<'_> {
    #[inline]
    fn drop(&mut self) {
        self.loan.0.store(false, Ordering::Release);
        self.waker.wake();
    }
}

/// How a kernel ended.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Done,
    EndOfData,
    Failed,
}

/// The lease of a stream's latest kernel.
#[derive(Debug)]
pub(super) struct KernelLoan {
    pub loan: Loan,
    ending: AtomicU8,
}

impl KernelLoan {
    const fn new() -> Self {
        Self { loan: Loan::new(), ending: AtomicU8::new(Ending::Done as u8) }
    }

    pub fn set_ending(&self, ending: Ending) {
        self.ending.store(ending as u8, Ordering::Relaxed);
    }

    /// For a loan that is back.
    pub fn has_ending(&self, ending: Ending) -> bool {
        self.ending.load(Ordering::Relaxed) == ending as u8
    }
}

/// The view of one of the graph's accesses. A kernel runs on one stream, so only one of its steps is out at a time.
#[derive(Debug)]
pub(super) struct AccessLoan {
    pub loan: Loan,
    /// The access's first byte, in the step that started last.
    pub start: AtomicPtr<u8>,
}

impl AccessLoan {
    const fn new() -> Self {
        Self { loan: Loan::new(), start: AtomicPtr::new(core::ptr::null_mut()) }
    }
}
