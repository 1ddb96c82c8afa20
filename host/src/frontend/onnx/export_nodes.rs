//! Writes nodes, with their attributes and subgraphs.

use std::collections::HashSet;

use super::export::export_tensor;
use super::{proto, value_types, versions};
use crate::error::{Context, Result, unsupported};
use crate::frontend::operators::Attribute;
use crate::frontend::{Model, Names, Node, Subgraph, ValueType};

pub(super) struct NodeWriter {
    opset: i64,
    names: Names,
}

impl NodeWriter {
    pub fn of(model: &Model) -> Self {
        Self { opset: model.dialect.opset, names: Names::of(model) }
    }

    pub fn nodes(&mut self, nodes: &[Node]) -> Result<Vec<proto::Node>> {
        let mut node_names = HashSet::new();
        let mut exported = Vec::new();
        for node in nodes {
            let is_name_free = !node.name.is_empty() && node_names.insert(&node.name);
            let name = is_name_free.then(|| node.name.clone());
            exported.push(proto::Node { name, ..self.node(node).context(|| node.describe())? });
        }
        Ok(exported)
    }

    fn node(&mut self, node: &Node) -> Result<proto::Node> {
        versions::check_is_defined(node, self.opset)?;
        let attributes = node.attributes.iter().map(|(name, value)| self.attribute(name, value));
        let (domain, op_type) = node.op_type.rsplit_once('.').unzip();
        Ok(proto::Node {
            domain: domain.map(str::to_owned),
            op_type: Some(op_type.unwrap_or(&node.op_type).to_owned()),
            input: node.inputs.clone(),
            output: node.outputs.clone(),
            attribute: attributes.collect::<Result<_>>()?,
            ..Default::default()
        })
    }

    fn attribute(&mut self, name: &str, value: &Attribute) -> Result<proto::Attribute> {
        let of_kind =
            |code| proto::Attribute { name: Some(name.to_owned()), r#type: Some(code), ..Default::default() };
        Ok(match value {
            Attribute::Float(float) => proto::Attribute { f: Some(*float), ..of_kind(1) },
            Attribute::Int(int) => proto::Attribute { i: Some(*int), ..of_kind(2) },
            Attribute::Text(text) => proto::Attribute { s: Some(text.clone().into()), ..of_kind(3) },
            Attribute::Tensor(tensor) => proto::Attribute { t: Some(export_tensor(tensor)), ..of_kind(4) },
            Attribute::Subgraph(graph) => {
                proto::Attribute { g: Some(self.subgraph(name, graph)?.into()), ..of_kind(5) }
            }
            Attribute::Floats(floats) => proto::Attribute { floats: floats.clone(), ..of_kind(6) },
            Attribute::Ints(ints) => proto::Attribute { ints: ints.clone(), ..of_kind(7) },
            Attribute::Texts(texts) => proto::Attribute {
                strings: texts.iter().cloned().map(String::into_bytes).collect(),
                ..of_kind(8)
            },
            Attribute::Type(ty) => {
                proto::Attribute { tp: value_types::export(ty)?.map(Box::new), ..of_kind(13) }
            }
            Attribute::Reference(_) | Attribute::Unreadable => {
                return Err(unsupported!("attribute {name:?} is of a kind that no operator takes"));
            }
        })
    }

    fn subgraph(&mut self, name: &str, subgraph: &Subgraph) -> Result<proto::Graph> {
        let mut graph = proto::Graph {
            name: Some(name.to_owned()),
            input: subgraph
                .inputs
                .iter()
                .map(|port| export_port(&port.name, &port.ty))
                .collect::<Result<_>>()?,
            node: self.nodes(&subgraph.nodes)?,
            ..Default::default()
        };
        // Other runtimes want each output to be a value of the subgraph's own, and no two to be the same.
        let mut own: HashSet<_> = subgraph.defined_names().collect();
        for port in &subgraph.outputs {
            let mut name = port.name.clone();
            if !own.remove(name.as_str()) {
                name = self.names.fresh(name);
                graph.node.push(self.node(&Node::new("Identity", &[&port.name], &[&name]))?);
            }
            graph.output.push(export_port(&name, &port.ty)?);
        }
        Ok(graph)
    }
}

pub(super) fn export_port(name: &str, ty: &ValueType) -> Result<proto::ValueInfo> {
    Ok(proto::ValueInfo { name: Some(name.to_owned()), r#type: value_types::export(ty)? })
}
