//! Appends the loss, the backward pass and the update to the forward pass.

use std::collections::{HashMap, HashSet};

use super::buckets::{Buckets, SHARE, weighted};
use super::loss::Seed;
use super::mode::RunningStatistics;
use super::{Loss, Optimizer, backward};
use crate::error::{Context, Result, ensure};
use crate::frontend::{Bindings, Example, Objective};
use crate::ir::{Program, Value};
use crate::tensor::Tensor;

/// The name of the input that the prediction is compared with.
pub const LABEL: &str = "label";

#[derive(Clone, Debug)]
pub(super) struct TrainingObjective {
    pub prediction: String,
    pub loss: Loss,
    /// With none, the gradients themselves are the outputs.
    pub optimizer: Option<Optimizer>,
    /// With other ranks.
    pub buckets: Option<Buckets>,
    /// The trainable weights, then the optimiser's state, then the running statistics.
    pub state: Vec<String>,
    pub weight_count: usize,
    pub statistics: Vec<RunningStatistics>,
    /// The values through which no gradient flows.
    pub detached: Vec<String>,
    /// A label with its values, where those that are given when compiling only stand for a type.
    pub example_label: Option<Tensor>,
}

impl TrainingObjective {
    /// The weights that hold running statistics. A layer that is called twice has one pair.
    pub fn statistics_names(&self) -> HashSet<&String> {
        self.statistics.iter().flat_map(|each| &each.weights).collect()
    }

    /// Emits the loss, and the gradient that starts the backward pass.
    fn emit_loss(&self, program: &mut Program, values: &Values, bindings: &Bindings<'_>) -> Result<Seed> {
        let (prediction, label) = (values[&self.prediction], values[LABEL]);
        let given = bindings.example(LABEL);
        if given.is_none() && !program.is_constant(label) {
            program.retype(label, self.loss.default_label_type(program.ty(prediction))?);
        }
        let example = match self.example_label.as_ref().or(program.known(label)) {
            Some(example) => Some(example.clone()),
            None => given.map_or(Ok(None), Example::values)?,
        };
        let subject = || format!("{} of the output {:?}", self.loss, self.prediction);
        let seed = self.loss.emit(program, prediction, label, example.as_ref()).context(subject);
        let mut seed = seed.map_err(|error| error.with_payload(self.loss))?;
        if self.buckets.is_some() {
            seed.loss = weighted(program, seed.loss, values[SHARE])?;
            seed.gradient = weighted(program, seed.gradient, values[SHARE])?;
        }
        Ok(seed)
    }
}

/// The objective's sources, by name.
type Values = HashMap<String, Value>;

impl Objective for TrainingObjective {
    fn label(&self) -> &str {
        LABEL
    }

    fn sources(&self) -> Vec<&str> {
        let share = self.buckets.as_ref().map(|_| SHARE);
        let statistics = self.statistics.iter().flat_map(|each| &each.sources);
        let lists = self.state.iter().chain(&self.detached).chain(statistics);
        [&self.prediction, LABEL].into_iter().chain(share).chain(lists.map(String::as_str)).collect()
    }

    fn append(
        &self,
        program: &mut Program,
        bindings: &Bindings<'_>,
        describe: &dyn Fn(Value) -> String,
    ) -> Result<Vec<Value>> {
        let mut values: Values = program.outputs.iter().cloned().collect();
        for name in &self.state {
            ensure!(
                !program.is_constant(values[name]),
                "{name:?} changes in training, so it cannot be a constant; freeze it"
            );
        }
        let mut seed = self.emit_loss(program, &values, bindings)?;
        let mut state: Vec<_> = self.state.iter().map(|name| values[name]).collect();
        let detached: Vec<_> = self.detached.iter().map(|name| values[name]).collect();
        let mut gradients =
            backward::gradients(program, &seed, &state[..self.weight_count], &detached, describe)?;
        program.backward_end = program.instructions.last().map(|inst| inst.output);
        if let Some(buckets) = &self.buckets {
            buckets.reduce(program, &mut seed.loss, &mut gradients)?;
        }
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
        Ok([seed.loss].into_iter().chain(state).collect())
    }
}
