//! An arena that follows the demand, and shows no executable what another left there.

use std::sync::atomic::{AtomicU64, Ordering};

use super::shrink::ShrinkPolicy;
use crate::compile::CompiledPlan;
use crate::device::{Arena, Device};
use crate::error::Result;

/// Tells one executable from every other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ExecutableId(u64);

impl ExecutableId {
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(NEXT_ID.fetch_add(1, Ordering::Relaxed))
    }
}

pub(super) struct Features {
    arena: Option<Arena>,
    shrink: ShrinkPolicy,
    /// Who ran in the arena last, if anyone has.
    user: Option<ExecutableId>,
    /// Up to here, the arena holds only zeros and what that user wrote.
    private_bytes: u64,
    /// The most that the earlier segments of the present run have needed.
    peak_bytes: u64,
}

impl Features {
    pub fn new() -> Self {
        Self { arena: None, shrink: ShrinkPolicy::new(), user: None, private_bytes: 0, peak_bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.arena.as_ref().map_or(0, Arena::len)
    }

    /// Makes the arena one of at least `bytes` on `device`. The old one goes first, so that both are never held.
    pub fn reserve(&mut self, device: &Device, bytes: u64) -> Result<()> {
        if !self.arena.as_ref().is_some_and(|arena| arena.serves(device, bytes)) {
            self.arena = None;
            self.arena = Some(Arena::new(device, bytes)?);
            (self.user, self.private_bytes) = (None, bytes);
        }
        Ok(())
    }

    /// Notes that a run ends with a plan that needs so many bytes, and gives back what runs have stopped needing.
    pub fn note_run(&mut self, device: &Device, bytes: u64) -> Result<()> {
        let needed = std::mem::take(&mut self.peak_bytes).max(bytes);
        let Some(smaller) = self.shrink.note(needed, self.bytes()) else { return Ok(()) };
        self.arena = None;
        self.reserve(device, smaller)
    }

    /// As [`enter`](Self::enter), for a plan that is not the last of its run.
    pub fn enter_segment(
        &mut self,
        device: &Device,
        user: ExecutableId,
        plan: &CompiledPlan,
    ) -> Result<&mut Arena> {
        self.peak_bytes = self.peak_bytes.max(plan.plan.arena_bytes());
        self.enter(device, user, plan)
    }

    /// The arena for one launch by `user`. Another's bytes are cleared first, unless the plan is pure: its kernels are all
    /// the CPU's own, which read only what has been written, and none of which runs after a failure.
    pub fn enter(&mut self, device: &Device, user: ExecutableId, plan: &CompiledPlan) -> Result<&mut Arena> {
        let bytes = plan.plan.arena_bytes();
        self.reserve(device, bytes)?;
        let arena = self.arena.as_mut().expect("it has just been reserved");
        if self.user.replace(user).is_some_and(|last| last != user) {
            self.private_bytes = 0;
        }
        if !plan.is_pure && self.private_bytes < bytes {
            arena.clear(self.private_bytes..bytes)?;
            self.private_bytes = bytes;
        }
        Ok(arena)
    }
}
