//! What a run and its leases refuse.

use anabranch_core::{ArenasError, BufferId, CapacityError, KernelId};

/// Why a run could not be set up or go on, or a lease could not give a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum LeaseError {
    /// The ledger, an arena or a bound buffer is too small.
    #[error(transparent)]
    Capacity(#[from] CapacityError),
    /// The memory for a region is missing or too small.
    #[error(transparent)]
    Regions(#[from] ArenasError),
    /// The plan has no such buffer, or its kind does not allow this.
    #[error("{0} is unknown, lies in the arena, or is read-only where it would be written")]
    WrongKind(BufferId),
    /// A buffer outside the arena was used before it was bound.
    #[error("no memory is bound to {0}")]
    Unbound(BufferId),
    /// Leases of an earlier launch are still out.
    #[error("leases are still out")]
    Busy,
    /// This kernel's lease was given to the accessors of another.
    #[error("the lease is of {0}, which these accessors are not for")]
    WrongKernel(KernelId),
    /// `kernel` has no `access` with this number, or it is only a read, or it has strides.
    #[error("access {access} of {kernel} is missing, is only a read, or has strides")]
    WrongAccess { kernel: KernelId, access: usize },
    /// A view of `access` of `kernel` is out, or of one that conflicts with it.
    #[error("bytes of access {access} of {kernel} are already lent")]
    AlreadyLent { kernel: KernelId, access: usize },
    /// A view does not have the size or the alignment of the type that it was to be.
    #[error("a view does not have the size or the alignment of its type")]
    Layout,
    /// The kernel's lease was [failed](super::Lease::fail).
    #[error("{0} failed")]
    Failed(KernelId),
}
