//! Why tables do not make a graph.

use core::fmt;

use crate::ids::{BufferId, KernelId, Names, Numbered};
use crate::storage::CapacityError;

/// Why tables do not make a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum GraphError {
    /// A lent table is full, or a table is past [`Graph::ENTRY_LIMIT`](super::Graph::ENTRY_LIMIT).
    Full(CapacityError),
    /// The kernels' ranges do not cut the access table into consecutive parts.
    AccessRanges,
    /// An entry that was made from bytes has an unknown kind or role, or a region that no constructor gives.
    InvalidEntry,
    /// `kernel` uses a `buffer` that the graph lacks.
    UnknownBuffer { kernel: KernelId, buffer: BufferId },
    /// `kernel` uses bytes up to `end` of a `buffer` that has only `bytes`.
    OutOfBounds { kernel: KernelId, buffer: BufferId, end: u64, bytes: u64 },
    /// `kernel` writes an input or constant `buffer`.
    ReadOnly { kernel: KernelId, buffer: BufferId },
    /// `kernel` has an empty set of streams.
    NoStream { kernel: KernelId },
    /// The `alignment` is not a power of two.
    Alignment { alignment: u64 },
    /// With `buffer`, the sizes add up to more than 63 bits hold.
    SizeOverflow { buffer: BufferId },
    /// With `kernel`, the costs add up to more than 63 bits hold.
    CostOverflow { kernel: KernelId },
}

impl GraphError {
    /// The message, with kernels and buffers called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Full(error) => write!(f, "{error}"),
            Self::AccessRanges => write!(f, "the kernels' ranges of accesses are not consecutive"),
            Self::InvalidEntry => write!(f, "a buffer, kernel or access is not validly encoded"),
            Self::UnknownBuffer { kernel, buffer } => {
                write!(f, "{} uses {buffer}, which is not in the graph", names.kernel(kernel))
            }
            Self::OutOfBounds { kernel, buffer, end, bytes } => {
                let (kernel, buffer) = (names.kernel(kernel), names.buffer(buffer));
                write!(f, "{kernel} uses bytes up to {end} of {buffer}, which has only {bytes}")
            }
            Self::ReadOnly { kernel, buffer } => {
                let (kernel, buffer) = (names.kernel(kernel), names.buffer(buffer));
                write!(f, "{kernel} writes {buffer}, but inputs and constants are read-only")
            }
            Self::NoStream { kernel } => write!(f, "{} may run on no stream", names.kernel(kernel)),
            Self::Alignment { alignment } => write!(f, "alignment {alignment} is not a power of two"),
            Self::SizeOverflow { buffer } => {
                write!(f, "sizes overflow at {}: their total must be below 2^63 bytes", names.buffer(buffer))
            }
            Self::CostOverflow { kernel } => {
                write!(f, "costs overflow at {}: their total must be below 2^63", names.kernel(kernel))
            }
        })
    }
}

impl fmt::Display for GraphError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&Numbered).fmt(f)
    }
}

impl core::error::Error for GraphError {}

impl From<CapacityError> for GraphError {
    fn from(error: CapacityError) -> Self {
        Self::Full(error)
    }
}
