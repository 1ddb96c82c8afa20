//! The memory in which a plan's intermediate buffers lie.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Device;
use super::backend::{MemoryHandle, OwnedHandle, Raw};
use crate::allocate::zeroed;
use crate::error::Result;
use crate::tensor::AlignedBytes;

pub(crate) struct Arena {
    /// Empty if the device has memory of its own.
    pub(super) bytes: AlignedBytes,
    len: u64,
    /// Tells it from every other, even one that had the same address. It is never 0.
    pub(super) id: u64,
    memory: OwnedHandle<MemoryHandle>,
}

impl Arena {
    /// An arena of zeros.
    pub fn new(device: &Device, bytes: u64) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let backend = device.backend()?;
        let len = usize::try_from(bytes).unwrap_or(usize::MAX);
        let memory = OwnedHandle::allocate(backend, len)?;
        let on_host = AlignedBytes::zeroed(if backend.device_memory().is_some() { 0 } else { len })?;
        Ok(Self { bytes: on_host, len: bytes, id: NEXT_ID.fetch_add(1, Ordering::Relaxed), memory })
    }

    /// Where it starts in the device's own memory.
    pub(super) fn address(&self) -> Raw {
        self.memory.get().0
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether a plan of `bytes` bytes on `device` can run in it.
    pub fn serves(&self, device: &Device, bytes: u64) -> bool {
        self.memory.is_on(device) && bytes <= self.len
    }

    /// Fills `range` with zeros.
    pub fn clear(&mut self, range: Range<u64>) -> Result<()> {
        let (address, range) = self.locate(range);
        match self.memory.backend().device_memory() {
            // SAFETY: the range is within this arena, in which no launch is running.
            Some(memory) => unsafe { memory.zero(address, range.len()) }?,
            None => self.bytes.bytes_mut()[range].fill(0),
        }
        Ok(())
    }

    /// A copy of `range` on the host.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let (address, range) = self.locate(range);
        let mut copy = zeroed(range.len())?;
        match self.memory.backend().device_memory() {
            // SAFETY: as in `clear`.
            Some(memory) => unsafe { memory.download(address, &mut copy) }?,
            None => copy.copy_from_slice(&self.bytes.bytes()[range]),
        }
        Ok(copy)
    }

    /// Where `range` is in the device's memory, and in the host's.
    fn locate(&self, Range { start, end }: Range<u64>) -> (u64, Range<usize>) {
        assert!(start <= end && end <= self.len);
        (self.address().wrapping_add(start), start as usize..end as usize)
    }
}
