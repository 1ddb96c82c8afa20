//! Memory whose size comes from input, so that running out is an error and not an abort.

use crate::error::{Error, Result, failure};

pub(crate) fn out_of_memory<T>(len: usize) -> Error {
    failure!(Device, "out of memory: {} bytes needed", len.saturating_mul(size_of::<T>()))
}

pub(crate) fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| out_of_memory::<T>(len))
}

/// An empty list with room for `len` items.
pub(crate) fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(len).map(|()| list).map_err(|_| out_of_memory::<T>(len))
}

/// A list of `item` of each number below `len`.
pub(crate) fn tabulated<T>(len: usize, item: impl FnMut(usize) -> T) -> Result<Vec<T>> {
    let mut list = reserved(len)?;
    list.extend((0..len).map(item));
    Ok(list)
}

/// Gives the system back the pages of small blocks that have been freed, which glibc would keep resident.
pub(crate) fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: this touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
