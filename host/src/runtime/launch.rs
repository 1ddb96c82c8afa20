//! Launches of many steps, and how they end.

use super::Executable;
use super::inputs::RunInputs;
use crate::device::{DeviceTensor, LoopForm};
use crate::error::{Error, Result, ensure};
use crate::sync::lock;
use crate::tensor::Tensors;

/// Why a launch or a training ran no more steps. Every step before that is whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum End {
    /// It ran as many as the sink size.
    Limit,
    /// The feed was finished or at a break, or a fetch found no batch.
    EndOfData,
    /// The feed's producer failed or closed it.
    ProducerFailed(Error),
    /// The feed was empty for longer than the sink's patience.
    Stalled,
    /// The flag to stop was set.
    Stopped,
    /// The latest step's [`until`](crate::Sink::until) output was true.
    Done,
    /// Training could not write its checkpoint. The weights are as good as ever.
    CheckpointFailed(Error),
    /// A step of training failed or diverged. The weights are from some steps before.
    StepFailed(Error),
}

/// What came of a launch.
#[derive(Clone, Debug)]
pub struct Launched {
    pub(super) steps: u32,
    pub(super) end: End,
}

impl Launched {
    /// How many steps ran.
    pub fn steps(&self) -> u32 {
        self.steps
    }

    /// Why there were no more.
    pub fn end(&self) -> &End {
        &self.end
    }
}

pub(super) fn check_sink_size(steps: u32) -> Result<u32> {
    ensure!(steps > 0, "the sink size is 0, and a launch needs at least one step");
    Ok(steps)
}

impl Executable {
    /// Runs as many steps as the sink size, or until the data ends, each with the same `inputs` beside those that
    /// are [fed](crate::Sink::feed). A warm launch allocates only for elements that an array has never had.
    pub fn launch(&mut self, inputs: &Tensors) -> Result<Launched> {
        if self.prelude.is_some() {
            return self.launch_stepped(inputs);
        }
        let given = RunInputs::Named(inputs);
        self.plans.select(&mut self.streams, given, true)?;
        self.plans.notes.begin_launch();
        let steps = self.execute(given, self.sink_size, None)?;
        let end = if steps < self.sink_size {
            lock(&self.plans.notes.end).take().unwrap_or(End::EndOfData)
        } else if self.is_done()? {
            End::Done
        } else {
            End::Limit
        };
        Ok(Launched { steps, end })
    }

    /// Whether the latest step has set the sink's flag. No fetch looks at that of a launch's last step.
    fn is_done(&self) -> Result<bool> {
        let until = self.plans.shared.options.sink.as_ref().and_then(|sink| sink.until.as_deref());
        let Some(name) = until else { return Ok(false) };
        let mut flag = [0];
        match self.updated_by(name) {
            Some(state) => state.read_into(&mut flag).map(|()| flag != [0]),
            None => Ok(self.results.tensors.get(name).is_some_and(|flag| flag.bytes() != [0])),
        }
    }

    /// The piece of the state that this output of the model updates, if it is paired.
    pub(super) fn updated_by(&self, output: &str) -> Option<&DeviceTensor> {
        let shared = &self.plans.shared;
        let alias = shared.options.aliases.iter().find(|alias| alias.output == output)?;
        self.state.tensors.get(shared.state.iter().position(|(name, _)| **name == alias.input)?)
    }

    /// The outputs of the latest step that [`launch`](Self::launch) or [`run`](Self::run) ran on the latest plan.
    /// There are none after a step has failed.
    pub fn results(&self) -> Option<&Tensors> {
        (self.results.made_in == Some(self.plans.turn)).then_some(&self.results.tensors)
    }

    /// How many steps a launch runs; 1 unless a [`Sink`](crate::Sink) or a later call has set another number.
    pub fn sink_size(&self) -> u32 {
        self.sink_size
    }

    /// Changes that, with no new plan. It is this executable's alone.
    pub fn set_sink_size(&mut self, steps: u32) -> Result<()> {
        check_sink_size(steps).map(|steps| self.sink_size = steps)
    }

    /// How the latest plan runs the steps of a launch. CUDA may refuse a form only at the first launch, after which
    /// this is the one that was used instead.
    pub fn loop_form(&self) -> LoopForm {
        match (self.plans.latest().loaded.form(), &self.plans.latest().compiled().plan) {
            (Some((form, _)), _) => form,
            (_, plan) if plan.verified().plan().is_pipelined() => LoopForm::Pipelined,
            (_, plan) if plan.prefetches() => LoopForm::Prefetching,
            (_, plan) if plan.is_loop() => LoopForm::Sunk,
            _ => LoopForm::Replay,
        }
    }

    /// Why that is not the device's best form, if it is not.
    pub fn fallback(&self) -> Option<&str> {
        self.plans.latest().loaded.form()?.1
    }
}
