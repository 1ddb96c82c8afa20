//! Finds the functions of a model's own that its graph calls, and reads them.

use std::collections::{BTreeMap, HashMap};

use super::nodes::NodeReader;
use super::proto;
use crate::error::{Context, Result, ensure};
use crate::frontend::custom::qualified;
use crate::frontend::{CustomOperator, Function, Subgraph, SubgraphPort, operators};

/// By [what a node calls them](proto::Node::callee).
pub(super) type Called = BTreeMap<String, proto::Function>;

/// Those of `functions` that `graph` calls, directly or not. An operator of the same name wins, a user's or ours.
pub(super) fn called(
    graph: &proto::Graph,
    functions: Vec<proto::Function>,
    custom: &[CustomOperator],
) -> Result<Called> {
    let mut uncalled = HashMap::new();
    for function in functions {
        let name = qualified(function.domain(), function.name());
        if !operators::is_supported(&name) && custom.iter().all(|own| own.name() != name) {
            let earlier = uncalled.insert(overloaded(name.clone(), function.overload()), function);
            ensure!(earlier.is_none(), "the function {name:?} is defined twice");
        }
    }
    let (mut called, mut pending) = (Called::new(), Vec::new());
    take_callees(&graph.node, &mut uncalled, &mut pending);
    while let Some((name, function)) = pending.pop() {
        take_callees(&function.node, &mut uncalled, &mut pending);
        for default in function.attribute_proto.iter().flat_map(proto::Attribute::subgraphs) {
            take_callees(&default.node, &mut uncalled, &mut pending);
        }
        called.insert(name, function);
    }
    Ok(called)
}

fn take_callees(
    nodes: &[proto::Node],
    uncalled: &mut HashMap<String, proto::Function>,
    taken: &mut Vec<(String, proto::Function)>,
) {
    for node in nodes {
        if uncalled.is_empty() {
            return;
        }
        taken.extend(uncalled.remove_entry(&node.callee()));
        for graph in node.attribute.iter().flat_map(proto::Attribute::subgraphs) {
            take_callees(&graph.node, uncalled, taken);
        }
    }
}

pub(super) fn import(called: Called, reader: &mut NodeReader<'_, '_>) -> Result<HashMap<String, Function>> {
    let mut import = |function: proto::Function| {
        let ports = |names: &[String]| names.iter().map(|name| SubgraphPort::untyped(name)).collect();
        let (inputs, outputs) = (ports(&function.input), ports(&function.output));
        let body = Subgraph { inputs, nodes: reader.nodes(function.node)?, outputs };
        Ok(Function { body, defaults: reader.attributes(function.attribute_proto)?.into_iter().collect() })
    };
    let named =
        |(name, function)| import(function).context(|| format!("function {name:?}")).map(|read| (name, read));
    called.into_iter().map(named).collect()
}

impl proto::Node {
    /// The function that it calls, if the model has that.
    pub(super) fn callee(&self) -> String {
        overloaded(qualified(self.domain(), self.op_type()), self.overload())
    }
}

fn overloaded(name: String, overload: &str) -> String {
    if overload.is_empty() { name } else { format!("{name}:{overload}") }
}
