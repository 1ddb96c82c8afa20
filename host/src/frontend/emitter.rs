//! Collects the primitives that operators are spelt out in, folding whatever is known.

use super::Node;
use crate::error::{Result, invalid};
use crate::frontend::operators;
use crate::frontend::operators::{Call, Dialect, Emitter};
use crate::ir::{Op, Program, Value};
use crate::tensor::{Tensor, TensorType};

pub(crate) struct Folder<'a> {
    pub program: Program,
    /// What new values are called.
    pub name: String,
    /// The value that a shape depends on but that is not known.
    pub wanted: Option<Value>,
    dialect: Dialect,
    /// Each node so far, with the output of the last instruction up to its end.
    ends: Vec<(&'a Node, Option<Value>)>,
}

impl<'a> Folder<'a> {
    pub fn new(dialect: Dialect, folding_limit: u64) -> Self {
        Self {
            program: Program::new(folding_limit),
            name: String::new(),
            wanted: None,
            dialect,
            ends: Vec::new(),
        }
    }

    /// Spells out `node`, and returns at least as many outputs as it names.
    pub fn expand(&mut self, node: &'a Node, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let output_count = node.output_count();
        node.label().clone_into(&mut self.name);
        let outputs = if let Some(operator) = &node.custom {
            let inputs: Vec<_> = inputs.iter().flatten().copied().collect();
            let types: Vec<_> = inputs.iter().map(|&input| self.program.ty(input)).collect();
            let kernel = operator.kernel_for(&types, &node.attributes, output_count)?;
            self.program.add_custom(&self.name, kernel, inputs)?
        } else {
            let definition = operators::find(&node.op_type).expect("the builder checked every operator");
            let dialect = self.dialect;
            Call::new(self, dialect, inputs, &node.attributes, output_count).expand(definition)?
        };
        self.ends.push((node, self.program.instructions.last().map(|inst| inst.output)));
        Ok(outputs)
    }

    /// A way to emit primitives that belong to no node.
    pub fn call(&mut self) -> Call<'_> {
        let dialect = self.dialect;
        Call::new(self, dialect, &[], &[], 0)
    }

    /// Describes the node whose instruction makes `value`.
    pub fn origin(&self, value: Value) -> String {
        let node = self.ends.get(self.ends.partition_point(|&(_, end)| end < Some(value)));
        node.map_or_else(|| format!("{:?}", self.program.name(value)), |(node, _)| node.describe())
    }
}

impl Emitter for Folder<'_> {
    fn type_of(&self, value: Value) -> &TensorType {
        self.program.ty(value)
    }

    fn known(&self, value: Value) -> Option<&Tensor> {
        self.program.known(value)
    }

    fn require(&mut self, value: Value) -> Result<Tensor> {
        self.program.known(value).cloned().ok_or_else(|| {
            self.wanted = Some(value);
            invalid!("it needs the values of {:?} before the run", self.program.name(value))
        })
    }

    fn reserve(&mut self, ty: &TensorType) -> Result<()> {
        self.program.allowance.spend(ty, ty.elements() as u64)
    }

    fn constant(&mut self, tensor: Tensor) -> Value {
        self.program.add_constant(&self.name, tensor)
    }

    fn apply(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        self.program.apply(&self.name, op, inputs)
    }
}
