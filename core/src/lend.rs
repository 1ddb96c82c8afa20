//! What a plan's generated ids need of a lease.

use crate::ids::KernelId;

/// A started kernel that lends the bytes of its accesses, which are numbered as in
/// [`Graph::accesses`](crate::Graph::accesses).
///
/// `anabranch_micro::lease::Lease` implements it. The typed accessors of a plan's generated ids are generic over this
/// trait, so that the ids compile with the core alone.
pub trait Lend {
    /// Why the kernel or an access is not the one expected.
    type Error;
    /// A run of bytes to read.
    type Ref<const BYTES: usize>;
    /// A run of bytes to write.
    type Mut<const BYTES: usize>;
    /// Strided bytes to read.
    type Rows;
    /// Strided bytes to write.
    type RowsMut;

    /// The kernel that has started.
    fn kernel(&self) -> KernelId;

    /// Fails unless `kernel` is the one that has started.
    fn check_kernel(&self, kernel: KernelId) -> Result<(), Self::Error>;

    /// Lends an access of exactly `BYTES` bytes.
    fn lend<const BYTES: usize>(&mut self, access: usize) -> Result<Self::Ref<BYTES>, Self::Error>;

    /// The same, for a write.
    fn lend_mut<const BYTES: usize>(&mut self, access: usize) -> Result<Self::Mut<BYTES>, Self::Error>;

    /// Lends an access row by row.
    fn lend_rows(&mut self, access: usize) -> Result<Self::Rows, Self::Error>;

    /// The same, for a write.
    fn lend_rows_mut(&mut self, access: usize) -> Result<Self::RowsMut, Self::Error>;
}
