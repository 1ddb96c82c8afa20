//! What outlives a run: parameters, their init graph, and copies of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{CompileOptions, Executable};
use crate::device::{Device, DeviceTensor, Event, Work};
use crate::error::{Context, Result, ensure, failure, invalid};
use crate::frontend::Model;
use crate::sync::{Mutex, lock};
use crate::tensor::{Tensor, Tensors};

/// What an executable tells its [hooks](Executable::on_update) around each run or launch that changes its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Update {
    /// The state, which has had `steps` steps, is about to change.
    Before { steps: u64 },
    /// The state is consistent again, and has had `steps` steps.
    After { steps: u64 },
    /// The state may be half updated, and cannot be used until it is set or reset.
    Failed,
}

type Hook = Box<dyn FnMut(Update) + Send + Sync>;

#[derive(Clone)]
struct Init {
    model: Model,
    /// The sink size that it last ran for, with success.
    ran_for: Option<u32>,
}

impl Init {
    fn is_due(&self, sink_size: u32) -> bool {
        self.ran_for.is_none_or(|size| size != sink_size && !self.model.inputs().is_empty())
    }

    fn run(&self, device: &Device, sink_size: u32) -> Result<Tensors> {
        let size = Tensor::scalar(i64::from(sink_size));
        let inputs: Tensors = self.model.inputs().iter().map(|input| (input.name(), size.clone())).collect();
        // It is small and runs once, and the device may have no stream to spare.
        let host = if device.available_streams() > 0 { device.clone() } else { Device::cpu() };
        let options = CompileOptions::new().device(host).streams(1).inputs(&inputs);
        self.model.compile(&options)?.run(&inputs).cloned()
    }
}

/// Its tensors never leave this module but for a launch, and the only work that is queued on them is a snapshot.
#[derive(Default)]
pub(super) struct State {
    names: Vec<String>,
    pub tensors: Vec<DeviceTensor>,
    /// What the tensors started as.
    pub start: Vec<Tensor>,
    /// The positions of those that a failure may have left half updated.
    half_updated: BTreeSet<usize>,
    /// Whether a reset has asked for those to start again.
    is_restart_due: bool,
    init: Option<Init>,
    /// The end of the latest snapshot's copy, unless that is known to be past.
    pub copied: Option<Arc<Event>>,
    hooks: Vec<Hook>,
    steps: u64,
}

impl State {
    pub fn new(device: &Device, start: &Tensors, init: Option<Model>) -> Result<Self> {
        if let Some(init) = &init {
            ensure!(init.inputs().len() <= 1, "the init graph may take the sink size, and nothing else");
            let stray = init.output_names().find(|name| start.get(name).is_none());
            stray.map_or(Ok(()), |name| {
                Err(invalid!("the init graph's output {name:?} is no piece of the state"))
            })?;
        }
        Ok(Self {
            names: start.iter().map(|(name, _)| name.to_owned()).collect(),
            tensors: start.iter().map(|(_, tensor)| device.upload(tensor)).collect::<Result<_>>()?,
            start: start.iter().map(|(_, tensor)| tensor.clone()).collect(),
            init: init.map(|model| Init { model, ran_for: None }),
            ..Self::default()
        })
    }

    /// A copy of the state as it is now, with no hooks.
    pub fn fork(&self, device: &Device) -> Result<Self> {
        Ok(Self {
            names: self.names.clone(),
            tensors: self
                .tensors
                .iter()
                .map(|tensor| device.upload(&tensor.copy_to_host()?))
                .collect::<Result<_>>()?,
            start: self.start.clone(),
            half_updated: self.half_updated.clone(),
            init: self.init.clone(),
            copied: None,
            hooks: Vec::new(),
            ..*self
        })
    }

    /// Makes the state ready to be read or updated.
    pub fn prepare(&mut self, device: &Device, sink_size: u32) -> Result<()> {
        self.initialise(device, sink_size)?;
        if self.half_updated.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = self.half_updated.iter().map(|&position| &self.names[position]).collect();
        Err(failure!(
            HalfUpdated,
            "a failure may have left {names:?} half updated; call set_state or reset first"
        ))
    }

    /// Does what is due of a reset and of the init graph.
    fn initialise(&mut self, device: &Device, sink_size: u32) -> Result<()> {
        let init = self.init.as_ref().filter(|init| init.is_due(sink_size));
        if init.is_none() && !self.is_restart_due {
            return Ok(());
        }
        let restarted = self.half_updated.iter().filter(|_| self.is_restart_due);
        let mut values: Tensors = restarted.map(|&at| (&self.names[at], self.start[at].clone())).collect();
        if let Some(init) = init {
            for (name, value) in init.run(device, sink_size).context(|| "the init graph")?.iter() {
                values.insert(name, value.clone());
            }
        }
        self.set(&values).context(|| "the init graph")?;
        self.is_restart_due = false;
        self.init.iter_mut().for_each(|init| init.ran_for = Some(sink_size));
        Ok(())
    }

    pub fn announce(&mut self) {
        self.tell(Update::Before { steps: self.steps });
    }

    /// Ends a launch of a plan that writes the pieces at the positions `updated`. `outcome` is how many steps ran.
    pub fn conclude(&mut self, outcome: &Result<u32>, updated: &[usize]) {
        match outcome {
            Ok(steps) => self.steps += u64::from(*steps),
            Err(_) => self.half_updated.extend(updated),
        }
        self.tell_condition();
    }

    fn tell_condition(&mut self) {
        self.tell(if self.half_updated.is_empty() {
            Update::After { steps: self.steps }
        } else {
            Update::Failed
        });
    }

    fn tell(&mut self, update: Update) {
        if !self.tensors.is_empty() {
            self.hooks.iter_mut().for_each(|hook| hook(update));
        }
    }

    fn set(&mut self, values: &Tensors) -> Result<()> {
        let find = |(name, value): (&str, &Tensor)| {
            let position = self.names.iter().position(|other| other == name);
            let position = position
                .ok_or_else(|| invalid!("{name:?} is no piece of the state, which is {:?}", self.names))?;
            self.tensors[position].check_takes(value.ty()).context(|| format!("{name:?}")).map(|()| position)
        };
        let positions = values.iter().map(find).collect::<Result<Vec<_>>>()?;
        self.copied.as_ref().map(|copied| copied.wait_ignoring_failure(None)).transpose()?;
        self.copied = None;
        self.announce();
        self.half_updated.extend(&positions);
        let mut pieces = positions.iter().zip(values.iter());
        let filled =
            pieces.try_for_each(|(&position, (_, value))| self.tensors[position].fill(value.bytes()));
        if filled.is_ok() {
            positions.iter().for_each(|position| _ = self.half_updated.remove(position));
        }
        self.tell_condition();
        filled
    }
}

/// The state: the [pairs](CompileOptions::pair) of a model, and the parameters of one's own kernels.
///
/// After a step has failed, the pieces that it updates are [half updated](crate::ErrorKind::HalfUpdated). Running the
/// executable and reading its state are refused until each of them has been set, or until a reset.
impl Executable {
    /// A copy of the state, by name.
    pub fn state(&mut self) -> Result<Tensors> {
        self.state.prepare(&self.plans.shared.device, self.sink_size)?;
        self.state
            .names
            .iter()
            .zip(&self.state.tensors)
            .map(|(name, tensor)| Ok((name, tensor.copy_to_host()?)))
            .collect()
    }

    /// Replaces some of the state. If a name or a type is wrong, none of it is replaced.
    pub fn set_state(&mut self, values: &Tensors) -> Result<()> {
        self.state.initialise(&self.plans.shared.device, self.sink_size)?;
        self.state.set(values)?;
        // A fetch that keeps its place in the state has been told where to go on from.
        let fetches = &self.plans.latest().fetches;
        if fetches.written_state.iter().any(|name| values.get(name).is_some()) {
            fetches.discard_kept();
        }
        Ok(())
    }

    /// Makes the [init graph](CompileOptions::init) run again before the state is next used. Any other piece that
    /// is half updated goes back to what it was when compiling, and a batch that a
    /// [fetch](crate::KernelGraphBuilder::fetch) had brought in ahead is dropped.
    pub fn reset(&mut self) {
        self.plans.latest().fetches.discard_kept();
        self.state.is_restart_due = !self.state.half_updated.is_empty();
        self.state.init.iter_mut().for_each(|init| init.ran_for = None);
    }

    /// Starts to copy the state to the host, on the device's copy stream. The next run or launch can start at
    /// once: only its kernels that update the state wait, and only for that copy.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        let state = Arc::<Mutex<_>>::default();
        let target = Arc::clone(&state);
        let copied = self.snapshot_to(move |copy| *lock(&target) = Some(copy))?;
        Ok(Snapshot { copied, state })
    }

    /// Calls `hook` before and after whatever changes the state, so that a service that saves or restores it knows
    /// when it is consistent.
    pub fn on_update(&mut self, hook: impl FnMut(Update) + Send + Sync + 'static) {
        self.state.hooks.push(Box::new(hook));
    }

    /// `receive` is called on the copy stream, unless that has failed, which the event then tells.
    pub(crate) fn snapshot_to(
        &mut self,
        receive: impl FnOnce(Tensors) + Send + 'static,
    ) -> Result<Arc<Event>> {
        self.state.prepare(&self.plans.shared.device, self.sink_size)?;
        let (stream, copied) = (self.device().copy_stream()?, Arc::new(self.device().create_held_event()?));
        // The copy stream may be another one by now, and only the latest event is waited for.
        self.state.copied.iter().try_for_each(|earlier| stream.queue_wait(earlier, false))?;
        let (names, tensors): (_, Vec<_>) = (self.state.names.clone(), self.state.tensors.iter().collect());
        let copy = Work::download(&tensors, move |copies| receive(names.into_iter().zip(copies).collect()));
        stream.queue_and_record("a snapshot", copy, &copied)?;
        Ok(Arc::clone(self.state.copied.insert(copied)))
    }
}

/// A consistent copy of an executable's state, which may still be on its way.
#[must_use = "the copy is lost unless it is waited for"]
pub struct Snapshot {
    copied: Arc<Event>,
    state: Arc<Mutex<Option<Tensors>>>,
}

impl Snapshot {
    /// Waits for the copy. After a timeout it can be waited for again.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<Tensors> {
        self.copied.sync(timeout)?;
        lock(&self.state).clone().ok_or_else(|| failure!(Device, "the snapshot was not taken"))
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Snapshot").field("copied", &self.copied).finish_non_exhaustive()
    }
}
