//! Turns a model into a program for particular shapes, folding whatever is known on the way.

use std::collections::HashMap;

use super::{fuse, idioms};
use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::emitter::Folder;
use crate::frontend::{Bindings, Model, ModelInput};
use crate::ir::Program;
use crate::tensor::{Tensor, TensorType};

impl Model {
    pub(crate) fn specialize(&self, bindings: &Bindings, with_fusion: bool) -> Result<Program> {
        let types = bindings.input_types(self)?;
        let (mut pinned, folding_limit) = (Vec::new(), bindings.folding_limit(self));
        let mut folder = loop {
            let mut folder = Folder::new(self.dialect, folding_limit);
            let Err(error) = self.expand(&mut folder, &types, bindings, &pinned) else {
                break folder;
            };
            // A shape depends on the values of some inputs, so fix those to their examples and start again.
            let Some(wanted) = folder.wanted else { return Err(error) };
            let (is_needed, pinned_before) = (folder.program.ancestry([wanted]), pinned.len());
            for (position, (name, _)) in
                folder.program.inputs.iter().enumerate().filter(|(_, input)| is_needed[input.1.0])
            {
                let missing = || {
                    invalid!("{error}; they depend on the input {name:?}, so give that input when compiling")
                };
                pinned.push((position, bindings.examples.get(name).ok_or_else(missing)?.clone()));
            }
            ensure!(pinned.len() > pinned_before, "{error}, and only a custom operator's kernel makes them");
        };
        (folder.program.pinned, folder.program.is_fused) = (pinned, with_fusion);
        folder.program.prune();
        if with_fusion {
            idioms::recognize(&mut folder.program);
        }
        // An idiom has a cheaper gradient than its parts, but a fused product would hide what gradients need.
        if let Some(objective) = &self.objective {
            objective.append(&mut folder, self, bindings)?;
        }
        if with_fusion {
            fuse::into_products(&mut folder.program)?;
        }
        Ok(folder.program)
    }

    fn expand<'a>(
        &'a self,
        folder: &mut Folder<'a>,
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
            values.extend(node.outputs.iter().zip(folder.expand(node, &inputs).context(|| node.describe())?));
        }
        if let Some(objective) = &self.objective {
            let sources = objective.sources().map(str::to_owned);
            folder.program.outputs = sources.map(|name| (name.clone(), values[&name])).collect();
            return Ok(());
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
