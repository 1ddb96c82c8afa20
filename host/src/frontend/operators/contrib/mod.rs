//! The float operators that onnxruntime adds to ONNX's: those of its domain `com.microsoft`, and a few in the default one.

pub(super) mod attention;
pub(super) mod cached;
pub(super) mod embedding;
mod experimental;
mod experts;
mod group_query;
mod kv_cache;
mod normalization;
mod pointwise;
mod products;
mod variants;

use std::fmt::Debug;

use super::definition::{Definition, define};
use super::{Attribute, AttributeType, Call, Dialect};
use crate::error::{Result, invalid, unsupported};
use crate::frontend::Node;
use crate::ir::{Unary, Value};

pub(super) const OPERATORS: &[Definition] = &[
    define("Affine", experimental::affine),
    define("Crop", experimental::crop),
    define("DynamicSlice", |c| forward(c, "Slice", 4)).settings(&[1, 2, 3]),
    define("ImageScaler", experimental::image_scaler),
    define("ParametricSoftplus", |c| experimental::stretched(c, Unary::Softplus)),
    define("Scale", experimental::scale),
    define("ScaledTanh", |c| experimental::stretched(c, Unary::Tanh)),
    define("SimplifiedLayerNormalization", normalization::simplified),
    define("com.microsoft.Attention", attention::with_projection),
    define("com.microsoft.BiasAdd", pointwise::bias_add),
    define("com.microsoft.BiasGelu", |c| pointwise::biased(c, Unary::Gelu)),
    define("com.microsoft.BiasSoftmax", normalization::bias_softmax),
    define("com.microsoft.BiasSplitGelu", pointwise::bias_split_gelu),
    define("com.microsoft.CDist", products::distances),
    define("com.microsoft.CausalConvWithState", variants::causal_conv),
    define("com.microsoft.EmbedLayerNormalization", embedding::embed_layer_normalization),
    define("com.microsoft.ExpandDims", |c| forward(c, "Unsqueeze", 2)).settings(&[1]),
    define("com.microsoft.FastGelu", |c| pointwise::biased(c, Unary::GeluTanh)),
    define("com.microsoft.FusedConv", products::fused_conv),
    define("com.microsoft.FusedGemm", products::fused_gemm),
    define("com.microsoft.FusedMatMul", products::fused_matmul),
    define("com.microsoft.GatedAdd", pointwise::gated_add),
    define("com.microsoft.GatedRMSNorm", normalization::gated),
    define("com.microsoft.GatherND", |c| forward(c, "GatherND", 2)),
    define("com.microsoft.Gelu", |c| forward(c, "Gelu", 1)),
    define("com.microsoft.GemmFastGelu", products::gemm_fast_gelu),
    define("com.microsoft.GroupNorm", |c| normalization::group(c, false)),
    define("com.microsoft.GroupQueryAttention", group_query::attention).settings(&[6]),
    define("com.microsoft.LinearAttention", variants::linear_attention),
    define("com.microsoft.LinearAttentionGate", pointwise::linear_attention_gate),
    define("com.microsoft.MRotaryEmbedding", variants::multimodal_rotary),
    define("com.microsoft.MoE", experts::mixture),
    define("com.microsoft.MultiHeadAttention", attention::multi_head),
    define("com.microsoft.NhwcConv", products::channels_last_conv),
    define("com.microsoft.Pad", variants::pad).settings(&[1]),
    define("com.microsoft.QuickGelu", pointwise::quick_gelu),
    define("com.microsoft.Range", variants::range).settings(&[0, 1, 2]),
    define("com.microsoft.RotaryEmbedding", variants::rotary),
    define("com.microsoft.ScaledSiLU", pointwise::scaled_silu),
    define("com.microsoft.SkipGroupNorm", |c| normalization::group(c, true)),
    define("com.microsoft.SkipLayerNormalization", normalization::skip_layer),
    define("com.microsoft.SkipSimplifiedLayerNormalization", normalization::skip_simplified),
    define("com.microsoft.TransposeMatMul", products::fused_matmul),
    define("com.microsoft.Trilu", variants::trilu),
    define("com.microsoft.UnfoldTensor", variants::unfold),
];

/// These operators mean the same whichever opset a model imports, so they are built on ONNX's as of this one.
const BASE_OPSET: i64 = 23;

/// A node for [`expand`], with one output.
fn node(op_type: &str) -> Node {
    Node::new(op_type, &[], &["output"])
}

/// Spells out another operator's `node` as a part of this one, and returns its first output.
fn expand(c: &mut Call<'_>, node: Node, inputs: &[Option<Value>]) -> Result<Value> {
    let dialect = Dialect { opset: BASE_OPSET, ..c.node.dialect };
    let node = Node { inputs: vec![String::new(); inputs.len()], ..node.named(&c.name) };
    Ok(node.expand(c.program, dialect, inputs)?[0])
}

/// The first `count` inputs.
fn inputs(c: &mut Call<'_>, count: usize) -> Vec<Option<Value>> {
    (0..count).map(|position| c.optional(position)).collect()
}

/// ONNX's operator `op_type`, with no attributes, of the first `count` inputs.
fn forward(c: &mut Call<'_>, op_type: &str, count: usize) -> Result<Value> {
    let inputs = inputs(c, count);
    expand(c, node(op_type), &inputs)
}

/// `node` with those of the attributes `names`, all of type `T`, that the caller's node has.
fn inherit<T: AttributeType + Into<Attribute>>(
    c: &mut Call<'_>,
    mut node: Node,
    names: &[&str],
) -> Result<Node> {
    for name in names {
        if let Some(value) = c.attribute::<T>(name)? {
            node = node.attribute(name, value);
        }
    }
    Ok(node)
}

/// Refuses any but the `default` of an attribute. onnxruntime writes defaults out when it saves a model.
fn only_default<T: AttributeType + PartialEq + Debug>(
    c: &mut Call<'_>,
    name: &str,
    default: T,
) -> Result<()> {
    match c.attribute::<T>(name)? {
        Some(value) if value != default => {
            Err(unsupported!("attribute {name:?} = {value:?} is not supported"))
        }
        _ => Ok(()),
    }
}

/// Refuses the inputs with these `names`, the first of which is at `first`.
fn refuse_inputs(c: &mut Call<'_>, first: usize, names: &[&str]) -> Result<()> {
    match names.iter().zip(first..).find(|&(_, position)| c.optional(position).is_some()) {
        Some((name, _)) => Err(unsupported!("the input {name:?} is not supported")),
        None => Ok(()),
    }
}

/// The length of the last axis of `x`.
fn width(c: &Call<'_>, x: Value) -> Result<usize> {
    c.shape(x).last().copied().ok_or_else(|| invalid!("an input is a scalar"))
}
