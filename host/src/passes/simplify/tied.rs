//! Keeps one copy of a table that is both an embedding and an output head. One of the two reads it through a Transpose,
//! which folding would make a second copy.

use foldhash::{HashMap, HashMapExt, HashSet};

use crate::frontend::operators::Attribute;
use crate::frontend::{Model, Names, Node};
use crate::ir::Constant;

/// A second copy of a smaller table does not matter.
const LEAST_TIED_ELEMENTS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Gather,
    Product,
}

/// Has the readers of each such Transpose read the table itself, and drops the Transpose.
pub(super) fn bypass_transposes(model: &mut Model) {
    let tables = tied_transposes(model);
    if tables.is_empty() {
        return;
    }
    let mut names = Names::of(model);
    for node in std::mem::take(&mut model.nodes) {
        let table = |at: usize| tables.get(node.inputs.get(at)?);
        if let Some(table) = table(0) {
            let (columns, name) = (names.fresh(format!("{}.columns", node.outputs[0])), node.label());
            let gather = Node::new("Gather", &[table, &node.inputs[1]], &[&columns]).attribute("axis", 1);
            let transpose =
                Node::new("Einsum", &[&columns], &[&node.outputs[0]]).attribute("equation", "k...->...k");
            model.nodes.extend([gather.named(name), transpose.named(name)]);
        } else if let Some(table) = table(1) {
            let product =
                Node::new("com.microsoft.FusedMatMul", &[&node.inputs[0], table], &[&node.outputs[0]]);
            model.nodes.push(product.attribute("transB", 1).named(node.label()));
        } else if !node.output_names().any(|name| tables.contains_key(name)) {
            model.nodes.push(node);
        }
    }
}

/// The tables, by the outputs of their Transposes. Each is gathered and multiplied, one of those only through that.
fn tied_transposes(model: &Model) -> HashMap<String, String> {
    let tables: HashSet<_> =
        model.weights.iter().filter(|(_, weight)| is_table(weight)).map(|(name, _)| &name[..]).collect();
    let is_candidate = |node: &&Node| is_transpose(node) && tables.contains(&node.inputs[0][..]);
    let transposes: Vec<_> = model.nodes.iter().filter(is_candidate).collect();
    if transposes.is_empty() {
        return HashMap::new();
    }
    let mut readings: HashMap<_, _> = model.roots().into_iter().map(|root| (root, vec![None])).collect();
    for node in &model.nodes {
        for (at, name) in node.input_names().enumerate() {
            readings.entry(name).or_default().push(reading(node, at));
        }
    }
    let of = |name: &str| readings.get(name).map_or(&[][..], Vec::as_slice);
    let is_tied = |transpose: &&Node| {
        let (direct, transposed) = (of(&transpose.inputs[0]), of(&transpose.outputs[0]));
        [[Reading::Gather, Reading::Product], [Reading::Product, Reading::Gather]].into_iter().any(
            |[one, other]| {
                !transposed.is_empty()
                    && transposed.iter().all(|&reading| reading == Some(one))
                    && direct.contains(&Some(other))
            },
        )
    };
    transposes
        .into_iter()
        .filter(is_tied)
        .map(|node| (node.outputs[0].clone(), node.inputs[0].clone()))
        .collect()
}

fn is_table(weight: &Constant) -> bool {
    let ty = weight.ty();
    ty.rank() == 2 && ty.dtype().is_float() && ty.elements() >= LEAST_TIED_ELEMENTS
}

/// Whether it is one of ONNX's own, with so many inputs, none left out, and one output.
fn is_plain(node: &Node, op_type: &str, inputs: usize) -> bool {
    node.op_type == op_type
        && node.custom.is_none()
        && [node.inputs.len(), node.input_names().count(), node.outputs.len(), node.output_count()]
            == [inputs, inputs, 1, 1]
}

/// Whether it has no attribute but this one, if that.
fn has_at_most(node: &Node, name: &str, value: &Attribute) -> bool {
    node.attributes.iter().all(|(other, given)| other == name && given == value)
}

fn is_transpose(node: &Node) -> bool {
    is_plain(node, "Transpose", 1) && has_at_most(node, "perm", &Attribute::Ints(vec![1, 0]))
}

/// How the node reads its input at this position.
fn reading(node: &Node, at: usize) -> Option<Reading> {
    match at {
        0 if is_plain(node, "Gather", 2) && has_at_most(node, "axis", &Attribute::Int(0)) => {
            Some(Reading::Gather)
        }
        1 if is_plain(node, "MatMul", 2) && node.attributes.is_empty() => Some(Reading::Product),
        _ => None,
    }
}
