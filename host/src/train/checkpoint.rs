//! The state of training as a safetensors file; see docs/training.md.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;

use crate::error::{Error, Result, ensure, failure, invalid, unsupported};
use crate::frontend::Model;
use crate::tensor::{ElementType, Tensor, TensorType, Tensors};
use crate::{files, limits};

const VERSION: u64 = 1;

/// No training gets this far, and counting on from here cannot overflow.
const STEP_LIMIT: u64 = 1 << 63;

/// The keys of the metadata.
const FORMAT_VERSION: &str = "format_version";
const CHECKSUM: &str = "checksum";
const STEP: &str = "step";
const DATA_POSITION: &str = "data_position";
const DATA: &str = "data";
const MODEL: &str = "model";
const RECIPE: &str = "recipe";
const LOSS_SUM: &str = "loss_sum";
const LOSS_STEPS: &str = "loss_steps";
const BATCHES: &str = "batches";
const PARAMETERS: &str = "parameters";

/// How far training has got. Each step takes one batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Position {
    pub step: u64,
    pub loss_sum: f64,
    pub loss_steps: u64,
    /// The CRC-32 of all the batches so far, unless training has gone on from a checkpoint without one.
    pub batches_checksum: Option<u32>,
}

impl Position {
    pub const START: Self = Self { step: 0, loss_sum: 0.0, loss_steps: 0, batches_checksum: Some(0) };

    pub fn advance(&mut self, loss: f32, window: u64) {
        if self.step.is_multiple_of(window) {
            (self.loss_sum, self.loss_steps) = (0.0, 0);
        }
        self.step += 1;
        self.loss_sum += f64::from(loss);
        self.loss_steps += 1;
    }

    pub fn loss(&self) -> Option<f64> {
        (self.loss_steps > 0).then(|| self.loss_sum / self.loss_steps as f64)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Checkpoint {
    pub state: Tensors,
    pub position: Position,
    pub data_id: String,
    pub model_id: String,
    pub recipe: String,
    /// How many numbers train. With none, the tensors are named as [`Model::with_guessed_parameters`] has it.
    pub parameters: Option<u64>,
}

/// Covers every tensor with its name and type, and all the metadata but itself.
fn checksum(state: &Tensors, metadata: &HashMap<String, String>) -> String {
    let tensors = state.iter().map(|(name, tensor)| (format!("{name} {}", tensor.ty()), tensor.bytes()));
    let entries = metadata
        .iter()
        .filter(|(key, _)| *key != CHECKSUM)
        .map(|(key, value)| (key.clone(), value.as_bytes()));
    let mut parts: Vec<_> = tensors.chain(entries).collect();
    parts.sort_by(|a, b| a.0.cmp(&b.0));
    let mut hasher = crc32fast::Hasher::new();
    for (label, bytes) in parts {
        hasher.update(label.as_bytes());
        hasher.update(bytes);
    }
    format!("{:08x}", hasher.finalize())
}

/// Covers the model's operators, their attributes, how they are joined, and the weights that `state` does not hold.
pub(super) fn model_id(model: &Model, state: &Tensors) -> String {
    let mut hasher = crc32fast::Hasher::new();
    for node in &model.nodes {
        let names = [&node.op_type].into_iter().chain(&node.inputs).chain(&node.outputs);
        names.for_each(|name| hasher.update(name.as_bytes()));
        let mut attributes = Vec::from_iter(&node.attributes);
        attributes.sort_by_key(|(name, _)| name);
        for (name, value) in attributes {
            hasher.update(name.as_bytes());
            hasher.update(value.bytes());
        }
    }
    let fixed = model.weights.iter().filter(|(name, _)| state.get(name).is_none());
    fixed.for_each(|(_, weight)| hasher.update(weight.values().bytes()));
    format!("{:08x}", hasher.finalize())
}

pub(super) fn diverged(what: impl Display, step: u64) -> Error {
    failure!(
        Diverged,
        "{what} is no longer finite at step {step}; check the data for NaNs, or lower the learning rate"
    )
}

impl Checkpoint {
    /// Fails rather than put weights that have diverged in the place of good ones.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.check_finite()?;
        let bytes = self.to_bytes()?;
        files::write(path, |file| file.write_all(&bytes))
    }

    pub fn load(path: &Path) -> Result<Self> {
        files::read(path, limits::CHECKPOINT, Self::from_bytes)
    }

    /// A little less than its file takes.
    pub fn state_bytes(&self) -> u64 {
        self.state.iter().map(|(_, tensor)| tensor.bytes().len() as u64).sum()
    }

    pub fn check_finite(&self) -> Result<()> {
        let is_finite = |tensor: &Tensor| tensor.iter_f64().all(f64::is_finite);
        let bad = self.state.iter().find(|(_, tensor)| tensor.dtype().is_float() && !is_finite(tensor));
        bad.map_or(Ok(()), |(name, _)| Err(diverged(format_args!("{name:?}"), self.position.step)))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Position { step, loss_sum, loss_steps, batches_checksum } = self.position;
        let metadata = [
            (FORMAT_VERSION, VERSION.to_string()),
            (STEP, step.to_string()),
            (DATA_POSITION, step.to_string()),
            (DATA, self.data_id.clone()),
            (MODEL, self.model_id.clone()),
            (RECIPE, self.recipe.clone()),
            (LOSS_SUM, loss_sum.to_string()),
            (LOSS_STEPS, loss_steps.to_string()),
        ];
        let mut metadata = HashMap::from(metadata.map(|(key, value)| (key.to_owned(), value)));
        metadata.extend(batches_checksum.map(|checksum| (BATCHES.to_owned(), format!("{checksum:08x}"))));
        metadata.extend(self.parameters.map(|count| (PARAMETERS.to_owned(), count.to_string())));
        metadata.insert(CHECKSUM.to_owned(), checksum(&self.state, &metadata));
        let views = self.state.iter().map(|(name, tensor)| {
            let dtype =
                tensor.dtype().element().safetensors.expect("state is of a type that safetensors has");
            TensorView::new(dtype, tensor.shape().to_vec(), tensor.bytes()).map(|view| (name, view))
        });
        let bytes = views
            .collect::<Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, Some(metadata)));
        bytes.map_err(|cause| invalid!("the state has no form in safetensors: {cause}"))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let damaged = |cause| Error::malformed("the checkpoint is damaged, or is not safetensors", cause);
        let metadata =
            SafeTensors::read_metadata(bytes).map_err(damaged)?.1.metadata().clone().unwrap_or_default();
        let text = |key: &str| {
            metadata.get(key).ok_or_else(|| {
                invalid!("the checkpoint is damaged, or is not one of ours: it has no {key:?}")
            })
        };
        let unreadable = |key: &str| invalid!("the checkpoint is damaged: its {key:?} is not a number");
        let number = |key: &str| text(key)?.parse::<u64>().map_err(|_| unreadable(key));
        let version = number(FORMAT_VERSION)?;
        if version != VERSION {
            return Err(unsupported!(
                "the checkpoint is of version {version}, and this release reads version {VERSION}"
            ));
        }

        let file = SafeTensors::deserialize(bytes).map_err(damaged)?;
        let tensors = file.iter().map(|(name, view)| {
            let dtype = ElementType::find(|element| element.safetensors == Some(view.dtype()))
                .and_then(ElementType::dtype)
                .ok_or_else(|| invalid!("the checkpoint is damaged: {name:?} is of type {}", view.dtype()))?;
            Ok((name, Tensor::from_bytes(&TensorType::new(dtype, view.shape())?, view.data())?))
        });
        let state = tensors.collect::<Result<_>>()?;
        ensure!(
            *text(CHECKSUM)? == checksum(&state, &metadata),
            "the checkpoint is damaged: its checksum does not match"
        );
        let loss_sum = text(LOSS_SUM)?.parse().map_err(|_| unreadable(LOSS_SUM))?;
        let batches_checksum = metadata.get(BATCHES).map(|text| u32::from_str_radix(text, 16));
        let batches_checksum = batches_checksum.transpose().map_err(|_| unreadable(BATCHES))?;
        let position =
            Position { step: number(STEP)?, loss_sum, loss_steps: number(LOSS_STEPS)?, batches_checksum };
        ensure!(
            position.loss_steps <= position.step && position.step < STEP_LIMIT,
            "the checkpoint is damaged: no training has such counts of steps"
        );
        Ok(Self {
            state,
            position,
            data_id: text(DATA)?.clone(),
            model_id: text(MODEL)?.clone(),
            recipe: text(RECIPE)?.clone(),
            parameters: metadata.contains_key(PARAMETERS).then(|| number(PARAMETERS)).transpose()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_would_overflow_are_refused_even_under_a_right_checksum() {
        for (step, loss_steps, is_sound) in [(1 << 62, 5, true), (u64::MAX, 5, false), (5, u64::MAX, false)] {
            let position = Position { step, loss_steps, ..Position::START };
            let (data_id, model_id, recipe) = Default::default();
            let bytes =
                Checkpoint { state: Tensors::new(), position, data_id, model_id, recipe, parameters: None }
                    .to_bytes()
                    .unwrap();
            assert_eq!(Checkpoint::from_bytes(&bytes).is_ok(), is_sound);
        }
    }

    #[test]
    fn no_changed_bit_or_lost_end_goes_unnoticed() {
        let state = [("w", Tensor::new([1, 2], vec![0.5f32, -2.]).unwrap()), ("steps", Tensor::scalar(7i64))];
        let position =
            Position { step: 7, loss_sum: 0.1 + 0.2, loss_steps: 3, batches_checksum: Some(0xabc) };
        let whole = Checkpoint {
            state: state.into(),
            position,
            data_id: "a \"set\"".into(),
            model_id: "0".into(),
            recipe: "mse".into(),
            parameters: Some(2),
        };
        let bytes = whole.to_bytes().unwrap();
        assert_eq!(Checkpoint::from_bytes(&bytes).unwrap(), whole);
        for (at, bit) in (0..bytes.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << bit;
            assert!(Checkpoint::from_bytes(&damaged).is_err(), "bit {bit} of byte {at}");
            assert!(Checkpoint::from_bytes(&bytes[..at]).is_err(), "{at} bytes");
        }
    }
}
