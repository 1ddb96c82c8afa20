//! Reads nodes, with their attributes and subgraphs.

use super::external::ExternalDataDir;
use super::{proto, tensor, value_types};
use crate::error::{Context, Result};
use crate::frontend::custom::qualified;
use crate::frontend::operators::Attribute;
use crate::frontend::{Node, Subgraph, SubgraphPort};

pub(super) fn import(node: proto::Node, external: &mut ExternalDataDir<'_>) -> Result<Node> {
    let named = Node::new(&qualified(node.domain(), node.op_type()), &[], &[]).named(node.name());
    let mut imported = Node { inputs: node.input, outputs: node.output, ..named };
    for mut attribute in node.attribute {
        let name = attribute.name.take().unwrap_or_default();
        let subject = || format!("{}: attribute {name:?}", imported.describe());
        let value = import_attribute(attribute, external).context(subject)?;
        imported.attributes.push((name, value));
    }
    Ok(imported)
}

fn import_attribute(attribute: proto::Attribute, external: &mut ExternalDataDir<'_>) -> Result<Attribute> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(match (attribute.r#type(), attribute) {
        (1, attribute) => attribute.f().into(),
        (2, attribute) => attribute.i().into(),
        (3, attribute) => text(attribute.s()).into(),
        (4, proto::Attribute { t: Some(tensor), .. }) => tensor::import(&tensor, external)?.into(),
        (5, proto::Attribute { g: Some(graph), .. }) => import_subgraph(*graph, external)?.into(),
        (6, attribute) => attribute.floats.into(),
        (7, attribute) => attribute.ints.into(),
        (8, attribute) => Attribute::Texts(attribute.strings.iter().map(|bytes| text(bytes)).collect()),
        (13, attribute) => value_types::import(attribute.tp.as_deref())?.into(),
        _ => Attribute::Unreadable,
    })
}

/// Its weights become Constant nodes, which the builder moves to the model's weights.
fn import_subgraph(graph: proto::Graph, external: &mut ExternalDataDir<'_>) -> Result<Subgraph> {
    let inputs = graph.inputs().map(import_port).collect::<Result<_>>()?;
    let outputs = graph.output.iter().map(import_port).collect::<Result<_>>()?;
    let mut nodes = Vec::new();
    for weight in &graph.initializer {
        let tensor = tensor::import(weight, external).context(|| format!("weight {:?}", weight.name()))?;
        nodes.push(Node::new("Constant", &[], &[weight.name()]).attribute("value", tensor));
    }
    for node in graph.node {
        nodes.push(import(node, external)?);
    }
    Ok(Subgraph { inputs, nodes, outputs })
}

fn import_port(port: &proto::ValueInfo) -> Result<SubgraphPort> {
    let ty = value_types::import(port.r#type.as_ref()).context(|| format!("value {:?}", port.name()))?;
    Ok(SubgraphPort { name: port.name().to_owned(), ty })
}
