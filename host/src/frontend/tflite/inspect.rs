//! Lists what a TFLite file holds, whether or not it can be run.

use super::flatbuffer::FlatBuffer;
use super::import::import;
use super::schema::Graph;
use crate::error::Result;
use crate::frontend::inspection::{Inspection, ValueSummary, WeightSummary};

pub fn inspect(bytes: &[u8]) -> Result<Inspection> {
    let file = FlatBuffer::new(bytes);
    let graph = Graph::read(&file)?;
    let summary = |&tensor: &usize| {
        let tensor = &graph.tensors[tensor];
        file.charge(tensor.name.len() + (tensor.shape.len() + 4) * size_of::<serde_json::Value>())?;
        let shape = tensor.shape.iter().map(|&len| len.into()).collect();
        Ok(ValueSummary {
            name: tensor.name.clone(),
            dtype: tensor.element_type.to_owned(),
            shape: Some(shape),
            scale: tensor.affine().map(|affine| affine.scale),
            zero_point: tensor.affine().map(|affine| affine.zero_point),
        })
    };
    let mut inspection = Inspection {
        format: "TFLite",
        producer: graph.description.clone(),
        inputs: graph.inputs.iter().map(summary).collect::<Result<_>>()?,
        outputs: graph.outputs.iter().map(summary).collect::<Result<_>>()?,
        ..Inspection::default()
    };
    for operator in &graph.operators {
        *inspection.operators.entry(operator.name.clone()).or_default() += 1;
    }
    for tensor in graph.used_tensors().filter(|&tensor| !graph.tensors[tensor].data.is_empty()) {
        inspection
            .weights
            .push(WeightSummary::frozen(summary(&tensor)?, "is in a TFLite model, which does not train"));
    }
    if let Err(error) = import(&file, &graph) {
        inspection.add_refusals(error)?;
    }
    Ok(inspection)
}
