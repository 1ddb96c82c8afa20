//! The processes that train one model together, and what carries their collectives.

#[cfg(feature = "mpi")]
mod mpi;

#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;
use crate::error::BoxedError;

/// One rank's end of a transport, for [`TrainOptions::ranks`](crate::TrainOptions::ranks). With the feature `mpi`,
/// `Mpi` is one.
///
/// Every rank makes the same calls in the same order, one at a time, though not always from the same thread.
pub trait Communicator: Send + Sync + std::fmt::Debug {
    /// This rank's number, from 0.
    fn rank(&self) -> usize;

    /// How many ranks there are.
    fn ranks(&self) -> usize;

    /// Fills `sums` with the sums of all ranks' `values`. Every rank must get the same bits.
    fn all_reduce(&self, values: &[f32], sums: &mut [f32]) -> Result<(), BoxedError>;

    /// Replaces `bytes` with rank 0's.
    fn broadcast(&self, bytes: &mut [u8]) -> Result<(), BoxedError>;
}
