//! Element types, shapes, tensors, and NumPy's files.

mod aligned;
mod array;
mod cast;
mod convert;
mod dtype;
mod layout;
mod named;
mod number;
mod numpy;
mod pages;
mod storage;
#[cfg(test)]
mod tests;
mod ty;
mod view;

use std::fmt;
use std::ops::Range;

pub(crate) use aligned::{ALIGNMENT, AlignedBytes};
pub(crate) use array::Array;
use bytes::Bytes;
pub(crate) use cast::cast;
pub(crate) use dtype::{Class, ElementType};
pub use dtype::{DType, Element};
pub(crate) use layout::{Layout, Span, inverse};
pub use named::Tensors;
pub(crate) use number::Number;
pub(crate) use numpy::read_archive;
pub(crate) use pages::{HugePages, prefault};
pub(crate) use storage::{Storage, StorageId};
pub use ty::TensorType;
pub(crate) use ty::{ELEMENT_LIMIT, PerAxis, RANK_LIMIT, Shape};
pub(crate) use view::{Lender, RawView, ViewType, lend};
pub use view::{View, ViewMut};

use crate::error::{Result, ensure, invalid};

const _: () = assert!(cfg!(target_endian = "little"), "the bytes of files are used as they are");

/// An empty slice is of any type, whatever its address.
pub(crate) fn typed<T: bytemuck::Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

pub(crate) fn typed_mut<T: bytemuck::Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// An array in row-major order. Clones share their elements until one of them is written.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    /// Exactly the bytes of `ty`, aligned for its elements.
    storage: Storage,
}

impl Tensor {
    /// A tensor of this shape, which must have as many elements as there are values.
    pub fn new<T: Element>(shape: impl AsRef<[usize]>, values: Vec<T>) -> Result<Self> {
        let ty = TensorType::new(T::DTYPE, shape)?;
        ensure!(ty.elements() == values.len(), "{ty} takes {} values, not {}", ty.elements(), values.len());
        // Bools are kept as bytes, so that no `bool` is ever other than 0 or 1, whatever a kernel writes.
        Ok(Self { ty, storage: Storage::owning(bytemuck::cast_vec::<T, T::Bits>(values)) })
    }

    /// A tensor that borrows the little-endian bytes of `owner`, and drops it with its last clone. They are copied
    /// before the first write, or at once if they are misaligned for the elements.
    pub fn from_owner(ty: &TensorType, owner: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        Self::from_storage(ty, Storage::Borrowed(Bytes::from_owner(owner)))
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
        Self::from_fn([], |_| value).expect("an empty shape has one element")
    }

    /// A tensor of zeros.
    pub fn zeros(ty: &TensorType) -> Result<Self> {
        Ok(Self { ty: ty.clone(), storage: Storage::zeroed(ty.bytes())? })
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
        Ok(bytemuck::checked::cast_slice_mut(self.storage.bytes_mut()?))
    }

    /// The elements as `f64`, whatever their type; for printing and comparing.
    pub fn to_f64(&self) -> Vec<f64> {
        self.iter_f64().collect()
    }

    /// The same one by one, with no copy.
    pub fn iter_f64(&self) -> impl ExactSizeIterator<Item = f64> {
        // Most tensors are float32, which then need no choice of a type for each element.
        let (dtype, bytes) = (self.dtype(), self.bytes());
        let floats: &[f32] = if dtype == DType::F32 { typed(bytes) } else { &[] };
        (0..self.ty.elements()).map(move |index| match floats.get(index) {
            Some(&float) => float.into(),
            None => dtype.get(bytes, index).to_f64(),
        })
    }

    pub(crate) fn numbers(&self) -> impl ExactSizeIterator<Item = Number> {
        let (dtype, bytes) = (self.dtype(), self.bytes());
        (0..self.ty.elements()).map(move |index| dtype.get(bytes, index))
    }

    /// The elements as ONNX's Cast gives them.
    pub(crate) fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        let mut tensor = Self::zeros(&self.ty.with_dtype(dtype))?;
        cast(self.dtype(), self.bytes(), 0, dtype, tensor.bytes_mut());
        Ok(tensor)
    }

    /// A scalar that is `value`, or the nearest to it towards zero that an integer type has.
    pub(crate) fn saturated(dtype: DType, value: f64) -> Self {
        let number = match dtype.integer_range() {
            Some(range) => Number::Signed((value as i128).clamp(*range.start(), *range.end()) as i64),
            None => Number::Float(value),
        };
        let ty = TensorType::new(dtype, []).expect("an empty shape is valid");
        let mut tensor = Self::zeros(&ty).expect("there is memory for a scalar");
        cast::store(std::iter::once(number), dtype, tensor.bytes_mut());
        tensor
    }

    /// Any byte but 0 is a true bool.
    pub(crate) fn from_storage(ty: &TensorType, storage: Storage) -> Result<Self> {
        let len = storage.bytes().len();
        ensure!(len == ty.bytes(), "{ty} takes {} bytes, not {len}", ty.bytes());
        let mut storage = storage.aligned_to(ty.dtype().bytes())?;
        if ty.dtype() == DType::Bool && storage.bytes().iter().any(|&byte| byte > 1) {
            mend_bools(DType::Bool, storage.bytes_mut()?);
        }
        Ok(Self { ty: ty.clone(), storage })
    }

    /// A copy of `bytes`.
    pub(crate) fn from_bytes(ty: &TensorType, bytes: &[u8]) -> Result<Self> {
        Self::from_storage(ty, Storage::copy_of(bytes)?)
    }

    pub(crate) fn vector<T: Element>(values: Vec<T>) -> Result<Self> {
        Self::new([values.len()], values)
    }

    /// The same elements under another shape of equal size.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let ty = TensorType::new(self.dtype(), shape)?;
        ensure!(ty.elements() == self.ty.elements(), "cannot reshape {:?} to {shape:?}", self.shape());
        Ok(Self { ty, storage: self.storage.clone() })
    }

    /// Makes it a tensor of `ty` with any valid elements. This allocates only if its storage is shared or too small.
    pub(crate) fn reuse_for(&mut self, ty: &TensorType) -> Result<()> {
        self.storage.reuse(ty.bytes(), ty.dtype().bytes())?;
        if self.ty != *ty {
            self.ty = ty.clone();
            mend_bools(ty.dtype(), self.bytes_mut());
        }
        Ok(())
    }

    /// See [`Storage::discard`].
    pub(crate) fn discard(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        self.storage.discard(ranges);
    }

    pub(crate) fn storage_id(&self) -> StorageId {
        self.storage.id()
    }

    pub(crate) fn integers(&self) -> Result<Vec<i64>> {
        ensure!(self.dtype().is_integer(), "expected integers, not {}", self.ty);
        Ok(self.numbers().map(Number::to_i64).collect())
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.parts_mut().1
    }

    pub(crate) fn parts_mut(&mut self) -> (&TensorType, &mut [u8]) {
        (&self.ty, self.storage.bytes_mut().expect("there is memory to copy a shared tensor"))
    }
}

/// Floats are compared as numbers, so the two zeros are equal and a NaN is not.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        if self.ty != other.ty {
            return false;
        }
        if self.dtype().is_float() || self.dtype().is_packed() {
            self.numbers().eq(other.numbers())
        } else {
            self.bytes() == other.bytes()
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}", self.ty)?;
        if self.ty.elements() <= 64 {
            write!(f, " = {:?}", Vec::from_iter(self.numbers()))?;
        }
        write!(f, ")")
    }
}

/// Makes each byte 0 or 1 if they are bools. A feature that its kernel did not write holds whatever the arena did,
/// and copies pass that on.
#[inline]
pub(crate) fn mend_bools(dtype: DType, bytes: &mut [u8]) {
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}
