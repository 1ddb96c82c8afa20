//! How to train.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::group::ProcessGroup;
use crate::compile::TracePoints;
use crate::error::{Result, ensure};
use crate::ranks::Communicator;
use crate::runtime::{CompileOptions, Update};

/// What a launch, or a batch of another shape, has just done.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// How many steps the weights have had in all.
    pub steps: u64,
    /// The loss of each of the latest steps.
    pub losses: &'a [f32],
    /// Whether a checkpoint of this moment is on its way.
    pub is_checkpointed: bool,
}

type Observer = Box<dyn FnMut(Progress<'_>) + Send>;

/// Options for [`Model::train`](crate::Model::train).
#[derive(Default)]
#[must_use]
pub struct TrainOptions {
    pub(super) compile: CompileOptions,
    pub(super) group: Option<ProcessGroup>,
    pub(super) weight_seed: Option<u64>,
    pub(super) sink_size: Option<u32>,
    pub(super) loss_window: Option<u64>,
    pub(super) checkpoint: Option<PathBuf>,
    pub(super) checkpoint_every: Option<u64>,
    pub(super) resumes: bool,
    pub(super) overwrites: bool,
    pub(super) data_id: String,
    pub(super) patience: Option<Duration>,
    pub(super) stop: Arc<AtomicBool>,
    pub(super) trace: Option<TracePoints>,
    pub(super) observers: Vec<Observer>,
    pub(super) hooks: Vec<Box<dyn FnMut(Update) + Send + Sync>>,
}

impl TrainOptions {
    /// Starts from the model's weights, on the default device, with no checkpoints.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compiles the step with these options, such as a device and its streams. Training sets their inputs and sink.
    pub fn compile(self, compile: CompileOptions) -> Self {
        Self { compile, ..self }
    }

    /// Trains together with other ranks, each of which makes the same call with the same whole batches, and computes on
    /// its part of each. Rank 0 gives the first weights, and alone reads and writes the checkpoint.
    ///
    /// A rank that fails, or whose data fails or stalls, leaves the others waiting for it, so end the job then.
    pub fn ranks(self, communicator: Arc<dyn Communicator>) -> Self {
        Self { group: (communicator.ranks() > 1).then_some(ProcessGroup(communicator)), ..self }
    }

    /// Starts from weights drawn with this seed; see [`TrainingStep::random_state`](crate::TrainingStep::random_state).
    pub fn random_weights(self, seed: u64) -> Self {
        Self { weight_seed: Some(seed), ..self }
    }

    /// Runs up to this many steps in one launch, and never over 16,384. By default it is 256, or fewer so that a
    /// launch takes about a tenth of a second. The results are the same bits either way.
    pub fn sink_size(self, steps: u32) -> Self {
        Self { sink_size: Some(steps), ..self }
    }

    /// Starts the mean loss afresh after every so many steps, such as those of an epoch; the default is 100.
    pub fn loss_window(self, steps: u64) -> Self {
        Self { loss_window: Some(steps), ..self }
    }

    /// Keeps a checkpoint in this file, which is written when training ends for any reason but a loss that
    /// diverges. A checkpoint that is there already must be [resumed](Self::resume) or [overwritten](Self::overwrite), and
    /// one that another training is using is refused.
    pub fn checkpoint(self, path: impl Into<PathBuf>) -> Self {
        Self { checkpoint: Some(path.into()), ..self }
    }

    /// Also writes it, in the background, whenever the steps are a multiple of this. One that is due while the disk
    /// is busy gives way to the next.
    pub fn checkpoint_every(self, steps: u64) -> Self {
        Self { checkpoint_every: Some(steps), ..self }
    }

    /// Whether to go on from the checkpoint, if its file exists. The batches that it has seen are skipped, so they
    /// must come in the same order as before.
    pub fn resume(self, resumes: bool) -> Self {
        Self { resumes, ..self }
    }

    /// Whether to replace a checkpoint that is not resumed. No other kind of file is ever replaced.
    pub fn overwrite(self, overwrites: bool) -> Self {
        Self { overwrites, ..self }
    }

    /// Describes the batches and their order, which for [`Batches`](crate::Batches) is their `id` by default. A checkpoint
    /// that was made with another description is not resumed.
    ///
    /// With no description, resuming draws again all the batches that the checkpoint has seen, and compares their checksum. Give
    /// one to skip them instead, or if they differ from run to run, as with random augmentation.
    pub fn data_id(self, id: &str) -> Self {
        Self { data_id: id.to_owned(), ..self }
    }

    /// Ends training with [`End::Stalled`](crate::End::Stalled) if no batch comes for this long. The thread that is
    /// stuck in the iterator is left to end by itself.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Ends training at the next step boundary once `flag` is set, as a signal handler can do. With other
    /// ranks it ends on all of them, after the launch.
    pub fn stop_when(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: flag, ..self }
    }

    /// Makes a [`Trace`](crate::Trace), with these trace points.
    pub fn trace(self, points: TracePoints) -> Self {
        Self { trace: Some(points), ..self }
    }

    /// Calls `observer` after each launch that has taken a step.
    pub fn on_progress(mut self, observer: impl FnMut(Progress<'_>) + Send + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// See [`Executable::on_update`](crate::Executable::on_update). Its steps count from the start of this call.
    pub fn on_update(mut self, hook: impl FnMut(Update) + Send + Sync + 'static) -> Self {
        self.hooks.push(Box::new(hook));
        self
    }

    pub(super) fn check(&self, is_root: bool) -> Result<()> {
        ensure!(self.sink_size != Some(0), "the sink size is 0, and a launch needs at least one step");
        ensure!(self.checkpoint_every != Some(0), "checkpoints cannot be 0 steps apart");
        ensure!(self.loss_window != Some(0), "the loss cannot be a mean over 0 steps");
        ensure!(
            !is_root || self.checkpoint.is_some() || (!self.resumes && self.checkpoint_every.is_none()),
            "there is no checkpoint file to resume from or to write"
        );
        Ok(())
    }
}

impl std::fmt::Debug for TrainOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut summary = f.debug_struct("TrainOptions");
        summary
            .field("sink_size", &self.sink_size)
            .field("checkpoint", &self.checkpoint)
            .finish_non_exhaustive()
    }
}
