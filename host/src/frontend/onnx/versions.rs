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
        "Upsample" => return 7..=9,
        "Expand" => 8,
        "ConstantOfShape" | "Erf" | "IsNaN" | "Sign" | "Where" => 9,
        "IsInf" | "Mod" | "Resize" => 10,
        "CumSum" | "GatherElements" | "GatherND" | "Range" | "Round" | "ScatterElements" | "ScatterND" => 11,
        "Einsum" | "GreaterOrEqual" | "LessOrEqual" => 12,
        "HardSwish" | "Trilu" => 14,
        "CastLike" => 15,
        "LayerNormalization" => 17,
        "Mish" => 18,
        "Gelu" => 20,
        // The form of opset 18 was withdrawn.
        "GroupNormalization" => 21,
        "RMSNormalization" => 23,
        _ => 1,
    };
    first..=i64::MAX
}
