//! Memory by the page, for weights: huge pages to pack them into, and giving back the pages that they came from.

use super::Storage;
use crate::error::Result;

/// A model with fewer bytes of packed weights is within the reach of the TLB anyway.
const LEAST_POOLED_BYTES: usize = 4 << 20;

/// Smaller allocations would lose too much to being rounded up to pages.
const LEAST_PIECE_BYTES: usize = 16 << 10;

/// Hands out allocations side by side in huge pages, where the system has those. Weights stream from them a fifth faster.
/// Each allocation is freed on its own.
#[derive(Default)]
pub(crate) struct HugePages {
    bytes_asked: usize,
    #[cfg(target_os = "linux")]
    spare: Option<linux::Mapping>,
}

impl HugePages {
    /// As [`Storage::zeroed`]: the pages cost nothing until they are written.
    pub fn zeroed(&mut self, len: usize) -> Result<Storage> {
        self.bytes_asked = self.bytes_asked.saturating_add(len);
        let is_worth_it = self.bytes_asked >= LEAST_POOLED_BYTES && len >= LEAST_PIECE_BYTES;
        is_worth_it.then(|| self.take(len)).flatten().map_or_else(|| Storage::zeroed(len), Ok)
    }

    #[cfg(target_os = "linux")]
    fn take(&mut self, len: usize) -> Option<Storage> {
        /// Of address space. What is left of it is unmapped.
        const RESERVED_BYTES: usize = 64 << 20;
        if self.spare.as_ref().is_none_or(|spare| spare.len() < len) {
            self.spare = linux::Mapping::huge(len.max(RESERVED_BYTES));
        }
        Some(Storage::owning(self.spare.as_mut()?.split_front(len)))
    }

    #[cfg(not(target_os = "linux"))]
    fn take(&mut self, _: usize) -> Option<Storage> {
        None
    }
}

/// Maps the pages in one call, which takes a third less time than a fault for each. If it fails, they fault as usual.
pub(crate) fn prefault(_bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    linux::advise(_bytes, libc::MADV_POPULATE_WRITE);
}

/// Gives the whole pages among these bytes back to the system. Their values are then unspecified.
pub(super) fn discard(_bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    linux::advise(_bytes, libc::MADV_DONTNEED);
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{ptr, slice};

    use crate::tensor::storage::Allocation;

    fn page_bytes() -> usize {
        // SAFETY: this only reads a setting, which Linux always has.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    /// Advises on the whole pages among `bytes`. The advice may change their values, but leaves them mapped.
    pub fn advise(bytes: &mut [u8], advice: libc::c_int) {
        let (page, start) = (page_bytes(), bytes.as_ptr().addr());
        let pages = bytes.get_mut(start.next_multiple_of(page) - start..).unwrap_or_default();
        if pages.len() >= page {
            // SAFETY: the range lies within `bytes`, which nothing else uses, and any values will do for them.
            unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len() / page * page, advice) };
        }
    }

    /// The first `len` bytes of some anonymous pages, which it owns.
    pub struct Mapping {
        start: *mut u8,
        len: usize,
    }

    // SAFETY: it owns its bytes, as a `Vec<u8>` does.
    unsafe impl Send for Mapping {}
    // SAFETY: likewise.
    unsafe impl Sync for Mapping {}

    impl Mapping {
        /// At least `len` zeros.
        pub fn huge(len: usize) -> Option<Self> {
            let len = len.checked_next_multiple_of(page_bytes())?;
            let (access, kind) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            // SAFETY: a new anonymous mapping affects nothing that exists.
            let start = unsafe { libc::mmap(ptr::null_mut(), len, access, kind, -1, 0) };
            let mut mapping = (start != libc::MAP_FAILED).then(|| Self { start: start.cast(), len })?;
            advise(mapping.bytes_mut(), libc::MADV_HUGEPAGE);
            Some(mapping)
        }

        pub fn len(&self) -> usize {
            self.len
        }

        /// Gives up the pages of its first `len` bytes.
        pub fn split_front(&mut self, len: usize) -> Self {
            let (front, taken) = (self.start, len.next_multiple_of(page_bytes()));
            self.len = self.len.checked_sub(taken).expect("it has that many pages");
            self.start = front.wrapping_add(taken);
            Self { start: front, len }
        }
    }

    impl Allocation for Mapping {
        fn bytes(&self) -> &[u8] {
            // SAFETY: it owns these bytes, which are mapped and initialised.
            unsafe { slice::from_raw_parts(self.start, self.len) }
        }

        fn bytes_mut(&mut self) -> &mut [u8] {
            // SAFETY: likewise.
            unsafe { slice::from_raw_parts_mut(self.start, self.len) }
        }
    }

    impl Drop for Mapping {
        fn drop(&mut self) {
            if self.len > 0 {
                // SAFETY: it owns every page that holds one of its bytes, and nothing borrows them any more.
                unsafe { libc::munmap(self.start.cast(), self.len) };
            }
        }
    }
}
