//! Trains a model in a sunk loop: a feeder fills the queue, the step updates its state in place, and checkpoints
//! leave in the background.

mod accuracy;
mod checkpoint;
mod dataset;
mod feeder;
mod options;
mod session;
mod team;
mod writer;

use std::any::Any;
use std::path::Path;
use std::time::Duration;

pub use dataset::{Batches, Dataset};
pub use options::{Progress, TrainOptions};

use crate::device::LoopForm;
use crate::error::{BoxedError, Result, failure};
use crate::executor::End;
use crate::model::{Model, Recipe};
use crate::report::Trace;
use crate::tensor::Tensors;
use checkpoint::Checkpoint;

impl Model {
    /// Takes one step of `recipe` for each of `batches`, which hold the model's inputs and `label` by name. They are
    /// drawn on another thread, ahead of the step. Batches of other shapes than the first, such as a short last one,
    /// get plans of their own.
    ///
    /// ```
    /// use anabranch::*;
    ///
    /// # std::env::set_current_dir("..").unwrap();
    /// let model = Model::load("examples/digits/digits.onnx")?;
    /// let mut arrays = Tensors::load("examples/digits/images.npz")?;
    /// arrays.insert("label", Tensor::from_fn([10], |digit| digit as i64)?);
    /// let batches = Dataset::new(arrays)?.batches(4, 20, Some(0))?;
    /// let recipe = Recipe::new(Loss::CrossEntropy, Optimizer::adam(0.01)?);
    /// let trained = model.train(&recipe, batches, TrainOptions::new().random_weights(0).loss_window(3))?;
    /// trained.check()?;
    /// assert!(trained.steps() == 60 && trained.loss() < Some(1.0));
    /// # Ok::<(), anabranch::Error>(())
    /// ```
    ///
    /// Data that fails or stalls, and a checkpoint that cannot be written, are no errors here, since the weights
    /// are not lost: see [`Trained::check`]. A loss that is no longer finite is one, and
    /// leaves the last checkpoint as it was.
    pub fn train<E: Into<BoxedError>>(
        &self,
        recipe: &Recipe,
        batches: impl IntoIterator<Item = Result<Tensors, E>, IntoIter: Send + 'static>,
        mut options: TrainOptions,
    ) -> Result<Trained> {
        let batches = batches.into_iter();
        if let Some(own) =
            (&batches as &dyn Any).downcast_ref::<Batches>().filter(|_| options.data_id.is_empty())
        {
            options.data_id = own.id();
        }
        session::train(self, recipe, Box::new(feeder::Erased(batches)), options)
    }
}

/// What came of training.
#[derive(Debug)]
#[must_use = "the data may have failed; see `check`"]
pub struct Trained {
    model: Model,
    checkpoint: Checkpoint,
    first_step: u64,
    end: End,
    loop_time: Duration,
    /// The form of the loop, and its streams.
    plan: Option<session::Summary>,
    trace: Option<Trace>,
}

impl Trained {
    /// The model with its trained weights.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// How many steps the weights have had, those before a resumption included.
    pub fn steps(&self) -> u64 {
        self.checkpoint.position.step
    }

    /// How many of those came from the checkpoint that was resumed.
    pub fn resumed_steps(&self) -> u64 {
        self.first_step
    }

    /// The mean loss of the latest [window](TrainOptions::loss_window) of steps, if there has been a step.
    pub fn loss(&self) -> Option<f64> {
        self.checkpoint.position.loss()
    }

    /// Why there were no more steps: [`End::EndOfData`] if every batch was trained on.
    pub fn end(&self) -> &End {
        &self.end
    }

    /// Fails if training was cut short by its data, or if its checkpoint could not be written.
    pub fn check(&self) -> Result<()> {
        match &self.end {
            End::ProducerFailed(cause) | End::CheckpointFailed(cause) => Err(cause.clone()),
            End::Stalled => Err(failure!(Timeout, "no batch came after step {}", self.steps())),
            _ => Ok(()),
        }
    }

    /// The time from the start of the first launch to the end of the last.
    pub fn loop_time(&self) -> Duration {
        self.loop_time
    }

    /// How the steps were run; `None` if there was no batch to compile for.
    pub fn loop_form(&self) -> Option<LoopForm> {
        self.plan.as_ref().map(|plan| plan.form)
    }

    /// Why that is not the device's best form, if it is not.
    pub fn fallback(&self) -> Option<&str> {
        self.plan.as_ref()?.fallback.as_deref()
    }

    /// How many streams computed. One that prefetches or communicates is not counted.
    pub fn streams(&self) -> usize {
        self.plan.as_ref().map_or(0, |plan| plan.streams)
    }

    /// The trace, if the options asked for one.
    pub fn trace(&self) -> Option<&Trace> {
        self.trace.as_ref()
    }

    /// Writes a checkpoint of where training ended, whole or not at all.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        self.checkpoint.save(path.as_ref())
    }
}
