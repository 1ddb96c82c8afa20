//! Huawei's Ascend cards: one kernel for each call of an aclnn operator. Views become strided descriptors.

mod axes;
mod call;
mod elementwise;
mod emit;
mod indexing;
mod lowering;
mod products;
mod rows;
mod saturation;
mod var;

use std::sync::Arc;

pub(crate) use call::{Call, DataType, IntArray, NoTensor, Scalar, TensorDesc, with_operators};
use var::Var;

use super::{Lowered, TargetKernel};
use crate::error::Result;
use crate::ir::Program;
use crate::lower::KernelOp;

/// Of every tensor and copy.
pub(crate) const ALIGNMENT: u64 = 64;

/// What `aclrtMalloc` reserves for so many bytes, and so what operators take themselves to own.
pub(crate) fn padded(bytes: u64) -> u64 {
    bytes.next_multiple_of(32).saturating_add(32)
}

/// A formula's result, or the name of what Ascend lacks for it.
type Supported<'a> = Result<Var<'a>, String>;

type WorkspaceQuery = dyn Fn(&Call) -> Result<u64> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Target {
    /// The chip's, for errors.
    pub name: String,
    pub arithmetic: Arithmetic,
    /// Whether products may round their factors, to HF32 or to fp16.
    pub allows_tf32: bool,
    /// Gives the bytes of workspace that a call needs. An error of kind `Unsupported` refuses just that call.
    pub workspace_bytes: Arc<WorkspaceQuery>,
}

/// How a chip computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Arithmetic {
    /// Whether its matrix units take fp32.
    pub multiplies_floats: bool,
    /// Whether it gives 0 for NaN, and the largest float for infinity.
    pub saturates: bool,
    /// Whether a cast between float and int64 is exact beyond the range of int32.
    pub casts_int64: bool,
}

impl Target {
    pub fn lower(&self, program: &Program) -> Result<Lowered> {
        lowering::lower(self, program)
    }
}

#[derive(Debug)]
pub(crate) enum Kernel {
    /// Each access is of a whole buffer, and is known to the call by its position. So is the workspace, if there is one.
    Call { call: Box<Call>, workspace: Option<usize> },
    /// Shows the host its one read: an int64 that is a bad value if any was. Operators have no way to fail.
    Report(Check),
}

impl Kernel {
    pub fn of(op: &KernelOp<TargetKernel>) -> Option<&Self> {
        if let KernelOp::Target(TargetKernel::Acl(kernel)) = op { Some(kernel) } else { None }
    }
}

/// What a reported value must be. Each allows 0.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Check {
    /// Along an axis of this length, counting from either end.
    Index(i64),
    /// One of so many classes.
    Label(i64),
    /// How many divisors are zero.
    Divisor,
    /// How many values a chip that saturates has hidden, or is about to.
    Saturation { is_training: bool },
}
