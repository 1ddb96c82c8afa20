//! Where training starts: from the model, or from a checkpoint, which it locks against other trainers.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::TrainOptions;
use super::checkpoint::{Checkpoint, Position, model_id};
use crate::error::{Context, Result, ensure, invalid};
use crate::files::{self, LockFile};
use crate::frontend::Model;
use crate::passes::training::{Loss, Recipe, TrainingStep};
use crate::tensor::Tensor;

/// A checkpoint's file, which no other trainer can take until this is dropped.
pub(super) struct CheckpointFile {
    pub path: PathBuf,
    _lock: LockFile,
}

impl CheckpointFile {
    pub fn lock(path: &Path) -> Result<Self> {
        match files::destination(path).and_then(|target| LockFile::try_acquire(&target, "lock")) {
            Ok(lock) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                Err(files::cannot_write(path, io::Error::other("another training is using that checkpoint")))
            }
            Err(cause) => Err(files::cannot_write(path, cause)),
        }
    }

    /// The checkpoint to resume from, if there is one. Fails if the file holds something that may not be replaced.
    fn read(&self, options: &TrainOptions) -> Result<Option<Checkpoint>> {
        files::check_writable(&self.path, 0)?;
        match self.path.metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            _ if options.resumes => Checkpoint::load(&self.path).map(Some),
            Ok(file) if file.len() == 0 => Ok(None),
            _ => {
                let old =
                    Checkpoint::load(&self.path).context(|| "only a checkpoint is replaced by another")?;
                ensure!(
                    options.overwrites,
                    "{} holds a checkpoint of {} steps; go on from it with --resume, or replace it with --overwrite",
                    self.path.display(),
                    old.position.step
                );
                Ok(None)
            }
        }
    }
}

pub(super) struct Start {
    /// The model whose weights the state names.
    pub model: Model,
    pub step: TrainingStep,
    pub checkpoint: Checkpoint,
    pub file: Option<CheckpointFile>,
    pub is_resumed: bool,
    /// Whether the batches that the checkpoint has seen must be loaded again, to check that they are the same.
    pub verifies_batches: bool,
}

impl Start {
    /// `data_id` describes the batches, or is empty.
    pub fn new(original: &Model, recipe: &Recipe, data_id: String, options: &TrainOptions) -> Result<Self> {
        let is_root = options.group.as_ref().is_none_or(|group| group.is_root());
        options.check(is_root)?;
        let file = options.checkpoint.as_deref().filter(|_| is_root).map(CheckpointFile::lock).transpose()?;
        let mut saved = file.as_ref().map(|file| file.read(options)).transpose()?.flatten();
        if let Some(group) = &options.group {
            saved = group.broadcast_checkpoint(saved)?;
        }
        let guessed = saved.as_ref().filter(|saved| saved.parameters.is_none());
        let model = guessed
            .map_or_else(|| original.restored(), |saved| original.with_guessed_parameters(&saved.state));
        let step = model.training_step_among(recipe, options.group.clone().map(|group| group.0))?;
        let state = options.weight_seed.map_or_else(|| step.initial_state(), |seed| step.random_state(seed));
        let checkpoint = Checkpoint {
            model_id: model_id(original, &state),
            state,
            position: Position::START,
            data_id,
            recipe: recipe.to_string(),
            parameters: guessed.is_none().then(|| step.parameters()),
        };
        let mut start =
            Self { model, step, checkpoint, file, is_resumed: saved.is_some(), verifies_batches: false };
        if let Some(group) = &options.group {
            group.check_same_kind(&options.compile.on_device()?.1)?;
            group.check_equal(&[
                ("the loss, the optimiser or what is frozen", start.checkpoint.recipe.clone()),
                ("the model", format!("{} {:?}", start.checkpoint.model_id, start.step.model().inputs())),
                ("the data, the batch size or the seed", start.checkpoint.data_id.clone()),
            ])?;
        }
        match (saved, &options.group) {
            (Some(saved), _) => {
                let path = options.checkpoint.as_deref().unwrap_or(Path::new("rank 0's checkpoint"));
                start
                    .resume(original, recipe.loss(), saved, options)
                    .context(|| format!("cannot resume from {}", path.display()))?;
            }
            (None, Some(group)) => group.broadcast_state(&mut start.checkpoint.state)?,
            (None, None) => (),
        }
        if let Some(file) = &start.file {
            files::check_writable(&file.path, start.checkpoint.state_bytes())?;
        }
        Ok(start)
    }

    /// Takes the values of `saved`, if that is of the same training.
    fn resume(
        &mut self,
        original: &Model,
        loss: Loss,
        saved: Checkpoint,
        options: &TrainOptions,
    ) -> Result<()> {
        let own = &mut self.checkpoint;
        // A checkpoint stores its recipe as text, with the loss first.
        let saved_loss = saved.recipe.split(',').next().unwrap_or_default();
        ensure!(saved_loss == loss.name(), "it was made with --loss {saved_loss}, not {loss}");
        if !saved.data_id.is_empty() && !own.data_id.is_empty() {
            ensure!(
                saved.data_id == own.data_id,
                "it was made with other data or in another order ({}), not with {}",
                saved.data_id,
                own.data_id
            );
        } else if options.data_id.is_empty() {
            self.verifies_batches = saved.position.batches_checksum.is_some();
            ensure!(
                self.verifies_batches || saved.data_id.is_empty(),
                "it was made with {}, and nothing tells whether these batches are those; say so with `data_id`",
                saved.data_id
            );
        }

        // The first checkpoints hold no running statistics, which then start from the model's.
        let optional: Vec<_> = self.step.statistics_names().filter(|_| saved.parameters.is_none()).collect();
        let differs = |&(name, tensor): &(&str, &Tensor)| {
            saved.state.get(name).map_or_else(|| !optional.contains(&name), |other| other.ty() != tensor.ty())
        };
        let mismatch = own
            .state
            .iter()
            .find(differs)
            .or_else(|| saved.state.iter().find(|(name, _)| own.state.get(name).is_none()));
        if let Some((name, _)) = mismatch {
            return Err(invalid!(
                "it was made for another model or recipe ({}): they differ in {name:?}",
                saved.recipe
            ));
        }
        ensure!(
            saved.model_id == model_id(original, &saved.state),
            "it was made for a model with other nodes, or other weights that do not train"
        );
        for (name, tensor) in saved.state.iter() {
            own.state.insert(name, tensor.clone());
        }
        own.position = saved.position;
        Ok(())
    }
}
