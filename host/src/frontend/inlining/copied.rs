//! Counts what inlining copies, since a few small functions can stand for any number of nodes.

use crate::error::{Result, ensure};
use crate::frontend::operators::Attribute;
use crate::frontend::{SubgraphPort, nested_nodes};
use crate::limits::{INLINED_BYTES, ONNX_PARTS};

#[derive(Default)]
pub(super) struct Copied {
    parts: usize,
    bytes: usize,
}

impl Copied {
    /// A clone of an attribute that needs no renaming.
    pub fn share(&mut self, value: &Attribute) -> Result<Attribute> {
        self.charge_attribute(value)?;
        if let Attribute::Subgraph(subgraph) = value {
            for node in nested_nodes(&subgraph.nodes) {
                let names = [&node.name, &node.op_type].into_iter().chain(&node.inputs).chain(&node.outputs);
                names
                    .chain(node.attributes.iter().map(|(name, _)| name))
                    .try_for_each(|name| self.charge(1, name.len()))?;
                node.attributes.iter().try_for_each(|(_, value)| self.charge_attribute(value))?;
            }
        }
        Ok(value.clone())
    }

    /// A tensor's elements are shared, and a subgraph's nodes are charged for by themselves.
    fn charge_attribute(&mut self, value: &Attribute) -> Result<()> {
        match value {
            Attribute::Tensor(_) => Ok(()),
            Attribute::Texts(texts) => texts.iter().try_for_each(|text| self.charge(1, text.len())),
            Attribute::Type(ty) => self.charge(0, ty.heap_bytes()),
            Attribute::Subgraph(subgraph) => subgraph
                .inputs
                .iter()
                .chain(&subgraph.outputs)
                .try_for_each(|port| self.charge_port(&port.name, port)),
            _ => self.charge(0, value.bytes().len()),
        }
    }

    pub fn charge_port(&mut self, name: &str, port: &SubgraphPort) -> Result<()> {
        self.charge(1, name.len() + port.ty.heap_bytes())
    }

    pub fn charge(&mut self, parts: usize, bytes: usize) -> Result<()> {
        (self.parts, self.bytes) = (self.parts + parts, self.bytes + bytes);
        ensure!(
            self.parts <= ONNX_PARTS && self.bytes <= INLINED_BYTES,
            "its functions expand past the limit of {ONNX_PARTS} parts and {INLINED_BYTES} bytes"
        );
        Ok(())
    }
}
