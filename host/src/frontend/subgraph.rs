//! The branches and bodies of control flow.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::operators::Attribute;
use super::{Node, ValueType};

/// A branch of an `If`, or the body of a `Loop` or a `Scan`. Its nodes may read any value of the graphs around it.
#[derive(Clone, Debug)]
pub struct Subgraph {
    pub(crate) inputs: Vec<SubgraphPort>,
    /// In a model, each comes after those whose outputs it reads, and no name is used again anywhere in the model.
    pub(crate) nodes: Vec<Node>,
    /// These may repeat, and may name its inputs or the values around it.
    pub(crate) outputs: Vec<SubgraphPort>,
}

/// An input or an output of a subgraph.
#[derive(Clone, Debug)]
pub(crate) struct SubgraphPort {
    pub name: String,
    pub ty: ValueType,
}

impl Subgraph {
    /// A subgraph whose inputs and outputs are in the order that its operator gives them.
    pub fn new(inputs: &[&str], nodes: impl IntoIterator<Item = Node>, outputs: &[&str]) -> Self {
        let ports = |names: &[&str]| names.iter().map(|&name| SubgraphPort::untyped(name)).collect();
        Self { inputs: ports(inputs), nodes: nodes.into_iter().collect(), outputs: ports(outputs) }
    }

    /// Its inputs, and what its own nodes make.
    pub(crate) fn defined_names(&self) -> impl Iterator<Item = &str> {
        let inputs = self.inputs.iter().map(|input| input.name.as_str()).filter(|name| !name.is_empty());
        inputs.chain(self.nodes.iter().flat_map(Node::output_names))
    }

    /// The values around it that it reads or gives as outputs, once for each use.
    pub(crate) fn captures(&self) -> impl Iterator<Item = &str> {
        let own: HashSet<_> = self.defined_names().collect();
        let outputs = self.outputs.iter().map(|output| output.name.as_str());
        self.nodes.iter().flat_map(Node::input_names).chain(outputs).filter(move |name| !own.contains(name))
    }

    /// Makes whatever reads a key of `new_names` read its value instead, at any depth.
    pub(crate) fn rename_reads(&mut self, new_names: &HashMap<String, String>) {
        self.nodes.iter_mut().for_each(|node| node.rename_reads(new_names));
        rename(self.outputs.iter_mut().map(|output| &mut output.name), new_names);
    }
}

impl SubgraphPort {
    pub fn untyped(name: &str) -> Self {
        Self { name: name.to_owned(), ty: ValueType::default() }
    }
}

/// Two are equal only if they are the same one.
impl PartialEq for Subgraph {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Node {
    pub(crate) fn subgraphs(&self) -> impl Iterator<Item = &Subgraph> {
        self.attributes.iter().filter_map(|(_, value)| match value {
            Attribute::Subgraph(subgraph) => Some(&**subgraph),
            _ => None,
        })
    }

    /// Whoever changes what these read must [find the captures](Self::find_captures) again.
    pub(crate) fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Subgraph> {
        self.attributes.iter_mut().filter_map(|(_, value)| match value {
            Attribute::Subgraph(subgraph) => Some(Arc::make_mut(subgraph)),
            _ => None,
        })
    }

    /// Sets `captures`, given that those of the nodes within its subgraphs are right.
    pub(crate) fn find_captures(&mut self) {
        let mut seen = HashSet::new();
        let captures = self.subgraphs().flat_map(Subgraph::captures).filter(|&name| seen.insert(name));
        self.captures = captures.map(str::to_owned).collect();
    }

    /// Makes it and its subgraphs read the value of each key of `new_names` in that key's place.
    pub(crate) fn rename_reads(&mut self, new_names: &HashMap<String, String>) {
        rename(&mut self.inputs, new_names);
        if self.captures.iter().any(|name| new_names.contains_key(name)) {
            self.subgraphs_mut().for_each(|subgraph| subgraph.rename_reads(new_names));
            self.find_captures();
        }
    }
}

/// `nodes`, and those of their subgraphs at any depth.
pub(crate) fn nested_nodes(nodes: &[Node]) -> impl Iterator<Item = &Node> {
    let mut pending = vec![nodes.iter()];
    std::iter::from_fn(move || {
        loop {
            if let Some(node) = pending.last_mut()?.next() {
                pending.extend(node.subgraphs().map(|subgraph| subgraph.nodes.iter()));
                return Some(node);
            }
            pending.pop();
        }
    })
}

pub(crate) fn rename<'a>(
    names: impl IntoIterator<Item = &'a mut String>,
    new_names: &HashMap<String, String>,
) {
    for name in names {
        if let Some(new_name) = new_names.get(name) {
            name.clone_from(new_name);
        }
    }
}
