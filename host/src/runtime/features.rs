//! An arena that follows the demand, and shows no executable what another left there.

use std::sync::atomic::{AtomicU64, Ordering};

use super::demand::Demand;
use crate::device::{Arena, Device};
use crate::error::Result;

/// Tells one executable from every other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tenant(u64);

impl Tenant {
    pub fn new() -> Self {
        static TENANTS: AtomicU64 = AtomicU64::new(0);
        Self(TENANTS.fetch_add(1, Ordering::Relaxed))
    }
}

pub(super) struct Features {
    arena: Option<Arena>,
    demand: Demand,
    /// Who ran in the arena last, if anyone has.
    tenant: Option<Tenant>,
    /// Up to here, the arena holds only zeros and what that tenant wrote.
    private_bytes: u64,
}

impl Features {
    pub fn new() -> Self {
        Self { arena: None, demand: Demand::new(), tenant: None, private_bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.arena.as_ref().map_or(0, Arena::len)
    }

    /// Makes the arena one of at least `bytes` on `device`. The old one goes first, so that both are never held.
    pub fn reserve(&mut self, device: &Device, bytes: u64) -> Result<()> {
        if !self.arena.as_ref().is_some_and(|arena| arena.serves(device, bytes)) {
            self.arena = None;
            self.arena = Some(Arena::new(device, bytes)?);
            (self.tenant, self.private_bytes) = (None, bytes);
        }
        Ok(())
    }

    /// The arena for one launch by `tenant`. Another's bytes are cleared first, unless the plan `is_pure`: its
    /// kernels are all the CPU's own, which write all that they declare, and none of which runs after a failure.
    pub fn enter(
        &mut self,
        device: &Device,
        tenant: Tenant,
        bytes: u64,
        is_pure: bool,
    ) -> Result<&mut Arena> {
        if let Some(smaller) = self.demand.note(bytes, self.bytes()) {
            self.arena = None;
            self.reserve(device, smaller)?;
        }
        self.reserve(device, bytes)?;
        let arena = self.arena.as_mut().expect("it has just been reserved");
        if self.tenant.replace(tenant).is_some_and(|last| last != tenant) {
            self.private_bytes = 0;
        }
        if !is_pure && self.private_bytes < bytes {
            arena.clear(self.private_bytes..bytes)?;
            self.private_bytes = bytes;
        }
        Ok(arena)
    }
}
