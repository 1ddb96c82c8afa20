//! Trains a model in a sunk loop: a feeder fills the queue, the step updates its state in place, and checkpoints
//! leave in the background.

mod accuracy;
mod checkpoint;
mod dataset;
mod feeder;
mod group;
mod labels;
mod options;
mod preflight;
mod session;
mod start;
mod writer;

use std::any::Any;
use std::path::{Path, PathBuf};
use std::time::Duration;

use checkpoint::Checkpoint;
pub use dataset::{Batches, Dataset};
pub use labels::{LabelKind, convert_for_training, mismatched_loss};
pub use options::{Progress, TrainOptions};
use start::CheckpointFile;

use crate::device::LoopForm;
use crate::error::{BoxedError, Error, Result, failure};
use crate::frontend::Model;
use crate::passes::training::Recipe;
use crate::report::Trace;
use crate::runtime::End;
use crate::tensor::Tensors;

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
    /// assert!(trained.steps() == 60 && trained.loss() < Some(1.0));
    /// # Ok::<(), anabranch::Error>(())
    /// ```
    ///
    /// Data that fails or stalls, a step that fails, a loss that is no longer finite and a checkpoint that cannot be written are
    /// errors, and none loses the work so far: see [`Error::trained`].
    pub fn train<E: Into<BoxedError>>(
        &self,
        recipe: &Recipe,
        batches: impl IntoIterator<Item = Result<Tensors, E>, IntoIter: Send + 'static>,
        options: TrainOptions,
    ) -> Result<Trained> {
        let mut batches = batches.into_iter();
        let dataset = (&batches as &dyn Any).downcast_ref::<Batches>().cloned();
        let size_hint = batches.size_hint();
        let source =
            move |skipped| Some(batches.nth(skipped)?.map_err(|cause| Error::from_user(cause.into())));
        let trained = session::train(self, recipe, Box::new(source), size_hint, dataset, options)?;
        match trained.check() {
            Ok(()) => Ok(trained),
            Err(error) => Err(error.with_payload(trained)),
        }
    }
}

/// Whether the file holds a checkpoint.
pub fn is_checkpoint(path: &Path) -> bool {
    path.is_file() && Checkpoint::load(path).is_ok()
}

impl Error {
    /// If [`Model::train`] failed once it had begun to draw batches: the training up to its last good state.
    pub fn trained(&self) -> Option<&Trained> {
        self.payload()
    }
}

/// What came of training.
#[derive(Debug)]
pub struct Trained {
    model: Model,
    parameters: u64,
    /// The latest state that is known to be good, which is what a failed step leaves.
    checkpoint: Checkpoint,
    saved_in: Option<PathBuf>,
    first_step: u64,
    end: End,
    loop_time: Duration,
    loop_form: Option<LoopForm>,
    fallback: Option<String>,
    streams: usize,
    trace: Option<Trace>,
}

impl Trained {
    /// The model with its trained weights.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// How many numbers trained.
    pub fn parameters(&self) -> u64 {
        self.parameters
    }

    /// The checkpoint's file, if it holds these very weights.
    pub fn checkpoint(&self) -> Option<&Path> {
        self.saved_in.as_deref()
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

    /// The error that this [came out of](Error::trained), if it did.
    pub fn check(&self) -> Result<()> {
        match &self.end {
            End::ProducerFailed(cause) | End::StepFailed(cause) | End::CheckpointFailed(cause) => {
                Err(cause.clone())
            }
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
        self.loop_form
    }

    /// Why that is not the device's best form, if it is not.
    pub fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref()
    }

    /// How many streams computed. One that prefetches or communicates is not counted.
    pub fn streams(&self) -> usize {
        self.streams
    }

    /// The trace, if the options asked for one.
    pub fn trace(&self) -> Option<&Trace> {
        self.trace.as_ref()
    }

    /// Writes a checkpoint of where training ended, whole or not at all, unless another training is using that file.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        self.checkpoint.save(&CheckpointFile::lock(path.as_ref())?.path)
    }
}
