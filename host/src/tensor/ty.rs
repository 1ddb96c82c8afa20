//! An element type with a shape.

use std::fmt;

use smallvec::SmallVec;

use super::DType;
use crate::error::{Result, ensure};

/// The most dimensions that a tensor can have.
pub(crate) const RANK_LIMIT: usize = 12;
/// The most elements that a tensor can have. Its bytes then fit an `isize`.
pub(crate) const ELEMENT_LIMIT: usize = if usize::BITS >= 64 { 1 << 31 } else { 1 << 27 };

/// One item for each axis of a tensor. The usual ranks need no allocation.
pub(crate) type PerAxis<T> = SmallVec<[T; 5]>;
/// Dimensions, outermost first.
pub(crate) type Shape = PerAxis<usize>;

/// An element type and a shape of at most 12 dimensions and 2³¹ elements.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    dtype: DType,
    /// The product of the shape.
    elements: u32,
    shape: Shape,
}

impl TensorType {
    /// Checks the shape against the limits, so that no later product of its dimensions can overflow.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        ensure!(
            shape.len() <= RANK_LIMIT,
            "a shape has {} dimensions, and the limit is {RANK_LIMIT}",
            shape.len()
        );
        let span = shape.iter().fold(1usize, |span, &dim| span.saturating_mul(dim.max(1)));
        ensure!(
            span <= ELEMENT_LIMIT,
            "size overflow: shape {shape:?} is past the limit of {ELEMENT_LIMIT} elements"
        );
        let elements = if shape.contains(&0) { 0 } else { span as u32 };
        Ok(Self { dtype, elements, shape: Shape::from_slice(shape) })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.elements as usize
    }

    /// The size of the elements in bytes.
    pub fn bytes(&self) -> usize {
        self.dtype.element().bytes_for(self.elements())
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// The same type with another length along its first axis, which it must have.
    pub(crate) fn with_samples(&self, samples: usize) -> Result<Self> {
        let mut shape = Shape::from_slice(&self.shape);
        shape[0] = samples;
        Self::new(self.dtype, shape)
    }

    /// The distance in elements between neighbours along `axis`.
    pub(crate) fn stride(&self, axis: usize) -> usize {
        self.shape[axis + 1..].iter().product()
    }
}

/// `from_slice` is one copy, where a derived `clone` would push each dimension.
impl Clone for TensorType {
    fn clone(&self) -> Self {
        Self { shape: Shape::from_slice(&self.shape), ..*self }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}
