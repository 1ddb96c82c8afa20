//! Copies between the host's ordinary memory and the device's, through pinned blocks.

use std::sync::Arc;

use super::{Allocation, Pinned, Rows, Runtime, Stream};
use crate::device::backend::{DeviceMemory, Raw};
use crate::error::Result;
use crate::sync::{Mutex, lock};

/// Larger copies go in pieces.
pub(super) const LARGEST_BLOCK: usize = 4 << 20;
const SMALLEST_BLOCK: usize = 4 << 10;

/// Pinning takes far longer than a copy, so blocks are kept, up to this many bytes.
const IDLE_LIMIT: usize = 64 << 20;

pub(super) struct Transfers {
    pub runtime: Arc<dyn Runtime>,
    idle: Mutex<Vec<Pinned>>,
    /// For copies that the host waits for, so that they pass whatever other streams have queued.
    stream: Mutex<Option<Arc<Stream>>>,
}

impl Transfers {
    pub fn new(runtime: Arc<dyn Runtime>) -> Self {
        Self { runtime, idle: Mutex::default(), stream: Mutex::default() }
    }

    /// A block that starts with `bytes`, which fit the largest.
    pub fn block_of(&self, bytes: &[u8]) -> Result<Pinned> {
        let mut block = self.block(bytes.len())?;
        // SAFETY: whoever lent the block to a copy held it until that was over.
        unsafe { block.bytes()[..bytes.len()].copy_from_slice(bytes) };
        Ok(block)
    }

    pub fn give_back(&self, block: Pinned) {
        let mut idle = lock(&self.idle);
        if idle.iter().map(|block| block.len).sum::<usize>() + block.len <= IDLE_LIMIT {
            idle.push(block);
        }
    }

    /// Device memory that shows nothing of its last owner's.
    pub fn zeroed(&self, bytes: usize) -> Result<Allocation> {
        let memory = Allocation::new(&self.runtime, bytes)?;
        // SAFETY: the memory is new, and is held until the work is over.
        unsafe { self.zero(memory.address, bytes) }.map(|()| memory)
    }

    fn stream(&self) -> Result<Arc<Stream>> {
        let mut stream = lock(&self.stream);
        match &*stream {
            Some(stream) => Ok(Arc::clone(stream)),
            None => Ok(Arc::clone(stream.insert(Arc::new(Stream::new(&self.runtime)?)))),
        }
    }

    fn block(&self, bytes: usize) -> Result<Pinned> {
        let len = bytes.next_power_of_two().max(SMALLEST_BLOCK);
        let mut idle = lock(&self.idle);
        let kept = idle.iter().rposition(|block| block.len == len).map(|at| idle.swap_remove(at));
        drop(idle);
        kept.map_or_else(|| Pinned::new(&self.runtime, len), Ok)
    }
}

impl DeviceMemory for Transfers {
    unsafe fn zero(&self, target: Raw, bytes: usize) -> Result<()> {
        let stream = self.stream()?;
        // SAFETY: the caller lends the target until the work is over.
        stream.sync_then(unsafe { stream.fill(target, 0, bytes) })
    }

    unsafe fn upload(&self, source: &[u8], target: Raw) -> Result<()> {
        let stream = self.stream()?;
        for (piece, target) in source.chunks(LARGEST_BLOCK).zip((target..).step_by(LARGEST_BLOCK)) {
            let block = self.block_of(piece)?;
            // SAFETY: the block is held until the copy is over, and the caller lends the target.
            stream.sync_then(unsafe { stream.upload(&block, 0, target, Rows::flat(piece.len())) })?;
            self.give_back(block);
        }
        Ok(())
    }

    unsafe fn download(&self, source: Raw, target: &mut [u8]) -> Result<()> {
        let stream = self.stream()?;
        for (piece, source) in target.chunks_mut(LARGEST_BLOCK).zip((source..).step_by(LARGEST_BLOCK)) {
            let mut block = self.block(piece.len())?;
            // SAFETY: the block is held until the copy is over, and the caller lends the source.
            stream.sync_then(unsafe { stream.download(source, &block, 0, Rows::flat(piece.len())) })?;
            // SAFETY: the copy is over.
            piece.copy_from_slice(unsafe { &block.bytes()[..piece.len()] });
            self.give_back(block);
        }
        Ok(())
    }

    fn check_usable(&self, address: Raw, bytes: usize) -> Result<()> {
        self.runtime.check_memory(address, bytes)
    }
}
