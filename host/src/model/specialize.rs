//! Turns a model into a program for particular shapes, folding whatever is known on the way.

use std::collections::HashMap;

use super::{Bindings, Model, ModelInput, Program, fuse, idioms};
use crate::error::{Context, Result, ensure, invalid};
use crate::ops::Op;
use crate::ops::catalog::{self, Call, Emitter, Value};
use crate::tensor::{Tensor, TensorType};

struct Folder {
    program: Program,
    node: String,
    /// The value that a shape depends on but that is not known.
    wanted: Option<Value>,
}

impl Emitter for Folder {
    fn type_of(&self, value: Value) -> &TensorType {
        self.program.ty(value)
    }

    fn known(&self, value: Value) -> Option<&Tensor> {
        self.program.constant(value)
    }

    fn require(&mut self, value: Value) -> Result<Tensor> {
        self.program.constant(value).cloned().ok_or_else(|| {
            self.wanted = Some(value);
            invalid!("it needs the values of {:?} before the run", self.program.name(value))
        })
    }

    fn constant(&mut self, tensor: Tensor) -> Value {
        self.program.add_constant(&self.node, tensor)
    }

    fn apply(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        self.program.apply(&self.node, op, inputs)
    }
}

impl Model {
    pub(crate) fn specialize(&self, bindings: &Bindings, with_fusion: bool) -> Result<Program> {
        let types = bindings.input_types(self)?;
        let mut pinned = Vec::new();
        let mut program = loop {
            let mut folder = Folder { program: Program::default(), node: String::new(), wanted: None };
            let Err(error) = self.expand(&mut folder, &types, bindings, &pinned) else {
                break folder.program;
            };
            // A shape depends on the values of some inputs, so fix those to their examples and start again.
            let Some(wanted) = folder.wanted else { return Err(error) };
            let is_needed = folder.program.ancestry([wanted]);
            for (position, (name, _)) in
                folder.program.inputs.iter().enumerate().filter(|(_, input)| is_needed[input.1.0])
            {
                let missing = || {
                    invalid!("{error}; they depend on the input {name:?}, so give that input when compiling")
                };
                pinned.push((position, bindings.examples.get(name).ok_or_else(missing)?.clone()));
            }
        };
        program.pinned = pinned;
        program.prune();
        if with_fusion {
            idioms::recognize(&mut program);
            fuse::into_products(&mut program)?;
        }
        Ok(program)
    }

    fn expand(
        &self,
        folder: &mut Folder,
        types: &[TensorType],
        bindings: &Bindings,
        pinned: &[(usize, Tensor)],
    ) -> Result<()> {
        let (program, mut values) = (&mut folder.program, HashMap::new());
        for (ModelInput { name, .. }, ty) in self.inputs.iter().zip(types) {
            let mut known = bindings.constants.get(name);
            let variable = program.add_variable(name, ty.clone());
            if known.is_none() {
                known = pinned
                    .iter()
                    .find(|(position, _)| *position == program.inputs.len())
                    .map(|(_, tensor)| tensor);
                program.inputs.push((name.clone(), variable));
            }
            values.insert(name, known.map_or(variable, |tensor| program.add_constant(name, tensor.clone())));
        }
        values.extend(
            self.weights.iter().map(|(name, tensor)| (name, program.add_constant(name, tensor.clone()))),
        );

        for node in &self.nodes {
            let inputs: Vec<_> = node
                .inputs
                .iter()
                .map(|name| values.get(name).copied().filter(|_| !name.is_empty()))
                .collect();
            let output_count =
                node.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
            let definition = catalog::find(&node.op_type).expect("the builder checked every operator");
            node.label().clone_into(&mut folder.node);
            let call = Call::new(folder, self.dialect, &inputs, &node.attributes, output_count);
            values.extend(node.outputs.iter().zip(call.expand(definition).context(|| node.describe())?));
        }
        for (name, declared) in &self.outputs {
            let dtype = folder.program.ty(values[name]).dtype();
            ensure!(
                declared.is_none_or(|declared| declared == dtype),
                "output {name:?} is {dtype}, unlike its declaration"
            );
            folder.program.outputs.push((name.clone(), values[name]));
        }
        Ok(())
    }
}
