//! Reads ONNX files.

use std::collections::HashSet;
use std::io::{Cursor, Read, Seek};
use std::sync::Arc;

use prost::Message;

use super::external::ExternalDataDir;
use super::functions::{self, Called};
use super::nodes::NodeReader;
use super::stream::Stream;
use super::{metadata, parts, proto, survey, tensor, value_types};
use crate::error::{Context, Error, Result, invalid};
use crate::frontend::custom::is_default_domain;
use crate::frontend::operators::OPSETS;
use crate::frontend::{CustomOperator, Dim, Model, ModelBuilder, ModelInput, ValueType};
use crate::limits;
use crate::tensor::Tensor;

impl Model {
    /// Reads an ONNX model that has no external data.
    pub fn from_onnx(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::from_onnx_with(bytes, &[])
    }

    /// As [`from_onnx`](Self::from_onnx), for a model that uses operators of one's own.
    pub fn from_onnx_with(bytes: impl Into<Vec<u8>>, operators: &[CustomOperator]) -> Result<Self> {
        let bytes = bytes.into();
        let len = bytes.len();
        limits::ONNX.check(len as u64)?;
        import(decode(Cursor::new(bytes), len)?, &mut ExternalDataDir::default(), operators)
    }
}

impl Tensor {
    /// Reads a serialised `TensorProto`: the `.pb` files of ONNX's test data and model zoo.
    pub fn from_onnx(bytes: &[u8]) -> Result<Self> {
        let tensor = proto::Tensor::decode(bytes)
            .map_err(|cause| Error::malformed("not an ONNX tensor, or a truncated one", cause))?;
        tensor::import(&tensor, &mut ExternalDataDir::default())
    }
}

/// Reads the file twice: to count its parts, skipping their contents, and then to decode them.
pub(crate) fn decode(mut file: impl Read + Seek, len: usize) -> Result<proto::Model> {
    let mut stream = Stream::new(&mut file, len);
    let checked = parts::check(&mut stream);
    stream.finish().and(checked)?;
    file.rewind()?;
    let mut stream = Stream::new(file, len);
    let model = proto::Model::decode(&mut stream);
    stream.finish()?;
    model.map_err(parts::malformed)
}

pub(crate) fn import(
    mut model: proto::Model,
    external: &mut ExternalDataDir<'_>,
    operators: &[CustomOperator],
) -> Result<Model> {
    let graph = model.graph.take().ok_or_else(|| parts::malformed("it has no graph"))?;
    let called = functions::called(&graph, std::mem::take(&mut model.functions), operators)?;
    // This goes first, since it tells more than an error about one weight or attribute.
    survey::check(&graph, &called, operators)?;
    let opset = model.opset().or_else(|| implied_opset(&model, &called));
    let opset = opset.ok_or_else(|| parts::malformed("it names no opset"))?;
    let mut description = metadata::description(&model, &graph);
    let provenance = metadata::provenance(&model, &graph)?;

    let mut builder = ModelBuilder::in_dialect(metadata::dialect(&model, opset), provenance);
    for input in graph.inputs() {
        builder =
            builder.declared_input(import_input(input).context(|| format!("input {:?}", input.name()))?);
    }
    let mut reader = NodeReader::new(external, called.keys().cloned().collect());
    for (name, tensor) in reader.weights(&graph)? {
        builder = builder.weight(&name, tensor);
    }
    builder = reader.nodes(graph.node)?.into_iter().fold(builder, ModelBuilder::node);
    builder = builder.functions(functions::import(called, &mut reader)?);
    for output in &graph.output {
        let ty =
            value_types::import(output.r#type.as_ref()).context(|| format!("output {:?}", output.name()))?;
        builder = builder.declared_output(output.name(), ty.dtype);
    }
    description.data_files = external.files();
    let model = operators.iter().cloned().fold(builder, ModelBuilder::operator).build()?;
    Ok(Model { description: Arc::new(description), ..model })
}

/// For a model that imports no version of ONNX's own operator set. One that does has its functions follow that,
/// since ONNX requires them to agree with it.
fn implied_opset(model: &proto::Model, functions: &Called) -> Option<i64> {
    if model.opset_import.is_empty() {
        // Opsets came with version 3 of the format.
        return matches!(model.ir_version, Some(1 | 2)).then_some(1);
    }
    let imported = functions.values().filter_map(|function| default_opset(&function.opset_import));
    imported.max().or(Some(*OPSETS.end()))
}

fn default_opset(imports: &[proto::Opset]) -> Option<i64> {
    imports.iter().find(|opset| is_default_domain(opset.domain())).map(proto::Opset::version)
}

impl proto::Model {
    /// The version of ONNX's own operator set.
    pub(super) fn opset(&self) -> Option<i64> {
        default_opset(&self.opset_import)
    }
}

impl proto::Graph {
    /// Of a sparse weight, this is the list of its values, which has its name and its element type.
    pub(super) fn weights(&self) -> impl Iterator<Item = &proto::Tensor> {
        self.initializer.iter().chain(self.sparse_initializer.iter().map(|sparse| &sparse.values))
    }

    /// What a run must be given. Older files also list their weights as inputs.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &proto::ValueInfo> {
        let weights: HashSet<_> = self.weights().map(proto::Tensor::name).collect();
        self.input.iter().filter(move |input| !weights.contains(input.name()))
    }
}

impl proto::ValueInfo {
    pub(super) fn tensor_type(&self) -> Option<&proto::TensorType> {
        self.r#type.as_ref()?.tensor_type.as_ref()
    }
}

fn import_input(input: &proto::ValueInfo) -> Result<ModelInput> {
    let ValueType { dtype, mut dims, .. } = value_types::import(input.r#type.as_ref())?;
    for (axis, dim) in dims.iter_mut().flatten().enumerate().filter(|(_, dim)| **dim == Dim::from("")) {
        *dim = Dim::Symbol(format!("{}.{axis}", input.name()));
    }
    let dtype = dtype.ok_or_else(|| invalid!("it has no element type"))?;
    Ok(ModelInput { name: input.name().to_owned(), dtype, dims })
}
