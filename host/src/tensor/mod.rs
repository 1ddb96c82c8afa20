//! Element types, shapes, tensors, and NumPy's files.

mod aligned;
mod array;
mod dtype;
mod layout;
mod named;
mod numpy;
mod ty;
mod view;

use std::fmt;
use std::sync::Arc;

pub(crate) use aligned::{ALIGNMENT, AlignedBytes, mend_bools};
pub(crate) use array::Array;
pub(crate) use dtype::onnx_type_name;
pub use dtype::{DType, Element};
pub(crate) use layout::{Layout, Span, inverse};
pub use named::Tensors;
pub(crate) use numpy::read_archive;
pub use ty::TensorType;
pub(crate) use ty::{ELEMENT_LIMIT, PerAxis, RANK_LIMIT, Shape};
pub(crate) use view::{Form, Lender, Strip, lend};
pub use view::{View, ViewMut};

use crate::allocate::zeroed;
use crate::error::{Result, ensure, invalid};

/// Booleans are bytes here, so that kernels never hold a `bool` that might be neither 0 nor 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    F32(Vec<f32>),
    I64(Vec<i64>),
    I32(Vec<i32>),
    Bool(Vec<u8>),
}

/// An array in row-major order. Clones share their elements until one of them is written.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    ty: TensorType,
    storage: Arc<Storage>,
}

impl Tensor {
    /// A tensor of this shape, which must have as many elements as there are values.
    pub fn new<T: Element>(shape: impl AsRef<[usize]>, values: Vec<T>) -> Result<Self> {
        let ty = TensorType::new(T::DTYPE, shape)?;
        ensure!(ty.elements() == values.len(), "{ty} takes {} values, not {}", ty.elements(), values.len());
        Ok(Self { ty, storage: Arc::new(T::store(values)) })
    }

    /// A tensor whose elements are `element` of their row-major numbers.
    pub fn from_fn<T: Element>(
        shape: impl AsRef<[usize]>,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Self> {
        let mut tensor = Self::zeros(&TensorType::new(T::DTYPE, shape)?)?;
        for (number, bytes) in tensor.bytes_mut().chunks_exact_mut(size_of::<T>()).enumerate() {
            bytes.copy_from_slice(bytemuck::bytes_of(&element(number)));
        }
        Ok(tensor)
    }

    /// A tensor with no dimensions.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new([], vec![value]).expect("an empty shape has one element")
    }

    /// A tensor of zeros.
    pub fn zeros(ty: &TensorType) -> Result<Self> {
        let storage = match ty.dtype() {
            DType::F32 => Storage::F32(zeroed(ty.elements())?),
            DType::I64 => Storage::I64(zeroed(ty.elements())?),
            DType::I32 => Storage::I32(zeroed(ty.elements())?),
            DType::Bool => Storage::Bool(zeroed(ty.elements())?),
        };
        Ok(Self { ty: ty.clone(), storage: Arc::new(storage) })
    }

    /// The element type and the shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    /// The elements, if they are of type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, "the tensor holds {}, not {}", self.dtype(), T::DTYPE);
        bytemuck::checked::try_cast_slice(self.bytes())
            .map_err(|cause| invalid!("the tensor is damaged: {cause}"))
    }

    /// The elements to change, if they are of type `T`. They are copied first if a clone shares them.
    pub fn values_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.values::<T>()?;
        Ok(bytemuck::checked::cast_slice_mut(self.bytes_mut()))
    }

    /// The elements as `f64`, whatever their type; for printing and comparing.
    pub fn to_f64(&self) -> Vec<f64> {
        self.iter_f64().collect()
    }

    /// The same one by one, with no copy.
    pub fn iter_f64(&self) -> impl ExactSizeIterator<Item = f64> {
        (0..self.ty.elements()).map(|at| match &*self.storage {
            Storage::F32(values) => values[at].into(),
            Storage::I64(values) => values[at] as f64,
            Storage::I32(values) => values[at].into(),
            Storage::Bool(values) => values[at].into(),
        })
    }

    /// A copy of `bytes`, which are as many as `ty` has.
    pub(crate) fn from_bytes(ty: &TensorType, bytes: &[u8]) -> Result<Self> {
        let mut tensor = Self::zeros(ty)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    pub(crate) fn vector<T: Element>(values: Vec<T>) -> Result<Self> {
        Self::new([values.len()], values)
    }

    /// The same elements under another shape of equal size.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let ty = TensorType::new(self.dtype(), shape)?;
        ensure!(ty.elements() == self.ty.elements(), "cannot reshape {:?} to {shape:?}", self.shape());
        Ok(Self { ty, storage: Arc::clone(&self.storage) })
    }

    pub(crate) fn integers(&self) -> Result<Vec<i64>> {
        match &*self.storage {
            Storage::I64(values) => Ok(values.clone()),
            Storage::I32(values) => Ok(values.iter().map(|&value| value.into()).collect()),
            _ => Err(invalid!("expected integers, not {}", self.ty)),
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match &*self.storage {
            Storage::F32(values) => bytemuck::cast_slice(values),
            Storage::I64(values) => bytemuck::cast_slice(values),
            Storage::I32(values) => bytemuck::cast_slice(values),
            Storage::Bool(values) => values,
        }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.parts_mut().1
    }

    pub(crate) fn parts_mut(&mut self) -> (&TensorType, &mut [u8]) {
        let bytes = match Arc::make_mut(&mut self.storage) {
            Storage::F32(values) => bytemuck::cast_slice_mut(values),
            Storage::I64(values) => bytemuck::cast_slice_mut(values),
            Storage::I32(values) => bytemuck::cast_slice_mut(values),
            Storage::Bool(values) => &mut values[..],
        };
        (&self.ty, bytes)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}", self.ty)?;
        match &*self.storage {
            _ if self.ty.elements() > 64 => (),
            Storage::F32(values) => write!(f, " = {values:?}")?,
            Storage::I64(values) => write!(f, " = {values:?}")?,
            Storage::I32(values) => write!(f, " = {values:?}")?,
            Storage::Bool(values) => write!(f, " = {values:?}")?,
        }
        write!(f, ")")
    }
}
