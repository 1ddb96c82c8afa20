//! From text to tokens and back, by a folder's `tokenizer.json`.

mod chat;
mod stream;
#[cfg(test)]
mod tests;

use std::fmt::{self, Debug};

pub use chat::{ChatTemplate, Message};
pub use stream::TextStream;
use tokenizers::{DecodeOptions, EncodeOptions};

use super::ModelFolder;
use crate::allocate::release_free_pages;
use crate::error::{Error, Result, catching_panics, invalid};
use crate::{files, limits};

/// Here, since the crate of tests is built without tokenizers.
#[cfg(doctest)]
#[doc = include_str!("../../../../docs/generation.md")]
struct Manual;

const FILE: &str = "tokenizer.json";

/// A Hugging Face tokenizer. Clones share it.
#[derive(Clone)]
pub struct Tokenizer(tokenizers::Tokenizer);

impl ModelFolder {
    /// Whether the folder has a `tokenizer.json`.
    pub fn has_tokenizer(&self) -> bool {
        self.find(FILE).is_some()
    }

    /// Reads `tokenizer.json`.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let path = self.find(FILE).ok_or_else(|| self.lacks(format_args!("{FILE}, which text needs")))?;
        files::read(&path, limits::TOKENIZER, |bytes| Tokenizer::from_json(&files::text(bytes)?))
    }

    fn lacks(&self, what: impl fmt::Display) -> Error {
        invalid!("the folder of {} has no {what}", self.model_file().display())
    }
}

impl Tokenizer {
    /// From the contents of a `tokenizer.json`.
    pub fn from_json(json: &str) -> Result<Self> {
        let tokenizer = attempt("it is no tokenizer that can be used", || tokenizers::from_str(json))?;
        // Parsing frees ten times the file in small blocks.
        release_free_pages();
        Ok(Self(tokenizer))
    }

    /// The tokens of the start of a text, with any that the model expects before it. A special token that is spelt out in
    /// the text becomes that token.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let tokens = self.encode_bare(text)?;
        // What a tokenizer puts after a text would end it.
        let start =
            Vec::from_iter(self.0.get_post_processor().single().prefix.iter().map(|(token, _)| token.id()));
        Ok(if tokens.starts_with(&start) { tokens } else { [start, tokens].concat() })
    }

    /// The text, without special tokens. Bytes that make no character become U+FFFD.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let options = DecodeOptions::default().with_skip_special_tokens(true);
        attempt("the tokens cannot be decoded", || self.0.decode(tokens, &options))
    }

    /// Decodes the tokens that follow `prompt`, one at a time.
    pub fn stream(&self, prompt: &[u32]) -> TextStream {
        TextStream::new(self.clone(), prompt)
    }

    /// Adds nothing, and cuts nothing off, whatever the file says.
    fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        let (options, mut tokens) = (EncodeOptions::no_specials().without_truncation(), Vec::new());
        attempt("the text cannot be encoded", || self.0.encode_into(text, &options, &mut tokens))?;
        Ok(tokens.into_iter().map(u32::from).collect())
    }

    fn special_tokens(&self) -> impl Iterator<Item = String> {
        let added = self.0.get_added_vocabulary().get_added_tokens_decoder();
        added.filter(|(_, token)| token.special).map(|(_, token)| token.content)
    }
}

/// Whatever goes wrong in the tokenizer, a panic included, is put down to its file or to the text.
fn attempt<T>(failure: &str, work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    catching_panics(|| Ok(work()?)).map_err(|cause| Error::malformed(failure, cause))
}

impl Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("vocabulary", &self.0.get_vocab_size(true)).finish_non_exhaustive()
    }
}
