//! What a kernel graph's numbers stand for.

use std::any::Any;
use std::sync::Arc;

use anabranch_core::{BufferId, KernelId, Names};

use super::Operands;
use crate::error::{Result, invalid};
use crate::kernels::Kernel;
use crate::plan::Plan;
use crate::tensor::{AlignedBytes, Tensor};

/// Where a buffer's bytes come from.
pub(crate) enum Home {
    Arena,
    /// An input, an output or a piece of state, bound for each run.
    Caller,
    Weight(Tensor),
    /// A constant that lowering rearranged.
    Packed(AlignedBytes),
    /// A constant that several plans use.
    Shared(Arc<Home>),
}

impl Home {
    /// Whether two constants are of one kind, and so aligned alike.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Weight(own), Self::Weight(other)) => own.dtype() == other.dtype(),
            _ => matches!((self, other), (Self::Packed(_), Self::Packed(_))),
        }
    }

    pub fn constant_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Weight(tensor) => Some(tensor.bytes()),
            Self::Packed(packed) => Some(packed.bytes()),
            Self::Shared(home) => home.constant_bytes(),
            Self::Arena | Self::Caller => None,
        }
    }
}

type GeneralKernel = dyn Fn(&mut Operands<'_>) -> Result<()> + Send + Sync;

/// The code of one kernel.
pub(crate) enum Routine {
    /// Reads plain ranges, and then writes one region of another buffer.
    Tile(Kernel),
    /// Takes a view for each of its accesses, no write among which overlaps another access.
    General(Box<GeneralKernel>),
    /// The same, but it uses an array or a queue, and so may wait for the host or for other streams.
    Blocking(Box<GeneralKernel>),
    /// Copies its one read to its one write.
    Copy,
    /// Runs on an accelerator, whose back end knows the type.
    Native(Box<dyn Any + Send + Sync>),
}

impl Routine {
    pub fn general(kernel: impl Fn(&mut Operands<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::General(Box::new(kernel))
    }
}

#[derive(Default)]
pub(crate) struct Code {
    pub routines: Vec<Routine>,
    pub homes: Vec<Home>,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    pub state: Vec<BufferId>,
    /// Buffers whose tiles can update in place: given an empty first read, they take it from what they write.
    pub updatable: Vec<BufferId>,
    /// Whether the routines are all the CPU's own. A user's might count on running beside another, or write less than
    /// it declares.
    pub is_pure: bool,
}

impl Code {
    /// The routine of `kernel`, if it is a native one of this type.
    pub fn native<T: Any>(&self, kernel: KernelId) -> Option<&T> {
        if let Routine::Native(native) = &self.routines[kernel.index()] {
            native.downcast_ref()
        } else {
            None
        }
    }

    /// Fails if a routine that is lent views would get two of the same bytes, one of them to write.
    pub fn check_views(&self, plan: &Plan) -> Result<()> {
        for (routine, kernel) in self.routines.iter().zip((0..).map(KernelId::new)) {
            if !matches!(routine, Routine::Tile(_) | Routine::Native(_))
                && let Some(buffer) = plan.verified().graph().self_overlap(kernel)
            {
                let (kernel, buffer) = (plan.graph().kernel(kernel), plan.graph().buffer(buffer));
                return Err(invalid!(
                    "{kernel} writes a part of {buffer} that it lists twice; list it only among the writes, which it can also read"
                ));
            }
        }
        Ok(())
    }
}
