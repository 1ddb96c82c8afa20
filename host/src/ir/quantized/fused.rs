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

impl LevelMap {
    /// For a plain sum into 8 bits, `[a, b, c]` such that the output is `x·a + (y·b + c)` of the inputs' levels, by fused
    /// multiply-adds and then rounded. That is onnxruntime's arithmetic, and a network amplifies any other's ties.
    pub fn linear_sum(&self) -> Option<[f32; 3]> {
        let (Some((Binary::Add, second)), None, 1) = (self.binary, self.activation, self.dtype.bytes())
        else {
            return None;
        };
        let [a, b] = [self.input, second].map(|input| input.scale / self.output.scale);
        let offset = (self.input.zero_point as f32).mul_add(a, second.zero_point as f32 * b);
        // Beyond this, the offset would cancel too many digits.
        (a.abs().max(b.abs()) < 256.0).then_some([a, b, self.output.zero_point as f32 - offset])
    }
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
