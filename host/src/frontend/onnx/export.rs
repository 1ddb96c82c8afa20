//! Writes ONNX files.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::io::Write;
use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;

use super::facts::{Facts, Lengths};
use super::{metadata, proto, versions};
use crate::error::{Context, Result, ensure, invalid, unsupported};
use crate::frontend::operators::Attribute;
use crate::frontend::{Dim, Model, ModelInput, Node};
use crate::tensor::{DType, Tensor};
use crate::{files, limits};

/// Lengths to give the symbols, to find the element type of an output whose rank is not certain.
const EXAMPLE_LENGTHS: [usize; 4] = [2, 32, 224, 1];

impl Model {
    /// The model as it stands, as the bytes of an ONNX file, which holds less than 2 GiB.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        self.check_exportable()?;
        // The exporter's own metadata is not written, so what it tells is.
        let restored = self.provenance.exported.is_some().then(|| self.restored());
        let source = restored.as_ref().unwrap_or(self);
        let (opset, description) = (self.dialect.opset, &self.description);
        let model = proto::Model {
            ir_version: Some(versions::ir_version(opset)),
            producer_name: Some(env!("CARGO_PKG_NAME").into()),
            producer_version: Some(env!("CARGO_PKG_VERSION").into()),
            domain: description.domain.clone(),
            model_version: description.version,
            doc_string: description.doc_string.clone(),
            graph: Some(export_graph(source)?),
            opset_import: vec![proto::Opset { domain: Some(String::new()), version: Some(opset) }],
            metadata_props: metadata::entries(source),
            functions: Vec::new(),
        };
        limits::ONNX.check(model.encoded_len() as u64).context(|| "the model")?;
        Ok(model.encode_to_vec())
    }

    /// Replaces the file with [`to_onnx`](Self::to_onnx), or leaves it untouched.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_onnx()?;
        files::write(path.as_ref(), |file| file.write_all(&bytes))
    }

    /// Fails if the model has a part that ONNX cannot express.
    pub(crate) fn check_exportable(&self) -> Result<()> {
        if self.objective.is_some() {
            return Err(unsupported!(
                "a training step has no form in ONNX; export the model with its trained weights"
            ));
        }
        match self.nodes.iter().find(|node| node.custom.is_some()) {
            Some(node) => Err(unsupported!(
                "{} is a custom operator, and only ONNX's own can be exported",
                node.describe()
            )),
            None => Ok(()),
        }
    }
}

fn export_graph(model: &Model) -> Result<proto::Graph> {
    let (mut nodes, mut names) = (Vec::new(), HashSet::new());
    for node in &model.nodes {
        versions::check_is_defined(node, model.dialect.opset).context(|| node.describe())?;
        let is_name_free = !node.name.is_empty() && names.insert(&node.name);
        nodes.push(proto::Node { name: is_name_free.then(|| node.name.clone()), ..export_node(node) });
    }
    let input = |input: &ModelInput| export_input(input).context(|| format!("input {:?}", input.name()));
    let weight =
        |name: &String, tensor: Tensor| proto::Tensor { name: Some(name.clone()), ..export_tensor(&tensor) };
    Ok(proto::Graph {
        name: Some(model.description.graph_name.clone().unwrap_or("main".into())),
        doc_string: model.description.graph_doc_string.clone(),
        node: nodes,
        initializer: model.weights.iter().map(|(name, values)| weight(name, values.values())).collect(),
        input: model.inputs.iter().map(input).collect::<Result<_>>()?,
        output: export_outputs(model)?,
        ..Default::default()
    })
}

fn export_input(input: &ModelInput) -> Result<proto::ValueInfo> {
    let dims =
        input.dims().ok_or_else(|| invalid!("the model states no shape for it, and ONNX needs one"))?;
    value_info(input.name(), input.dtype(), Some(dims.iter().cloned().map(Some).collect()))
}

fn export_outputs(model: &Model) -> Result<Vec<proto::ValueInfo>> {
    let facts = Facts::of(model)?;
    let example = LazyCell::new(|| facts_for_some_lengths(model, &facts));
    let output = |(name, declared): &(String, Option<DType>)| {
        if let Some(fact) = facts.get(name) {
            let dtype = fact.dtype();
            ensure!(
                declared.is_none_or(|declared| declared == dtype),
                "output {name:?} is {dtype}, unlike its declaration"
            );
            return value_info(name, dtype, Some(fact.lengths()));
        }
        let dtype = declared.or_else(|| Some(example.as_ref()?.get(name)?.dtype())).ok_or_else(|| {
            invalid!(
                "ONNX needs the type of output {name:?}, which depends on the run or on an unsupported node"
            )
        })?;
        let declared_rank = model.description.output_ranks.get(name);
        value_info(name, dtype, declared_rank.map(|&rank| vec![None; rank]))
    };
    model.outputs.iter().map(output).collect()
}

/// The facts that `certain` lacks, for some lengths that fit. Only their element types hold for all lengths.
fn facts_for_some_lengths(model: &Model, certain: &Facts) -> Option<Facts> {
    let mut model = model.clone();
    model.outputs.retain(|(name, _)| certain.get(name).is_none());
    model.prune();
    let dims = model.inputs.iter().flat_map(|input| input.dims().unwrap_or_default());
    let symbols: BTreeSet<_> =
        dims.filter_map(|dim| if let Dim::Symbol(name) = dim { Some(name.as_str()) } else { None }).collect();
    EXAMPLE_LENGTHS.into_iter().find_map(|len| {
        let lengths: Vec<_> = symbols.iter().map(|&symbol| (symbol, len)).collect();
        Facts::of(&model.with_dims(&lengths).ok()?).ok()
    })
}

fn value_info(name: &str, dtype: DType, lengths: Option<Lengths>) -> Result<proto::ValueInfo> {
    let dimension = |len| match len {
        Some(Dim::Fixed(len)) => i64::try_from(len)
            .map(|len| proto::Dimension { dim_value: Some(len), dim_param: None })
            .map_err(|_| invalid!("the length {len} is past ONNX's limit")),
        Some(Dim::Symbol(name)) => Ok(proto::Dimension { dim_value: None, dim_param: Some(name) }),
        None => Ok(proto::Dimension::default()),
    };
    let dims =
        lengths.map(|lengths| lengths.into_iter().map(dimension).collect::<Result<_>>()).transpose()?;
    let ty = proto::TensorType { elem_type: Some(dtype.onnx()), shape: dims.map(|dim| proto::Shape { dim }) };
    Ok(proto::ValueInfo { name: Some(name.to_owned()), r#type: Some(proto::Type { tensor_type: Some(ty) }) })
}

fn export_node(node: &Node) -> proto::Node {
    proto::Node {
        op_type: Some(node.op_type.clone()),
        input: node.inputs.clone(),
        output: node.outputs.clone(),
        attribute: node.attributes.iter().map(|(name, value)| export_attribute(name, value)).collect(),
        ..Default::default()
    }
}

fn export_attribute(name: &str, value: &Attribute) -> proto::Attribute {
    let of_kind =
        |code| proto::Attribute { name: Some(name.to_owned()), r#type: Some(code), ..Default::default() };
    match value {
        Attribute::Float(float) => proto::Attribute { f: Some(*float), ..of_kind(1) },
        Attribute::Int(int) => proto::Attribute { i: Some(*int), ..of_kind(2) },
        Attribute::Text(text) => proto::Attribute { s: Some(text.clone().into()), ..of_kind(3) },
        Attribute::Tensor(tensor) => proto::Attribute { t: Some(export_tensor(tensor)), ..of_kind(4) },
        Attribute::Floats(floats) => proto::Attribute { floats: floats.clone(), ..of_kind(6) },
        Attribute::Ints(ints) => proto::Attribute { ints: ints.clone(), ..of_kind(7) },
        Attribute::Subgraph(_) => unreachable!("no operator that exports has a subgraph"),
    }
}

/// Lends a tensor's elements to a message, so that they are copied only when it is encoded.
struct RawData(Tensor);

impl AsRef<[u8]> for RawData {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

pub(super) fn export_tensor(tensor: &Tensor) -> proto::Tensor {
    proto::Tensor {
        dims: tensor.shape().iter().map(|&len| len as i64).collect(),
        data_type: Some(tensor.dtype().onnx()),
        raw_data: Some(Bytes::from_owner(RawData(tensor.clone()))),
        ..Default::default()
    }
}
