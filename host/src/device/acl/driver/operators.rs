//! aclnn's operators, and the two phases of a call.

use std::ptr::null_mut;

use anabranch_core::BufferId;

use super::arguments::{Argument, Described, Place, Scalar};
use super::context::Context;
use super::table::*;
use crate::device::accelerator::{Stream, from_raw};
use crate::device::backend::Raw;
use crate::error::{Result, failure, unsupported};

/// `cubeMathType`
pub(in crate::device) const KEEP_DTYPE: i8 = 0;
pub(in crate::device) const ALLOW_DOWN_PRECISION: i8 = 1;

/// The first phase never looks at memory, so sizes are asked for before there is an arena.
const NOWHERE: Raw = 1 << 40;

/// What a first phase answers when it cannot do this call, though it may do others.
const REFUSALS: [Status; 5] = [
    ACLNN_ERR_PARAM_INVALID,
    ACLNN_ERR_INNER,
    ACLNN_ERR_INNER_TILING_ERROR,
    ACLNN_ERR_INNER_FIND_KERNEL_ERROR,
    ACLNN_ERR_INNER_NULLPTR,
];

macro_rules! operators {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// An operator with its arguments, as its first phase takes them.
        #[derive(Clone, Debug)]
        pub(in crate::device) enum Call {
            $($name($($type),*),)*
        }

        impl Call {
            #[cfg(test)]
            pub const NAMES: &[&str] = &[$(concat!("aclnn", stringify!($name))),*];

            fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(..) => concat!("aclnn", stringify!($name)),)*
                }
            }

            pub fn places(&self) -> Vec<&Place> {
                match self {
                    $(Self::$name($($argument),*) => [$($argument.place()),*].into_iter().flatten().collect(),)*
                }
            }

            /// Returns the size of the workspace, and an executor that is good for one use.
            fn first_phase(&self, context: &Context, described: &mut Described<'_>) -> Result<(u64, *mut aclOpExecutor)> {
                let (name, mut bytes, mut executor) = (format!("{}GetWorkspaceSize", self.name()), 0, null_mut());
                let refusal = |cause| unsupported!("{cause}");
let symbol = context.api.libraries.symbol(&name).map_err(refusal)?;
                let status = match self {
                    $(Self::$name($($argument),*) => {
                        type First = unsafe extern "C" fn($(<$type as Argument>::Passed,)* *mut u64, *mut *mut aclOpExecutor) -> Status;
                        let ($($argument,)*) = ($($argument.pass(described)?,)*);
                        // SAFETY: this is its type in Huawei's headers, and the descriptors outlive the executor.
                        unsafe { symbol.cast::<First>()($($argument,)* &mut bytes, &mut executor) }
                    })*
                };
                match context.check(&name, status) {
                    Err(cause) if REFUSALS.contains(&status) => Err(refusal(cause)),
                    checked => checked.map(|()| (bytes, executor)),
                }
            }
        }
    };
}

type List = Vec<i64>;

operators! {
    Matmul(a: Place, b: Place, out: Place, math: i8);
    Convolution(
        x: Place, weights: Place, bias: Option<Place>, strides: List, pads: List, dilations: List,
        is_transposed: bool, output_pads: List, groups: i64, out: Place, math: i8
    );
    MaxPool(x: Place, kernel: List, strides: List, auto_pad: i64, pads: List, dilations: List, ceil_mode: i64, out: Place);
    AvgPool2d(x: Place, kernel: List, strides: List, pads: List, ceils: bool, counts_pads: bool, divisor: i64, math: i8, out: Place);

    Add(a: Place, b: Place, alpha: Scalar, out: Place);
    Sub(a: Place, b: Place, alpha: Scalar, out: Place);
    Adds(a: Place, b: Scalar, alpha: Scalar, out: Place);
    Mul(a: Place, b: Place, out: Place);
    Div(a: Place, b: Place, out: Place);
    Muls(a: Place, b: Scalar, out: Place);
    PowTensorTensor(a: Place, b: Place, out: Place);
    EqTensor(a: Place, b: Place, out: Place);
    NeTensor(a: Place, b: Place, out: Place);
    LtTensor(a: Place, b: Place, out: Place);
    LeTensor(a: Place, b: Place, out: Place);
    EqScalar(a: Place, b: Scalar, out: Place);
    GtScalar(a: Place, b: Scalar, out: Place);
    LtScalar(a: Place, b: Scalar, out: Place);
    SWhere(condition: Place, a: Place, b: Place, out: Place);
    Cast(x: Place, dtype: aclDataType, out: Place);

    Relu(x: Place, out: Place);
    GeluV2(x: Place, uses_tanh: i64, out: Place);
    Erf(x: Place, out: Place);
    Tanh(x: Place, out: Place);
    Sigmoid(x: Place, out: Place);
    Sqrt(x: Place, out: Place);
    Exp(x: Place, out: Place);
    Log(x: Place, out: Place);
    Neg(x: Place, out: Place);
    ThresholdBackward(gradient: Place, x: Place, threshold: Scalar, out: Place);

    Softmax(x: Place, axis: i64, out: Place);
    LogSoftmax(x: Place, axis: i64, out: Place);
    LayerNorm(
        x: Place, row: List, scale: Option<Place>, bias: Option<Place>, epsilon: f64, out: Place,
        mean: Option<Place>, inverse_deviation: Option<Place>
    );
    Mean(x: Place, axes: List, keeps_axes: bool, dtype: aclDataType, out: Place);
    ReduceSum(x: Place, axes: List, keeps_axes: bool, dtype: aclDataType, out: Place);
    ArgMax(x: Place, axis: i64, keeps_axis: bool, out: Place);

    InplaceCopy(out: Place, x: Place);
    ConstantPadNd(x: Place, pads: List, value: Scalar, out: Place);
    Gather(x: Place, axis: i64, indices: Place, out: Place);
    IndexSelect(x: Place, axis: i64, indices: Place, out: Place);
}

/// Device memory that an operator may use as it likes.
#[derive(Clone, Copy)]
pub(in crate::device) struct Workspace {
    pub address: Raw,
    pub bytes: u64,
}

impl Call {
    /// This also has the driver check the arguments. An operator that it lacks or refuses is unsupported.
    pub fn workspace_bytes(&self, context: &Context) -> Result<u64> {
        let (descriptors, executors) = context.api.operators.as_ref().map_err(Clone::clone)?;
        // Operators compare addresses, so each buffer has its own.
        let places = self.places();
        let address_of =
            |buffer| NOWHERE * (1 + places.iter().take_while(|place| place.buffer != buffer).count() as u64);
        context.bound(|| {
            let mut described = Described::new(descriptors, &address_of);
            let (bytes, executor) = self.first_phase(context, &mut described)?;
            discard(context, executors, executor);
            Ok(bytes)
        })
    }

    pub fn queue(
        &self,
        context: &Context,
        stream: &Stream,
        address_of: &dyn Fn(BufferId) -> Raw,
        workspace: Workspace,
    ) -> Result<()> {
        let (descriptors, executors) = context.api.operators.as_ref().map_err(Clone::clone)?;
        let second_phase = context.api.libraries.symbol(self.name())?;
        context.bound(|| {
            let mut described = Described::new(descriptors, address_of);
            let (bytes, executor) = self.first_phase(context, &mut described)?;
            if bytes > workspace.bytes {
                discard(context, executors, executor);
                return Err(failure!(
                    Device,
                    "{} asks for a workspace of {bytes} bytes, having asked for {}",
                    self.name(),
                    workspace.bytes
                ));
            }
            let start = if bytes == 0 { null_mut() } else { from_raw(workspace.address) };
            // SAFETY: the executor is fresh and the stream alive, and only device memory is touched.
            context.check(self.name(), unsafe {
                second_phase.cast::<Execute>()(start, bytes, executor, from_raw(stream.raw))
            })
        })
    }
}

/// Only a repeatable executor can be destroyed. Some operators refuse to be, and then theirs is lost.
fn discard(context: &Context, executors: &Executors, executor: *mut aclOpExecutor) {
    // SAFETY: the executor is fresh, and this is its last use.
    let is_destroyed = unsafe {
        (executors.aclSetAclOpExecutorRepeatable)(executor) == 0
            && (executors.aclDestroyAclOpExecutor)(executor) == 0
    };
    if !is_destroyed {
        context.api.take_text();
    }
}
