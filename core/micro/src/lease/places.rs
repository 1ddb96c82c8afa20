//! Where each buffer of a run lies.

use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;

use anabranch_core::{Access, BufferId, BufferKind, CapacityError, Verified};

use super::LeaseError;

/// The start of a buffer's first copy, in memory that holds all its copies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    start: Option<NonNull<u8>>,
    is_writable: bool,
}

// SAFETY: a place is only an address. `Places`, which gives it meaning, holds the borrow of plain bytes.
unsafe impl Send for Place {}
// SAFETY: as above.
unsafe impl Sync for Place {}

impl Place {
    pub const UNBOUND: Self = Self { start: None, is_writable: false };
}

/// Every place is in memory that is borrowed for `'m`, exclusively if it is writable. A buffer that a kernel may write
/// is writable. Two buffers share writable bytes only where their offsets in the plan overlap.
#[derive(Debug)]
pub(super) struct Places<'m> {
    pub verified: Verified<'m>,
    places: &'m mut [Place],
    memory: PhantomData<&'m mut [u8]>,
}

/// The bytes before the first address in `memory` that is a multiple of `alignment`, a power of two.
pub(super) fn padding(memory: &[u8], alignment: u64) -> u64 {
    (memory.as_ptr().addr() as u64).wrapping_neg() & (alignment - 1)
}

impl<'m> Places<'m> {
    /// `places` are all unbound.
    pub fn new(verified: Verified<'m>, places: &'m mut [Place]) -> Result<Self, CapacityError> {
        CapacityError::check("the ledger's buffers", verified.graph().buffers().len() as u64, places.len())?;
        Ok(Self { verified, places, memory: PhantomData })
    }

    /// Puts the features that lie within these `offsets` of the plan into `memory`, from its first aligned address.
    pub fn bind_arena(&mut self, offsets: Range<u64>, memory: &'m mut [u8]) -> Result<(), CapacityError> {
        if offsets.is_empty() {
            return Ok(());
        }
        let (graph, plan) = (self.verified.graph(), self.verified.plan());
        let padding = padding(memory, graph.alignment());
        let needed = padding.saturating_add(offsets.end - offsets.start);
        CapacityError::check("the arena's bytes", needed, memory.len())?;
        let memory = memory.as_mut_ptr();
        for (place, buffer) in self.places.iter_mut().zip((0..).map(BufferId::new)) {
            if let Some(offset) = self.verified.offset(buffer, 0)
                && offsets.contains(&offset)
                && graph.ring_bytes(buffer, plan.copies(buffer)) <= offsets.end - offset
            {
                let start = memory.wrapping_add((padding + offset - offsets.start) as usize);
                *place = Place { start: NonNull::new(start), is_writable: true };
            }
        }
        Ok(())
    }

    pub fn bind(&mut self, buffer: BufferId, memory: &'m mut [u8]) -> Result<(), LeaseError> {
        self.bind_outside(buffer, memory.into(), true)
    }

    pub fn bind_read_only(&mut self, buffer: BufferId, memory: &'m [u8]) -> Result<(), LeaseError> {
        self.bind_outside(buffer, memory.into(), false)
    }

    fn bind_outside(
        &mut self,
        buffer: BufferId,
        memory: NonNull<[u8]>,
        is_writable: bool,
    ) -> Result<(), LeaseError> {
        let bytes = self.bytes_outside(buffer, is_writable)?;
        CapacityError::check("the buffer's bytes", bytes, memory.len())?;
        let place = self.places.get_mut(buffer.index()).ok_or(LeaseError::WrongKind(buffer))?;
        *place = Place { start: Some(memory.cast()), is_writable };
        Ok(())
    }

    /// The size of `buffer`, if it lies outside the arena and such memory suits it.
    fn bytes_outside(&self, buffer: BufferId, is_writable: bool) -> Result<u64, LeaseError> {
        let entry = self.verified.graph().buffers().get(buffer.index()).filter(|entry| match entry.kind() {
            BufferKind::Feature => false,
            BufferKind::Input | BufferKind::Constant => true,
            _ => is_writable,
        });
        entry.map(|entry| entry.bytes()).ok_or(LeaseError::WrongKind(buffer))
    }

    /// All of a buffer that lies outside the arena.
    pub fn whole(&self, buffer: BufferId, is_written: bool) -> Result<NonNull<[u8]>, LeaseError> {
        let bytes = self.bytes_outside(buffer, true)?;
        let (start, is_writable) = self.place(buffer)?;
        if is_written && !is_writable {
            return Err(LeaseError::WrongKind(buffer));
        }
        Ok(NonNull::slice_from_raw_parts(start, bytes as usize))
    }

    /// The first byte of one of the graph's accesses in `step`.
    pub fn start(&self, access: &Access, step: u32) -> Result<*mut u8, LeaseError> {
        let (buffer, region) = (access.buffer(), access.region());
        if region.is_empty() {
            return Ok(core::ptr::dangling_mut());
        }
        let [first_copy, copy] = [0, step].map(|step| self.verified.offset(buffer, step).unwrap_or(0));
        Ok(self.place(buffer)?.0.as_ptr().wrapping_add((copy - first_copy + region.start()) as usize))
    }

    fn place(&self, buffer: BufferId) -> Result<(NonNull<u8>, bool), LeaseError> {
        match self.places.get(buffer.index()) {
            Some(&Place { start: Some(start), is_writable }) => Ok((start, is_writable)),
            _ => Err(LeaseError::Unbound(buffer)),
        }
    }
}
