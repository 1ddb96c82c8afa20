//! Makes a loop's whole body one step of a sunk loop, with what it carries as the state.

use super::SegmentModel;
use super::analysis::{Analysis, Kind, Nested, Role};
use super::segment::Gathered;
use crate::frontend::{Names, Node};
use crate::ir::Alias;
use crate::tensor::Tensor;

pub(crate) struct SunkBody {
    /// Beside the state, its inputs are the condition and the captures. Its outputs are the elements of the scans, and
    /// then a flag that says that the loop is done.
    pub step: SegmentModel,
    /// For the iteration's number and the carried values.
    pub aliases: Vec<Alias>,
}

/// The body with these elements to scan, and the names of its inputs that are not state. `None` if the host must step through it,
/// whatever its shapes.
pub(super) fn sunk_body<'a>(
    analysis: &Analysis<'a>,
    body: Nested<'a>,
    elements: &[&'a str],
) -> Option<(SunkBody, Vec<&'a str>)> {
    let state: Vec<_> = body.graph.inputs.iter().map(|input| input.name.as_str()).collect();
    let next = body.graph.outputs[..state.len() - 1].iter().map(|output| output.name.as_str());
    let roots: Vec<_> = next.chain(elements.iter().copied()).collect();
    if !can_be_planned(analysis, body.block) {
        return None;
    }
    let gathered = Gathered::new(analysis, &state, &roots, |origin| origin.block == body.block);
    let has_container = gathered.inputs.keys().any(|name| analysis.kind(name) == Kind::Container);
    if has_container || gathered.inputs.values().take(state.len()).any(|&is_setting| is_setting) {
        return None;
    }

    let mut step = gathered.to_model(analysis, Vec::new());
    let model = &mut step.model;
    let mut names = Names::of(model);
    let one = names.fresh("one".to_owned());
    model.weights.push((one.clone(), Tensor::scalar(1i64).into()));
    let mut add_output = |op_type, inputs: &[&str], name: String| {
        let name = names.fresh(name);
        model.nodes.push(Node::new(op_type, inputs, &[&name]));
        model.outputs.push((name.clone(), None));
        name
    };
    let mut aliases = Vec::new();
    for (position, &input) in state.iter().enumerate() {
        let name = format!("{input} next");
        let output = match position {
            0 => add_output("Add", &[input, &one], name),
            // A step runs only while the condition holds, so that needs no update, and may have any shape.
            1 => continue,
            _ => add_output("Identity", &[roots[position - 1]], name),
        };
        aliases.push(Alias { input: input.to_owned(), output });
    }
    for element in elements {
        add_output("Identity", &[element], format!("{element} scanned"));
    }
    add_output("Not", &[roots[0]], "done".to_owned());
    let captures = gathered.inputs.keys().copied().skip(state.len());
    let captures = std::iter::once(state[1]).chain(captures);
    Some((SunkBody { step, aliases }, captures.collect()))
}

/// Whether the block may fit one plan, in which the branches of an `If` are predicated.
fn can_be_planned(analysis: &Analysis<'_>, block: usize) -> bool {
    analysis.blocks[block].iter().all(|&node| match &analysis.nodes[node].role {
        Role::Planned => analysis.nodes[node].settings.iter().all(|name| analysis.turn(block, name) == 0),
        Role::Branch(branches) => branches.iter().all(|branch| can_be_planned(analysis, branch.block)),
        Role::Loop(_) | Role::Sequence(_) => false,
    })
}
