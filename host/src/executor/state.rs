//! What outlives a run: parameters, their init graph, and copies of them.

use std::sync::Arc;
use std::time::Duration;

use super::{CompileOptions, Executable};
use crate::device::{Device, DeviceTensor, Event, Work};
use crate::error::{Context, Result, ensure, failure, invalid};
use crate::model::Model;
use crate::sync::{Mutex, lock};
use crate::tensor::{Tensor, TensorType, Tensors};

/// What an executable tells its [hooks](Executable::on_update) around each run or launch that changes its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Update {
    /// The state, which has had `steps` steps, is about to change.
    Before { steps: u64 },
    /// The state is consistent again, and has had `steps` steps.
    After { steps: u64 },
    /// A step failed, and may have updated only some of the state.
    Failed,
}

type Hook = Box<dyn FnMut(Update) + Send + Sync>;

struct Init {
    model: Model,
    /// The sink size that it last ran for, with success.
    ran_for: Option<u32>,
}

/// Its tensors never leave this module but for a launch, and the only work that is queued on them is a snapshot.
#[derive(Default)]
pub(super) struct State {
    names: Vec<String>,
    pub tensors: Vec<DeviceTensor>,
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
            init: init.map(|model| Init { model, ran_for: None }),
            ..Self::default()
        })
    }

    pub fn types(&self) -> impl Iterator<Item = (&String, &TensorType)> {
        self.names.iter().zip(self.tensors.iter().map(DeviceTensor::ty))
    }

    /// Runs the init graph, if it is due.
    pub fn prepare(&mut self, device: &Device, sink_size: u32) -> Result<()> {
        let is_due = |init: &&Init| {
            init.ran_for.is_none_or(|size| size != sink_size && !init.model.inputs().is_empty())
        };
        let Some(Init { model, .. }) = self.init.as_ref().filter(is_due) else { return Ok(()) };
        let inputs: Tensors =
            model.inputs().iter().map(|input| (input.name(), Tensor::scalar(i64::from(sink_size)))).collect();
        // It is small and runs once, and the device may have no stream to spare.
        let host = if device.available_streams() > 0 { device.clone() } else { Device::cpu() };
        let options = CompileOptions::new().device(host).streams(1).inputs(&inputs);
        let values = model.compile(&options).and_then(|mut init| init.run(&inputs).cloned());
        values.and_then(|values| self.set(&values)).context(|| "the init graph")?;
        self.init.iter_mut().for_each(|init| init.ran_for = Some(sink_size));
        Ok(())
    }

    pub fn announce(&mut self) {
        self.tell(Update::Before { steps: self.steps });
    }

    /// Takes how many steps ran.
    pub fn conclude(&mut self, outcome: &Result<u32>) {
        if let &Ok(steps) = outcome {
            self.steps += u64::from(steps);
        }
        self.tell(if outcome.is_ok() { Update::After { steps: self.steps } } else { Update::Failed });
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
        self.copied.as_ref().map(|copied| copied.outlast(None)).transpose()?;
        self.copied = None;
        self.announce();
        for (position, (_, value)) in positions.into_iter().zip(values.iter()) {
            self.tensors[position].fill(value.bytes()).inspect_err(|_| self.tell(Update::Failed))?;
        }
        self.conclude(&Ok(0));
        Ok(())
    }
}

/// The state: the [pairs](CompileOptions::pair) of a model, and the parameters of one's own kernels.
impl Executable {
    /// A copy of the state, by name.
    pub fn state(&mut self) -> Result<Tensors> {
        self.state.prepare(&self.plans.device, self.sink_size)?;
        self.state
            .names
            .iter()
            .zip(&self.state.tensors)
            .map(|(name, tensor)| Ok((name, tensor.snapshot()?)))
            .collect()
    }

    /// Replaces some of the state, or after an error none of it.
    pub fn set_state(&mut self, values: &Tensors) -> Result<()> {
        self.state.prepare(&self.plans.device, self.sink_size).and_then(|()| self.state.set(values))
    }

    /// Makes the [init graph](CompileOptions::init) run again before the state is next used.
    pub fn reset(&mut self) {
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
        self.state.prepare(&self.plans.device, self.sink_size)?;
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
