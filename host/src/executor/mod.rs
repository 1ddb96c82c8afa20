//! Compiles a model for a device, and runs it.

mod buffers;
mod kernel_graph;
mod options;

use std::sync::Arc;

pub use buffers::{Input, Output};
pub use kernel_graph::{KernelGraphBuilder, Operand};
pub use options::CompileOptions;

use crate::device::{Code, Device, Loaded, Replay};
use crate::error::{Result, ensure, invalid};
use crate::model::Model;
use crate::plan::Plan;
use crate::tensor::{Tensor, TensorType, Tensors};

/// A model that is planned, proved and loaded for one set of shapes. Its threads sleep between runs, and
/// end when it is dropped.
pub struct Executable {
    device: Device,
    plan: Arc<Plan>,
    loaded: Box<dyn Loaded>,
    signature: Signature,
    /// The results of [`run`](Self::run), allocated by its first call.
    results: Option<Tensors>,
}

#[derive(Default)]
struct Signature {
    inputs: Vec<(String, TensorType)>,
    outputs: Vec<(String, TensorType)>,
    pinned: Vec<(usize, Tensor)>,
}

impl Model {
    /// Fixes the shapes, folds and fuses, cuts the operators into kernels, then plans and verifies those.
    pub fn compile(&self, options: &CompileOptions) -> Result<Executable> {
        let (device, streams) = options.target(1)?;
        let program = self.specialize(&options.bindings, !options.skips_fusion)?;
        let (graph, code) = device.driver()?.lower(&program, streams)?;
        let typed = |values: &[(String, _)]| {
            values.iter().map(|(name, value)| (name.clone(), program.ty(*value).clone())).collect()
        };
        let signature = Signature {
            inputs: typed(&program.inputs),
            outputs: typed(&program.outputs),
            pinned: program.pinned.clone(),
        };
        Executable::load(device, graph.plan(streams)?, code, signature)
    }
}

impl Executable {
    fn load(device: Device, plan: Plan, code: Code, signature: Signature) -> Result<Self> {
        let plan = Arc::new(plan);
        let loaded = device.driver()?.load(&device, Arc::clone(&plan), code)?;
        Ok(Self { device, plan, loaded, signature, results: None })
    }

    /// Runs the model. The outputs belong to the executable, so a warm run allocates nothing; a clone of
    /// one keeps its values through later runs.
    pub fn run(&mut self, inputs: &Tensors) -> Result<&Tensors> {
        self.run_named(inputs, Replay::Concurrent)
    }

    /// Runs the model on the caller's own buffers, which come in the order of [`inputs`](Self::inputs) and
    /// [`outputs`](Self::outputs). Nothing is allocated, and the buffers may differ from run to run.
    pub fn run_into(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        let (takes, gives) = (&self.signature.inputs, &self.signature.outputs);
        ensure!(
            inputs.len() == takes.len(),
            "the model takes {} input(s), not {}",
            takes.len(),
            inputs.len()
        );
        ensure!(
            outputs.len() == gives.len(),
            "the model gives {} output(s), not {}",
            gives.len(),
            outputs.len()
        );
        inputs
            .iter()
            .enumerate()
            .try_for_each(|(position, input)| self.signature.check_input(position, input))?;
        outputs.iter().zip(gives).try_for_each(|(output, (name, ty))| output.check(name, ty))?;
        self.loaded.run(
            &mut inputs.iter().map(Input::bytes),
            &mut outputs.iter_mut().map(Output::bytes_mut),
            Replay::Concurrent,
        )
    }

    /// A check of the kernels' declarations: runs them one at a time, in a legal order that `seed` picks,
    /// with each feature buffer poisoned before its first use. The outputs equal [`run`](Self::run)'s.
    pub fn run_shuffled(&mut self, inputs: &Tensors, seed: u64) -> Result<&Tensors> {
        self.run_named(inputs, Replay::Shuffled { seed })
    }

    /// The inputs' names and types.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.signature.inputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// The outputs' names and types.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.signature.outputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// Where it runs.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What it replays. Costs are rough estimates in nanoseconds.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    fn run_named(&mut self, inputs: &Tensors, replay: Replay) -> Result<&Tensors> {
        let signature = &self.signature;
        let names = || signature.inputs.iter().map(|(name, _)| name);
        for (given, _) in inputs.iter() {
            ensure!(
                names().any(|name| name == given),
                "{given:?} is not an input; the inputs are {:?}",
                names().collect::<Vec<_>>()
            );
        }
        for (position, (name, ty)) in signature.inputs.iter().enumerate() {
            let tensor = inputs.get(name).ok_or_else(|| invalid!("the input {name:?}, {ty}, is missing"))?;
            signature.check_input(position, &tensor.into())?;
        }
        let results = match &mut self.results {
            Some(results) => results,
            none => none.insert(
                signature
                    .outputs
                    .iter()
                    .map(|(name, ty)| Ok((name, Tensor::zeros(ty)?)))
                    .collect::<Result<_>>()?,
            ),
        };
        let mut inputs = names().filter_map(|name| inputs.get(name)).map(Tensor::bytes);
        self.loaded.run(&mut inputs, &mut results.tensors_mut().map(Tensor::bytes_mut), replay)?;
        Ok(results)
    }
}

impl Signature {
    fn check_input(&self, position: usize, input: &Input<'_>) -> Result<()> {
        let (name, ty) = &self.inputs[position];
        input.check(name, ty)?;
        let has_changed =
            self.pinned.iter().any(|(pinned, values)| *pinned == position && values.bytes() != input.bytes());
        ensure!(
            !has_changed,
            "the plan depends on the values of input {name:?}, which have changed; compile again for these"
        );
        Ok(())
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executable")
            .field("device", &self.device)
            .field("plan", &self.plan)
            .finish_non_exhaustive()
    }
}
