//! What each version of ONNX's operator set allows in a file.

use std::ops::RangeInclusive;

use crate::error::{Result, ensure};
use crate::frontend::Node;

/// The version of the file format that came with `opset`. Before 4, every weight had to be an input too.
pub(super) fn ir_version(opset: i64) -> i64 {
    match opset {
        ..=9 => 4,
        10 => 5,
        11 => 6,
        12..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23 => 11,
        24 => 12,
        25.. => 13,
    }
}

/// Anabranch runs an operator at any opset, where other tools insist on one that has it.
pub(super) fn check_is_defined(node: &Node, opset: i64) -> Result<()> {
    let (first, last) = opsets_with(&node.op_type).into_inner();
    ensure!(opset >= first, "ONNX has this operator from opset {first}, and the model uses {opset}");
    ensure!(opset <= last, "ONNX has this operator up to opset {last}, and the model uses {opset}");
    Ok(())
}

fn opsets_with(op_type: &str) -> RangeInclusive<i64> {
    let first = match op_type {
        "Affine" | "Crop" | "DynamicSlice" | "ImageScaler" | "ParametricSoftplus" => return 1..=9,
        "Scale" | "ScaledTanh" | "Upsample" => return 1..=9,
        "Scatter" => return 9..=10,
        "Acos" | "Asin" | "Atan" | "Cos" | "Multinomial" | "Sin" | "Tan" => 7,
        "Expand" | "Scan" => 8,
        "Acosh" | "Asinh" | "Atanh" | "Compress" | "ConstantOfShape" | "Cosh" | "Erf" | "EyeLike" => 9,
        "IsNaN" | "MaxUnpool" | "MeanVarianceNormalization" | "NonZero" | "OneHot" | "Shrink" => 9,
        "Sign" | "Sinh" | "TfIdfVectorizer" | "Where" => 9,
        "ConvInteger" | "DequantizeLinear" | "IsInf" | "MatMulInteger" | "Mod" | "NonMaxSuppression" => 10,
        "QLinearConv" | "QLinearMatMul" | "QuantizeLinear" | "Resize" | "ReverseSequence" => 10,
        "RoiAlign" | "ThresholdedRelu" => 10,
        "BitShift" | "ConcatFromSequence" | "CumSum" | "Det" | "DynamicQuantizeLinear" => 11,
        "GatherElements" | "GatherND" | "Range" | "Round" | "ScatterElements" | "ScatterND" => 11,
        "SequenceAt" | "SequenceConstruct" | "SequenceEmpty" | "SequenceErase" | "SequenceInsert" => 11,
        "SequenceLength" | "SplitToSequence" | "Unique" => 11,
        "Celu" | "Einsum" | "GreaterOrEqual" | "LessOrEqual" | "NegativeLogLikelihoodLoss" => 12,
        "SoftmaxCrossEntropyLoss" => 12,
        "HardSwish" | "Trilu" => 14,
        "Bernoulli" | "CastLike" | "Optional" | "OptionalGetElement" | "OptionalHasElement" => 15,
        "GridSample" => 16,
        "BlackmanWindow" | "DFT" | "HammingWindow" | "HannWindow" | "LayerNormalization" => 17,
        "MelWeightMatrix" | "STFT" | "SequenceMap" => 17,
        "BitwiseAnd" | "BitwiseNot" | "BitwiseOr" | "BitwiseXor" | "CenterCropPad" | "Col2Im" => 18,
        "Mish" => 18,
        "DeformConv" => 19,
        "AffineGrid" | "Gelu" => 20,
        "Attention" | "RMSNormalization" | "RotaryEmbedding" => 23,
        "Swish" | "TensorScatter" => 24,
        "BitCast" | "CumProd" => 26,
        "CausalConvWithState" | "LinearAttention" => 27,
        "SwiGLU" => 28,
        // The form of opset 18 was withdrawn.
        "GroupNormalization" => 21,
        _ => 1,
    };
    first..=i64::MAX
}
