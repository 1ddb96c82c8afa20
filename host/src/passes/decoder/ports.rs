//! The parts that a decoder's inputs and outputs play.

use crate::error::{Result, ensure, invalid, unsupported};
use crate::frontend::{Dim, Model, ModelInput};
use crate::tensor::{Shape, Tensor, TensorType};

/// A decoder's inputs and its logits.
#[derive(Clone, Debug)]
pub(crate) struct Ports {
    pub tokens: ModelInput,
    /// The inputs that follow from where the tokens lie in the text.
    pub derived: Vec<(ModelInput, Role)>,
    /// The keys and values of earlier tokens, whose last axis but one counts those.
    pub pasts: Vec<ModelInput>,
    pub logits: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A 1 for each token, old or new.
    Mask,
    Positions,
    /// In a merged decoder, whether there are earlier tokens.
    HasPast,
    /// How many of the last tokens get logits, where 0 is all.
    LogitsToKeep,
}

impl Role {
    fn of(name: &str) -> Option<Self> {
        match name {
            "attention_mask" => Some(Self::Mask),
            "position_ids" | "cache_position" => Some(Self::Positions),
            "use_cache_branch" => Some(Self::HasPast),
            "logits_to_keep" | "num_logits_to_keep" => Some(Self::LogitsToKeep),
            _ => None,
        }
    }

    /// The value of `input` for so many new `rows` after `past` tokens.
    pub fn value(self, input: &ModelInput, past: usize, rows: usize) -> Result<Tensor> {
        let value = match self {
            Self::Mask => Tensor::from_fn([1, past + rows], |_| 1i64),
            Self::Positions => Tensor::from_fn(row_shape(input, rows), |row| (past + row) as i64),
            Self::HasPast => Tensor::from_fn(row_shape(input, 1), |_| i64::from(past > 0)),
            Self::LogitsToKeep => Tensor::from_fn(row_shape(input, 1), |_| 0i64),
        };
        value?.cast(input.dtype())
    }
}

/// The shape of one row of `len` elements, at the rank of `input`.
pub(super) fn row_shape(input: &ModelInput, len: usize) -> Shape {
    let rank = input.dims().map_or(2, <[_]>::len);
    (1..=rank).map(|axis| if axis == rank { len } else { 1 }).collect()
}

impl Ports {
    pub fn of(model: &Model) -> Result<Self> {
        let is_past = |input: &&ModelInput| {
            input.dtype().is_float() && input.dims().is_some_and(|dims| dims.len() >= 4)
        };
        let has_cache_name =
            |input: &&ModelInput| ["past", "cache"].iter().any(|word| input.name().contains(word));
        let pasts: Vec<_> = model.inputs.iter().filter(is_past).filter(has_cache_name).cloned().collect();
        ensure!(
            !pasts.is_empty(),
            "the model has no cache: it takes {:?}, and no past_key_values. Export it with its past",
            Vec::from_iter(model.inputs.iter().map(ModelInput::name))
        );
        let (mut derived, mut others) = (Vec::new(), Vec::new());
        for input in model.inputs.iter().filter(|input| !pasts.contains(input)) {
            match Role::of(input.name()) {
                Some(role) => derived.push((input.clone(), role)),
                None => others.push(input),
            }
        }
        let tokens = match others[..] {
            [tokens] if tokens.dtype().is_integer() => tokens.clone(),
            _ => {
                let names = Vec::from_iter(others.iter().map(|input| input.name()));
                return Err(unsupported!(
                    "beside its cache, mask and positions, a decoder takes only token ids, but the model takes {names:?}"
                ));
            }
        };
        let logits = model.output_names().find(|&name| name == "logits").or(model.output_names().next());
        let logits = logits.ok_or_else(|| invalid!("the model has no outputs"))?.to_owned();
        Ok(Self { tokens, derived, pasts, logits })
    }

    /// Whether the model declares that it takes one token at a time.
    pub fn takes_one_token(&self) -> bool {
        self.tokens.dims().is_some_and(|dims| dims.last() == Some(&Dim::Fixed(1)))
    }

    /// Whether the model has one branch for a prompt and another for the tokens after it.
    pub fn is_merged(&self) -> bool {
        self.derived.iter().any(|&(_, role)| role == Role::HasPast)
    }

    /// The type of the input of token ids, for so many.
    pub fn tokens_type(&self, rows: usize) -> Result<TensorType> {
        TensorType::new(self.tokens.dtype(), row_shape(&self.tokens, rows))
    }

    /// Gives the last axis of a past input its length, which onnxruntime-genai leaves open.
    pub(super) fn set_head_size(&mut self, name: &str, size: usize) {
        let dims = self.pasts.iter_mut().filter(|past| past.name() == name).flat_map(|past| &mut past.dims);
        dims.filter_map(|dims| dims.last_mut()).for_each(|last| *last = Dim::Fixed(size));
    }
}

/// The type of a past input that holds so many tokens of one text.
pub(crate) fn past_type(past: &ModelInput, tokens: usize) -> Result<TensorType> {
    let dims = past.dims().unwrap_or_default();
    let length = |(axis, dim): (usize, &Dim)| match *dim {
        _ if axis + 2 == dims.len() => tokens,
        Dim::Fixed(len) => len,
        Dim::Symbol(_) => 1,
    };
    TensorType::new(past.dtype(), dims.iter().enumerate().map(length).collect::<Shape>())
}
