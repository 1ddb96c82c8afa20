//! Adds nodes to a decoder, in forms that mean the same in every opset.

use super::{Cache, SPAN, TOKENS};
use crate::error::Result;
use crate::frontend::{Model, Names, Node};
use crate::ir::{CacheShape, Constant};
use crate::tensor::{DType, Tensor};

/// The nodes may be added in any order, since linking the model sorts them.
pub(super) struct Editor {
    pub model: Model,
    pub caches: Vec<Cache>,
    /// What the nodes that are added from now on are called in messages and plans.
    pub label: String,
    names: Names,
}

impl Editor {
    pub fn new(model: Model, label: &str) -> Self {
        Self { names: Names::of(&model), model, caches: Vec::new(), label: label.to_owned() }
    }

    pub fn fresh(&mut self, role: &str) -> String {
        self.names.fresh(format!("{}/{role}", self.label))
    }

    /// Adds `node` with this name for its output.
    pub fn define(&mut self, name: &str, node: Node) {
        self.model.nodes.push(Node { outputs: vec![name.to_owned()], ..node.named(&self.label) });
    }

    /// Adds `node`, and returns a new name for its output.
    pub fn add(&mut self, node: Node) -> String {
        let name = self.fresh(&node.op_type);
        self.define(&name, node);
        name
    }

    /// The same for a node with no attributes.
    pub fn apply(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.add(call(op_type, inputs))
    }

    pub fn constant(&mut self, value: impl Into<Constant>) -> String {
        let name = self.fresh("constant");
        self.model.weights.push((name.clone(), value.into()));
        name
    }

    pub fn reshape(&mut self, x: &str, shape: &[i64]) -> Result<String> {
        let shape = self.constant(Tensor::vector(shape.to_vec())?);
        Ok(self.apply("Reshape", &[x, &shape]))
    }

    /// The element at `index` of a vector, as a scalar.
    pub fn element(&mut self, vector: &str, index: i64) -> String {
        let index = self.constant(Tensor::scalar(index));
        self.apply("Gather", &[vector, &index])
    }

    /// The number of tokens before the new ones, which only the run knows.
    pub fn past(&mut self) -> String {
        self.element(SPAN, 0)
    }

    /// The numbers of the new tokens, from 0.
    pub fn row_numbers(&mut self) -> String {
        let shape = self.apply("Shape", &[TOKENS]);
        let rows = self.element(&shape, 1);
        let [zero, one] = [0i64, 1].map(|number| self.constant(Tensor::scalar(number)));
        self.apply("Range", &[&zero, &rows, &one])
    }

    /// Takes the name of its first output from the node at this position, and returns that for a replacement to have.
    /// The node stays for as long as anything asks for the shapes of its other outputs.
    pub fn retire(&mut self, position: usize) -> String {
        self.label = self.model.nodes[position].label().to_owned();
        let unused = self.fresh("replaced");
        std::mem::replace(&mut self.model.nodes[position].outputs[0], unused)
    }

    /// Declares one more layer's cache, and returns its names before and after the step.
    pub fn add_cache(&mut self, shape: CacheShape, dtype: DType, capacity: usize) -> Result<[String; 2]> {
        let (input, output) = (self.fresh("cache"), self.fresh("updated cache"));
        let ty = shape.ty(dtype, capacity)?;
        self.caches.push(Cache { input: input.clone(), output: output.clone(), shape, ty });
        Ok([input, output])
    }
}

/// A node whose output has no name yet.
pub(super) fn call(op_type: &str, inputs: &[&str]) -> Node {
    Node::new(op_type, inputs, &[])
}

pub(super) fn cast(x: &str, dtype: DType) -> Node {
    call("Cast", &[x]).attribute("to", i64::from(dtype.onnx()))
}
