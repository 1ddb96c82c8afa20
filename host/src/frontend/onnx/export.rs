//! Writes ONNX files.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;

use super::export_nodes::{NodeWriter, export_port};
use super::facts::{Facts, Lengths};
use super::{metadata, proto, versions};
use crate::error::{Context, Result, ensure, invalid, unsupported};
use crate::frontend::{Dim, Model, ModelInput, ValueType, nested_nodes};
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
            opset_import: opset_imports(self),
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
        if self.is_tflite() {
            return Err(unsupported!("a TFLite model cannot be exported to ONNX"));
        }
        match nested_nodes(&self.nodes).find(|node| node.custom.is_some()) {
            Some(node) => Err(unsupported!(
                "{} is a custom operator, and only ONNX's own can be exported",
                node.describe()
            )),
            None => Ok(()),
        }
    }
}

/// The other domains whose operators Anabranch has are all at their first version.
fn opset_imports(model: &Model) -> Vec<proto::Opset> {
    let domains: BTreeSet<_> =
        nested_nodes(&model.nodes).filter_map(|node| Some(node.op_type.rsplit_once('.')?.0)).collect();
    let imports =
        [("", model.dialect.opset)].into_iter().chain(domains.into_iter().map(|domain| (domain, 1)));
    imports
        .map(|(domain, version)| proto::Opset { domain: Some(domain.to_owned()), version: Some(version) })
        .collect()
}

fn export_graph(model: &Model) -> Result<proto::Graph> {
    let input = |input: &ModelInput| export_input(input).context(|| format!("input {:?}", input.name()));
    let weight =
        |name: &String, tensor: Tensor| proto::Tensor { name: Some(name.clone()), ..export_tensor(&tensor) };
    Ok(proto::Graph {
        name: Some(model.description.graph_name.clone().unwrap_or("main".into())),
        doc_string: model.description.graph_doc_string.clone(),
        node: NodeWriter::of(model).nodes(&model.nodes)?,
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
    let dims = lengths.map(|lengths| lengths.into_iter().map(|len| len.unwrap_or("".into())).collect());
    export_port(name, &ValueType { dtype: Some(dtype), dims, ..ValueType::default() })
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
