//! Turns a model into a step of its own training.
//!
//! Which weights train is settled on the nodes, with no shapes. The loss, the gradients and the update are
//! added to the program, once the shapes are known.

mod backward;
mod buckets;
mod initializer;
mod loss;
mod mode;
mod objective;
mod optimizer;
mod parameters;
mod recipe;
mod targets;

use std::sync::Arc;

use buckets::{Buckets, SHARE};
use initializer::Initializer;
pub use loss::Loss;
pub(crate) use objective::LABEL;
use objective::TrainingObjective;
pub use optimizer::Optimizer;
pub use recipe::Recipe;
pub(crate) use targets::{RowKind, Targets, row_kinds, rows};

use crate::error::{Result, ensure, unsupported};
use crate::frontend::{Kind, Model, ModelInput};
use crate::ranks::Communicator;
use crate::tensor::{DType, Tensor, Tensors};

/// In the order that the model has them.
type Weights = Vec<(String, Tensor)>;

/// A model that takes a batch and the state of training, and gives the loss and the next state.
///
/// ```
/// use anabranch::{CompileOptions, Loss, Model, Optimizer, Recipe, Tensor, Tensors};
///
/// # std::env::set_current_dir("..").unwrap();
/// let model = Model::load("examples/digits/digits.onnx")?;
/// let step = model.training_step(&Recipe::new(Loss::CrossEntropy, Optimizer::adam(0.01)?))?;
/// let mut inputs = step.random_state(0);
/// inputs.insert("image", Tensors::load("examples/digits/images.npz")?.get("image").unwrap().clone());
/// inputs.insert("label", Tensor::from_fn([10], |digit| digit as i64)?);
/// let mut executable = step.model().compile(&CompileOptions::new().inputs(&inputs))?;
/// for _ in 0..3 {
///     let outputs = executable.run(&inputs)?;
///     for (input, output) in step.pairs() {
///         inputs.insert(input, outputs.get(output).unwrap().clone());
///     }
/// }
/// # Ok::<(), anabranch::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TrainingStep {
    model: Model,
    objective: TrainingObjective,
    /// The trainable weights, then the optimiser's own, then the running statistics.
    state: Tensors,
    weight_count: usize,
    statistics_count: usize,
}

impl TrainingStep {
    /// Its inputs are the original ones, `label` and the state; its outputs are `loss` and the next state.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// For each piece of state, its input and the output that holds its next value.
    pub fn pairs(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.state.iter().map(|(name, _)| name).zip(self.model.output_names().skip(1))
    }

    /// The pieces of state that are weights of the original model: those that train, and then the running statistics of
    /// any BatchNormalization in training mode.
    pub fn weight_names(&self) -> impl ExactSizeIterator<Item = &str> {
        let names = self.state.iter().take(self.weight_count).map(|(name, _)| name);
        names.chain(self.statistics_names()).collect::<Vec<_>>().into_iter()
    }

    /// How many numbers train.
    pub fn parameters(&self) -> u64 {
        self.state.iter().take(self.weight_count).map(|(_, weight)| weight.ty().elements() as u64).sum()
    }

    pub(crate) fn statistics_names(&self) -> impl Iterator<Item = &str> {
        self.state.iter().skip(self.state.len() - self.statistics_count).map(|(name, _)| name)
    }

    /// `original` with its weights from `state`. It remembers which of them trained, so that it need not be told again.
    pub(crate) fn trained_model(&self, original: &Model, state: &Tensors) -> Result<Model> {
        let weights = self.weight_names().filter_map(|name| Some((name, state.get(name)?.clone())));
        let mut model = original.with_weights(&weights.collect())?;
        for name in self.weight_names().take(self.weight_count) {
            model.annotations_mut().set_kind(name, Kind::Parameter);
        }
        Ok(model)
    }

    /// Its model, for labels that lie as this one does.
    pub(crate) fn model_for(&self, label: &Tensor) -> Model {
        let objective = TrainingObjective { example_label: Some(label.clone()), ..self.objective.clone() };
        Model { objective: Some(Arc::new(objective)), ..self.model.clone() }
    }

    /// The model's own weights, and an optimiser that has yet to take a step.
    pub fn initial_state(&self) -> Tensors {
        self.state.clone()
    }

    /// As [`initial_state`](Self::initial_state), but with the weights drawn afresh.
    pub fn random_state(&self, seed: u64) -> Tensors {
        let mut state = self.initial_state();
        let mut rng = fastrand::Rng::with_seed(seed);
        let names: Vec<_> = self.weight_names().collect();
        let initializer = Initializer::new(&self.model, &names);
        for name in names {
            initializer.fill(
                name,
                state.get_mut(name).expect("each weight is a piece of the state"),
                &mut rng,
            );
        }
        state
    }
}

impl Model {
    /// One step of training by `recipe`. An operator with no gradient is reported when the step is compiled.
    pub fn training_step(&self, recipe: &Recipe) -> Result<TrainingStep> {
        self.training_step_among(recipe, None)
    }

    /// With other ranks, the step also takes its [`SHARE`] of the batch.
    pub(crate) fn training_step_among(
        &self,
        recipe: &Recipe,
        ranks: Option<Arc<dyn Communicator>>,
    ) -> Result<TrainingStep> {
        let (mut model, mut objective, weights) = self.prepare(recipe)?;
        objective.statistics = mode::track_statistics(&mut model);
        let tracked = objective.statistics_names();
        let statistics = model.take_weights(|name| tracked.contains(name));
        let buckets = ranks.map(|ranks| Buckets::new(ranks, &model, &weights));
        let (weight_count, statistics_count) = (weights.len(), statistics.len());
        let state = [weights.clone(), recipe.optimizer().initial_state(&weights)?, statistics].concat();
        let mut objective = TrainingObjective { optimizer: Some(recipe.optimizer()), buckets, ..objective };
        let model = model.with_objective(&mut objective, &state, "next")?;
        Ok(TrainingStep {
            model,
            objective,
            state: state.into_iter().collect(),
            weight_count,
            statistics_count,
        })
    }

    /// A model whose inputs are these, `label` and each trainable weight, and whose outputs are `loss` and
    /// each such weight's gradient, as `NAME.gradient`. The recipe's optimiser plays no part.
    pub fn gradients(&self, recipe: &Recipe) -> Result<Self> {
        let (model, mut objective, weights) = self.prepare(recipe)?;
        model.with_objective(&mut objective, &weights, "gradient")
    }

    /// The model with only the output that `recipe` trains, as PyTorch's `eval` leaves it.
    pub(crate) fn predictor(&self, recipe: &Recipe) -> Result<Self> {
        let mut model = self.clone();
        model.keep_only(recipe.prediction_of(self)?);
        mode::use_running_statistics(&mut model);
        mode::stop_dropping(&mut model);
        Ok(model)
    }

    /// Fails if no recipe could train it.
    #[doc(hidden)]
    pub fn check_trainable(&self) -> Result<()> {
        if self.is_tflite() { Err(unsupported!("a TFLite model cannot be trained")) } else { Ok(()) }
    }

    /// The part of the model that the loss depends on, and the trainable weights, which are taken out of it.
    fn prepare(&self, recipe: &Recipe) -> Result<(Self, TrainingObjective, Weights)> {
        ensure!(
            self.objective.is_none(),
            "the model already computes gradients, and cannot itself be trained"
        );
        self.check_trainable()?;
        let prediction = recipe.prediction_of(self)?;
        let mut model = self.restored();
        let names = parameters::trainable(&model, prediction, recipe)?;
        model.keep_only(prediction);
        parameters::check_no_setting(&model, &names)?;
        let detached = mode::apply_rules(&mut model);
        let weights = model.take_weights(|name| names.contains(name));
        let objective = TrainingObjective {
            prediction: prediction.to_owned(),
            loss: recipe.loss(),
            optimizer: None,
            buckets: None,
            state: Vec::new(),
            weight_count: weights.len(),
            statistics: Vec::new(),
            detached,
            example_label: None,
        };
        Ok((model, objective, weights))
    }

    /// Adds the label and `state` as inputs, and an output with `suffix` for each of the latter.
    fn with_objective(
        mut self,
        objective: &mut TrainingObjective,
        state: &[(String, Tensor)],
        suffix: &str,
    ) -> Result<Self> {
        let mut taken = self.value_names();
        let label = ModelInput { name: LABEL.to_owned(), dtype: objective.loss.label_dtype(), dims: None };
        let pieces = state.iter().map(|(name, tensor)| ModelInput::fixed(name, tensor.ty()));
        let share = ModelInput { name: SHARE.to_owned(), dtype: DType::F32, dims: Some(Vec::new()) };
        for input in [label].into_iter().chain(objective.buckets.as_ref().map(|_| share)).chain(pieces) {
            ensure!(
                taken.insert(input.name.clone()),
                "training needs the name {:?}, which the model uses",
                input.name
            );
            self.inputs.push(input);
        }
        let results = state.iter().map(|(name, tensor)| (format!("{name}.{suffix}"), Some(tensor.dtype())));
        self.outputs = [("loss".to_owned(), Some(DType::F32))].into_iter().chain(results).collect();
        objective.state = state.iter().map(|(name, _)| name.clone()).collect();
        Ok(Self { objective: Some(Arc::new(objective.clone())), ..self })
    }

    fn take_weights(&mut self, is_wanted: impl Fn(&String) -> bool) -> Weights {
        let taken = self.weights.extract_if(.., |(name, _)| is_wanted(name));
        taken.map(|(name, weight)| (name, weight.values())).collect()
    }

    /// Makes `output` the only output, and drops the nodes and weights that it does not depend on.
    fn keep_only(&mut self, output: &str) {
        self.outputs = vec![(output.to_owned(), None)];
        self.prune();
    }
}
