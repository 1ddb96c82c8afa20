//! What an accelerator lacks in the segments and branches that get no plan until they run. There only a model's nodes tell.

use std::collections::{HashMap, HashSet};

use super::{Lacks, UNNAMED_OPERATOR};
use crate::error::{Error, Result};
use crate::frontend::operators::Attribute;
use crate::frontend::{Model, Node, nested_nodes};
use crate::targets::{Target, cuda};
use crate::tensor::DType;

/// The operators that need a primitive that only the CPU has, whatever their domain. So do those of [quantisation](is_quantized).
#[rustfmt::skip]
const CPU_ONLY: &[&str] = &[
    "Bernoulli", "BitCast", "Compress", "CropAndResize", "DeformConv", "Det", "GRU", "GridSample", "Inverse", "LSTM", "MaxRoiPool",
    "Multinomial", "NonMaxSuppression", "NonZero", "RNN", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike", "RoiAlign", "TopK", "Unique",
];

/// The further ones that Ascend lacks in every form.
#[rustfmt::skip]
const NOT_ON_ASCEND: &[&str] = &[
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Ceil", "ConvTranspose",
    "Cos", "Cosh", "CumProd", "CumSum", "Floor", "Mod", "ReduceProd", "Round", "Scatter", "ScatterElements", "ScatterND", "Sin",
    "Sinh", "Tan",
];

impl Target {
    /// Takes the outcome of compiling a model that is cut into segments. Fails if the target lacks anything for any of them,
    /// with one error that includes what compiling found.
    pub fn check_model<T>(&self, model: &Model, compiled: Result<T>) -> Result<T> {
        let (device, further) = match self {
            Self::Cuda(_) => (cuda::NAME, &[][..]),
            Self::Acl(target) => (target.name.as_str(), NOT_ON_ASCEND),
            Self::Cpu(_) | Self::Reference => return compiled,
        };
        let mut lacks = match compiled.as_ref().map_err(Error::payload::<Lacks>) {
            Ok(_) => Lacks::new(device),
            Err(Some(found)) => found.clone(),
            Err(None) => return compiled,
        };
        let listed: HashSet<_> = lacks.nodes.values().flatten().cloned().collect();
        let mut model = model.clone();
        model.prune();
        model.inputs.iter().for_each(|input| lacks.add_type(input.dtype(), input.name()));
        for node in
            running_nodes(&model).filter(|node| node.custom.is_none() && !listed.contains(node.label()))
        {
            let name = node.op_type.rsplit('.').next().unwrap_or_default();
            if CPU_ONLY.contains(&name) || is_quantized(name) || further.contains(&name) {
                lacks.add(&node.op_type, node.label());
            }
            if let ("Cast", Some(&Attribute::Int(to))) = (name, node.attribute_named("to")) {
                lacks.add_type(DType::from_onnx(to)?, node.label());
            }
        }
        lacks.check().and(compiled)
    }
}

fn is_quantized(name: &str) -> bool {
    name.starts_with('Q') && name != "QuickGelu"
        || ["uantize", "Integer", "NBits", "Bnb4"].iter().any(|part| name.contains(part))
}

/// The nodes, at any depth, that depend on more than weights and shapes. The others are folded.
fn running_nodes(model: &Model) -> impl Iterator<Item = &Node> {
    let mut data: HashSet<_> = model.inputs.iter().map(|input| input.name()).collect();
    nested_nodes(&model.nodes).filter(move |node| {
        data.extend(node.subgraphs().flat_map(|subgraph| &subgraph.inputs).map(|input| input.name.as_str()));
        let reads_data = node.input_names().any(|name| data.contains(name))
            && !matches!(&node.op_type[..], "Shape" | "Size");
        let runs = reads_data || node.is_random() || node.op_type == "Loop";
        data.extend(node.output_names().filter(|_| runs));
        runs
    })
}

/// If the error lists what an accelerator lacks for `model`, makes it name each operator.
pub(crate) fn name_operators(error: Error, model: &Model) -> Error {
    let Some(found) = error.payload::<Lacks>() else { return error };
    let op_types: HashMap<_, _> =
        nested_nodes(&model.nodes).map(|node| (node.label(), node.op_type.as_str())).collect();
    let mut named = Lacks::new(&found.device);
    for (lack, nodes) in &found.nodes {
        for node in nodes {
            let op_type = op_types.get(&**node).filter(|_| lack == UNNAMED_OPERATOR);
            named.add(op_type.unwrap_or(&lack.as_str()), node.clone());
        }
    }
    named.into_error()
}
