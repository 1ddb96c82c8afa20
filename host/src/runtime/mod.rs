//! Compiles a model for a device, and runs it.

mod buffers;
mod compile;
mod demand;
mod features;
pub(crate) mod fetches;
mod kernel_graph;
mod launch;
mod operand;
mod options;
mod plans;
mod region;
pub(crate) mod signature;
mod sink;
mod state;
mod variant;

use std::sync::Arc;

use buffers::BoolGuard;
pub use buffers::{Input, Output};
use features::{Features, Tenant};
pub use kernel_graph::KernelGraphBuilder;
pub use launch::{End, Launched};
pub use operand::Operand;
pub use options::CompileOptions;
use plans::Plans;
pub use region::{FeatureRegion, Loan, MemorySizes};
use signature::Given;
pub use sink::Sink;
use state::State;
pub use state::{Snapshot, Update};
use variant::Variant;

use crate::device::{Buffers, Device, DeviceTensor, Launch, Loaded, Locks, Ports, Stream, Tracer};
use crate::error::{Result, ensure, failure, invalid};
use crate::plan::Plan;
use crate::report::Trace;
use crate::tensor::{DType, Tensor, TensorType, Tensors, mend_bools};

/// A model that is planned, proved and loaded. Inputs of new shapes get a plan of their own, and a few such plans
/// are kept. Its threads sleep between runs, and end when it is dropped.
pub struct Executable {
    plans: Plans,
    state: State,
    /// They serve every plan. An executable that shares its features has them only on loan.
    features: Option<Features>,
    tenant: Tenant,
    sink_size: u32,
    tracer: Option<Arc<Tracer>>,
}

impl Executable {
    /// Runs the model once, with none of its sink's queues and arrays. The outputs belong to the executable, so a
    /// warm run allocates nothing; a clone of one keeps its values through later runs.
    pub fn run(&mut self, inputs: &Tensors) -> Result<&Tensors> {
        self.run_named(inputs, None)
    }

    /// Runs the model on the caller's own buffers, which come in the order of [`inputs`](Self::inputs) and
    /// [`outputs`](Self::outputs). The buffers may differ from run to run. A warm run allocates nothing, except to
    /// shrink an arena that a far larger run has left behind.
    pub fn run_into(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        let given = Given::Listed(inputs);
        self.plans.select(given, false, &self.state)?;
        self.plans.latest().signature.check_outputs(outputs)?;
        let outputs = BoolGuard(outputs);
        one_step(self.replay(1, None, |Variant { loaded, signature, .. }, run| {
            let inputs = &mut signature.in_order(given).map(|input| -> &[u8] { input.bytes() });
            run(
                &mut **loaded,
                Ports::Host { inputs, outputs: &mut outputs.0.iter_mut().map(Output::bytes_mut) },
            )
        })?)
    }

    /// As [`run_into`](Self::run_into), on tensors in the device's memory, none of which is copied. The run follows
    /// what `stream` has queued, and is followed by what it is given later.
    #[track_caller]
    pub fn run_on_device(
        &mut self,
        stream: &Stream,
        inputs: &[&DeviceTensor],
        outputs: &[&DeviceTensor],
    ) -> Result<()> {
        let uses =
            inputs.iter().map(|&input| (input, false)).chain(outputs.iter().map(|&output| (output, true)));
        self.device().check_owns("stream", stream.device())?;
        stream.check_usable(uses.clone().map(|(tensor, _)| tensor))?;
        let is_apart = |output: &&DeviceTensor| {
            uses.clone().filter(|(other, _)| other.address() == output.address()).count() == 1
        };
        ensure!(
            outputs.iter().all(is_apart),
            "an output is also another input or output; to update one in place, pair them"
        );
        stream.sync(None)?;
        for (tensor, is_write) in uses.clone() {
            tensor.announce("a run", is_write)?;
        }
        if self.device().driver()?.remote().is_some() {
            return self.run_remotely(inputs, outputs);
        }
        let mut locks = Locks::take(uses);
        let (read, written) = locks.bytes();
        let inputs: Vec<_> = inputs.iter().map(|input| Input::typed(input.ty(), read(input))).collect();
        let mut outputs: Vec<_> =
            outputs.iter().zip(written).map(|(output, bytes)| Output::typed(output.ty(), bytes)).collect();
        self.run_into(&inputs, &mut outputs)
    }

    /// A check of the kernels' declarations: runs them one at a time, in a legal order that `seed` picks,
    /// with each feature buffer poisoned before its first use. The outputs equal [`run`](Self::run)'s.
    pub fn run_shuffled(&mut self, inputs: &Tensors, seed: u64) -> Result<&Tensors> {
        self.run_named(inputs, Some(seed))
    }

    /// The names and types of the latest plan's inputs.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.plans.latest().signature.inputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// The names and types of its outputs.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.plans.latest().signature.outputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// Where it runs.
    pub fn device(&self) -> &Device {
        &self.plans.device
    }

    /// The plan that was last made or used. Costs are rough estimates in nanoseconds.
    pub fn plan(&self) -> &Plan {
        &self.plans.latest().plan
    }

    /// How many plans it holds.
    pub fn plans_held(&self) -> usize {
        self.plans.len()
    }

    /// How many it has made. If this keeps rising, a larger [cache](CompileOptions::plan_cache) would help.
    pub fn plans_made(&self) -> u64 {
        self.plans.made
    }

    /// Starts a new trace of the kernels that run from now on.
    pub fn start_trace(&mut self) {
        self.tracer = Some(Arc::new(Tracer::new()));
    }

    /// Ends the trace, and returns it. It is empty if none was started.
    pub fn take_trace(&mut self) -> Trace {
        let spans =
            self.plans.options.trace_points.iter().flat_map(|points| &points.spans).cloned().collect();
        Trace::new(self.device().name(), self.tracer.take().as_deref(), spans)
    }

    fn run_named(&mut self, inputs: &Tensors, shuffle: Option<u64>) -> Result<&Tensors> {
        let given = Given::Named(inputs);
        self.plans.select(given, false, &self.state)?;
        one_step(self.execute(given, 1, shuffle)?)?;
        Ok(self.results().expect("a run with no buffers has results"))
    }

    fn run_remotely(&mut self, inputs: &[&DeviceTensor], outputs: &[&DeviceTensor]) -> Result<()> {
        // Only making a plan, or choosing one that depends on an input's values, needs those on the host.
        let types: Vec<_> = inputs.iter().map(|input| Input::typed(input.ty(), &[])).collect();
        if !self.plans.promote(Given::Listed(&types), false) {
            let copies = inputs.iter().map(|input| input.snapshot()).collect::<Result<Vec<_>>>()?;
            let copies: Vec<_> = copies.iter().map(Input::from).collect();
            self.plans.select(Given::Listed(&copies), false, &self.state)?;
        }
        let types: Vec<_> = outputs.iter().map(|output| Output::typed(output.ty(), &mut [])).collect();
        self.plans.latest().signature.check_outputs(&types)?;
        one_step(self.replay(1, None, |Variant { loaded, .. }, run| {
            run(&mut **loaded, Ports::Device { inputs, outputs })
        })?)
    }

    /// Runs up to `steps` steps of the latest plan, which accepts `given`, into its results. Returns how many.
    fn execute(&mut self, given: Given<'_>, steps: u32, shuffle: Option<u64>) -> Result<u32> {
        let Variant { signature, results, .. } = self.plans.latest_mut();
        if results.is_none() {
            *results = Some(signature.zeroed_outputs()?);
        }
        self.replay(steps, shuffle, |Variant { loaded, signature, results, has_results, .. }, run| {
            let results = results.as_mut().expect("they have just been allocated");
            let outcome = {
                let inputs = &mut signature.in_order(given).map(|input| -> &[u8] { input.bytes() });
                run(
                    &mut **loaded,
                    Ports::Host { inputs, outputs: &mut results.tensors_mut().map(Tensor::bytes_mut) },
                )
            };
            for bools in results.tensors_mut().filter(|tensor| tensor.dtype() == DType::Bool) {
                mend_bools(DType::Bool, bools.bytes_mut());
            }
            *has_results = outcome.as_ref().is_ok_and(|&steps| steps > 0 || *has_results);
            outcome
        })
    }

    /// Replays the latest plan. Each time, `with_ports` lends its inputs and outputs to the call that it is given.
    fn replay(
        &mut self,
        steps: u32,
        shuffle: Option<u64>,
        mut with_ports: impl FnMut(&mut Variant, &mut Run<'_>) -> Result<u32>,
    ) -> Result<u32> {
        let (device, Variant { plan, is_pure, .. }) = (&self.plans.device, self.plans.latest());
        let features = self.features.as_mut().ok_or_else(|| {
            invalid!("the executable shares its features, so it runs only on loan from a FeatureRegion")
        })?;
        // Whatever can be refused is refused now, since any later failure counts as one of a step.
        device.driver()?;
        self.state.prepare(device, self.sink_size)?;
        let arena = features.enter(device, self.tenant, plan.arena_bytes(), *is_pure)?;

        self.state.announce();
        let launch =
            Launch { steps, shuffle, before_update: self.state.copied.clone(), tracer: self.tracer.clone() };
        let (variant, state) = (self.plans.latest_mut(), &self.state.tensors);
        // SAFETY: only this executable has the state, and its one use from elsewhere ends with `before_update`.
        let run: &mut Run<'_> =
            &mut |loaded, ports| unsafe { loaded.run(ports, Buffers { state, arena }, launch.clone()) };
        let outcome = if steps == 1 || variant.plan.is_loop() {
            with_ports(variant, run)
        } else {
            (0..steps).map(|step| with_ports(variant, run).map_err(|error| error.in_step(step))).sum()
        };
        let fetched = variant.fetches.settle(&variant.plan, &*variant.loaded, arena, &outcome);
        self.state.conclude(&outcome, &variant.updated);
        self.plans.release_idle();
        outcome.and_then(|steps| fetched.map(|()| steps))
    }
}

type Run<'a> = dyn FnMut(&mut dyn Loaded, Ports<'_, '_>) -> Result<u32> + 'a;

fn one_step(steps: u32) -> Result<()> {
    match steps {
        0 => Err(failure!(EndOfData, "the fetch found no batch, so there are no outputs")),
        _ => Ok(()),
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executable")
            .field("device", self.device())
            .field("plan", self.plan())
            .finish_non_exhaustive()
    }
}
