//! Finds all that is refused in a file, before anything is imported.

use super::schema::{Graph, Operator};
use crate::error::Result;
use crate::frontend::Refusals;
use crate::frontend::operators::tflite;
use crate::tensor::DType;

pub fn check(graph: &Graph<'_>) -> Result<()> {
    let mut refusals = Refusals::default();
    for operator in &graph.operators {
        refusal(graph, operator).into_iter().for_each(|name| refusals.add_unsupported_operator(name));
    }
    for tensor in graph.used_tensors().map(|tensor| &graph.tensors[tensor]) {
        let describe = || format!("tensor {:?}", tensor.name);
        if tensor.dtype().is_none() {
            refusals.add_unsupported_type(tensor.element_type, describe);
        }
        tensor.refused_kind.into_iter().for_each(|kind| refusals.add_value(&describe(), kind));
    }
    refusals.check()
}

/// What to call the operator if it is not supported, or not for its types. A type that no operator takes is listed apart.
fn refusal(graph: &Graph<'_>, operator: &Operator) -> Option<String> {
    let name = operator.name.as_str();
    if name != "SHAPE" && tflite::find(&tflite::op_type(name)).is_none() {
        return Some(name.to_owned());
    }
    let dtype = graph.input_of(operator, 0)?.dtype()?;
    if !takes(name, dtype) {
        return Some(format!("{name} of {dtype}"));
    }
    let weights = graph.input_of(operator, 1).filter(|_| tflite::has_weights(name))?.dtype()?;
    (weights != dtype).then(|| format!("{name} of {dtype} with {weights} weights"))
}

fn takes(operator: &str, dtype: DType) -> bool {
    match operator {
        "CONCATENATION" | "EXPAND_DIMS" | "PACK" | "PAD" | "PADV2" | "RESHAPE" | "SHAPE" | "SQUEEZE" => true,
        "STRIDED_SLICE" | "TRANSPOSE" => true,
        "ADD" | "MUL" | "SUB" => dtype != DType::U8,
        "QUANTIZE" => matches!(dtype, DType::F32 | DType::I8 | DType::U8),
        "DEQUANTIZE" => matches!(dtype, DType::I8 | DType::U8),
        _ => matches!(dtype, DType::F32 | DType::I8),
    }
}
