//! Calls of aclnn's operators, as plain data.

use std::any::Any;

use anabranch_core::{BufferId, Region};

use crate::tensor::{DType, Layout};

/// The values of `cubeMathType`.
pub(super) const KEEP_DTYPE: i8 = 0;
pub(super) const ALLOW_DOWN_PRECISION: i8 = 1;

/// Passes a macro each operator that we use, with its arguments as `aclnn…GetWorkspaceSize` takes them. That makes
/// both [`Call`] and the driver's bindings.
macro_rules! with_operators {
    ($define:ident) => { $define! {
        Matmul(a: TensorDesc, b: TensorDesc, out: TensorDesc, math: i8);
        Convolution(
            x: TensorDesc, weights: TensorDesc, bias: Option<TensorDesc>, strides: IntArray, pads: IntArray,
            dilations: IntArray, is_transposed: bool, output_pads: IntArray, groups: i64, out: TensorDesc, math: i8
        );
        MaxPool(
            x: TensorDesc, kernel: IntArray, strides: IntArray, auto_pad: i64, pads: IntArray,
            dilations: IntArray, ceil_mode: i64, out: TensorDesc
        );
        AvgPool2d(
            x: TensorDesc, kernel: IntArray, strides: IntArray, pads: IntArray, ceils: bool,
            counts_pads: bool, divisor: i64, math: i8, out: TensorDesc
        );

        Add(a: TensorDesc, b: TensorDesc, alpha: Scalar, out: TensorDesc);
        Sub(a: TensorDesc, b: TensorDesc, alpha: Scalar, out: TensorDesc);
        Adds(a: TensorDesc, b: Scalar, alpha: Scalar, out: TensorDesc);
        Mul(a: TensorDesc, b: TensorDesc, out: TensorDesc);
        Div(a: TensorDesc, b: TensorDesc, out: TensorDesc);
        Muls(a: TensorDesc, b: Scalar, out: TensorDesc);
        PowTensorTensor(a: TensorDesc, b: TensorDesc, out: TensorDesc);
        EqTensor(a: TensorDesc, b: TensorDesc, out: TensorDesc);
        NeTensor(a: TensorDesc, b: TensorDesc, out: TensorDesc);
        LtTensor(a: TensorDesc, b: TensorDesc, out: TensorDesc);
        LeTensor(a: TensorDesc, b: TensorDesc, out: TensorDesc);
        EqScalar(a: TensorDesc, b: Scalar, out: TensorDesc);
        GtScalar(a: TensorDesc, b: Scalar, out: TensorDesc);
        LtScalar(a: TensorDesc, b: Scalar, out: TensorDesc);
        SWhere(condition: TensorDesc, a: TensorDesc, b: TensorDesc, out: TensorDesc);
        Cast(x: TensorDesc, dtype: DataType, out: TensorDesc);

        Relu(x: TensorDesc, out: TensorDesc);
        GeluV2(x: TensorDesc, uses_tanh: i64, out: TensorDesc);
        Erf(x: TensorDesc, out: TensorDesc);
        Tanh(x: TensorDesc, out: TensorDesc);
        Sigmoid(x: TensorDesc, out: TensorDesc);
        Sqrt(x: TensorDesc, out: TensorDesc);
        Exp(x: TensorDesc, out: TensorDesc);
        Log(x: TensorDesc, out: TensorDesc);
        Neg(x: TensorDesc, out: TensorDesc);

        Softmax(x: TensorDesc, axis: i64, out: TensorDesc);
        LogSoftmax(x: TensorDesc, axis: i64, out: TensorDesc);
        LayerNorm(
            x: TensorDesc, row: IntArray, scale: Option<TensorDesc>, bias: Option<TensorDesc>,
            epsilon: f64, out: TensorDesc, mean: NoTensor, inverse_deviation: NoTensor
        );
        Mean(x: TensorDesc, axes: IntArray, keeps_axes: bool, dtype: DataType, out: TensorDesc);
        ReduceSum(x: TensorDesc, axes: IntArray, keeps_axes: bool, dtype: DataType, out: TensorDesc);
        ArgMax(x: TensorDesc, axis: i64, keeps_axis: bool, out: TensorDesc);

        InplaceCopy(out: TensorDesc, x: TensorDesc);
        ConstantPadNd(x: TensorDesc, pads: IntArray, value: Scalar, out: TensorDesc);
        Gather(x: TensorDesc, axis: i64, indices: TensorDesc, out: TensorDesc);
        IndexSelect(x: TensorDesc, axis: i64, indices: TensorDesc, out: TensorDesc);
    }};
}

pub(crate) use with_operators;

macro_rules! define_call {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// An operator with its arguments.
        #[derive(Clone, Debug)]
        pub(crate) enum Call {
            $($name($($type),*),)*
        }

        impl Call {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(..) => concat!("aclnn", stringify!($name)),)*
                }
            }

            pub fn tensors(&self) -> Vec<&TensorDesc> {
                match self {
                    $(Self::$name($($argument),*) => {
                        [$(as_tensor($argument)),*].into_iter().flatten().collect()
                    })*
                }
            }

            pub(super) fn tensors_mut(&mut self) -> Vec<&mut TensorDesc> {
                match self {
                    $(Self::$name($($argument),*) => {
                        [$(as_tensor_mut($argument)),*].into_iter().flatten().collect()
                    })*
                }
            }
        }
    };
}

with_operators!(define_call);

/// Some of a buffer's elements. No stride is negative.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TensorDesc {
    /// While lowering, an index into the program's buffers. In a kernel, one into its accesses.
    pub buffer: usize,
    /// How many elements the buffer has.
    pub storage_len: usize,
    pub dtype: DataType,
    pub layout: Layout,
    /// Whether its format is NCHW, as convolutions and poolings need, and not ND.
    pub is_nchw: bool,
}

impl TensorDesc {
    pub fn whole(buffer: usize, dtype: DataType, shape: &[usize]) -> Self {
        let layout = Layout::dense(shape);
        Self { buffer, storage_len: layout.elements(), dtype, layout, is_nchw: false }
    }

    /// Whether it is all of the buffer, in row-major order.
    pub fn is_whole(&self) -> bool {
        self.layout.is_dense() && self.layout.elements() == self.storage_len
    }

    pub fn storage_bytes(&self) -> u64 {
        (self.storage_len * self.dtype.bytes()) as u64
    }

    /// All of the program's buffer that it is in.
    pub(super) fn storage(&self) -> (BufferId, Region) {
        (BufferId::new(self.buffer as u32), Region::new(0, self.storage_bytes()))
    }
}

/// A model's element types, and the double in which some formulas work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum DataType {
    F32,
    F64,
    I32,
    I64,
    Bool,
}

impl DataType {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }
}

impl From<DType> for DataType {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::I32 => Self::I32,
            DType::I64 => Self::I64,
            DType::Bool => Self::Bool,
            other => unreachable!("{other} is refused before lowering"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scalar {
    Float(f32),
    Integer(i64),
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::Integer(value)
    }
}

pub(crate) type IntArray = Vec<i64>;

/// An optional output that we never ask for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NoTensor;

fn as_tensor(argument: &dyn Any) -> Option<&TensorDesc> {
    argument.downcast_ref().or_else(|| argument.downcast_ref::<Option<TensorDesc>>()?.as_ref())
}

fn as_tensor_mut(argument: &mut dyn Any) -> Option<&mut TensorDesc> {
    match argument.is::<TensorDesc>() {
        true => argument.downcast_mut(),
        false => argument.downcast_mut::<Option<TensorDesc>>()?.as_mut(),
    }
}
