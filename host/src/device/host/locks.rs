//! Holds several tensors' bytes at once.

use crate::device::DeviceTensor;
use crate::sync::{RwLockReadGuard, RwLockWriteGuard};
use crate::tensor::AlignedBytes;

/// Makes a race in users' code harmless to memory. Locks are taken in one order, so they cannot deadlock.
pub(crate) struct TensorLocks<'a> {
    /// By id, with no repeats.
    reads: Vec<(usize, RwLockReadGuard<'a, AlignedBytes>)>,
    /// In the order given.
    writes: Vec<(usize, RwLockWriteGuard<'a, AlignedBytes>)>,
}

impl<'a> TensorLocks<'a> {
    /// Takes each tensor, and whether it is written. One that is written comes only once.
    pub fn take(uses: impl Iterator<Item = (&'a DeviceTensor, bool)>) -> Self {
        let mut uses: Vec<_> = uses.enumerate().collect();
        uses.sort_by_key(|(_, (tensor, _))| tensor.id());
        uses.dedup_by_key(|(_, (tensor, _))| tensor.id());
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for (position, (tensor, is_write)) in uses {
            if is_write {
                writes.push((position, tensor.lock_mut()))
            } else {
                reads.push((tensor.id(), tensor.lock()))
            }
        }
        writes.sort_by_key(|&(position, _)| position);
        Self { reads, writes }
    }

    /// A function from each tensor that is read to its bytes, and the bytes of those that are written.
    pub fn bytes<'l>(
        &'l mut self,
    ) -> (impl Fn(&DeviceTensor) -> &'l [u8], impl Iterator<Item = &'l mut [u8]>) {
        let reads = &self.reads;
        let read =
            move |tensor: &DeviceTensor| reads[reads.partition_point(|&(id, _)| id < tensor.id())].1.bytes();
        (read, self.writes.iter_mut().map(|(_, guard)| guard.bytes_mut()))
    }
}
