//! A kernel that has started.

use core::ptr::NonNull;
use core::sync::atomic::Ordering;

use anabranch_core::{Access, KernelId, KernelRole, Lend, StreamId};

use super::ledger::{AccessLoan, Claim, Ending, KernelLoan};
use super::{LeaseError, Mut, Ref, Rows, RowsMut, Strided, View};

/// A kernel that has started, with the right to the bytes that it declared, for its own step. The kernel ends when
/// this and every view taken from it have been dropped.
///
/// Accesses go by their numbers in [`accesses`](Self::accesses). A plan's generated ids give them names and types.
#[derive(Debug)]
pub struct Lease<'m> {
    pub(super) kernel: KernelId,
    pub(super) role: KernelRole,
    pub(super) stream: StreamId,
    pub(super) step: u32,
    /// The kernel's accesses, and a loan for each that holds its address in this step.
    pub(super) accesses: &'m [Access],
    pub(super) loans: &'m [AccessLoan],
    pub(super) own: &'m KernelLoan,
    pub(super) claim: Claim<'m>,
}

impl<'m> Lease<'m> {
    /// Which kernel it is.
    pub fn kernel(&self) -> KernelId {
        self.kernel
    }

    /// The stream that it runs on.
    pub fn stream(&self) -> StreamId {
        self.stream
    }

    /// The step of the loop that it belongs to, counting from 0 in each launch.
    pub fn step(&self) -> u32 {
        self.step
    }

    /// What it declared. In a graph from JSON, those are its reads and then its writes.
    pub fn accesses(&self) -> &'m [Access] {
        self.accesses
    }

    /// The bytes of an access that has no strides. For an update in place, take only the write.
    #[inline]
    pub fn read(&mut self, access: usize) -> Result<Ref<'m>, LeaseError> {
        self.view(access)
    }

    /// The same, for a write.
    #[inline]
    pub fn write(&mut self, access: usize) -> Result<Mut<'m>, LeaseError> {
        self.view(access)
    }

    /// The rows of any access.
    #[inline]
    pub fn read_rows(&mut self, access: usize) -> Result<Rows<'m>, LeaseError> {
        self.strided(access)
    }

    /// The same, for a write.
    #[inline]
    pub fn write_rows(&mut self, access: usize) -> Result<RowsMut<'m>, LeaseError> {
        self.strided(access)
    }

    /// Says that this fetch found no batch, so the loop ends with the step before. Any other kernel fails.
    #[inline]
    pub fn end_data(self) {
        self.own.set_ending(if self.role == KernelRole::Fetch { Ending::EndOfData } else { Ending::Failed });
    }

    /// Ends the launch with [`LeaseError::Failed`], before any kernel that waits for this one starts.
    #[inline]
    pub fn fail(self) {
        self.own.set_ending(Ending::Failed);
    }

    fn view<const IS_WRITE: bool>(&mut self, access: usize) -> Result<View<'m, [u8], IS_WRITE>, LeaseError> {
        if self.accesses.get(access).is_some_and(|declared| declared.region().count() > 1) {
            return Err(LeaseError::WrongAccess { kernel: self.kernel, access });
        }
        self.strided(access).map(Strided::into_first_row)
    }

    fn strided<const IS_WRITE: bool>(&mut self, access: usize) -> Result<Strided<'m, IS_WRITE>, LeaseError> {
        let (declared, entry, start) = self.find_free(access, IS_WRITE)?;
        // SAFETY: the run put the address there. No kernel that conflicts is out before this claim is dropped, nor is
        // a view of this kernel that does: see the module's argument, 3 and 5.
        Ok(unsafe { Strided::new(start, declared.region(), entry.loan.claim(self.claim.waker)) })
    }

    /// Only this lease makes views of its accesses, so one that is free stays so.
    fn find_free(
        &self,
        access: usize,
        is_write: bool,
    ) -> Result<(&'m Access, &'m AccessLoan, NonNull<u8>), LeaseError> {
        let wrong = LeaseError::WrongAccess { kernel: self.kernel, access };
        let declared = self.accesses.get(access).filter(|declared| declared.is_write() || !is_write);
        let (declared, entry) = declared.zip(self.loans.get(access)).ok_or(wrong)?;
        let conflicts = |other: &Access| {
            other.buffer() == declared.buffer()
                && (other.is_write() || declared.is_write())
                && other.overlaps(declared)
        };
        let mut others = self.accesses.iter().zip(self.loans);
        if entry.loan.is_out() || others.any(|(other, entry)| entry.loan.is_out() && conflicts(other)) {
            return Err(LeaseError::AlreadyLent { kernel: self.kernel, access });
        }
        Ok((declared, entry, NonNull::new(entry.start.load(Ordering::Relaxed)).ok_or(wrong)?))
    }
}

impl<'m> Lend for Lease<'m> {
    type Error = LeaseError;
    type Ref<const BYTES: usize> = Ref<'m, [u8; BYTES]>;
    type Mut<const BYTES: usize> = Mut<'m, [u8; BYTES]>;
    type Rows = Rows<'m>;
    type RowsMut = RowsMut<'m>;

    fn kernel(&self) -> KernelId {
        self.kernel
    }

    fn check_kernel(&self, kernel: KernelId) -> Result<(), LeaseError> {
        if kernel == self.kernel { Ok(()) } else { Err(LeaseError::WrongKernel(self.kernel)) }
    }

    fn lend<const BYTES: usize>(&mut self, access: usize) -> Result<Self::Ref<BYTES>, LeaseError> {
        self.read(access)?.cast()
    }

    fn lend_mut<const BYTES: usize>(&mut self, access: usize) -> Result<Self::Mut<BYTES>, LeaseError> {
        self.write(access)?.cast()
    }

    #[inline]
    fn lend_rows(&mut self, access: usize) -> Result<Rows<'m>, LeaseError> {
        self.read_rows(access)
    }

    #[inline]
    fn lend_rows_mut(&mut self, access: usize) -> Result<RowsMut<'m>, LeaseError> {
        self.write_rows(access)
    }
}
