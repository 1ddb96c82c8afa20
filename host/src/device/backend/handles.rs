//! A back end's names for its streams, events and memory, and their owner.

use std::sync::Arc;

use super::{Backend, Streams};
use crate::device::Device;
use crate::error::Result;

/// A driver's own handle, or an address in a device's memory.
pub(crate) type Raw = u64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamHandle(pub u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EventHandle(pub u64);

/// On a device with memory of its own, this is the address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MemoryHandle(pub u64);

type Release<H> = fn(&dyn Backend, H) -> Result<()>;

/// Keeps a handle and its back end alive, and releases the handle when it is dropped.
pub(crate) struct OwnedHandle<H: Copy> {
    backend: Arc<dyn Backend>,
    handle: H,
    /// `None` once that is done, or if the handle is someone else's to release.
    release: Option<Release<H>>,
}

impl<H: Copy> OwnedHandle<H> {
    pub fn new(backend: &Arc<dyn Backend>, handle: H, release: Release<H>) -> Self {
        Self { backend: Arc::clone(backend), handle, release: Some(release) }
    }

    pub fn borrowed(backend: &Arc<dyn Backend>, handle: H) -> Self {
        Self { backend: Arc::clone(backend), handle, release: None }
    }

    pub fn get(&self) -> H {
        self.handle
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn streams(&self) -> &dyn Streams {
        self.backend.streams()
    }

    pub fn is_on(&self, device: &Device) -> bool {
        self.backend.properties().id == device.properties().id
    }

    /// Unlike a drop, this returns the failure.
    pub fn release(mut self) -> Result<()> {
        let released = self.release_once();
        if let (Err(error), Some(observer)) = (&released, self.backend.observer()) {
            observer.mark_error_reported(error);
        }
        released
    }

    fn release_once(&mut self) -> Result<()> {
        self.release.take().map_or(Ok(()), |release| release(&*self.backend, self.handle))
    }
}

impl OwnedHandle<MemoryHandle> {
    pub fn allocate(backend: &Arc<dyn Backend>, bytes: usize) -> Result<Self> {
        Ok(Self::new(backend, backend.allocate(bytes)?, |backend, memory| backend.free(memory)))
    }
}

impl<H: Copy> Drop for OwnedHandle<H> {
    fn drop(&mut self) {
        _ = self.release_once();
    }
}
