//! Reads ONNX files.

use std::collections::HashSet;
use std::io::{Cursor, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use prost::Message;

use super::external::ExternalDataDir;
use super::stream::Stream;
use super::{casts, metadata, parts, proto, tensor};
use crate::error::{Context, Error, Result, unsupported};
use crate::frontend::custom::{is_default_domain, qualified};
use crate::frontend::operators::{Attribute, Dialect, OPSETS};
use crate::frontend::{CustomOperator, Dim, Kind, Model, ModelBuilder, ModelInput, Node, check_operators};
use crate::tensor::{DType, Tensor};
use crate::{files, limits};

impl Model {
    /// Reads an ONNX file. External data must lie in the file's folder or below it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &[])
    }

    /// As [`load`](Self::load), for a model that uses operators of one's own.
    pub fn load_with(path: impl AsRef<Path>, operators: &[CustomOperator]) -> Result<Self> {
        read(path.as_ref(), |model, external| import(model, external, operators))
    }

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

/// Decodes the file, and passes it to `take` with the folder of its external data.
pub(super) fn read<T>(
    path: &Path,
    take: impl FnOnce(proto::Model, &mut ExternalDataDir<'_>) -> Result<T>,
) -> Result<T> {
    files::open(path, limits::ONNX, |file, len| {
        take(decode(file, len as usize)?, &mut ExternalDataDir::of(path))
    })
}

/// Reads the file twice: to count its parts, skipping their contents, and then to decode them.
fn decode(mut file: impl Read + Seek, len: usize) -> Result<proto::Model> {
    let mut stream = Stream::new(&mut file, len);
    let checked = parts::count(&mut stream, parts::MODEL, &mut 0);
    stream.finish().and(checked)?;
    file.rewind()?;
    let mut stream = Stream::new(file, len);
    let model = proto::Model::decode(&mut stream);
    stream.finish()?;
    model.map_err(parts::malformed)
}

pub(super) fn import(
    mut model: proto::Model,
    external: &mut ExternalDataDir<'_>,
    operators: &[CustomOperator],
) -> Result<Model> {
    let mut graph = model.graph.take().ok_or_else(|| parts::malformed("it has no graph"))?;
    let opset = model.opset();
    // This goes first, since it tells more than an error about one such operator's weights or attributes.
    let op_types: Vec<_> = graph.node.iter().map(|node| qualified(node.domain(), node.op_type())).collect();
    check_operators(opset.unwrap_or(*OPSETS.end()), op_types.iter().map(String::as_str), operators)?;
    let opset = opset.or((!model.opset_import.is_empty() && !operators.is_empty()).then_some(*OPSETS.end()));
    let opset = opset.ok_or_else(|| parts::malformed("it names no opset"))?;
    if !graph.sparse_initializer.is_empty() {
        return Err(unsupported!("sparse weights are not supported"));
    }

    let integers = casts::convert_constants(&mut graph, external)?;
    let mut description = metadata::description(&model, &graph);
    let provenance = metadata::provenance(&model, &graph)?;

    let mut builder =
        ModelBuilder::in_dialect(Dialect { opset, is_from_pytorch: metadata::is_from_pytorch(&model) });
    for input in graph.inputs() {
        builder =
            builder.declared_input(import_input(input).context(|| format!("input {:?}", input.name()))?);
    }
    for weight in &graph.initializer {
        let tensor = tensor::import(weight, external).context(|| format!("weight {:?}", weight.name()))?;
        builder = builder.weight(weight.name(), tensor);
    }
    for (node, op_type) in graph.node.into_iter().zip(op_types) {
        let named = Node::new("", &[], &[]).named(node.name());
        let mut imported = Node { op_type, inputs: node.input, outputs: node.output, ..named };
        for attribute in &node.attribute {
            let subject = || format!("{}: attribute {:?}", imported.describe(), attribute.name());
            let value = import_attribute(attribute, external).context(subject)?;
            imported.attributes.push((attribute.name().to_owned(), value));
        }
        builder = builder.node(imported);
    }
    for output in &graph.output {
        let code = output.tensor_type().map(|ty| ty.elem_type()).filter(|&code| code != 0);
        let dtype = code
            .map(|code| DType::from_onnx(code.into()))
            .transpose()
            .context(|| format!("output {:?}", output.name()))?;
        builder = builder.declared_output(output.name(), dtype);
    }
    description.data_files = external.files();
    let model = operators.iter().cloned().fold(builder, ModelBuilder::operator).build()?;
    let mut model = Model { provenance, description: Arc::new(description), ..model };
    integers.iter().for_each(|name| model.annotations_mut().set_kind(name, Kind::Buffer));
    Ok(model)
}

impl proto::Model {
    /// The version of ONNX's own operator set.
    pub(super) fn opset(&self) -> Option<i64> {
        self.opset_import.iter().find(|opset| is_default_domain(opset.domain())).map(proto::Opset::version)
    }
}

impl proto::Graph {
    /// What a run must be given. Older files also list their weights as inputs.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &proto::ValueInfo> {
        let weights: HashSet<_> = self.initializer.iter().map(proto::Tensor::name).collect();
        self.input.iter().filter(move |input| !weights.contains(input.name()))
    }
}

impl proto::ValueInfo {
    pub(super) fn tensor_type(&self) -> Option<&proto::TensorType> {
        self.r#type.as_ref()?.tensor_type.as_ref()
    }
}

fn import_input(input: &proto::ValueInfo) -> Result<ModelInput> {
    let ty = input
        .tensor_type()
        .ok_or_else(|| unsupported!("only tensors are supported, not sequences, maps or optionals"))?;
    let dim =
        |(axis, dim): (usize, &proto::Dimension)| match (dim.dim_value.map(usize::try_from), dim.dim_param())
        {
            (Some(Ok(len)), _) => Dim::Fixed(len),
            (_, "" | "?") => Dim::Symbol(format!("{}.{axis}", input.name())),
            (_, name) => Dim::Symbol(name.to_owned()),
        };
    let dims = ty.shape.as_ref().map(|shape| shape.dim.iter().enumerate().map(dim).collect());
    Ok(ModelInput { name: input.name().to_owned(), dtype: DType::from_onnx(ty.elem_type().into())?, dims })
}

fn import_attribute(attribute: &proto::Attribute, external: &mut ExternalDataDir<'_>) -> Result<Attribute> {
    Ok(match (attribute.r#type(), &attribute.t) {
        (1, _) => attribute.f().into(),
        (2, _) => attribute.i().into(),
        (3, _) => String::from_utf8_lossy(attribute.s()).into_owned().into(),
        (4, Some(tensor)) => tensor::import(tensor, external)?.into(),
        (6, _) => attribute.floats.clone().into(),
        (7, _) => attribute.ints.clone().into(),
        _ => {
            return Err(unsupported!(
                "only numbers, lists of numbers, strings and dense tensors are supported"
            ));
        }
    })
}
