//! Lists what an ONNX file holds, whether or not it can be run.

use serde_json::Value;

use super::{ExternalDataDir, import, parts, proto};
use crate::error::Result;
use crate::frontend::Model;
use crate::frontend::custom::qualified;
use crate::frontend::inspection::{Inspection, ValueSummary, WeightSummary};
use crate::frontend::parameters::{Verdict, default_verdicts};
use crate::tensor::ElementType;

pub(crate) fn inspect(file: proto::Model, external: &mut ExternalDataDir<'_>) -> Result<Inspection> {
    let graph = file.graph.as_ref().ok_or_else(|| parts::malformed("it has no graph"))?;
    let mut inspection = Inspection {
        format: "ONNX",
        producer: format!("{} {}", file.producer_name(), file.producer_version()).trim().to_owned(),
        opset: file.opset(),
        inputs: graph.inputs().map(declared).collect(),
        outputs: graph.output.iter().map(declared).collect(),
        ..Inspection::default()
    };
    inspection.walk(&file, graph);
    match import::import(file, external, &[]) {
        Ok(model) => inspection.judge_weights(&model.restored()),
        Err(error) => inspection.add_refusals(error)?,
    }
    Ok(inspection)
}

impl Inspection {
    /// Counts the operators and lists the stored weights, in every graph and function.
    fn walk(&mut self, file: &proto::Model, graph: &proto::Graph) {
        self.add(&graph.node, &graph.initializer);
        file.functions.iter().for_each(|function| self.add(&function.node, &[]));
    }

    fn add(&mut self, nodes: &[proto::Node], weights: &[proto::Tensor]) {
        for weight in weights {
            let value = ValueSummary {
                name: weight.name().to_owned(),
                dtype: type_name(weight.data_type()),
                shape: Some(weight.dims.iter().map(|&len| len.into()).collect()),
                ..ValueSummary::default()
            };
            self.weights.push(WeightSummary::frozen(value, "is in a model that cannot be run"));
        }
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
                    ..ValueSummary::default()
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
        ..ValueSummary::default()
    }
}
