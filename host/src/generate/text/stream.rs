//! Text as its tokens come. The tokenizer's own stream cannot be finished, and fails on bytes that make no character.

use super::Tokenizer;
use crate::error::Result;

/// Turns tokens into text one at a time, in whole characters. It comes from [`Tokenizer::stream`].
#[derive(Clone, Debug)]
pub struct TextStream {
    tokenizer: Tokenizer,
    /// The last tokens whose text was given, and then those that are held back. The former decide, for one, whether a word
    /// keeps the space before it.
    window: Vec<u32>,
    given: usize,
}

impl TextStream {
    pub(super) fn new(tokenizer: Tokenizer, prompt: &[u32]) -> Self {
        Self { tokenizer, window: prompt.to_vec(), given: prompt.len() }
    }

    /// The text that this token completes. It is empty in the middle of a character.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.window.push(token);
        let text = self.held_text()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.window.drain(..self.given);
        self.given = self.window.len();
        Ok(text)
    }

    /// What was still held back, with U+FFFD for a character that was cut short.
    pub fn finish(self) -> Result<String> {
        self.held_text()
    }

    fn held_text(&self) -> Result<String> {
        let (given, held) = self.window.split_at(self.given);
        match self.tokenizer.decode(&self.window)?.strip_prefix(&self.tokenizer.decode(given)?) {
            Some(text) => Ok(text.to_owned()),
            // A stray byte spoils the whole run of byte tokens that it is in, of which some were given.
            None => self.tokenizer.decode(held),
        }
    }
}
