//! What a training step computes beyond its nodes.

use std::collections::{HashMap, HashSet};

use super::buckets::{Buckets, SHARE, weighted};
use super::mode::RunningStatistics;
use super::{Loss, Optimizer, backward};
use crate::error::{Context, Result, ensure};
use crate::frontend::emitter::Folder;
use crate::frontend::{Bindings, Model};
use crate::ir::Value;
use crate::tensor::Tensor;

/// The name of the input that the prediction is compared with.
pub const LABEL: &str = "label";

#[derive(Clone, Debug)]
pub(crate) struct Objective {
    pub(super) prediction: String,
    pub(super) loss: Loss,
    /// With none, the gradients themselves are the outputs.
    pub(super) optimizer: Option<Optimizer>,
    /// With other ranks.
    pub(super) buckets: Option<Buckets>,
    /// The trainable weights, then the optimiser's state, then the running statistics.
    pub(super) state: Vec<String>,
    pub(super) weight_count: usize,
    pub(super) statistics: Vec<RunningStatistics>,
    /// The values through which no gradient flows.
    pub(super) detached: Vec<String>,
    /// A label with its values, where those that are given when compiling only stand for a type.
    pub(super) example_label: Option<Tensor>,
}

impl Objective {
    /// The values that it starts from.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &str> {
        let share = self.buckets.as_ref().map(|_| SHARE);
        let statistics = self.statistics.iter().flat_map(|each| &each.sources);
        let lists = self.state.iter().chain(&self.detached).chain(statistics);
        [&self.prediction, LABEL].into_iter().chain(share).chain(lists.map(String::as_str))
    }

    /// The weights that hold running statistics. A layer that is called twice has one pair.
    pub(super) fn statistics_names(&self) -> HashSet<&String> {
        self.statistics.iter().flat_map(|each| &each.weights).collect()
    }

    /// Takes a program whose outputs are the [`sources`](Self::sources), and makes them those of `model`.
    pub(crate) fn append(&self, folder: &mut Folder<'_>, model: &Model, bindings: &Bindings) -> Result<()> {
        let program = &mut folder.program;
        let mut values: HashMap<String, Value> = program.outputs.iter().cloned().collect();
        let (prediction, label) = (values[&self.prediction], values[LABEL]);
        let share = self.buckets.as_ref().map(|_| values[SHARE]);
        for name in &self.state {
            ensure!(
                program.constant(values[name]).is_none(),
                "{name:?} changes in training, so it cannot be a constant; freeze it"
            );
        }
        if bindings.given(LABEL).is_none() {
            program.retype(label, self.loss.usual_label(program.ty(prediction))?);
        }
        let subject = || format!("{} of the output {:?}", self.loss, self.prediction);
        let example = self.example_label.as_ref().or(bindings.given(LABEL));
        let mut seed = self.loss.emit(program, prediction, label, example).context(subject)?;
        if let Some(share) = share {
            (seed.loss, seed.gradient) =
                (weighted(program, seed.loss, share)?, weighted(program, seed.gradient, share)?);
        }
        let [mut state, detached] =
            [&self.state, &self.detached].map(|names| Vec::from_iter(names.iter().map(|name| values[name])));
        let mut gradients = backward::gradients(folder, &seed, &state[..self.weight_count], &detached)?;
        let program = &mut folder.program;
        program.backward_end = program.instructions.last().map(|step| step.output);
        self.buckets
            .iter()
            .try_for_each(|buckets| buckets.reduce(program, &mut seed.loss, &mut gradients))?;
        match self.optimizer {
            Some(optimizer) => {
                state.truncate(state.len() - self.statistics_names().len());
                optimizer.update(program, &mut state, &gradients)?;
            }
            None => state = gradients,
        }
        for each in &self.statistics {
            let running = each.weights.each_ref().map(|name| values[name]);
            let next = each.update(program, running, each.sources.each_ref().map(|name| values[name]))?;
            values.extend(each.weights.clone().into_iter().zip(next));
        }
        state.extend(self.state[state.len()..].iter().map(|name| values[name]));
        program.outputs =
            model.output_names().map(str::to_owned).zip([seed.loss].into_iter().chain(state)).collect();
        program.prune();
        Ok(())
    }
}
