//! The parts that a decoder's inputs and outputs play.

use crate::error::{Result, ensure, invalid, unsupported};
use crate::frontend::{Dim, Model, ModelInput};
use crate::tensor::{Shape, Tensor, TensorType};

/// A decoder's inputs and outputs.
#[derive(Clone, Debug)]
pub(crate) struct Ports {
    pub tokens: ModelInput,
    /// The inputs that follow from where the tokens lie in the text.
    pub derived: Vec<(ModelInput, Role)>,
    /// The keys and values of earlier tokens, whose last axis but one counts those, and any other state.
    pub pasts: Vec<ModelInput>,
    /// For each of those, the output that takes its place in the next step.
    pub presents: Vec<String>,
    pub logits: String,
    /// Whether the graph may be right only for one token at a time, whatever it declares. A merged decoder's branch with a
    /// past may have been traced so.
    pub may_need_one_token: bool,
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
    pub(super) fn of(model: &Model) -> Result<Self> {
        let is_past = |input: &&ModelInput| {
            input.dtype().is_float()
                && input.dims().is_some_and(|dims| dims.len() >= 2)
                && ["past", "cache"].iter().any(|word| input.name().contains(word))
        };
        let pasts: Vec<_> = model.inputs.iter().filter(is_past).cloned().collect();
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
        let may_need_one_token = derived.iter().any(|&(_, role)| role == Role::HasPast);
        Ok(Self {
            presents: presents(model, &pasts, &logits)?,
            tokens,
            derived,
            pasts,
            logits,
            may_need_one_token,
        })
    }

    /// Whether the model declares that it takes one token at a time.
    pub fn takes_one_token(&self) -> bool {
        self.tokens.dims().is_some_and(|dims| dims.last() == Some(&Dim::Fixed(1)))
    }

    /// The type of the input of token ids, for so many.
    pub fn tokens_type(&self, rows: usize) -> Result<TensorType> {
        TensorType::new(self.tokens.dtype(), row_shape(&self.tokens, rows))
    }

    /// Whether a past input leaves the size of its heads open, as onnxruntime-genai's do.
    pub(super) fn has_open_sizes(&self) -> bool {
        self.pasts.iter().any(|past| matches!(past.dims(), Some([.., Dim::Symbol(_)])))
    }

    /// Gives the last axis of each past input the length that `size_of` finds for its present.
    pub(super) fn fix_sizes(&mut self, size_of: impl Fn(&str) -> Option<usize>) {
        for (past, present) in self.pasts.iter_mut().zip(&self.presents) {
            if let (Some([.., last]), Some(size)) = (past.dims.as_deref_mut(), size_of(present)) {
                *last = Dim::Fixed(size);
            }
        }
    }
}

/// The outputs are named after the `pasts`, or else come in their order.
fn presents(model: &Model, pasts: &[ModelInput], logits: &str) -> Result<Vec<String>> {
    let outputs: Vec<_> = model.output_names().filter(|&name| name != logits).map(str::to_owned).collect();
    let rename =
        |past: &ModelInput| past.name().replace("past_key_values", "past").replace("past", "present");
    let renamed = Vec::from_iter(pasts.iter().map(rename));
    if renamed.iter().all(|name| outputs.contains(name)) {
        return Ok(renamed);
    }
    ensure!(
        outputs.len() == pasts.len(),
        "the model has no cache: it takes {} past inputs, but has {} outputs beside its logits",
        pasts.len(),
        outputs.len()
    );
    Ok(outputs)
}

/// The type of a past input after so many tokens of one text. Only state other than keys and values, such as a
/// convolution's, may keep one length.
pub(crate) fn past_type(past: &ModelInput, tokens: usize) -> Result<TensorType> {
    let (dims, must_grow) =
        (past.dims().unwrap_or_default(), ["key", "value"].iter().any(|end| past.name().ends_with(end)));
    let length = |(axis, dim): (usize, &Dim)| match (dim, axis + 2 == dims.len()) {
        (&Dim::Fixed(len), counts_tokens) if !(counts_tokens && must_grow) => len,
        (_, true) => tokens,
        (_, false) => 1,
    };
    TensorType::new(past.dtype(), dims.iter().enumerate().map(length).collect::<Shape>())
}
