//! The graphs that are compiled from a decoder. All have the same weights, and the same caches as their first state.

use super::editor::{Editor, call, cast};
use super::{Decoder, SPAN, TOKENS};
use crate::error::Result;
use crate::frontend::operators::internal;
use crate::frontend::{Model, ModelInput};
use crate::ir::{Alias, Sampling};
use crate::tensor::{DType, Tensor, TensorType};

/// A step's input of [`Sampling::words`].
pub(crate) const SAMPLING: &str = "anabranch.sampling";
/// A step's input of the tokens that end the text, as int64.
pub(crate) const END_TOKENS: &str = "anabranch.end_tokens";
/// A step's output of the token that it has chosen.
pub(crate) const CHOSEN: &str = "anabranch.chosen";
/// A step's output of whether that ends the text.
pub(crate) const IS_END: &str = "anabranch.is_end";

const NEXT_SPAN: &str = "anabranch.next_span";

/// A model, and the outputs that update its inputs in place.
pub(crate) struct Graph {
    pub model: Model,
    pub aliases: Vec<Alias>,
}

impl Decoder {
    /// Only appends to the caches, so it has neither logits nor most of the last layer.
    pub fn prompt_graph(&self) -> Graph {
        self.graph(self.model.clone(), &[], &[])
    }

    /// Also gives the logits, as float32.
    pub fn scoring_graph(&self) -> Graph {
        let mut editor = Editor::new(self.model.clone(), "scoring");
        let logits = editor.add(cast(&self.logits, DType::F32));
        self.graph(editor.model, &[&logits], &[])
    }

    /// Takes one token and chooses the next. The span and the token are its last two pieces of state.
    pub fn step_graph(&self, end_tokens: usize) -> Result<Graph> {
        let mut editor = Editor::new(self.model.clone(), "next token");
        let position = editor.element(SPAN, 1);
        let chosen = editor.apply(internal::NEXT_TOKEN, &[&self.logits, SAMPLING, &position]);
        let shape = editor.constant(Tensor::vector(vec![1i64, 1])?);
        editor.define(CHOSEN, call("Reshape", &[&chosen, &shape]));

        editor.label = "is end".to_owned();
        let matches = editor.apply("Equal", &[CHOSEN, END_TOKENS]);
        let matches = editor.add(cast(&matches, DType::I32));
        let any = editor.apply("ReduceMax", &[&matches]);
        editor.define(IS_END, cast(&any, DType::Bool));

        editor.label = "next span".to_owned();
        let one = editor.constant(Tensor::scalar(1i64));
        editor.define(NEXT_SPAN, call("Add", &[SPAN, &one]));

        let integers =
            |name, shape: &[usize]| TensorType::new(DType::I64, shape).map(|ty| ModelInput::fixed(name, &ty));
        editor.model.inputs[0] = integers(TOKENS, &[1, 1])?;
        editor
            .model
            .inputs
            .extend([integers(SAMPLING, &[Sampling::WORDS])?, integers(END_TOKENS, &[end_tokens])?]);
        Ok(self.graph(editor.model, &[IS_END], &[(SPAN, NEXT_SPAN), (TOKENS, CHOSEN)]))
    }

    /// `model` with these `outputs`, and with these `pairs` after the caches.
    fn graph(&self, mut model: Model, outputs: &[&str], pairs: &[(&str, &str)]) -> Graph {
        let caches = self.caches.iter().map(|cache| (cache.input.as_str(), cache.output.as_str()));
        let pairs = caches.chain(pairs.iter().copied());
        let outputs = outputs.iter().copied().chain(pairs.clone().map(|(_, output)| output));
        model.outputs = outputs.map(|name| (name.to_owned(), None)).collect();
        model.prune();
        let aliases =
            pairs.map(|(input, output)| Alias { input: input.to_owned(), output: output.to_owned() });
        Graph { model, aliases: aliases.collect() }
    }
}
