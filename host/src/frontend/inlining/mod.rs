//! Replaces each call of a model's own function with that function's nodes.

mod copied;

use std::collections::HashMap;

use super::operators::Attribute;
use super::{Model, Names, Node, Subgraph, SubgraphPort};
use crate::error::{Context, Result, ensure, invalid};
use crate::limits::{CALL_DEPTH, SUBGRAPH_DEPTH};
use copied::Copied;

#[derive(Clone, Debug)]
pub(crate) struct Function {
    /// It reads no value from outside. Its attributes may be [references](Attribute::Reference) to those of the call.
    pub body: Subgraph,
    pub defaults: HashMap<String, Attribute>,
}

/// `functions` are by the operator that calls each.
pub(super) fn inline(model: &mut Model, functions: &HashMap<String, Function>) -> Result<()> {
    if functions.is_empty() {
        return Ok(());
    }
    let mut inliner = Inliner {
        functions,
        names: Names::of(model),
        calls: Vec::new(),
        depth: 0,
        copied: Copied::default(),
    };
    inliner.replace_calls(&mut model.nodes)
}

struct Inliner<'a> {
    functions: &'a HashMap<String, Function>,
    names: Names,
    /// The functions that are being inlined, from the outermost.
    calls: Vec<&'a str>,
    /// How many subgraphs lie around the current node.
    depth: usize,
    copied: Copied,
}

/// One call, while its function's body is copied.
struct Frame<'a> {
    /// The start of the name of each value that the copy makes.
    prefix: &'a str,
    arguments: HashMap<&'a str, &'a Attribute>,
    defaults: Option<&'a HashMap<String, Attribute>>,
    /// For the body, and then each subgraph that is being copied, the new names of its values.
    scopes: Vec<HashMap<&'a str, String>>,
}

impl Frame<'_> {
    fn resolve(&self, name: &str) -> Result<String> {
        match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            Some(new_name) => Ok(new_name.clone()),
            None if name.is_empty() => Ok(String::new()),
            None => Err(invalid!("its function reads {name:?}, which nothing produces")),
        }
    }
}

impl Inliner<'_> {
    fn replace_calls(&mut self, nodes: &mut Vec<Node>) -> Result<()> {
        for node in std::mem::take(nodes) {
            self.add(node, nodes)?;
        }
        Ok(())
    }

    /// Adds `node` to `nodes`, or if it is a call, what it stands for.
    fn add(&mut self, mut node: Node, nodes: &mut Vec<Node>) -> Result<()> {
        // A graph that is given to a function has its calls replaced here too, where it is written.
        for subgraph in node.subgraphs_mut() {
            ensure!(self.depth < SUBGRAPH_DEPTH, "subgraphs are nested past the limit of {SUBGRAPH_DEPTH}");
            self.depth += 1;
            self.replace_calls(&mut subgraph.nodes)?;
            self.depth -= 1;
        }
        let Some((name, function)) = self.functions.get_key_value(&node.op_type) else {
            nodes.push(node);
            return Ok(());
        };
        ensure!(!self.calls.contains(&name.as_str()), "the function {name:?} calls itself");
        ensure!(
            self.calls.len() < CALL_DEPTH,
            "calls of functions are nested past the limit of {CALL_DEPTH}"
        );
        let is_outermost = self.calls.is_empty();
        self.calls.push(name);
        let added = self
            .copy_body(&node, function)
            .and_then(|body| body.into_iter().try_for_each(|node| self.add(node, nodes)));
        self.calls.pop();
        if is_outermost { added.context(|| node.describe()) } else { added }
    }

    fn copy_body(&mut self, call: &Node, function: &Function) -> Result<Vec<Node>> {
        let Subgraph { inputs, nodes, outputs } = &function.body;
        let (given, wanted) = (call.inputs.len(), call.outputs.len());
        ensure!(given <= inputs.len(), "there are {given} inputs, and the function takes {}", inputs.len());
        ensure!(
            wanted <= outputs.len(),
            "there are {wanted} outputs, and the function has {}",
            outputs.len()
        );
        let results = || outputs.iter().zip(&call.outputs).filter(|(_, name)| !name.is_empty());
        let result_names: HashMap<_, _> = results().map(|(port, name)| (port.name.as_str(), name)).collect();

        // An input that the call leaves out is left out wherever the function reads it.
        let operands = call.inputs.iter().cloned().chain(std::iter::repeat(String::new()));
        let mut scope: HashMap<_, _> = inputs.iter().map(|port| port.name.as_str()).zip(operands).collect();
        let prefix = if call.name.is_empty() {
            call.op_type.rsplit('.').next().unwrap_or_default()
        } else {
            &call.name
        };
        self.copied.charge(inputs.len(), 0)?;
        for name in nodes.iter().flat_map(Node::output_names) {
            let new_name = result_names
                .get(name)
                .map_or_else(|| self.fresh(prefix, name), |&result| Ok(result.clone()))?;
            ensure!(scope.insert(name, new_name).is_none(), "its function defines {name:?} twice");
        }
        let arguments = call.attributes.iter().map(|(name, value)| (name.as_str(), value)).collect();
        let mut frame = Frame { prefix, arguments, defaults: Some(&function.defaults), scopes: vec![scope] };
        let mut copies = self.copy_nodes(nodes, &mut frame)?;
        // The function may give back an input, or give one value twice.
        for (port, result) in results() {
            let value = frame.resolve(&port.name)?;
            if value != *result {
                copies.push(Node::new("Identity", &[&value], &[result]));
            }
        }
        Ok(copies)
    }

    fn copy_nodes<'f>(&mut self, nodes: &'f [Node], frame: &mut Frame<'f>) -> Result<Vec<Node>> {
        nodes.iter().map(|node| self.copy_node(node, frame)).collect()
    }

    fn copy_node<'f>(&mut self, node: &'f Node, frame: &mut Frame<'f>) -> Result<Node> {
        let mut copy = Node::new(&node.op_type, &[], &[]);
        if !node.name.is_empty() {
            copy.name = format!("{}/{}", frame.prefix, node.name);
        }
        for (names, copies) in [(&node.inputs, &mut copy.inputs), (&node.outputs, &mut copy.outputs)] {
            for name in names {
                let name = frame.resolve(name)?;
                self.copied.charge(1, name.len())?;
                copies.push(name);
            }
        }
        self.copied.charge(1, copy.name.len() + copy.op_type.len())?;
        for (name, value) in &node.attributes {
            self.copied.charge(1, name.len())?;
            copy.attributes.extend(self.copy_attribute(value, frame)?.map(|value| (name.clone(), value)));
        }
        Ok(copy)
    }

    /// `None` for a reference to an attribute that the call leaves out, and that has no default.
    fn copy_attribute<'f>(
        &mut self,
        value: &'f Attribute,
        frame: &mut Frame<'f>,
    ) -> Result<Option<Attribute>> {
        match value {
            Attribute::Subgraph(subgraph) => Ok(Some(self.copy_subgraph(subgraph, frame)?.into())),
            Attribute::Reference(name) => match frame.arguments.get(name.as_str()) {
                Some(given) => self.copied.share(given).map(Some),
                None => {
                    // A default cannot refer to a default, which might be itself.
                    let defaults = frame.defaults.take();
                    let default = defaults.and_then(|defaults| defaults.get(name));
                    let copy = default.map_or(Ok(None), |default| self.copy_attribute(default, frame));
                    frame.defaults = defaults;
                    copy
                }
            },
            _ => self.copied.share(value).map(Some),
        }
    }

    fn copy_subgraph<'f>(&mut self, subgraph: &'f Subgraph, frame: &mut Frame<'f>) -> Result<Subgraph> {
        let fresh = |name| Ok((name, self.fresh(frame.prefix, name)?));
        let scope = subgraph.defined_names().map(fresh).collect::<Result<_>>()?;
        frame.scopes.push(scope);
        let mut copy = |port: &SubgraphPort| {
            let name = frame.resolve(&port.name)?;
            self.copied.charge_port(&name, port)?;
            Ok(SubgraphPort { name, ty: port.ty.clone() })
        };
        let inputs = subgraph.inputs.iter().map(&mut copy).collect::<Result<_>>()?;
        let outputs = subgraph.outputs.iter().map(&mut copy).collect::<Result<_>>()?;
        let nodes = self.copy_nodes(&subgraph.nodes, frame)?;
        frame.scopes.pop();
        Ok(Subgraph { inputs, nodes, outputs })
    }

    fn fresh(&mut self, prefix: &str, name: &str) -> Result<String> {
        self.copied.charge(0, prefix.len() + name.len())?;
        Ok(self.names.fresh(format!("{prefix}/{name}")))
    }
}
