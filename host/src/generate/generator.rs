//! A text, and the model that continues it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::engine::{Engine, OnLogits, OnToken, Request};
use super::growing::Growing;
use super::in_place::InPlace;
use super::outcome::Prompt;
use super::{Decoding, Finish, Generated, GeneratorOptions};
use crate::allocate::{release_free_pages, reserved};
use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::Model;
use crate::passes::decoder::{self, Decoder};
use crate::plan::Plan;
use crate::report::Trace;
use crate::runtime::MemorySizes;

/// Continues a text of token ids with a decoder. One plan decodes every position, in a sunk loop over a cache that it
/// appends to in place. A second plan takes prompts into that cache.
///
/// ```no_run
/// use std::ops::ControlFlow;
///
/// use anabranch::{Decoding, Generator, GeneratorOptions, Model};
///
/// let model = Model::load("smollm2/model.onnx")?;
/// let mut generator = Generator::new(model, &GeneratorOptions::new().end_tokens(&[2]))?;
/// generator.feed(&[6403, 1980, 253, 655])?;
/// let generated = generator.generate(&Decoding::new().max_tokens(64), |token| {
///     println!("{token}");
///     ControlFlow::Continue(())
/// })?;
/// println!("{:?} after {} tokens", generated.finish(), generated.tokens());
/// # Ok::<(), anabranch::Error>(())
/// ```
pub struct Generator {
    engine: Box<dyn Engine>,
    /// It has room for a full cache, as has `lent`.
    text: Vec<u32>,
    /// The engine's copy of the text during a call. The text itself grows only by what is certain.
    lent: Vec<u32>,
    prompt: Prompt,
    options: GeneratorOptions,
    stop: Arc<AtomicBool>,
}

impl Generator {
    /// Makes a decoder of `model`, which takes token ids and past keys and values, and gives logits and the present ones.
    /// A model whose graph cannot be given a cache in place runs by a slower way, as [`fallback`](Self::fallback) tells.
    pub fn new(mut model: Model, options: &GeneratorOptions) -> Result<Self> {
        options.check()?;
        let mut ports = decoder::prepare(&mut model)?;
        let engine: Box<dyn Engine> = match Decoder::of(&model, &mut ports, options.capacity) {
            Ok(decoder) => {
                drop(model);
                Box::new(InPlace::new(decoder, options)?)
            }
            Err(cause) => {
                let context =
                    || format!("the model takes no cache in place ({cause}), and does not run as it is");
                Box::new(Growing::new(&model, ports, options, &cause).context(context)?)
            }
        };
        // Rewriting and compiling leave many small blocks behind.
        release_free_pages();
        Self::with_engine(engine, options)
    }

    fn with_engine(engine: Box<dyn Engine>, options: &GeneratorOptions) -> Result<Self> {
        Ok(Self {
            text: reserved(engine.capacity())?,
            lent: reserved(engine.capacity())?,
            engine,
            prompt: Prompt::default(),
            options: options.clone(),
            stop: options.stop.clone().unwrap_or_default(),
        })
    }

    /// Another generator over the same weights and plans, for another thread. It starts with a copy of the text and of the
    /// live part of the cache.
    pub fn fork(&self) -> Result<Self> {
        let mut fork = Self::with_engine(self.engine.fork(self.text.len())?, &self.options)?;
        fork.text.extend(&self.text);
        Ok(fork)
    }

    /// Appends a prompt, or the next turn of a conversation. After an error the text is as it was.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<()> {
        self.append(tokens, None)
    }

    /// As [`feed`](Self::feed), and calls `on_logits` for each token in turn with the logits of what follows it.
    pub fn score(&mut self, tokens: &[u32], mut on_logits: impl FnMut(&[f32])) -> Result<()> {
        self.append(tokens, Some(&mut on_logits))
    }

    fn append(&mut self, tokens: &[u32], on_logits: Option<OnLogits<'_>>) -> Result<()> {
        self.check_prompt(tokens)?;
        let (start, known) = (Instant::now(), self.text.len());
        self.lent.clear();
        self.lent.extend(self.text.iter().chain(tokens));
        self.engine.truncate(known);
        self.engine.feed(&self.lent, known, on_logits, &self.stop)?;
        self.text.extend(tokens);
        self.prompt =
            Prompt { tokens: self.prompt.tokens + tokens.len(), time: self.prompt.time + start.elapsed() };
        Ok(())
    }

    fn check_prompt(&self, tokens: &[u32]) -> Result<()> {
        let (len, known, capacity, vocabulary) =
            (tokens.len(), self.text.len(), self.capacity(), self.vocabulary());
        ensure!(len > 0, "the prompt is empty");
        ensure!(known > 0 || len <= capacity, "the prompt has {len} tokens, past the capacity of {capacity}");
        ensure!(
            known + len <= capacity,
            "the prompt has {len} tokens and follows {known}, past the capacity of {capacity}"
        );
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => Err(invalid!("token {token} is outside the vocabulary of {vocabulary}")),
            None => Ok(()),
        }
    }

    /// Continues the text. `on_token` hears each new token on the caller's thread, an end token too, and may break to make
    /// that the last. Whatever happens, the text then ends with the last token that it heard.
    ///
    /// Starting the loop allocates a little, and its steps allocate nothing.
    pub fn generate(
        &mut self,
        decoding: &Decoding,
        mut on_token: impl FnMut(u32) -> ControlFlow<()>,
    ) -> Result<Generated> {
        self.decode(decoding, &mut on_token)
    }

    fn decode(&mut self, decoding: &Decoding, on_token: OnToken<'_>) -> Result<Generated> {
        ensure!(!self.text.is_empty(), "the prompt is empty: feed one before generating");
        let tokens = (self.capacity() - self.text.len()).min(decoding.max_tokens.unwrap_or(usize::MAX));
        let request =
            Request { tokens, sampling: decoding.sampling.words()?, ignores_end: decoding.ignores_end };
        let Self { engine, text, lent: before, stop, .. } = self;
        before.clone_from(text);
        let (start, mut first_and_last) = (Instant::now(), None);
        let mut is_stopped = stop.load(Ordering::Relaxed);
        if tokens > 0 && !is_stopped {
            engine.decode(before, request, &mut |token| {
                let now = Instant::now();
                first_and_last.get_or_insert([now; 2])[1] = now;
                text.push(token);
                is_stopped = on_token(token).is_break() || stop.load(Ordering::Relaxed);
                if is_stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        let ([first, last], tokens) = (first_and_last.unwrap_or([start; 2]), text.len() - before.len());
        let finish = match self.text.last() {
            Some(&token) if tokens > 0 && !decoding.ignores_end && self.is_end(token) => Finish::EndToken,
            _ if is_stopped => Finish::Stopped,
            _ if decoding.max_tokens == Some(tokens) => Finish::Limit,
            _ => Finish::CacheFull,
        };
        let mut prompt = std::mem::take(&mut self.prompt);
        prompt.time += first - start;
        Ok(Generated { finish, tokens, decode_time: last - first, prompt })
    }

    /// The text: all that has been fed and generated.
    pub fn tokens(&self) -> &[u32] {
        &self.text
    }

    /// Keeps only the first `len` tokens of the text, and their part of the cache.
    pub fn truncate(&mut self, len: usize) {
        self.text.truncate(len);
        self.engine.truncate(self.text.len());
        self.prompt = Prompt::default();
    }

    /// Empties the text.
    pub fn reset(&mut self) {
        self.truncate(0);
    }

    /// Whether `token` is one of the [end tokens](GeneratorOptions::end_tokens).
    pub fn is_end(&self, token: u32) -> bool {
        self.options.end_tokens.contains(&token)
    }

    /// A flag that any thread or a signal handler can set. Generating then finishes after the next token, and feeding fails
    /// with [`Stopped`](crate::ErrorKind::Stopped) before its next chunk. Clear it to go on.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.stop)
    }

    /// The most tokens that the text can have.
    pub fn capacity(&self) -> usize {
        self.engine.capacity()
    }

    /// The number of different tokens.
    pub fn vocabulary(&self) -> usize {
        self.engine.vocabulary()
    }

    /// Why the model has no cache in place, if it has none. It then runs as it was written, and plans again for each token.
    pub fn fallback(&self) -> Option<&str> {
        self.engine.fallback()
    }

    /// The plan that decodes.
    pub fn plan(&self) -> &Plan {
        self.engine.executable().plan()
    }

    /// How much memory of each class it uses. The whole cache counts as state, even the part that is not yet resident.
    pub fn memory(&self) -> MemorySizes {
        self.engine.memory()
    }

    /// Starts a new trace of the kernels that feed and decode from now on.
    pub fn start_trace(&mut self) {
        self.engine.start_trace();
    }

    /// Ends the trace, and returns it. It is empty if none was started.
    pub fn take_trace(&mut self) -> Trace {
        self.engine.take_trace()
    }
}

impl std::fmt::Debug for Generator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Generator")
            .field("tokens", &self.text.len())
            .field("capacity", &self.capacity())
            .field("plan", self.plan())
            .finish_non_exhaustive()
    }
}
