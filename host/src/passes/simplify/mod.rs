//! Rewrites a model into an equivalent one of fewer nodes, all still ONNX's own.

mod bypass;
mod fuse;

use std::collections::{HashMap, HashSet};

use crate::error::{Result, ensure};
use crate::frontend::onnx::facts::Facts;
use crate::frontend::onnx::node::outputs;
use crate::frontend::{Dim, Doubt, Kind, Model, Node, Role, VIEWS};
use crate::tensor::DType;

impl Model {
    /// An equivalent model with its constants folded, and fused where ONNX has an operator for the result.
    /// It has the same inputs and outputs, and a weight whose values stay keeps its name.
    ///
    /// ```
    /// # std::env::set_current_dir("..").unwrap();
    /// let model = anabranch::Model::load("examples/digits/digits.onnx")?;
    /// let onnx = model.with_dims(&[("batch", 1)])?.simplified()?.to_onnx()?;
    /// # Ok::<(), anabranch::Error>(())
    /// ```
    pub fn simplified(&self) -> Result<Self> {
        // Otherwise parameters that only happen to be equal would become one.
        let mut model = if self.dialect.is_from_pytorch { self.restored() } else { self.clone() };
        prune(&mut model);
        let mut facts = Facts::of(&model)?;
        // Copies go first, or folding would store a weight again for each copy of it.
        bypass::copies(&mut model, &facts);
        fold(&mut model, &facts, false);
        prune(&mut model);
        fuse::into_products(&mut model, &mut facts);
        prune(&mut model);
        Ok(model)
    }

    /// As [`simplified`](Self::simplified), but whatever might train stays as it is, so the result trains as this does.
    #[doc(hidden)]
    pub fn simplified_for_training(&self) -> Result<Self> {
        let mut model = self.restored();
        prune(&mut model);
        let facts = Facts::of(&model)?;
        bypass::copies(&mut model, &facts);
        fold(&mut model, &facts, true);
        prune(&mut model);
        Ok(model)
    }

    /// The model with these symbolic dimensions fixed to these lengths. Any others stay symbolic.
    pub fn with_dims(&self, dims: &[(&str, usize)]) -> Result<Self> {
        let mut lengths = HashMap::new();
        for &(name, len) in dims {
            let first = *lengths.entry(name).or_insert(len);
            ensure!(first == len, "dimension {name:?} is given as both {first} and {len}");
        }
        let (mut model, mut found) = (self.clone(), HashSet::new());
        for dim in model.inputs.iter_mut().flat_map(|input| input.dims.iter_mut().flatten()) {
            if let Dim::Symbol(symbol) = dim
                && let Some((&name, &len)) = lengths.get_key_value(symbol.as_str())
            {
                found.insert(name);
                *dim = Dim::Fixed(len);
            }
        }
        for (name, _) in dims {
            ensure!(found.contains(name), "no input has a dimension named {name:?}");
        }
        Ok(model)
    }
}

/// Drops the nodes and weights that no output depends on.
pub(crate) fn prune(model: &mut Model) {
    let mut needed: HashSet<_> = model.output_names().map(str::to_owned).collect();
    for node in model.nodes.iter().rev() {
        if outputs(node).any(|name| needed.contains(name)) {
            needed.extend(node.inputs.iter().cloned());
        }
    }
    model.nodes.retain(|node| outputs(node).any(|name| needed.contains(name)));
    model.weights.retain(|(name, _)| needed.contains(name));
}

/// Replaces each node whose outputs are all known with weights of their names.
fn fold(model: &mut Model, facts: &Facts, keeps_parameters: bool) {
    let use_counts = use_counts(model);
    for node in std::mem::take(&mut model.nodes) {
        let weights = outputs(&node).map(|name| Some((name.clone(), facts.constant(name)?.clone())));
        let Some(weights) = weights.collect::<Option<Vec<_>>>() else {
            model.nodes.push(node);
            continue;
        };
        let role = folded_role(model, &node, facts, &use_counts);
        let may_train = role.as_ref().is_none_or(|role| role.kind != Kind::Buffer) && !node.is_discrete();
        if keeps_parameters && may_train {
            model.nodes.push(node);
            continue;
        }
        let floats = weights.iter().filter(|(_, tensor)| tensor.dtype() == DType::F32);
        model
            .annotations_mut()
            .roles
            .extend(floats.filter_map(|(name, _)| Some((name.clone(), role.clone()?))));
        model.weights.extend(weights.into_iter().map(|(name, tensor)| (name, tensor.into())));
    }
}

/// What training is to make of the outputs of a node that is folded. With no role, their use tells.
fn folded_role(
    model: &Model,
    node: &Node,
    facts: &Facts,
    use_counts: &HashMap<String, usize>,
) -> Option<Role> {
    let annotations = &model.provenance.annotations;
    let may_train = |name: &&String| {
        facts.constant(name).is_some_and(|tensor| tensor.dtype() == DType::F32)
            && annotations.kind(name) != Some(Kind::Buffer)
    };
    let kind = match node.inputs.iter().find(may_train) {
        None => Kind::Buffer,
        Some(_) if !VIEWS.contains(&&node.op_type[..]) || node.op_type == "Expand" => {
            Kind::Unsettled(Doubt::Computed)
        }
        Some(source) if use_counts[source] == 1 => return annotations.roles.get(source).cloned(),
        // A shared matrix's transpose is known again by its values.
        Some(_) if node.op_type == "Transpose" => return None,
        Some(_) => Kind::Unsettled(Doubt::Sharing),
    };
    Some(kind.into())
}

/// For each value that nodes or outputs use, how many times they do.
fn use_counts(model: &Model) -> HashMap<String, usize> {
    let read = model.nodes.iter().flat_map(|node| &node.inputs).map(String::as_str);
    let mut counts = HashMap::new();
    for name in read.chain(model.output_names()).filter(|name| !name.is_empty()) {
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    counts
}
