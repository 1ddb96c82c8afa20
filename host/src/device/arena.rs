//! The memory in which a plan's features lie.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Device;
use super::backend::{DeviceId, OwnedHandle, Resource};
use crate::allocate::zeroed;
use crate::error::Result;
use crate::tensor::AlignedBytes;

static ARENAS: AtomicU64 = AtomicU64::new(1);

pub(crate) struct Arena {
    /// Empty if the memory is remote.
    pub(super) bytes: AlignedBytes,
    len: u64,
    /// Tells it from every other, even one that had the same address. It is never 0.
    pub(super) number: u64,
    pub(super) native: OwnedHandle,
}

impl Arena {
    /// An arena of zeros.
    pub fn new(device: &Device, bytes: u64) -> Result<Self> {
        let (driver, bytes) = (device.driver()?, usize::try_from(bytes).unwrap_or(usize::MAX));
        let native = OwnedHandle::new(driver, Resource::Memory(driver.allocate(bytes)?));
        let number = ARENAS.fetch_add(1, Ordering::Relaxed);
        let on_host = AlignedBytes::zeroed(if driver.device_memory().is_some() { 0 } else { bytes })?;
        Ok(Self { bytes: on_host, len: bytes as u64, number, native })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether a plan of `bytes` bytes on `device` can run in it.
    pub fn serves(&self, device: &Device, bytes: u64) -> bool {
        DeviceId::of(self.native.backend()) == device.identity() && bytes <= self.len
    }

    /// Fills `range` with zeros.
    pub fn clear(&mut self, range: Range<u64>) -> Result<()> {
        let (address, range) = self.locate(range);
        match self.native.backend().device_memory() {
            // SAFETY: the range is within this arena, in which no launch is running.
            Some(remote) => unsafe { remote.zero(address, range.len()) }?,
            None => self.bytes.bytes_mut()[range].fill(0),
        }
        Ok(())
    }

    /// A copy of `range` on the host.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let (address, range) = self.locate(range);
        let mut copy = zeroed(range.len())?;
        match self.native.backend().device_memory() {
            // SAFETY: as in `clear`.
            Some(remote) => unsafe { remote.download(address, &mut copy) }?,
            None => copy.copy_from_slice(&self.bytes.bytes()[range]),
        }
        Ok(copy)
    }

    /// Where `range` is in remote memory, and in the host's.
    fn locate(&self, Range { start, end }: Range<u64>) -> (u64, Range<usize>) {
        assert!(start <= end && end <= self.len);
        (self.native.raw().wrapping_add(start), start as usize..end as usize)
    }
}
