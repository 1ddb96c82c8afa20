//! Reads nodes, with their attributes and subgraphs, and weights.

use std::collections::HashSet;

use super::external::ExternalDataDir;
use super::{proto, sparse, tensor, value_types};
use crate::error::{Context, Result};
use crate::frontend::custom::qualified;
use crate::frontend::operators::Attribute;
use crate::frontend::{Node, Subgraph, SubgraphPort};
use crate::tensor::Tensor;

pub(super) struct NodeReader<'a, 'b> {
    external: &'a mut ExternalDataDir<'b>,
    /// The names of the model's own functions.
    functions: HashSet<String>,
    sparse_bytes: u64,
}

impl<'a, 'b> NodeReader<'a, 'b> {
    pub fn new(external: &'a mut ExternalDataDir<'b>, functions: HashSet<String>) -> Self {
        Self { external, functions, sparse_bytes: 0 }
    }

    pub fn weights(&mut self, graph: &proto::Graph) -> Result<Vec<(String, Tensor)>> {
        let named = |name: &str, read: Result<Tensor>| -> Result<_> {
            Ok((name.to_owned(), read.context(|| format!("weight {name:?}"))?))
        };
        let mut weights = Vec::new();
        for weight in &graph.initializer {
            weights.push(named(weight.name(), tensor::import(weight, self.external))?);
        }
        for weight in &graph.sparse_initializer {
            weights.push(named(weight.values.name(), self.sparse(weight))?);
        }
        Ok(weights)
    }

    pub fn nodes(&mut self, nodes: Vec<proto::Node>) -> Result<Vec<Node>> {
        nodes.into_iter().map(|node| self.node(node)).collect()
    }

    fn node(&mut self, node: proto::Node) -> Result<Node> {
        let callee = Some(node.callee()).filter(|callee| self.functions.contains(callee));
        let op_type = callee.unwrap_or_else(|| qualified(node.domain(), node.op_type()));
        let named = Node::new("", &[], &[]).named(node.name());
        let mut imported = Node { op_type, inputs: node.input, outputs: node.output, ..named };
        imported.attributes = self.attributes(node.attribute).context(|| imported.describe())?;
        if let ("Constant", [(name, _)]) = (imported.op_type.as_str(), &mut imported.attributes[..])
            && name == "sparse_value"
        {
            *name = "value".to_owned();
        }
        Ok(imported)
    }

    pub fn attributes(&mut self, attributes: Vec<proto::Attribute>) -> Result<Vec<(String, Attribute)>> {
        let import = |mut attribute: proto::Attribute| {
            let name = attribute.name.take().unwrap_or_default();
            self.attribute(attribute).context(|| format!("attribute {name:?}")).map(|value| (name, value))
        };
        attributes.into_iter().map(import).collect()
    }

    fn attribute(&mut self, attribute: proto::Attribute) -> Result<Attribute> {
        if !attribute.ref_attr_name().is_empty() {
            return Ok(Attribute::Reference(attribute.ref_attr_name().to_owned()));
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(match (attribute.kind(), attribute) {
            (1, attribute) => attribute.f().into(),
            (2, attribute) => attribute.i().into(),
            (3, attribute) => text(attribute.s()).into(),
            (4, proto::Attribute { t: Some(tensor), .. }) => tensor::import(&tensor, self.external)?.into(),
            (5, proto::Attribute { g: Some(graph), .. }) => self.subgraph(*graph)?.into(),
            (6, attribute) => attribute.floats.into(),
            (7, attribute) => attribute.ints.into(),
            (8, attribute) => Attribute::Texts(attribute.strings.iter().map(|bytes| text(bytes)).collect()),
            (11, proto::Attribute { sparse_tensor: Some(sparse), .. }) => self.sparse(&sparse)?.into(),
            (13, attribute) => value_types::import(attribute.tp.as_deref())?.into(),
            _ => Attribute::Unreadable,
        })
    }

    /// Its weights become Constant nodes, which the builder moves to the model's weights.
    fn subgraph(&mut self, graph: proto::Graph) -> Result<Subgraph> {
        let inputs = graph.inputs().map(import_port).collect::<Result<_>>()?;
        let outputs = graph.output.iter().map(import_port).collect::<Result<_>>()?;
        let constant = |(name, tensor): (String, Tensor)| {
            Node::new("Constant", &[], &[&name]).attribute("value", tensor)
        };
        let mut nodes: Vec<_> = self.weights(&graph)?.into_iter().map(constant).collect();
        nodes.extend(self.nodes(graph.node)?);
        Ok(Subgraph { inputs, nodes, outputs })
    }

    fn sparse(&mut self, sparse: &proto::SparseTensor) -> Result<Tensor> {
        sparse::import(sparse, self.external, &mut self.sparse_bytes)
    }
}

fn import_port(port: &proto::ValueInfo) -> Result<SubgraphPort> {
    let ty = value_types::import(port.r#type.as_ref()).context(|| format!("value {:?}", port.name()))?;
    Ok(SubgraphPort { name: port.name().to_owned(), ty })
}

impl proto::Attribute {
    /// Its number in ONNX's `AttributeType`. The first files state none, so there the field that is set tells.
    fn kind(&self) -> i32 {
        let scalars =
            [self.f.is_some(), self.i.is_some(), self.s.is_some(), self.t.is_some(), self.g.is_some()];
        let lists = [self.floats.len(), self.ints.len(), self.strings.len()].map(|len| len > 0);
        let first_set = || (1..).zip(scalars.into_iter().chain(lists)).find(|&(_, is_set)| is_set);
        if self.r#type() == 0 { first_set().map_or(0, |(kind, _)| kind) } else { self.r#type() }
    }

    pub(super) fn subgraphs(&self) -> impl Iterator<Item = &proto::Graph> {
        self.g.as_deref().into_iter().chain(&self.graphs)
    }
}
