//! Tells parameters by how they are used, in a file that does not say.

use std::collections::{HashMap, HashSet};

use super::sharing::{is_repeated_call, is_uniform};
use super::{Doubt, Kind};
use crate::frontend::{Model, Node, nested_nodes};
use crate::tensor::Tensor;

/// Operators that hand their first input on to its real user.
pub(crate) const VIEWS: [&str; 10] = [
    "Cast",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

/// What made a value, where that tells what a weight beside it is.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// A root, or its reciprocal.
    Deviation,
    /// A normalisation that still lacks its scale.
    Unscaled,
    /// A product or a normalisation that still lacks its bias.
    Unbiased,
}

struct Uses<'a> {
    /// For each weight and each view of one, that weight.
    roots: HashMap<&'a str, (&'a str, &'a Tensor)>,
    stages: HashMap<&'a str, Stage>,
    /// For each weight, the nodes that compute with it.
    users: HashMap<&'a str, Vec<&'a Node>>,
    parameters: HashSet<&'a str>,
}

/// The kind of each weight that some node computes with.
pub(super) fn kinds_by_use(model: &Model) -> HashMap<&str, Kind> {
    let values: Vec<_> = model.weights.iter().map(|(_, weight)| weight.values()).collect();
    let weights = || model.weights.iter().map(|(name, _)| &name[..]).zip(&values);
    let roots = weights().map(|(name, tensor)| (name, (name, tensor))).collect();
    let mut uses = Uses { roots, stages: HashMap::new(), users: HashMap::new(), parameters: HashSet::new() };
    nested_nodes(&model.nodes).for_each(|node| uses.visit(node));

    let is_shared = |name: &str| uses.users.get(name).is_some_and(|users| users.len() > 1);
    let repeats_a_layer = weights().any(|(name, tensor)| is_shared(name) && !is_uniform(tensor));
    let kind = |(&name, users): (&&str, &Vec<&Node>)| {
        if !uses.parameters.contains(name) {
            return Kind::Unsettled(Doubt::Role);
        }
        // Exporters store equal weights once: PyTorch's newer one any that are small, and others at least the fresh
        // biases and scales. Its older one keeps their names, and names each node for its module.
        let may_be_merged = (model.dialect.is_from_pytorch && !users[0].name.starts_with('/'))
            || (is_uniform(uses.roots[name].1) && !repeats_a_layer);
        let is_one_layer = users[1..].iter().all(|user| is_repeated_call(users[0], user));
        if may_be_merged && !is_one_layer { Kind::Unsettled(Doubt::Sharing) } else { Kind::Parameter }
    };
    let used = |(name, _): &'_ (String, _)| uses.users.get_key_value(&name[..]).map(kind);
    model.weights.iter().filter_map(|weight| Some((&weight.0[..], used(weight)?))).collect()
}

impl<'a> Uses<'a> {
    fn visit(&mut self, node: &'a Node) {
        let (Some(input), Some(output)) = (node.inputs.first(), node.outputs.first()) else { return };
        if VIEWS.contains(&&node.op_type[..]) {
            if let Some(&root) = self.roots.get(&input[..]) {
                self.roots.extend(node.output_names().map(|name| (name, root)));
            }
            self.stages.extend(self.stage(node, 0).map(|stage| (&output[..], stage)));
            return;
        }
        if node.is_discrete() {
            return;
        }
        for position in 0..node.inputs.len() {
            let Some((name, tensor)) = self.root(node, position) else { continue };
            self.users.entry(name).or_default().push(node);
            if self.is_parameter(node, position, tensor) {
                self.parameters.insert(name);
            }
        }
        self.stages.extend(self.stage_after(node).map(|stage| (&output[..], stage)));
    }

    fn root(&self, node: &Node, position: usize) -> Option<(&'a str, &'a Tensor)> {
        self.roots.get(&node.inputs.get(position)?[..]).copied()
    }

    fn stage(&self, node: &Node, position: usize) -> Option<Stage> {
        self.stages.get(&node.inputs.get(position)?[..]).copied()
    }

    fn is_parameter(&self, node: &Node, position: usize, tensor: &Tensor) -> bool {
        let is_vector = tensor.ty().rank() > 0 && tensor.shape().iter().filter(|&&len| len > 1).count() <= 1;
        match (&node.op_type[..], position) {
            ("Gemm" | "MatMul" | "Einsum", _) | ("Conv" | "ConvTranspose", 1 | 2) | ("PRelu", 1) => true,
            ("Gather", 0) => tensor.ty().rank() > 1,
            ("Mul", 0 | 1) => is_vector && self.stage(node, 1 - position) == Some(Stage::Unscaled),
            ("Add", 0 | 1) => is_vector && self.stage(node, 1 - position) == Some(Stage::Unbiased),
            (op_type, 1 | 2) => op_type.ends_with("Normalization"),
            _ => false,
        }
    }

    fn stage_after(&self, node: &Node) -> Option<Stage> {
        let has_weight = |position| self.root(node, position).is_some();
        let any_is = |stage| [0, 1].into_iter().any(|position| self.stage(node, position) == Some(stage));
        let is_root_below = self.stage(node, 1) == Some(Stage::Deviation);
        match &node.op_type[..] {
            "Sqrt" => Some(Stage::Deviation),
            "Reciprocal" if any_is(Stage::Deviation) => Some(Stage::Deviation),
            "Div" if is_root_below => Some(Stage::Unscaled),
            "Mul" if any_is(Stage::Unscaled) && (has_weight(0) || has_weight(1)) => Some(Stage::Unbiased),
            "Mul" if any_is(Stage::Deviation) || any_is(Stage::Unscaled) => Some(Stage::Unscaled),
            "Gemm" | "MatMul" | "Einsum" | "Conv" | "ConvTranspose" => {
                ((has_weight(0) || has_weight(1)) && !has_weight(2)).then_some(Stage::Unbiased)
            }
            op_type if op_type.ends_with("Normalization") => match (has_weight(1), has_weight(2)) {
                (false, _) => Some(Stage::Unscaled),
                (true, false) => Some(Stage::Unbiased),
                (true, true) => None,
            },
            _ => None,
        }
    }
}
