//! What a training step computes beyond its nodes.

use super::buckets::{Buckets, SHARE, weighted};
use super::{Loss, Optimizer, backward};
use crate::error::{Context, Result, ensure};
use crate::model::folder::Folder;
use crate::model::{Bindings, Model};
use crate::ops::catalog::Value;

/// The name of the input that the prediction is compared with.
pub const LABEL: &str = "label";

#[derive(Debug)]
pub(crate) struct Objective {
    pub(super) prediction: String,
    pub(super) loss: Loss,
    /// With none, the gradients themselves are the outputs.
    pub(super) optimizer: Option<Optimizer>,
    /// With other ranks.
    pub(super) buckets: Option<Buckets>,
    /// The trainable weights, then the optimiser's state.
    pub(super) state: Vec<String>,
    pub(super) weight_count: usize,
}

impl Objective {
    /// The values that it starts from.
    pub(in crate::model) fn sources(&self) -> impl Iterator<Item = &str> {
        let share = self.buckets.as_ref().map(|_| SHARE);
        [&self.prediction, LABEL].into_iter().chain(share).chain(self.state.iter().map(String::as_str))
    }

    /// Takes a program whose outputs are the [`sources`](Self::sources), and makes them those of `model`.
    pub(in crate::model) fn append(
        &self,
        folder: &mut Folder<'_>,
        model: &Model,
        bindings: &Bindings,
    ) -> Result<()> {
        let program = &mut folder.program;
        let mut state: Vec<Value> = program.outputs.iter().map(|&(_, value)| value).collect();
        let (prediction, label) = (state.remove(0), state.remove(0));
        let share = self.buckets.as_ref().map(|_| state.remove(0));
        for (name, &piece) in self.state.iter().zip(&state) {
            ensure!(
                program.constant(piece).is_none(),
                "{name:?} changes in training, so it cannot be a constant; freeze it"
            );
        }
        if bindings.given(LABEL).is_none() {
            program.retype(label, self.loss.usual_label(program.ty(prediction))?);
        }
        let subject = || format!("{} of the output {:?}", self.loss, self.prediction);
        let mut seed = self.loss.emit(program, prediction, label).context(subject)?;
        if let Some(share) = share {
            (seed.loss, seed.gradient) =
                (weighted(program, seed.loss, share)?, weighted(program, seed.gradient, share)?);
        }
        let mut gradients = backward::gradients(folder, &seed, &state[..self.weight_count])?;
        let program = &mut folder.program;
        program.backward_end = program.steps.last().map(|step| step.output);
        self.buckets
            .iter()
            .try_for_each(|buckets| buckets.reduce(program, &mut seed.loss, &mut gradients))?;
        match self.optimizer {
            Some(optimizer) => optimizer.update(program, &mut state, &gradients)?,
            None => state = gradients,
        }
        program.outputs =
            model.output_names().map(str::to_owned).zip([seed.loss].into_iter().chain(state)).collect();
        program.prune();
        Ok(())
    }
}
