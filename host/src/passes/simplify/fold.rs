//! Replaces the nodes whose outputs are constants with weights.

use super::Uses;
use crate::frontend::onnx::facts::Facts;
use crate::frontend::{Annotations, Doubt, Kind, Model, Node, Role, VIEWS};
use crate::ir::Constant;
use crate::tensor::DType;

/// Replaces each node whose outputs are all known, and whose position `may_fold` accepts, with weights of their names.
pub(super) fn into_weights(model: &mut Model, facts: &Facts, may_fold: impl Fn(usize) -> bool) {
    for (at, node) in std::mem::take(&mut model.nodes).into_iter().enumerate() {
        if is_known(&node, facts) && may_fold(at) {
            let weight = |name: &str| Some((name.to_owned(), facts.constant(name)?.clone()));
            model.weights.extend(node.output_names().filter_map(weight));
        } else {
            model.nodes.push(node);
        }
    }
}

/// Folds, and records what training is to make of the new weights. With `keeps_parameters`, it leaves alone whatever
/// might train.
pub(super) fn for_export(model: &mut Model, facts: &Facts, keeps_parameters: bool) {
    let mut annotations = Annotations::clone(&model.provenance.annotations);
    let uses = Uses::of(model);
    let mut is_kept = vec![false; model.nodes.len()];
    for (at, node) in model.nodes.iter().enumerate().filter(|(_, node)| is_known(node, facts)) {
        let role = role_of_outputs(node, facts, &annotations, &uses);
        let may_train = role.as_ref().is_none_or(|role| role.kind != Kind::Buffer) && !node.is_discrete();
        let widens =
            node.output_names().any(|name| facts.constant(name).and_then(Constant::as_half).is_some());
        if widens || (keeps_parameters && may_train) {
            is_kept[at] = true;
        } else if let Some(role) = role {
            let floats = node.output_names().filter(|name| is_float_constant(name, facts));
            annotations.roles.extend(floats.map(|name| (name.to_owned(), role.clone())));
        }
    }
    *model.annotations_mut() = annotations;
    into_weights(model, facts, |at| !is_kept[at]);
}

fn is_known(node: &Node, facts: &Facts) -> bool {
    node.output_count() > 0 && node.output_names().all(|name| facts.constant(name).is_some())
}

fn is_float_constant(name: &str, facts: &Facts) -> bool {
    facts.constant(name).is_some_and(|constant| constant.ty().dtype() == DType::F32)
}

/// What training is to make of the outputs of a node that is folded. With no role, their use tells.
fn role_of_outputs(node: &Node, facts: &Facts, annotations: &Annotations, uses: &Uses<'_>) -> Option<Role> {
    let may_train =
        |name: &&str| is_float_constant(name, facts) && annotations.kind(name) != Some(Kind::Buffer);
    let kind = match node.input_names().find(may_train) {
        None => Kind::Buffer,
        Some(_) if !VIEWS.contains(&&node.op_type[..]) || node.op_type == "Expand" => {
            Kind::Unsettled(Doubt::Computed)
        }
        Some(source) if uses.only_reader(source).is_some() => return annotations.roles.get(source).cloned(),
        // A shared matrix's transpose is known again by its values.
        Some(_) if node.op_type == "Transpose" => return None,
        Some(_) => Kind::Unsettled(Doubt::Sharing),
    };
    Some(kind.into())
}
