//! Resolves the names of a model's values, so that no pass has to know of scopes.

use std::collections::HashMap;

use super::operators::Dialect;
use super::order::sort;
use super::{CustomOperator, Kind, Model, Names, Node, Subgraph};
use crate::error::{Context, Result, ensure, invalid};
use crate::ir::{Constant, ConstantFolder, Program};
use crate::limits::SUBGRAPH_DEPTH;

/// For each name that a graph defines, the value's name in the whole model.
type Scope = HashMap<String, String>;

impl Model {
    /// Gives each value of a subgraph a name that no other value has, moves the subgraphs' constants to the weights,
    /// finds the captures, binds the custom `operators`, and sorts the nodes of every graph.
    pub(crate) fn link(&mut self, operators: &[CustomOperator]) -> Result<()> {
        let given =
            self.inputs.iter().map(|input| &input.name).chain(self.weights.iter().map(|(name, _)| name));
        let defined = given.map(String::as_str).chain(self.nodes.iter().flat_map(Node::output_names));
        let mut names = Names::default();
        let scope = scope_of(defined.filter(|name| !name.is_empty()), &mut names)?;
        for name in self.roots() {
            ensure!(scope.contains_key(name), "nothing produces the output {name:?}");
        }
        let mut linker =
            Linker { dialect: self.dialect, operators, names, scopes: vec![scope], constants: Vec::new() };
        linker.link_nodes(&mut self.nodes)?;
        // Like the Constant nodes that they were, they do not train unless a recipe names them.
        linker.constants.iter().for_each(|(name, _)| self.annotations_mut().set_kind(name, Kind::Buffer));
        self.weights.extend(linker.constants);
        Ok(())
    }
}

fn scope_of<'a>(defined: impl Iterator<Item = &'a str>, names: &mut Names) -> Result<Scope> {
    let mut scope = Scope::new();
    for name in defined {
        let earlier = scope.insert(name.to_owned(), names.fresh(name.to_owned()));
        ensure!(earlier.is_none(), "the value {name:?} is defined twice");
    }
    Ok(scope)
}

struct Linker<'a> {
    dialect: Dialect,
    operators: &'a [CustomOperator],
    names: Names,
    /// From the outermost to the current one.
    scopes: Vec<Scope>,
    /// What has been taken out of subgraphs.
    constants: Vec<(String, Constant)>,
}

impl Linker<'_> {
    fn link_nodes(&mut self, nodes: &mut Vec<Node>) -> Result<()> {
        nodes.iter_mut().try_for_each(|node| self.link_node(node))?;
        sort(nodes)
    }

    fn link_node(&mut self, node: &mut Node) -> Result<()> {
        if let Some(operator) = self.operators.iter().rfind(|operator| operator.name() == node.op_type) {
            node.custom = Some(operator.clone());
        }
        if let Some(name) = self.resolve(node.inputs.iter_mut().chain(&mut node.outputs)) {
            return Err(invalid!("{} reads {name:?}, which nothing produces", node.describe()));
        }
        let linked = node.subgraphs_mut().try_for_each(|subgraph| self.link_subgraph(subgraph));
        node.find_captures();
        // Only the outermost node is named, or the message would grow with the depth.
        if self.scopes.len() == 1 { linked.context(|| node.describe()) } else { linked }
    }

    fn link_subgraph(&mut self, subgraph: &mut Subgraph) -> Result<()> {
        ensure!(
            self.scopes.len() <= SUBGRAPH_DEPTH,
            "subgraphs are nested past the limit of {SUBGRAPH_DEPTH}"
        );
        self.scopes.push(scope_of(subgraph.defined_names(), &mut self.names)?);
        let linked = self.link_in_scope(subgraph);
        self.scopes.pop();
        linked
    }

    fn link_in_scope(&mut self, subgraph: &mut Subgraph) -> Result<()> {
        ensure!(
            subgraph.outputs.iter().all(|output| !output.name.is_empty()),
            "a subgraph's output has no name"
        );
        let ports = subgraph.inputs.iter_mut().chain(&mut subgraph.outputs);
        if let Some(name) = self.resolve(ports.map(|port| &mut port.name)) {
            return Err(invalid!("nothing produces the subgraph's output {name:?}"));
        }
        self.link_nodes(&mut subgraph.nodes)?;
        let is_constant = |node: &mut Node| node.op_type == "Constant" && node.custom.is_none();
        subgraph
            .nodes
            .extract_if(.., is_constant)
            .try_for_each(|node| self.hoist(&node).context(|| node.describe()))
    }

    /// Replaces each of `names` with its name in the whole model, and returns the first that has none.
    fn resolve<'n>(&self, names: impl Iterator<Item = &'n mut String>) -> Option<String> {
        for name in names.filter(|name| !name.is_empty()) {
            match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
                Some(unique) => name.clone_from(unique),
                None => return Some(name.clone()),
            }
        }
        None
    }

    fn hoist(&mut self, constant: &Node) -> Result<()> {
        let mut program = Program::new(ConstantFolder::new(u64::MAX));
        for (name, value) in constant.outputs.iter().zip(constant.expand(&mut program, self.dialect, &[])?) {
            self.constants.push((name.clone(), program.constant(value).expect("it has no inputs").clone()));
        }
        Ok(())
    }
}
