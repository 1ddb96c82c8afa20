//! Replaces a decoder's own inputs with the tokens, their span and the caches.

use super::editor::{Editor, cast};
use super::ports::{Ports, Role, past_type, row_shape};
use super::{ROWS, SPAN, TOKENS};
use crate::error::Result;
use crate::frontend::operators::Attribute;
use crate::frontend::{Dim, Model, ModelInput, Node};
use crate::tensor::{DType, Tensor, TensorType};

/// Makes weights of the inputs that are the same in every step with a past. Of a merged decoder, that leaves one branch.
pub(super) fn fix_switches(model: &mut Model, ports: &mut Ports) -> Result<()> {
    let is_switch = |(_, role): &mut (ModelInput, Role)| matches!(role, Role::HasPast | Role::LogitsToKeep);
    for (input, role) in ports.derived.extract_if(.., is_switch) {
        model.inputs.retain(|other| *other != input);
        model.weights.push((input.name().to_owned(), role.value(&input, 1, 1)?.into()));
        if role == Role::HasPast {
            let nodes = std::mem::take(&mut model.nodes).into_iter();
            model.nodes = nodes.flat_map(|node| taken_branch(node, input.name())).collect();
        }
    }
    model.prune();
    Ok(())
}

/// The nodes that do what `node` does, given that `condition` is true.
fn taken_branch(node: Node, condition: &str) -> Vec<Node> {
    match node.attribute_named("then_branch") {
        Some(Attribute::Subgraph(branch)) if node.op_type == "If" && node.inputs == [condition] => {
            let outputs = branch.outputs.iter().zip(&node.outputs).filter(|(_, outer)| !outer.is_empty());
            let copies = outputs.map(|(inner, outer)| Node::new("Identity", &[&inner.name], &[outer]));
            branch.nodes.iter().cloned().chain(copies).collect()
        }
        _ => vec![node],
    }
}

/// The model's own inputs get the values that they would have with no past.
pub(super) fn replace(ports: &Ports, editor: &mut Editor) -> Result<()> {
    editor.label = "inputs".to_owned();
    define_row(editor, &ports.tokens, TOKENS)?;
    for (input, role) in &ports.derived {
        let row = if *role == Role::Positions {
            editor.row_numbers()
        } else {
            let (one, shape) = (editor.constant(Tensor::scalar(1i64)), editor.apply("Shape", &[TOKENS]));
            editor.apply("Expand", &[&one, &shape])
        };
        define_row(editor, input, &row)?;
    }
    for past in &ports.pasts {
        editor.model.weights.push((past.name().to_owned(), Tensor::zeros(&past_type(past, 0)?)?.into()));
    }
    let dims = Some(vec![Dim::Fixed(1), Dim::from(ROWS)]);
    let tokens = ModelInput { name: TOKENS.to_owned(), dtype: DType::I64, dims };
    let span = ModelInput::fixed(SPAN, &TensorType::new(DType::I64, [2])?);
    let caches = editor.caches.iter().map(|cache| ModelInput::fixed(&cache.input, &cache.ty));
    editor.model.inputs = [tokens, span].into_iter().chain(caches).collect();
    Ok(())
}

/// Gives `input` the elements of `row`.
fn define_row(editor: &mut Editor, input: &ModelInput, row: &str) -> Result<()> {
    let shape = row_shape(input, 0).into_iter().map(|len| if len == 0 { -1 } else { 1 });
    let row = editor.reshape(row, &Vec::from_iter(shape))?;
    editor.define(input.name(), cast(&row, input.dtype()));
    Ok(())
}
