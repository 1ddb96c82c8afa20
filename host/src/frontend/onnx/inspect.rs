//! Lists what an ONNX file holds, whether or not it can be run.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::{import, parts, proto};
use crate::error::{ErrorKind, Result};
use crate::frontend::custom::qualified;
use crate::frontend::parameters::{Verdict, default_verdicts};
use crate::frontend::{Model, Refusals};
use crate::tensor::ElementType;

/// What `anabranch inspect` prints.
#[derive(Debug, Default, Serialize)]
pub struct Inspection {
    /// The program that wrote the file, and its version.
    pub producer: String,
    /// The version of ONNX's own operator set.
    pub opset: Option<i64>,
    /// What a run must be given.
    pub inputs: Vec<ValueSummary>,
    /// What it gives.
    pub outputs: Vec<ValueSummary>,
    /// How many nodes have each operator, those of subgraphs and functions included.
    pub operators: BTreeMap<String, usize>,
    /// The weights as training names them.
    pub weights: Vec<WeightSummary>,
    /// How many numbers train by default.
    pub parameters: u64,
    /// The operators, element types, inputs and outputs that are refused, or else why the model does not load.
    pub unsupported: Vec<String>,
}

/// A value as the file declares it.
#[derive(Debug, Serialize)]
pub struct ValueSummary {
    /// Its name.
    pub name: String,
    /// NumPy's name for its elements' type.
    pub dtype: String,
    /// Each length is a number, a symbol or null.
    pub shape: Option<Vec<Value>>,
}

/// A weight, and whether it trains by default.
#[derive(Debug, Serialize)]
pub struct WeightSummary {
    /// Its name, type and shape.
    #[serde(flatten)]
    pub value: ValueSummary,
    /// PyTorch's names for it, where they are not its own.
    pub aliases: Vec<String>,
    /// `None` if the file does not tell.
    pub trains: Option<bool>,
    /// The same in words.
    pub reason: String,
}

impl Inspection {
    /// Only a file that is malformed is an error.
    pub fn of(path: &Path) -> Result<Self> {
        import::read(path, |file, external| {
            let graph = file.graph.as_ref().ok_or_else(|| parts::malformed("it has no graph"))?;
            let mut inspection = Self {
                producer: format!("{} {}", file.producer_name(), file.producer_version()).trim().to_owned(),
                opset: file.opset(),
                inputs: graph.inputs().map(declared).collect(),
                outputs: graph.output.iter().map(declared).collect(),
                ..Self::default()
            };
            inspection.walk(&file, graph);
            match import::import(file, external, &[]) {
                Ok(model) => inspection.judge_weights(&model.restored()),
                Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
                Err(error) => {
                    inspection.unsupported =
                        error.payload().map_or_else(|| vec![error.to_string()], Refusals::list);
                }
            }
            Ok(inspection)
        })
    }

    /// Counts the operators and lists the stored weights, in every graph and function.
    fn walk(&mut self, file: &proto::Model, graph: &proto::Graph) {
        self.add(&graph.node, &graph.initializer);
        file.functions.iter().for_each(|function| self.add(&function.node, &[]));
    }

    fn add(&mut self, nodes: &[proto::Node], weights: &[proto::Tensor]) {
        self.weights.extend(weights.iter().map(|weight| WeightSummary {
            value: ValueSummary {
                name: weight.name().to_owned(),
                dtype: type_name(weight.data_type()),
                shape: Some(weight.dims.iter().map(|&len| len.into()).collect()),
            },
            aliases: Vec::new(),
            trains: Some(false),
            reason: "is in a model that cannot be run".to_owned(),
        }));
        for node in nodes {
            *self.operators.entry(qualified(node.domain(), node.op_type())).or_default() += 1;
            let graphs = node.attribute.iter().flat_map(proto::Attribute::subgraphs);
            graphs.for_each(|graph| self.add(&graph.node, &graph.initializer));
        }
    }

    /// Replaces the stored weights by those of a restored model.
    fn judge_weights(&mut self, model: &Model) {
        let verdicts = default_verdicts(model, model.first_float_output().unwrap_or_default());
        self.weights.clear();
        for (position, (name, verdict)) in verdicts.into_iter().enumerate() {
            // The parameters that the file has lost come last.
            let ty = model.weights.get(position).map(|(_, tensor)| tensor.ty());
            self.parameters += ty.filter(|_| verdict == Verdict::Trains).map_or(0, |ty| ty.elements() as u64);
            let role = model.provenance.annotations.roles.get(name);
            self.weights.push(WeightSummary {
                value: ValueSummary {
                    name: name.to_owned(),
                    dtype: ty.map_or("unknown".to_owned(), |ty| ty.dtype().to_string()),
                    shape: ty.map(|ty| ty.shape().iter().map(|&len| len.into()).collect()),
                },
                aliases: role.map_or(Vec::new(), |role| role.aliases.clone()),
                trains: (!matches!(verdict, Verdict::Unsettled(_))).then_some(verdict == Verdict::Trains),
                reason: verdict.to_string(),
            });
        }
    }
}

fn type_name(code: i32) -> String {
    ElementType::from_onnx(code.into()).map_or("unknown", |element| element.name).to_owned()
}

fn declared(value: &proto::ValueInfo) -> ValueSummary {
    let length =
        |dim: &proto::Dimension| dim.dim_value.map_or_else(|| dim.dim_param.clone().into(), Value::from);
    let ty = value.tensor_type();
    ValueSummary {
        name: value.name().to_owned(),
        dtype: type_name(ty.map_or(0, |ty| ty.elem_type())),
        shape: ty.and_then(|ty| ty.shape.as_ref()).map(|shape| shape.dim.iter().map(length).collect()),
    }
}
