//! Adds nodes to a graph, in forms that mean the same in every opset.

use crate::error::Result;
use crate::frontend::operators::internal;
use crate::frontend::{Names, Node, Subgraph, SubgraphPort};
use crate::tensor::Tensor;

pub(super) struct Writer<'a> {
    pub nodes: &'a mut Vec<Node>,
    pub names: &'a mut Names,
}

/// The parts of a Loop's body, without its iteration number and its condition.
#[derive(Default)]
pub(super) struct Body {
    pub carried: Vec<SubgraphPort>,
    pub nodes: Vec<Node>,
    /// The carried values, and then the scan outputs.
    pub outputs: Vec<SubgraphPort>,
}

impl Writer<'_> {
    pub fn keep(&mut self, node: Node) -> Result<()> {
        self.nodes.push(node);
        Ok(())
    }

    /// A writer of other nodes of the same model.
    pub fn to<'b>(&'b mut self, nodes: &'b mut Vec<Node>) -> Writer<'b> {
        Writer { nodes, names: self.names }
    }

    /// A new name for a value that helps to replace `origin`.
    pub fn name(&mut self, origin: &Node, role: &str) -> String {
        self.names.fresh(format!("{}/{role}", origin.label()))
    }

    /// Adds `node` as a part of `origin`, with a new name for its output, and returns that.
    pub fn value(&mut self, origin: &Node, node: Node) -> String {
        let name = self.name(origin, &node.op_type);
        self.define(origin, &name, node);
        name
    }

    /// The same, with this name for its output.
    pub fn define(&mut self, origin: &Node, name: &str, node: Node) {
        self.nodes.push(Node { outputs: vec![name.to_owned()], ..node.named(origin.label()) });
    }

    pub fn integer(&mut self, origin: &Node, value: i64) -> String {
        self.value(origin, constant(Tensor::scalar(value)))
    }

    /// The length of `x` along `axis`, as a scalar.
    pub fn length(&mut self, origin: &Node, x: &str, axis: i64) -> String {
        let (shape, axis) = (self.value(origin, call("Shape", &[x])), self.integer(origin, axis));
        self.value(origin, call("Gather", &[&shape, &axis]))
    }

    /// The one value that all of `lengths` must have.
    pub fn common_length(&mut self, origin: &Node, mut lengths: Vec<String>) -> String {
        if lengths.len() == 1 {
            return lengths.remove(0);
        }
        let first = lengths.remove(0);
        let agree =
            |all: String, next: String| self.value(origin, call(internal::SAME_LENGTH, &[&all, &next]));
        lengths.into_iter().fold(first, agree)
    }

    /// Adds a Loop that runs `body` `count` times, and in which `iteration` names the iteration's number.
    pub fn repeat(
        &mut self,
        origin: &Node,
        count: &str,
        iteration: &str,
        body: Body,
        initial: &[String],
        outputs: Vec<String>,
    ) {
        let condition = SubgraphPort::untyped(&self.name(origin, "condition"));
        let subgraph = Subgraph {
            inputs: [vec![SubgraphPort::untyped(iteration), condition.clone()], body.carried].concat(),
            nodes: body.nodes,
            outputs: [vec![condition], body.outputs].concat(),
        };
        let mut node = Node { outputs, ..call("Loop", &[count, ""]).named(origin.label()) };
        node.inputs.extend_from_slice(initial);
        self.nodes.push(node.attribute("body", subgraph));
    }
}

/// A node whose output has no name yet.
pub(super) fn call(op_type: &str, inputs: &[&str]) -> Node {
    Node::new(op_type, inputs, &[])
}

pub(super) fn constant(tensor: Tensor) -> Node {
    call("Constant", &[]).attribute("value", tensor)
}
