//! Operators between a dequantisation and a quantisation with constant parameters, fused with both.

use super::Affine;
use crate::ir::{Binary, Unary, Window};
use crate::tensor::DType;

/// An elementwise function of one input, or two of the same shape. All have 8 or 16 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LevelMap {
    pub input: Affine,
    /// A sum, a difference or a product, with the parameters of the second input.
    pub binary: Option<(Binary, Affine)>,
    pub activation: Option<Unary>,
    pub output: Affine,
    pub dtype: DType,
}

/// Its input and its output have 8 bits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AveragePool {
    pub window: Window,
    pub count_padding: bool,
    pub input: Affine,
    pub output: Affine,
    pub dtype: DType,
}
