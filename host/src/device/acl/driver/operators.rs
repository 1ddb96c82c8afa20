//! aclnn's operators, with their arguments.

use std::ptr::null_mut;

use super::arguments::{Argument, Described, Place, Scalar};
use super::table::*;
use crate::device::library::Symbol;
use crate::error::Result;

/// `cubeMathType`
pub(crate) const KEEP_DTYPE: i8 = 0;
pub(crate) const ALLOW_DOWN_PRECISION: i8 = 1;

macro_rules! operators {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// An operator with its arguments, as its first phase takes them.
        #[derive(Clone, Debug)]
        pub(crate) enum Call {
            $($name($($type),*),)*
        }

        impl Call {
            #[cfg(test)]
            pub const NAMES: &[&str] = &[$(concat!("aclnn", stringify!($name))),*];

            pub(super) fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(..) => concat!("aclnn", stringify!($name)),)*
                }
            }

            pub fn places(&self) -> Vec<&Place> {
                match self {
                    $(Self::$name($($argument),*) => [$($argument.place()),*].into_iter().flatten().collect(),)*
                }
            }

            /// Returns the status, the size of the workspace, and an executor that is good for one use.
            ///
            /// # Safety
            ///
            /// `symbol` is this operator's first phase, and `described` outlives the executor.
            pub(super) unsafe fn first_phase(
                &self,
                symbol: Symbol,
                described: &mut Described<'_>,
            ) -> Result<(Status, u64, *mut aclOpExecutor)> {
                let (mut bytes, mut executor) = (0, null_mut());
                let status = match self {
                    $(Self::$name($($argument),*) => {
                        type First = unsafe extern "C" fn($(<$type as Argument>::Passed,)* *mut u64, *mut *mut aclOpExecutor) -> Status;
                        let ($($argument,)*) = ($($argument.pass(described)?,)*);
                        // SAFETY: this is its type in Huawei's headers.
                        unsafe { symbol.cast::<First>()($($argument,)* &mut bytes, &mut executor) }
                    })*
                };
                Ok((status, bytes, executor))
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
