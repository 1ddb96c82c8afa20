//! Finds all that is refused in a file, before any of it is imported.

use super::functions::Called;
use super::proto;
use crate::error::Result;
use crate::frontend::custom::qualified;
use crate::frontend::{CustomOperator, Refusals, operators};

/// ONNX's number for the type of strings.
const STRING: i64 = 8;

pub(super) fn check(graph: &proto::Graph, functions: &Called, custom: &[CustomOperator]) -> Result<()> {
    let mut survey = Survey { functions, custom, refusals: Refusals::default() };
    let inputs = graph.inputs().map(|input| ("input", input));
    for (role, port) in inputs.chain(graph.output.iter().map(|output| ("output", output))) {
        survey.port(role, port, true);
    }
    survey.contents(graph);
    functions.values().flat_map(|function| &function.node).for_each(|node| survey.node(node));
    survey.refusals.check()
}

struct Survey<'a> {
    functions: &'a Called,
    custom: &'a [CustomOperator],
    refusals: Refusals,
}

impl Survey<'_> {
    fn contents(&mut self, graph: &proto::Graph) {
        for weight in graph.weights() {
            self.refusals
                .add_element_type(weight.data_type().into(), || format!("weight {:?}", weight.name()));
        }
        graph.node.iter().for_each(|node| self.node(node));
    }

    fn node(&mut self, node: &proto::Node) {
        let op_type = qualified(node.domain(), node.op_type());
        if !self.functions.contains_key(&node.callee()) {
            self.refusals.add_operator(&op_type, self.custom);
        }
        let is_builtin =
            operators::is_supported(&op_type) && self.custom.iter().all(|own| own.name() != op_type);
        let label = node.name.iter().chain(&node.output).find(|name| !name.is_empty()).unwrap_or(&op_type);
        let holder = || format!("node {label:?} ({})", op_type.escape_debug());
        for attribute in &node.attribute {
            let named = match attribute.name() {
                "to" | "dtype" | "output_dtype" if is_builtin => attribute.i,
                "value_string" | "value_strings" if is_builtin => Some(STRING),
                _ => None,
            };
            let sparse = attribute.sparse_tensor.as_ref().map(|sparse| &sparse.values);
            let stored = attribute.t.as_ref().or(sparse).map(|tensor| tensor.data_type().into());
            let declared = attribute.tp.as_deref().and_then(element_code);
            named
                .into_iter()
                .chain(stored)
                .chain(declared)
                .for_each(|code| self.refusals.add_element_type(code, holder));
            for graph in attribute.subgraphs() {
                graph.input.iter().chain(&graph.output).for_each(|port| self.port("value", port, false));
                self.contents(graph);
            }
        }
    }

    /// Sequences and optionals pass only within a model.
    fn port(&mut self, role: &str, port: &proto::ValueInfo, is_outermost: bool) {
        let Some(ty) = &port.r#type else { return };
        let holder = || format!("{role} {:?}", port.name());
        element_code(ty).into_iter().for_each(|code| self.refusals.add_element_type(code, holder));
        let kind = match ty {
            proto::Type { map_type: Some(_), .. } => "a map",
            proto::Type { sparse_tensor_type: Some(_), .. } => "a sparse tensor",
            proto::Type { sequence_type: Some(_), .. } if is_outermost => "a sequence",
            proto::Type { optional_type: Some(_), .. } if is_outermost => "an optional",
            _ => return,
        };
        self.refusals.add_value(&holder(), kind);
    }
}

/// The element type of a tensor, or of those within a sequence or an optional.
fn element_code(ty: &proto::Type) -> Option<i64> {
    match ty.sequence_type.as_ref().or(ty.optional_type.as_ref()) {
        Some(container) => element_code(&container.elem_type),
        None => ty.tensor_type.as_ref().map(|tensor| tensor.elem_type().into()),
    }
}
