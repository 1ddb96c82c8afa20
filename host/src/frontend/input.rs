//! What a model declares about its inputs.

use std::fmt;

use crate::tensor::{DType, TensorType};

/// One dimension of an input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Always this long.
    Fixed(usize),
    /// Bound when the model is compiled. The name is opaque, and means one length wherever it appears.
    Symbol(String),
}

impl From<usize> for Dim {
    fn from(len: usize) -> Self {
        Self::Fixed(len)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::Symbol(name.to_owned())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => len.fmt(f),
            Self::Symbol(name) => name.fmt(f),
        }
    }
}

/// An input as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelInput {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) dims: Option<Vec<Dim>>,
}

impl ModelInput {
    /// An input of just this type.
    pub(crate) fn fixed(name: &str, ty: &TensorType) -> Self {
        Self {
            name: name.to_owned(),
            dtype: ty.dtype(),
            dims: Some(ty.shape().iter().copied().map(Dim::Fixed).collect()),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its dimensions, unless the model leaves even their number open.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.dims.as_deref()
    }

    /// Whether a tensor of this type fits, for some lengths of the symbols.
    pub(super) fn admits(&self, ty: &TensorType) -> bool {
        let agrees = |(dim, len): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != len);
        let fits = |dims: &[Dim]| dims.len() == ty.rank() && dims.iter().zip(ty.shape()).all(agrees);
        ty.dtype() == self.dtype && self.dims().is_none_or(fits)
    }
}

/// The type and the dimensions, as in `float32 [batch, 3]`.
impl fmt::Display for ModelInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.dims {
            Some(dims) => write!(
                f,
                "{} [{}]",
                self.dtype,
                dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ")
            ),
            None => write!(f, "{} of any shape", self.dtype),
        }
    }
}
