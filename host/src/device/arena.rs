//! The memory in which a plan's features lie.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Device;
use super::backend::{Owned, Resource};
use super::hosted::AlignedBytes;
use crate::error::Result;

static ARENAS: AtomicU64 = AtomicU64::new(1);

pub(crate) struct Arena {
    /// Empty if the memory is remote.
    pub(super) bytes: AlignedBytes,
    len: u64,
    /// Tells it from every other, even one that had the same address. It is never 0.
    pub(super) number: u64,
    pub(super) native: Owned,
}

impl Arena {
    /// Makes `arena` one of at least `bytes`. The old one goes first, so that both are never held.
    pub fn ensure<'a>(arena: &'a mut Option<Self>, device: &Device, bytes: u64) -> Result<&'a mut Self> {
        if let Some(old) = arena.take().filter(|old| old.len() >= bytes) {
            return Ok(arena.insert(old));
        }
        let (driver, bytes) = (device.driver()?, usize::try_from(bytes).unwrap_or(usize::MAX));
        let native = Owned::new(driver, Resource::Memory(driver.allocate(bytes)?));
        let number = ARENAS.fetch_add(1, Ordering::Relaxed);
        let on_host = AlignedBytes::zeroed(if driver.remote().is_some() { 0 } else { bytes })?;
        Ok(arena.insert(Self { bytes: on_host, len: bytes as u64, number, native }))
    }

    pub fn len(&self) -> u64 {
        self.len
    }
}
