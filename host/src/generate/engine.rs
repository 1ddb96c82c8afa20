//! What runs a model for a generator.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Result, failure};
use crate::ir::Sampling;
use crate::report::Trace;
use crate::runtime::{Executable, MemorySizes};

/// Hears the logits of what follows a token.
pub(super) type OnLogits<'a> = &'a mut dyn FnMut(&[f32]);

/// Hears a token that has been chosen, and says whether to go on.
pub(super) type OnToken<'a> = &'a mut dyn FnMut(u32) -> ControlFlow<()>;

/// A run of tokens to generate. There is room for them all.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub tokens: usize,
    pub sampling: [i64; Sampling::WORDS],
    pub ignores_end: bool,
}

/// The generator owns the text. Between calls, an engine need only remember what comes before the text's last token,
/// since the step that chooses the next token starts from that one.
pub(super) trait Engine: Send {
    fn capacity(&self) -> usize;

    fn vocabulary(&self) -> usize;

    /// Why it does not keep a cache in place, if it does not.
    fn fallback(&self) -> Option<&str>;

    /// Takes in `text`, of which it knew the first `known` tokens. `on_logits` hears of each of the others.
    fn feed(
        &mut self,
        text: &[u32],
        known: usize,
        on_logits: Option<OnLogits<'_>>,
        stop: &AtomicBool,
    ) -> Result<()>;

    /// Continues `text` until the request is met, a token ends it, or `on_token` breaks, and then calls that no more.
    fn decode(&mut self, text: &[u32], request: Request, on_token: OnToken<'_>) -> Result<()>;

    /// Notes that the text has been cut to so many tokens.
    fn truncate(&mut self, len: usize);

    /// Another engine over the same weights, which knows the same text of so many tokens.
    fn fork(&self, len: usize) -> Result<Box<dyn Engine>>;

    /// The executable that chooses tokens.
    fn executable(&self) -> &Executable;

    fn start_trace(&mut self);

    fn take_trace(&mut self) -> Trace;

    fn memory(&self) -> MemorySizes;
}

pub(super) fn check_not_stopped(stop: &AtomicBool) -> Result<()> {
    if stop.load(Ordering::Relaxed) {
        return Err(failure!(Stopped, "the prompt was stopped"));
    }
    Ok(())
}
