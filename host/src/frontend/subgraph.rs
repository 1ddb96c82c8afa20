//! The branches and bodies of control flow.

use super::{Dim, Node};
use crate::tensor::DType;

/// A branch of an `If`, or the body of a `Loop` or a `Scan`. Its nodes may read any value of the graphs around it.
#[derive(Clone, Debug)]
#[expect(dead_code)]
pub struct Subgraph {
    pub(crate) inputs: Vec<SubgraphPort>,
    /// In a model, each comes after those whose outputs it reads, and no name is used again anywhere in the model.
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<SubgraphPort>,
}

/// An input or an output of a subgraph, with as much of its type as the file declares.
#[derive(Clone, Debug)]
#[expect(dead_code)]
pub(crate) struct SubgraphPort {
    pub name: String,
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Dim>>,
}

impl Subgraph {
    /// A subgraph whose inputs and outputs are in the order that its operator gives them.
    pub fn new(inputs: &[&str], nodes: impl IntoIterator<Item = Node>, outputs: &[&str]) -> Self {
        let ports = |names: &[&str]| names.iter().map(|&name| SubgraphPort::untyped(name)).collect();
        Self { inputs: ports(inputs), nodes: nodes.into_iter().collect(), outputs: ports(outputs) }
    }
}

impl SubgraphPort {
    pub fn untyped(name: &str) -> Self {
        Self { name: name.to_owned(), dtype: None, dims: None }
    }
}

/// Two are equal only if they are the same one.
impl PartialEq for Subgraph {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
