//! Why a [`Pipeliner`](super::Pipeliner) refuses a request.

use core::fmt;

use crate::adjust::AdjustError;
use crate::ids::{KernelId, Names, Numbered};
use crate::plan::Plan;
use crate::planner::PlanError;

/// Each kernel may need an event, and a wait cannot name more.
pub(super) const KERNEL_LIMIT: usize = 1 << 21;

/// Why a graph's steps cannot overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum PipelineError {
    /// The streams or the trace points do not suit the graph.
    Plan(PlanError),
    /// The fetches cannot run first.
    Adjust(AdjustError),
    /// The number of `steps` in flight is 0 or past [`Plan::IN_FLIGHT_LIMIT`].
    StepsInFlight { steps: u32 },
    /// `kernel` is a take, so the graph has been staged for a loop whose steps do not overlap.
    Staged { kernel: KernelId },
    /// The graph has so many `kernels`, which is 2²¹ or more.
    TooManyKernels { kernels: usize },
}

impl PipelineError {
    /// The message, with kernels and buffers called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Plan(error) => write!(f, "{}", error.named(names)),
            Self::Adjust(error) => write!(f, "{}", error.named(names)),
            Self::StepsInFlight { steps } => {
                write!(f, "a loop has from 1 to {} steps in flight, not {steps}", Plan::IN_FLIGHT_LIMIT)
            }
            Self::Staged { kernel } => write!(
                f,
                "{} copies out of a staging buffer, which steps that overlap do not use; plan the graph that has no take",
                names.kernel(kernel)
            ),
            Self::TooManyKernels { kernels } => {
                write!(f, "steps that overlap have fewer than {KERNEL_LIMIT} kernels, not {kernels}")
            }
        })
    }
}

impl fmt::Display for PipelineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&Numbered).fmt(f)
    }
}

impl core::error::Error for PipelineError {}
