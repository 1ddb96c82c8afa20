//! Separates equal parameters and joins the copies of shared ones, in a file with no metadata.

use std::collections::{HashMap, HashSet};

use super::{Doubt, Kind};
use crate::frontend::{Model, Node};
use crate::tensor::Tensor;

/// How PyTorch's older exporter names what it has folded. It folds a shared parameter again for each use.
const FOLDED: &str = "onnx::";

pub(super) fn restore(model: &mut Model) {
    let copies = split_identities(model);
    if model.provenance.is_from_file {
        join_folded_copies(model, &copies);
        join_transposes(model);
    }
}

/// Makes a weight of each `Identity` of one, which is how the older exporter keeps the name of a parameter that equals
/// another. Returns the original of each.
pub(super) fn split_identities(model: &mut Model) -> HashMap<String, String> {
    let is_open = |name: &String| model.provenance.annotations.kind(name).is_none();
    let originals: HashMap<_, _> = model.weights.iter().filter(|(name, _)| is_open(name)).cloned().collect();
    let mut copies = HashMap::new();
    model.nodes.retain(|node| {
        let ("Identity", [input], [output]) = (&node.op_type[..], &node.inputs[..], &node.outputs[..]) else {
            return true;
        };
        let Some(tensor) = originals.get(input) else { return true };
        model.weights.push((output.clone(), tensor.clone()));
        copies.insert(output.clone(), input.clone());
        false
    });
    copies
}

/// A folded weight has lost its name, so only its layer tells whether an equal one is the same parameter.
fn join_folded_copies(model: &mut Model, copies: &HashMap<String, String>) {
    let tensors: HashMap<_, _> = model.weights.iter().map(|(name, tensor)| (name, tensor.values())).collect();
    let is_named_weight = |name: &&String| tensors.contains_key(name) && !name.starts_with(FOLDED);
    let adds = model.nodes.iter().filter(|node| node.op_type == "Add");
    let addends: HashMap<_, _> = adds
        .filter_map(|add| add.inputs.iter().find(is_named_weight).map(|bias| (add, bias)))
        .flat_map(|(add, bias)| add.inputs.iter().map(move |input| (input, bias)))
        .collect();
    // A bias is not folded, so it keeps its parameter's name.
    let bias_of = |node: &Node| {
        node.inputs
            .get(2)
            .filter(is_named_weight)
            .or_else(|| addends.get(node.outputs.first()?).copied())
            .cloned()
    };

    let mut first_users = HashMap::<_, Vec<(&String, &Node)>>::new();
    let mut seen = HashSet::new();
    let mut joined = HashMap::new();
    let mut doubted = Vec::new();
    for node in &model.nodes {
        for name in node.inputs.iter().filter(|name| name.starts_with(FOLDED) && seen.insert(*name)) {
            let Some(tensor) = tensors.get(name) else { continue };
            let earlier = first_users.entry(copies.get(name).unwrap_or(name)).or_default();
            let is_same = |user: &Node| match (bias_of(user), bias_of(node)) {
                (Some(first), Some(own)) => first == own,
                _ => is_repeated_call(user, node) || (scope(user) == scope(node) && !is_uniform(tensor)),
            };
            if let Some((same, _)) = earlier.iter().find(|(_, user)| is_same(user)) {
                joined.insert(name.clone(), (*same).clone());
                continue;
            }
            let is_copied = bias_of(node).is_some_and(|bias| copies.contains_key(&bias));
            if !earlier.is_empty() && !is_uniform(tensor) && !is_copied {
                doubted.push(name.clone());
            }
            earlier.push((name, node));
        }
    }
    merge_weights(model, &joined);
    doubted.iter().for_each(|name| model.annotations_mut().set_kind(name, Kind::Unsettled(Doubt::Sharing)));
}

/// A matrix that is exactly another's transpose was folded from it, as when a head shares an embedding's table.
fn join_transposes(model: &mut Model) {
    let factors =
        model.nodes.iter().filter(|node| node.op_type == "MatMul").filter_map(|node| node.inputs.get(1));
    let factors: HashSet<_> = factors.collect();
    // Transposing leaves these two corners where they are.
    let key = |tensor: &Tensor, is_transposed| match (tensor.shape(), tensor.values::<f32>()) {
        (&[rows, columns], Ok([first, .., last])) if !is_uniform(tensor) => Some((
            if is_transposed { [columns, rows] } else { [rows, columns] },
            first.to_bits(),
            last.to_bits(),
        )),
        _ => None,
    };
    // Of two factors that are each other's transposes, the first is the original.
    let weights: Vec<_> = model.weights.iter().map(|(name, weight)| (name, weight.values())).collect();
    let (factors, others): (Vec<_>, Vec<_>) = weights.iter().partition(|(name, _)| factors.contains(name));
    let mut originals = HashMap::<_, Vec<_>>::new();
    for weight in others {
        originals.entry(key(&weight.1, false)).or_default().push(weight);
    }
    let mut ties = Vec::new();
    for weight @ (name, tensor) in factors {
        if let Some(key) = key(tensor, true).filter(|_| model.provenance.annotations.kind(name).is_none())
            && let Some([(original, values)]) = originals.get(&Some(key)).map(Vec::as_slice)
            && values != tensor
            && is_transpose(values, tensor)
        {
            ties.push(Node::new("Transpose", &[original], &[name]));
        } else {
            originals.entry(key(tensor, false)).or_default().push(weight);
        }
    }
    derive_weights(model, ties);
}

/// Makes every reader of a key of `merged` read its value instead, and drops the key's weight.
pub(super) fn merge_weights(model: &mut Model, merged: &HashMap<String, String>) {
    model.nodes.iter_mut().for_each(|node| node.rename_reads(merged));
    let outputs: HashSet<_> = model.outputs.iter().map(|(name, _)| name).collect();
    model.weights.retain(|(name, _)| !merged.contains_key(name) || outputs.contains(name));
}

/// Puts `nodes`, which read only weights, in the place of the weights that they make.
pub(super) fn derive_weights(model: &mut Model, nodes: Vec<Node>) {
    let derived: HashSet<_> = nodes.iter().flat_map(|node| &node.outputs).collect();
    model.weights.retain(|(name, _)| !derived.contains(name));
    model.nodes.splice(..0, nodes);
}

pub(super) fn is_transpose(a: &Tensor, b: &Tensor) -> bool {
    let (&[rows, columns], Ok(a), Ok(values)) = (a.shape(), a.values::<f32>(), b.values::<f32>()) else {
        return false;
    };
    b.shape() == [columns, rows]
        && (0..a.len()).all(|at| a[at].to_bits() == values[at % columns * rows + at / columns].to_bits())
}

/// Whether its floats are all equal, as those of a fresh bias or scale are.
pub(super) fn is_uniform(tensor: &Tensor) -> bool {
    tensor.values::<f32>().is_ok_and(|values| values.windows(2).all(|pair| pair[0] == pair[1]))
}

/// The older exporter names a node `/MODULE/MODULE/OPERATOR`.
fn scope(node: &Node) -> &str {
    node.name.rsplit_once('/').map_or("", |(scope, _)| scope)
}

/// Whether `later` is in a further call of `first`'s module, which the older exporter names `MODULE_1`, `MODULE_2` and so on.
pub(super) fn is_repeated_call(first: &Node, later: &Node) -> bool {
    let (first, later) = (scope(first), scope(later));
    let is_call_of = |(module, call): (&str, &str)| {
        call == module
            || call
                .rsplit_once('_')
                .is_some_and(|(stem, count)| stem == module && count.parse::<u32>().is_ok())
    };
    first != later
        && first.split('/').count() == later.split('/').count()
        && first.split('/').zip(later.split('/')).all(is_call_of)
}
