//! Copies the weights that the exporter merged, so that each placeholder has weights of its own.

use std::collections::{BTreeMap, HashMap};

use super::fx::Argument;
use super::graph::{FxGraph, PlaceholderId};
use super::identify::{Evidence, Identifier, Use};
use super::stored::{Fold, Stored};
use crate::frontend::operators::Attribute;
use crate::frontend::parameters::{Doubt, VIEWS};
use crate::frontend::{Model, Names, Node};
use crate::ir::Constant;
use crate::tensor::{DType, Tensor};

/// A weight of the file that stands for one placeholder. Folding can leave several instances of one.
pub(super) struct Instance {
    pub name: String,
    pub tensor: Tensor,
    pub fold: Fold,
    pub doubt: Option<Doubt>,
    /// Whether the placeholder is only inferred.
    pub is_guess: bool,
}

pub(super) type Instances = BTreeMap<PlaceholderId, Vec<Instance>>;

/// A [`Use`]'s source and guess. Each gets its own copy of a weight.
type Owner = (Option<PlaceholderId>, Option<String>);

struct Splitter<'a, 'b> {
    graph: &'b FxGraph<'a>,
    identifier: Identifier<'a, 'b>,
    stored: HashMap<String, Stored>,
    /// For each view of a weight, that weight and the position of the node that makes the view.
    views: HashMap<String, (String, usize)>,
    /// For each stored weight, the first owner with its own source, which needs no copy.
    first_owners: HashMap<String, Owner>,
    /// For any other owner, the name of its copy of a weight or of a view of one.
    copies: HashMap<(Owner, String), String>,
    names: Names,
    nodes: Vec<Node>,
    weights: Vec<(String, Constant)>,
    instances: Instances,
}

pub(super) fn split(model: &mut Model, graph: &FxGraph<'_>) -> (Instances, Evidence) {
    let floats = model.weights.iter().filter(|(_, tensor)| tensor.ty().dtype() == DType::F32);
    let stored: HashMap<_, _> =
        floats.map(|(name, tensor)| (name.clone(), Stored::new(name, tensor, graph))).collect();
    let mut splitter = Splitter {
        graph,
        identifier: Identifier::new(graph, stored.values()),
        stored,
        views: HashMap::new(),
        first_owners: HashMap::new(),
        copies: HashMap::new(),
        names: Names::of(model),
        nodes: Vec::new(),
        weights: std::mem::take(&mut model.weights),
        instances: Instances::new(),
    };
    std::mem::take(&mut model.nodes).into_iter().for_each(|node| splitter.visit(node));
    (model.nodes, model.weights) = (splitter.nodes, splitter.weights);
    (splitter.instances, splitter.identifier.evidence)
}

impl Splitter<'_, '_> {
    fn root(&self, value: &str) -> Option<String> {
        let weight = self.stored.get_key_value(value).map(|(name, _)| name);
        weight.or_else(|| self.views.get(value).map(|(root, _)| root)).cloned()
    }

    fn visit(&mut self, mut node: Node) {
        if VIEWS.contains(&&node.op_type[..]) {
            if let Some(root) = node.inputs.first().and_then(|input| self.root(input)) {
                self.views.extend(
                    node.output_names().map(|name| (name.to_owned(), (root.clone(), self.nodes.len()))),
                );
            }
        } else if !node.is_discrete() {
            let factor =
                node.inputs.get(1).and_then(|name| self.stored.get(name)).map(|stored| stored.tensor.clone());
            // A CastLike takes only a type from its second input.
            let operands = if node.op_type == "CastLike" { 1 } else { usize::MAX };
            for position in (0..node.inputs.len()).take(operands) {
                let Some(root) = self.root(&node.inputs[position]) else { continue };
                let found = self.identifier.identify(&node, position, &root, &self.stored[&root]);
                let is_parameter = found.source.is_some_and(|id| self.graph.placeholders[id].is_parameter);
                let owner = (found.source, found.guess.clone().filter(|_| is_parameter));
                node.inputs[position] = self.value_for(&owner, &root, &node.inputs[position]);
                let name = self.value_for(&owner, &root, &root);
                self.note(name, self.stored[&root].tensor.clone(), &found);
            }
            if let Some(factor) = factor {
                self.restore_bias(&mut node, factor.shape());
            }
        }
        self.nodes.push(node);
    }

    /// The name that `owner` has for `value`, which is the weight `root` or a view of it. The first use makes the copies.
    fn value_for(&mut self, owner: &Owner, root: &str, value: &str) -> String {
        let stored = &self.stored[root];
        if stored.source() == owner.0
            && self.first_owners.entry(root.to_owned()).or_insert_with(|| owner.clone()) == owner
        {
            return value.to_owned();
        }
        let key = |value: &str| (owner.clone(), value.to_owned());
        let mut pending = Vec::new();
        let mut next = value;
        while !self.copies.contains_key(&key(next)) {
            if let Some(&(_, at)) = self.views.get(next) {
                pending.push(at);
                next = &self.nodes[at].inputs[0];
                continue;
            }
            let name =
                self.names.fresh(match (owner.0.map(|id| self.graph.placeholders[id].target), stored.fold) {
                    (None, _) => format!("{root}.constant"),
                    (Some(target), Fold::None) => target.to_owned(),
                    (Some(target), _) => format!("{target}.folded"),
                });
            self.weights.push((name.clone(), stored.tensor.clone().into()));
            self.copies.insert(key(root), name);
        }
        for at in pending.into_iter().rev() {
            let mut view = Node { name: String::new(), ..self.nodes[at].clone() };
            view.inputs[0] = self.copies[&key(&view.inputs[0])].clone();
            for output in view.outputs.iter_mut().filter(|name| !name.is_empty()) {
                let copy = self.names.fresh(output.clone());
                self.copies.insert(key(&std::mem::replace(output, copy.clone())), copy);
            }
            self.nodes.push(view);
        }
        self.copies[&key(value)].clone()
    }

    fn note(&mut self, name: String, tensor: Tensor, found: &Use) {
        let Some(source) = found.source else { return };
        let instances = self.instances.entry(source).or_default();
        match instances.iter_mut().rfind(|instance| instance.name == name) {
            Some(instance) => {
                (instance.doubt, instance.fold) =
                    (instance.doubt.or(found.doubt), instance.fold.max(found.fold))
            }
            None => instances.push(Instance {
                name,
                tensor,
                fold: found.fold,
                doubt: found.doubt,
                is_guess: found.guess.is_some(),
            }),
        }
    }

    /// The optimiser drops a bias that is all zeros, as fresh ones often are. `shape` is that of the node's weights.
    fn restore_bias(&mut self, node: &mut Node, shape: &[usize]) {
        let Some(call) = self.graph.call_of(node).filter(|call| call.is_layer()) else { return };
        let Argument::Reference(name) = call.argument(node, 2) else { return };
        let Some(&source) = self.graph.by_name.get(name) else { return };
        let Some(Ok(zeros)) = missing_bias_length(node, shape).map(|len| Tensor::from_fn([len], |_| 0f32))
        else {
            return;
        };
        let weight = self.copies.entry(((Some(source), None), String::new())).or_insert_with(|| {
            let weight = self.names.fresh(self.graph.placeholders[source].target.to_owned());
            self.weights.push((weight.clone(), zeros.clone().into()));
            weight
        });
        node.inputs.truncate(2);
        node.inputs.push(weight.clone());
        let doubt = call.is_batch_norm().then_some(Doubt::FoldedNormalization);
        self.note(
            node.inputs[2].clone(),
            zeros,
            &Use { source: Some(source), fold: Fold::None, doubt, guess: None },
        );
        self.identifier.note_tie(source, call);
    }
}

fn missing_bias_length(node: &Node, weights: &[usize]) -> Option<usize> {
    if node.inputs.get(2).is_some_and(|bias| !bias.is_empty()) || weights.contains(&0) {
        return None;
    }
    let integer = |name, default| match node.attribute_named(name) {
        Some(&Attribute::Int(value)) => usize::try_from(value).ok(),
        _ => Some(default),
    };
    match (&node.op_type[..], weights) {
        ("Conv", &[filters, ..]) => Some(filters),
        ("ConvTranspose", &[channels, filters, ..]) => {
            Some(filters * integer("group", 1).filter(|&groups| groups <= channels)?)
        }
        ("Gemm", &[rows, columns]) => Some(if integer("transB", 0)? != 0 { rows } else { columns }),
        _ => None,
    }
}
