//! What a file says beside its graph: its description, and what its exporter knew of the weights.

use std::sync::Arc;

use super::proto;
use crate::error::{Result, invalid};
use crate::frontend::operators::Dialect;
use crate::frontend::{Annotations, Description, Doubt, ExportedProgram, Kind, Model, Provenance};

const PYTORCH: &str = "pytorch";
/// The producer of the files whose expected values come from ONNX's reference implementation.
const ONNX_REFERENCE: &str = "backend-test";

/// The keys of Anabranch's own entries: the producer whose conventions an exported model follows, and its [`Annotations`].
const FIRST_PRODUCER: &str = "anabranch.first_producer";
const TRAINING: &str = "anabranch.training";

/// The keys of PyTorch's entries.
const SIGNATURE: &str = "pkg.torch.export.ExportedProgram.graph_signature";
const FOLDED_FROM: &str = "pkg.onnxscript.optimizer.folded_from";
const FX_NODE: &str = "pkg.torch.onnx.fx_node";
const NAME_SCOPES: &str = "pkg.torch.onnx.name_scopes";

fn find<'a>(entries: &'a [proto::Entry], key: &str) -> Option<&'a str> {
    entries.iter().find(|entry| entry.key() == key).map(proto::Entry::value)
}

pub(super) fn dialect(model: &proto::Model, opset: i64) -> Dialect {
    let producer = find(&model.metadata_props, FIRST_PRODUCER).unwrap_or(model.producer_name());
    Dialect {
        opset,
        is_from_pytorch: producer == PYTORCH,
        has_exporter: !["", ONNX_REFERENCE, env!("CARGO_PKG_NAME")].contains(&producer),
    }
}

pub(super) fn description(model: &proto::Model, graph: &proto::Graph) -> Description {
    let properties =
        model.metadata_props.iter().filter(|entry| ![FIRST_PRODUCER, TRAINING].contains(&entry.key()));
    let rank = |output: &proto::ValueInfo| {
        Some((output.name().to_owned(), output.tensor_type()?.shape.as_ref()?.dim.len()))
    };
    Description {
        properties: properties.map(|entry| (entry.key().to_owned(), entry.value().to_owned())).collect(),
        domain: model.domain.clone(),
        version: model.model_version,
        doc_string: model.doc_string.clone(),
        graph_name: graph.name.clone().filter(|name| !name.is_empty()),
        graph_doc_string: graph.doc_string.clone(),
        output_ranks: graph.output.iter().filter_map(rank).collect(),
        ..Description::default()
    }
}

pub(super) fn provenance(model: &proto::Model, graph: &proto::Graph) -> Result<Provenance> {
    let annotations =
        find(&model.metadata_props, TRAINING).map(serde_json::from_str::<Annotations>).transpose();
    let annotations =
        annotations.map_err(|cause| invalid!("its metadata entry {TRAINING:?} is damaged ({cause})"))?;
    Ok(Provenance {
        is_from_file: true,
        exported: exported_program(graph).filter(ExportedProgram::is_readable).map(Arc::new),
        annotations: Arc::new(annotations.unwrap_or_default()),
        is_restored: false,
    })
}

fn exported_program(graph: &proto::Graph) -> Option<ExportedProgram> {
    let folded_from = |value: &proto::ValueMetadata| {
        Some((value.name().to_owned(), find(&value.metadata_props, FOLDED_FROM)?.to_owned()))
    };
    let call = |node: &proto::Node| {
        let [call, scopes] = [FX_NODE, NAME_SCOPES].map(|key| find(&node.metadata_props, key));
        Some((node.output.first()?.clone(), [call?.to_owned(), scopes.unwrap_or_default().to_owned()]))
    };
    Some(ExportedProgram {
        signature: find(&graph.metadata_props, SIGNATURE)?.to_owned(),
        folded_from: graph.value_info.iter().filter_map(folded_from).collect(),
        calls: graph.node.iter().filter_map(call).collect(),
    })
}

/// The `metadata_props` of an export.
pub(super) fn entries(model: &Model) -> Vec<proto::Entry> {
    let mut entries = model.description.properties.clone();
    if model.dialect.has_exporter {
        let producer = if model.dialect.is_from_pytorch { PYTORCH } else { "other" };
        entries.push((FIRST_PRODUCER.into(), producer.into()));
    }
    let weights: std::collections::HashSet<_> = model.weights.iter().map(|(name, _)| name).collect();
    let mut annotations = Annotations::clone(&model.provenance.annotations);
    annotations
        .roles
        .retain(|name, role| weights.contains(name) || role.kind == Kind::Unsettled(Doubt::Dropped));
    if annotations != Annotations::default() {
        entries.push((TRAINING.into(), serde_json::to_string(&annotations).expect("its keys are strings")));
    }
    entries.into_iter().map(|(key, value)| proto::Entry { key: Some(key), value: Some(value) }).collect()
}
