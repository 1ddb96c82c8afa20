//! The constants of a convolution or a matrix product, and how its weights are laid out.

use foldhash::HashMap;

use crate::frontend::Node;
use crate::frontend::operators::Attribute;
use crate::ir::Constant;
use crate::tensor::DType;

/// A Conv, ConvTranspose, Gemm or MatMul whose weights and bias are constant floats.
pub(super) struct Product<'a> {
    pub weights: &'a Constant,
    pub bias: Option<&'a Constant>,
    /// Gemm's factors for the product and for the bias.
    pub alpha: f32,
    pub beta: f32,
    /// The weights as `[groups, outer, output channels of a group, inner]`.
    pub layout: [usize; 4],
}

impl<'a> Product<'a> {
    /// `None` for a node that is malformed too, which is left for its definition to report.
    pub fn of(node: &Node, constants: &HashMap<&str, &'a Constant>) -> Option<Self> {
        let is_gemm = node.op_type == "Gemm";
        let (weights, bias) = match (node.op_type.as_str(), &node.inputs[..], &node.outputs[..]) {
            ("Conv" | "ConvTranspose" | "Gemm" | "MatMul", [_, weights], [_]) => (weights, ""),
            ("Conv" | "ConvTranspose" | "Gemm", [_, weights, bias], [_]) => (weights, bias.as_str()),
            _ => return None,
        };
        let floats =
            |name: &str| constants.get(name).copied().filter(|constant| constant.ty().dtype() == DType::F32);
        let integer = |name, default| match node.attribute_named(name) {
            Some(&Attribute::Int(value)) => usize::try_from(value).ok(),
            other => other.is_none().then_some(default),
        };
        let factor = |name| match node.attribute_named(name) {
            Some(&Attribute::Float(value)) => (is_gemm && value.is_finite()).then_some(value),
            other => other.is_none().then_some(1.0),
        };
        // Scaling a half-precision weight would double its size.
        let weights = floats(weights).filter(|weights| weights.as_half().is_none())?;
        let layout = match (node.op_type.as_str(), weights.ty().shape()) {
            ("Conv", &[filters, _, _, ..]) => [1, 1, filters, weights.ty().stride(0)],
            ("ConvTranspose", &[inputs, filters, _, ..]) => {
                let groups = integer("group", 1)
                    .filter(|&groups| groups > 0 && groups <= inputs && inputs % groups == 0)?;
                [groups, inputs / groups, filters, weights.ty().stride(1)]
            }
            ("Gemm", &[columns, depth]) if integer("transB", 0)? != 0 => [1, 1, columns, depth],
            ("Gemm" | "MatMul", &[.., _, columns]) => {
                [1, weights.ty().elements().checked_div(columns)?, columns, 1]
            }
            _ => return None,
        };
        let beta = factor("beta")?;
        let bias = if bias.is_empty() || beta == 0.0 { None } else { Some(floats(bias)?) };
        let product = Self { weights, bias, alpha: factor("alpha")?, beta, layout };
        let fits = |bias: &Constant| match bias.ty().shape() {
            shape if is_gemm => shape.last().is_none_or(|&len| len == 1 || len == product.channels()),
            shape => shape == [product.channels()],
        };
        bias.is_none_or(fits).then_some(product)
    }

    pub fn channels(&self) -> usize {
        self.layout[0] * self.layout[2]
    }
}
