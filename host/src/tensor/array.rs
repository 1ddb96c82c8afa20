//! Arrays that stay as narrow as their file has them, and are widened a few samples at a time.

use std::fmt;

use super::{DType, Storage, Tensor, TensorType, cast};
use crate::error::Result;

/// A tensor of `ty` whose elements are stored as another type, and cast when they are read.
#[derive(Clone)]
pub(crate) struct Array {
    ty: TensorType,
    stored: DType,
    storage: Storage,
}

impl From<Tensor> for Array {
    fn from(Tensor { ty, storage }: Tensor) -> Self {
        Self { stored: ty.dtype(), ty, storage }
    }
}

impl Array {
    /// `storage` must hold exactly the elements of `ty` as `stored`.
    pub fn new(ty: TensorType, stored: DType, storage: Storage) -> Result<Self> {
        Ok(Self { ty, stored, storage: storage.aligned_to(stored.bytes())? })
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The same stored elements, to be read as `dtype`.
    pub fn read_as(&self, dtype: DType) -> Result<Self> {
        Ok(Self { ty: TensorType::new(dtype, self.ty.shape())?, ..self.clone() })
    }

    /// As [`Tensor::convert`], but it stays as it is stored unless `dtype` is narrower.
    pub fn convert(&self, dtype: DType) -> Result<Self> {
        if dtype == self.ty.dtype() {
            return Ok(self.clone());
        }
        let stored = Tensor { ty: self.ty.with_dtype(self.stored), storage: self.storage.clone() };
        if dtype.bytes() < self.stored.bytes() {
            return stored.convert(dtype).map(Self::from);
        }
        stored.check_converts(dtype)?;
        self.read_as(dtype)
    }

    /// The tensor, if that takes no cast.
    pub fn as_tensor(&self) -> Option<Tensor> {
        self.is_stored_as_read().then(|| Tensor { ty: self.ty.clone(), storage: self.storage.clone() })
    }

    fn is_stored_as_read(&self) -> bool {
        self.stored == self.ty.dtype()
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        if let Some(tensor) = self.as_tensor() {
            return Ok(tensor);
        }
        let mut tensor = Tensor::zeros(&self.ty)?;
        cast(self.stored, self.storage.bytes(), 0, self.ty.dtype(), tensor.bytes_mut());
        Ok(tensor)
    }

    /// These entries along the first axis.
    pub fn gather(&self, samples: impl ExactSizeIterator<Item = usize>) -> Result<Tensor> {
        let dtype = self.ty.dtype();
        let mut batch = Tensor::zeros(&self.ty.with_samples(samples.len())?)?;
        let elements = self.ty.stride(0);
        let bytes = dtype.element().bytes_for(elements);
        let source = self.storage.bytes();
        for (target, sample) in batch.bytes_mut().chunks_exact_mut(bytes.max(1)).zip(samples) {
            cast(self.stored, source, sample * elements, dtype, target);
        }
        Ok(batch)
    }

    /// All its entries along the first axis, a block at a time, each with the number of its first.
    pub fn blocks(&self) -> impl Iterator<Item = Result<(usize, Tensor)>> {
        const BLOCK_ELEMENTS: usize = 1 << 16;
        let samples = self.ty.shape()[0];
        let per_block = (BLOCK_ELEMENTS / self.ty.stride(0).max(1)).max(1);
        (0..samples)
            .step_by(per_block)
            .map(move |first| Ok((first, self.gather(first..samples.min(first + per_block))?)))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({})", self.ty)
    }
}
