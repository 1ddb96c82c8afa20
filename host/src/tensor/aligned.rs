//! Host memory that suits vector instructions.

use crate::allocate::zeroed;
use crate::error::Result;
use crate::tensor::DType;

/// A cache line, and the widest vector.
pub(crate) const ALIGNMENT: usize = 64;

/// Makes each byte 0 or 1 if they are bools. A feature that its kernel did not write holds whatever the arena did,
/// and copies pass that on.
pub(crate) fn mend_bools(dtype: DType, bytes: &mut [u8]) {
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}

pub(crate) struct AlignedBytes {
    storage: Vec<u8>,
    start: usize,
}

impl AlignedBytes {
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut storage = zeroed::<u8>(len.saturating_add(ALIGNMENT))?;
        let start = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        storage.truncate(start + len);
        Ok(Self { storage, start })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.start..]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }

    /// The first byte. This makes no reference, so the pointer stays valid through later borrows.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.storage.as_mut_ptr().wrapping_add(self.start)
    }
}
