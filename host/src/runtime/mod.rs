//! Compiles a model for a device, and runs it.

mod buffers;
mod compile;
mod draws;
mod features;
mod fetches;
mod inputs;
mod kernel_graph;
mod launch;
mod memory;
mod on_device;
mod operand;
mod options;
mod plans;
mod prelude;
mod region;
mod results;
mod shared;
mod shared_state;
mod shrink;
mod sink;
mod state;
mod trial;

use std::sync::Arc;

use buffers::BoolGuard;
pub use buffers::{Input, Output};
use draws::Draws;
use features::{ExecutableId, Features};
use inputs::{RunInputs, check_outputs};
pub use kernel_graph::KernelGraphBuilder;
pub use launch::{End, Launched};
pub use memory::MemorySizes;
pub use operand::Operand;
pub use options::CompileOptions;
use plans::Plans;
use prelude::Prelude;
pub use region::{FeatureRegion, Loan};
use results::Results;
pub(crate) use shared_state::SharedState;
pub use sink::Sink;
use state::State;
pub use state::{Snapshot, Update};

use crate::compile::{CachedPlan, CompiledPlan};
use crate::device::{Buffers, Device, Launch, Ports, Reservation, Tracer};
use crate::error::{Error, Result, ensure, failure, invalid};
use crate::plan::Plan;
use crate::report::Trace;
use crate::tensor::{DType, Tensor, TensorType, Tensors, mend_bools};

/// A model that is planned, proved and loaded. It serves one run at a time, at any shape that the model takes, and a
/// [`fork`](Self::fork) serves another thread. Its threads sleep between runs, and end when it is dropped.
pub struct Executable {
    /// Those of the whole model, or if that is cut, of its last segment.
    plans: Plans,
    /// All that comes before that.
    prelude: Option<Box<Prelude>>,
    /// Every plan runs on them, and is dropped first.
    streams: Reservation,
    state: State,
    results: Results,
    /// They serve every plan. An executable that shares its features has them only on loan.
    features: Option<Features>,
    id: ExecutableId,
    sink_size: u32,
    tracer: Option<Arc<Tracer>>,
}

impl Executable {
    fn new(
        plans: Plans,
        prelude: Option<Box<Prelude>>,
        streams: Reservation,
        state: State,
        sink_size: u32,
    ) -> Result<Self> {
        let features = (!plans.shared.options.shares_features).then(Features::new);
        let (results, id) = (Results::new(), ExecutableId::new());
        let mut executable =
            Self { plans, prelude, streams, state, results, features, id, sink_size, tracer: None };
        let bytes = executable.plans.arena_bytes();
        if let Some(features) = &mut executable.features {
            features.reserve(&executable.plans.shared.device, bytes)?;
        }
        Ok(executable)
    }

    /// Another executable over the same packed weights and plans, for another thread. It has its own arena, streams and
    /// outputs, and a copy of the state as it is now. A plan that either makes later serves both.
    ///
    /// It uses the same closures, and its sink the same queues and arrays. Hooks and a trace stay with this one.
    pub fn fork(&self) -> Result<Self> {
        self.fork_with_sink(None)
    }

    /// A fork whose launches use the containers and the flag of `sink`, which is otherwise like the one that it replaces.
    pub(crate) fn fork_with_sink(&self, sink: Option<Sink>) -> Result<Self> {
        ensure!(
            !self.plans.latest().compiled().has_collectives,
            "a step that talks to other ranks cannot be forked, as they would not know which fork they hear"
        );
        let mut streams = Reservation::new(self.device());
        let plans = self.plans.fork_with_sink(&mut streams, sink)?;
        let prelude =
            self.prelude.as_ref().map(|prelude| prelude.fork(&mut streams).map(Box::new)).transpose()?;
        let state = self.state.fork(self.device())?;
        Self::new(plans, prelude, streams, state, self.sink_size)
    }

    /// Makes the plan for these inputs the latest. [`outputs`](Self::outputs) then tells what buffers
    /// [`run_into`](Self::run_into) needs for them. It runs nothing, unless the model has [segments](Self::segments): then
    /// it runs all but the last, and leaves the state and the random numbers as they were.
    pub fn prepare(&mut self, inputs: &[Input<'_>]) -> Result<()> {
        self.plan_for(RunInputs::Listed(inputs))
    }

    /// Runs the model once, with none of its sink's queues and arrays. The outputs belong to the executable, so a
    /// warm run allocates nothing; a clone of one keeps its values through later runs.
    pub fn run(&mut self, inputs: &Tensors) -> Result<&Tensors> {
        self.run_to_results(RunInputs::Named(inputs), None)
    }

    /// The same on the caller's own inputs, in the order of [`inputs`](Self::inputs). This suits outputs whose lengths
    /// depend on the data, for which [`run_into`](Self::run_into) would need a [`prepare`](Self::prepare) each time.
    pub fn run_borrowed(&mut self, inputs: &[Input<'_>]) -> Result<&Tensors> {
        self.run_to_results(RunInputs::Listed(inputs), None)
    }

    /// Runs the model on the caller's own buffers, which come in the order of [`inputs`](Self::inputs) and
    /// [`outputs`](Self::outputs). The buffers may differ from run to run, and so may their shapes; see
    /// [`prepare`](Self::prepare). A warm run allocates nothing, except to shrink an arena that a far larger run has left
    /// behind, or once, to improve the plan of a shape that keeps coming.
    pub fn run_into(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        self.after_prelude(RunInputs::Listed(inputs), None, |this, given| {
            this.plans.select(&mut this.streams, given, false)?;
            check_outputs(outputs, &this.plans.latest().compiled().outputs)?;
            let outputs = BoolGuard(outputs);
            one_step(this.replay(1, None, |plan, _, run| {
                let inputs = &mut given.in_order(&plan.inputs).map(|input| -> &[u8] { input.bytes() });
                run(Ports::Host { inputs, outputs: &mut outputs.0.iter_mut().map(Output::bytes_mut) })
            })?)
        })
    }

    /// A check of the kernels' declarations: runs them one at a time, in a legal order that `seed` picks,
    /// with each feature buffer poisoned before its first use. The outputs equal [`run`](Self::run)'s.
    pub fn run_shuffled(&mut self, inputs: &Tensors, seed: u64) -> Result<&Tensors> {
        self.run_to_results(RunInputs::Named(inputs), Some(seed))
    }

    /// The names and types of the latest plan's inputs. If compiling left dimensions open, their lengths are made up
    /// until the first run.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        let ports = &self.plans.latest().compiled().inputs;
        let of_prelude = self.prelude.as_ref().map(|prelude| &*prelude.inputs);
        (0..of_prelude.map_or(ports.len(), <[_]>::len)).map(move |position| match of_prelude {
            Some(inputs) => (inputs[position].0.as_str(), &inputs[position].1),
            None => (&*ports[position].name, &ports[position].ty),
        })
    }

    /// The names and types of its outputs.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &TensorType)> {
        self.plans.latest().compiled().outputs.iter().map(|port| (&*port.name, &port.ty))
    }

    /// Where it runs.
    pub fn device(&self) -> &Device {
        &self.plans.shared.device
    }

    /// The plan that was last made or used; of several [segments](Self::segments), the costliest. Costs are rough
    /// estimates in nanoseconds.
    pub fn plan(&self) -> &Plan {
        let last = &*self.plans.latest().compiled().plan;
        if self.prelude.is_none() {
            last
        } else {
            self.segments().max_by_key(|plan| plan.graph().total_cost()).unwrap_or(last)
        }
    }

    /// The latest plan of each segment and sunk loop that has had one. A model is one segment, unless its shapes or its
    /// control flow depend on what it computes.
    pub fn segments(&self) -> impl Iterator<Item = &Plan> {
        let earlier = self.prelude.iter().flat_map(|prelude| prelude.used());
        earlier.chain(self.plans.used()).map(|compiled| &*compiled.plan)
    }

    /// How many plans it and its forks hold.
    pub fn plans_held(&self) -> usize {
        self.held_plans().count()
    }

    /// How many they have made. If this keeps rising, a larger [cache](CompileOptions::plan_cache) would help.
    pub fn plans_made(&self) -> u64 {
        self.all_shared().map(|shared| shared.cache.made()).sum()
    }

    /// Starts a new trace of the kernels that run from now on.
    pub fn start_trace(&mut self) {
        self.tracer = Some(Arc::new(Tracer::new()));
    }

    /// Ends the trace, and returns it. It is empty if none was started.
    pub fn take_trace(&mut self) -> Trace {
        let spans =
            self.plans.shared.options.trace_points.iter().flat_map(|points| &points.spans).cloned().collect();
        Trace::new(self.device().name(), self.tracer.take().as_deref(), spans)
    }

    /// Notes its kernels in the trace of `other`, or in none if that has none.
    pub(crate) fn share_trace(&mut self, other: &Self) {
        self.tracer.clone_from(&other.tracer);
    }

    /// Makes the plan that [`run`](Self::run) would take for these inputs.
    pub(crate) fn prepare_named(&mut self, inputs: &Tensors) -> Result<()> {
        self.plan_for(RunInputs::Named(inputs))
    }

    fn plan_for(&mut self, given: RunInputs<'_>) -> Result<()> {
        // Segments need an arena even if the executable is not on loan.
        let has_features = self.features.is_some();
        self.features.get_or_insert_with(Features::new);
        self.prelude.iter_mut().flat_map(|prelude| prelude.draws()).for_each(Draws::mark);
        let outcome =
            self.after_prelude(given, None, |this, given| this.plans.select(&mut this.streams, given, false));
        self.prelude.iter_mut().flat_map(|prelude| prelude.draws()).for_each(Draws::rewind);
        self.features.take_if(|_| !has_features);
        outcome
    }

    fn all_shared(&self) -> impl Iterator<Item = &shared::Shared> {
        self.prelude.iter().flat_map(|prelude| prelude.shared()).chain([&*self.plans.shared])
    }

    fn held_plans(&self) -> impl Iterator<Item = Arc<CachedPlan>> {
        self.prelude.iter().flat_map(|prelude| prelude.held()).chain(self.plans.held())
    }

    fn run_to_results(&mut self, given: RunInputs<'_>, shuffle: Option<u64>) -> Result<&Tensors> {
        self.after_prelude(given, shuffle, |this, given| {
            this.plans.select(&mut this.streams, given, false)?;
            one_step(this.execute(given, 1, shuffle)?)
        })?;
        Ok(self.results().expect("a run with no buffers has results"))
    }

    /// Runs up to `steps` steps of the latest plan, which accepts `given`, into the results. Returns how many.
    fn execute(&mut self, given: RunInputs<'_>, steps: u32, shuffle: Option<u64>) -> Result<u32> {
        self.results.reshape(&self.plans.latest().compiled().outputs)?;
        let turn = self.plans.turn;
        self.replay(steps, shuffle, |plan, results, run| {
            let outcome = {
                let inputs = &mut given.in_order(&plan.inputs).map(|input| -> &[u8] { input.bytes() });
                run(Ports::Host {
                    inputs,
                    outputs: &mut results.tensors.tensors_mut().map(Tensor::bytes_mut),
                })
            };
            for bools in results.tensors.tensors_mut().filter(|tensor| tensor.dtype() == DType::Bool) {
                mend_bools(DType::Bool, bools.bytes_mut());
            }
            match outcome {
                Ok(0) => (),
                Ok(_) => results.made_in = Some(turn),
                Err(_) => results.made_in = None,
            }
            outcome
        })
    }

    /// Replays the latest plan. Each time, `with_ports` lends the inputs and outputs to the call that it is given.
    fn replay(
        &mut self,
        steps: u32,
        shuffle: Option<u64>,
        mut with_ports: impl FnMut(&CompiledPlan, &mut Results, &mut Run<'_>) -> Result<u32>,
    ) -> Result<u32> {
        let (device, compiled) = (&self.plans.shared.device, self.plans.latest().compiled());
        let features = self.features.as_mut().ok_or_else(only_on_loan)?;
        // Whatever can be refused is refused now, since any later failure counts as one of a step.
        device.backend()?;
        self.state.prepare(device, self.sink_size)?;
        features.note_run(device, compiled.plan.arena_bytes())?;
        let arena = features.enter(device, self.id, compiled)?;

        self.state.announce();
        let launch =
            Launch { steps, shuffle, before_update: self.state.copied.clone(), tracer: self.tracer.clone() };
        let ((compiled, loaded), state) = (self.plans.latest_mut().parts(), &self.state.tensors);
        // SAFETY: only this executable has the state, and its one use from elsewhere ends with `before_update`.
        let run: &mut Run<'_> =
            &mut |ports| unsafe { loaded.run(ports, Buffers { state, arena }, launch.clone()) };
        let mut run_once = || with_ports(compiled, &mut self.results, run);
        let outcome = if steps == 1 || compiled.plan.is_loop() {
            run_once()
        } else {
            (0..steps).map(|step| run_once().map_err(|error| error.in_step(step))).sum()
        };
        let latest = self.plans.latest();
        let fetched = latest.fetches.finish(&latest.compiled().plan, &*latest.loaded, arena, &outcome);
        self.state.conclude(&outcome, &latest.compiled().updated);
        self.plans.note_run(steps);
        outcome.and_then(|steps| fetched.map(|()| steps))
    }
}

type Run<'a> = dyn FnMut(Ports<'_, '_>) -> Result<u32> + 'a;

fn only_on_loan() -> Error {
    invalid!("the executable shares its features, so it runs only on loan from a FeatureRegion")
}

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
