//! What came of generating.

use std::time::Duration;

/// Why no more tokens were generated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The last token was an end token.
    EndToken,
    /// There were as many as were asked for.
    Limit,
    /// The text has reached the generator's capacity.
    CacheFull,
    /// The callback or the stop flag asked for that.
    Stopped,
}

/// The outcome of [`Generator::generate`](super::Generator::generate).
#[derive(Clone, Copy, Debug)]
pub struct Generated {
    pub(super) finish: Finish,
    pub(super) tokens: usize,
    pub(super) decode_time: Duration,
    pub(super) prompt: Prompt,
}

/// The tokens that have been fed since the last were generated.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Prompt {
    pub tokens: usize,
    pub time: Duration,
}

impl Generated {
    /// Why there were no more tokens.
    pub fn finish(&self) -> Finish {
        self.finish
    }

    /// How many tokens were generated, an end token among them.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// How many had been fed since the call before.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt.tokens
    }

    /// The time that feeding those took, and then that until the first new token.
    pub fn prompt_time(&self) -> Duration {
        self.prompt.time
    }

    /// The time from the first new token to the last.
    pub fn decode_time(&self) -> Duration {
        self.decode_time
    }

    /// The tokens of the prompt in a second, if there were any.
    pub fn prompt_rate(&self) -> Option<f64> {
        rate(self.prompt.tokens, self.prompt.time)
    }

    /// The new tokens after the first in a second, if there were any.
    pub fn decode_rate(&self) -> Option<f64> {
        rate(self.tokens.saturating_sub(1), self.decode_time)
    }
}

fn rate(tokens: usize, time: Duration) -> Option<f64> {
    (tokens > 0 && !time.is_zero()).then(|| tokens as f64 / time.as_secs_f64())
}
