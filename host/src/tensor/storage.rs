//! The bytes behind a tensor, owned or borrowed.

use std::ops::Range;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use bytes::{Bytes, BytesMut};

use super::{AlignedBytes, pages};
use crate::error::Result;

/// Room for a shape or a scalar within the `Arc`'s own allocation.
type Tiny = [u64; 6];

/// Bytes that clones share until one of them is written. They never move while they are only read.
#[derive(Clone)]
pub(crate) enum Storage {
    /// The first `len` bytes of an allocation.
    Owned { allocation: Arc<dyn Allocation>, len: usize },
    /// Some of another owner's bytes, which are copied before the first write.
    Borrowed(Bytes),
}

/// Equal for tensors that share their storage, for as long as one of them lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StorageId {
    address: usize,
    /// What is allocated, or borrowed.
    pub bytes: usize,
}

pub(crate) trait Allocation: Send + Sync + RefUnwindSafe {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
}

impl<T: Pod + Send + Sync + RefUnwindSafe> Allocation for Vec<T> {
    fn bytes(&self) -> &[u8] {
        cast_slice(self)
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        cast_slice_mut(self)
    }
}

impl Allocation for Tiny {
    fn bytes(&self) -> &[u8] {
        cast_slice(self)
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        cast_slice_mut(self)
    }
}

impl Allocation for AlignedBytes {
    fn bytes(&self) -> &[u8] {
        self.bytes()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes_mut()
    }
}

impl Storage {
    pub fn owning(allocation: impl Allocation + 'static) -> Self {
        Self::Owned { len: allocation.bytes().len(), allocation: Arc::new(allocation) }
    }

    /// Aligned for any element, and to a cache line unless it is [`Tiny`].
    pub fn zeroed(len: usize) -> Result<Self> {
        if len <= size_of::<Tiny>() {
            return Ok(Self::Owned { allocation: Arc::new(Tiny::default()), len });
        }
        AlignedBytes::zeroed(len).map(Self::owning)
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut copy = Self::zeroed(bytes.len())?;
        copy.bytes_mut()?.copy_from_slice(bytes);
        Ok(copy)
    }

    /// Itself if it starts at a multiple of `alignment`, or else a copy that does.
    pub fn aligned_to(self, alignment: usize) -> Result<Self> {
        if self.is_aligned_to(alignment) { Ok(self) } else { Self::copy_of(self.bytes()) }
    }

    fn is_aligned_to(&self, alignment: usize) -> bool {
        self.bytes().as_ptr().addr().is_multiple_of(alignment)
    }

    fn is_writable(&self) -> bool {
        matches!(self, Self::Owned { allocation, .. } if Arc::strong_count(allocation) == 1)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned { allocation, len } => &allocation.bytes()[..*len],
            Self::Borrowed(bytes) => bytes,
        }
    }

    /// Copies the bytes first if they are shared or borrowed.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        if !self.is_writable() {
            *self = Self::copy_of(self.bytes())?;
        }
        let Self::Owned { allocation, len } = self else { unreachable!("a copy is owned") };
        Ok(&mut Arc::get_mut(allocation).expect("a copy is not shared").bytes_mut()[..*len])
    }

    /// Makes it `new_len` writable bytes of any value, in the same allocation if that will do.
    pub fn reuse(&mut self, new_len: usize, alignment: usize) -> Result<()> {
        let is_reusable = self.is_writable() && self.is_aligned_to(alignment);
        match self {
            Self::Owned { allocation, len } if is_reusable && new_len <= allocation.bytes().len() => {
                *len = new_len
            }
            _ => *self = Self::zeroed(new_len)?,
        }
        Ok(())
    }

    /// Unless something shares its bytes, gives the pages of these back to the system, and so loses their values.
    pub fn discard(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        let discard = |bytes: &mut [u8]| ranges.for_each(|range| pages::discard(&mut bytes[range]));
        match self {
            Self::Owned { allocation, .. } => {
                if let Some(allocation) = Arc::get_mut(allocation) {
                    discard(allocation.bytes_mut());
                }
            }
            Self::Borrowed(bytes) if bytes.is_unique() => {
                let mut own = BytesMut::from(std::mem::take(bytes));
                discard(&mut own);
                *bytes = own.freeze();
            }
            Self::Borrowed(_) => (),
        }
    }

    pub fn id(&self) -> StorageId {
        let whole = match self {
            Self::Owned { allocation, .. } => allocation.bytes(),
            Self::Borrowed(bytes) => bytes,
        };
        StorageId { address: whole.as_ptr().addr(), bytes: whole.len() }
    }
}
