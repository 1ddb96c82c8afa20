//! Host memory that suits vector instructions.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut, pod_align_to, pod_align_to_mut};
use bytes::Bytes;

use crate::allocate::{out_of_memory, zeroed};
use crate::error::Result;

/// A cache line, and the widest vector.
pub(crate) const ALIGNMENT: usize = align_of::<CacheLine>();

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// The whole cache lines of a `calloc`, whose pages cost nothing until they are written. An allocator that is asked
/// for zeros at this alignment writes every page instead.
pub(crate) struct AlignedBytes {
    padded: Vec<u8>,
    len: usize,
}

impl AlignedBytes {
    pub fn zeroed(len: usize) -> Result<Self> {
        let padded = zeroed(len.saturating_add(2 * ALIGNMENT)).map_err(|_| out_of_memory::<u8>(len))?;
        Ok(Self { padded, len })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &cast_slice(pod_align_to::<u8, CacheLine>(&self.padded).1)[..self.len]
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(pod_align_to_mut::<u8, CacheLine>(&mut self.padded).1)[..self.len]
    }

    /// Unlike [`Bytes::from_owner`], this lets the last holder take them back to write.
    pub fn into_shared(self) -> Bytes {
        let start = self.bytes().as_ptr().addr() - self.padded.as_ptr().addr();
        Bytes::from(self.padded).slice(start..start + self.len)
    }

    /// The first byte. This makes no reference, so the pointer stays valid through later borrows.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        let start = self.padded.as_mut_ptr();
        start.wrapping_add(start.align_offset(ALIGNMENT))
    }
}

impl AsRef<[u8]> for AlignedBytes {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}
