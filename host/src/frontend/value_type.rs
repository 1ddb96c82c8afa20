//! The types that a file declares for the values of control flow.

use super::Dim;
use crate::tensor::DType;

/// As much of a value's type as a file declares.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ValueType {
    pub(crate) is_optional: bool,
    pub(crate) is_sequence: bool,
    /// Of the tensor, or of each in the sequence.
    pub(crate) dtype: Option<DType>,
    /// An empty symbol stands for a length of which nothing is said.
    pub(crate) dims: Option<Vec<Dim>>,
}

impl ValueType {
    pub(super) fn heap_bytes(&self) -> usize {
        let symbol_bytes = |dim: &Dim| if let Dim::Symbol(name) = dim { name.len() } else { 0 };
        self.dims.iter().flatten().map(|dim| size_of::<Dim>() + symbol_bytes(dim)).sum()
    }
}
