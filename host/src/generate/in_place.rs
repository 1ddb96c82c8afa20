//! Runs a decoder whose cache is state: one executable takes prompts a chunk at a time, and another decodes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::GeneratorOptions;
use super::engine::{Engine, OnLogits, OnToken, Request, check_not_stopped};
use super::token_loop::TokenLoop;
use crate::error::Result;
use crate::passes::decoder::graphs::Graph;
use crate::passes::decoder::{Decoder, ROWS};
use crate::report::Trace;
use crate::runtime::{CompileOptions, Executable, MemorySizes, SharedState};
use crate::tensor::{DType, TensorType};

/// A ragged chunk is padded to a multiple of this, so that prompts of nearby lengths share a plan.
const ROW_GRANULE: usize = 4;

/// The plans that are kept for ragged chunks.
const RAGGED_PLANS: usize = 8;

/// The most tokens whose logits are held at a time.
const SCORED_ROWS: usize = 32;

pub(super) struct InPlace {
    decoder: Arc<Decoder>,
    options: CompileOptions,
    chunk: usize,
    prompt: Executable,
    /// It is compiled when it is first needed.
    scoring: Option<Executable>,
    token_loop: TokenLoop,
    /// The caches, and then the loop's span and token.
    state: SharedState,
    /// Room for the tokens of one chunk.
    rows: Vec<i64>,
}

impl InPlace {
    pub fn new(decoder: Decoder, options: &GeneratorOptions) -> Result<Self> {
        let (compile_options, device) = options.compile_options().on_device()?;
        let own = [TensorType::new(DType::I64, [2])?, TensorType::new(DType::I64, [1, 1])?];
        let state = SharedState::zeroed(&device, decoder.caches.iter().map(|cache| &cache.ty).chain(&own))?;
        let chunk = if decoder.takes_one_token { 1 } else { options.chunk.min(decoder.capacity) };
        Ok(Self {
            token_loop: TokenLoop::new(&decoder, &compile_options, &device, &options.end_tokens)?,
            prompt: compile_chunks(decoder.prompt_graph(), &compile_options, chunk)?,
            scoring: None,
            decoder: Arc::new(decoder),
            options: compile_options,
            chunk,
            state,
            rows: Vec::with_capacity(chunk),
        })
    }

    /// Runs the tokens of `text` from `first` on through the scoring graph if there is `on_logits`, which then hears of
    /// each, and otherwise through the prompt's.
    fn run_chunks(
        &mut self,
        text: &[u32],
        first: usize,
        mut on_logits: Option<OnLogits<'_>>,
        stop: &AtomicBool,
    ) -> Result<()> {
        let Self { decoder, options, prompt, scoring, state, rows, .. } = self;
        let scored_rows = if decoder.has_all_logits { self.chunk.min(SCORED_ROWS) } else { 1 };
        let (executable, chunk) = match (&on_logits, scoring) {
            (None, _) => (prompt, self.chunk),
            (Some(_), Some(scoring)) => (scoring, scored_rows),
            (Some(_), none) => {
                (none.insert(compile_chunks(decoder.scoring_graph(), options, scored_rows)?), scored_rows)
            }
        };
        for (tokens, past) in text[first..].chunks(chunk).zip((first..).step_by(chunk)) {
            check_not_stopped(stop)?;
            rows.clear();
            rows.extend(tokens.iter().map(|&token| i64::from(token)));
            // The padding has positions too, which must lie within the model's tables.
            let padded = tokens.len().next_multiple_of(ROW_GRANULE).min(chunk).min(decoder.capacity - past);
            rows.resize(padded, rows[0]);
            let span = [past as i64, (past + tokens.len()) as i64];
            state.lend(executable, |executable| {
                let outputs = executable.run_borrowed(&[(&*rows).into(), (&span).into()])?;
                if let Some((on_logits, (_, logits))) = on_logits.as_mut().zip(outputs.iter().next()) {
                    logits.values()?.chunks(decoder.vocabulary).take(tokens.len()).for_each(on_logits);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn compile_chunks(graph: Graph, options: &CompileOptions, rows: usize) -> Result<Executable> {
    graph
        .model
        .compile(&options.clone().sharing_state(graph.aliases).dim(ROWS, rows).plan_cache(RAGGED_PLANS))
}

impl Engine for InPlace {
    fn capacity(&self) -> usize {
        self.decoder.capacity
    }

    fn vocabulary(&self) -> usize {
        self.decoder.vocabulary
    }

    fn fallback(&self) -> Option<&str> {
        None
    }

    fn feed(
        &mut self,
        text: &[u32],
        known: usize,
        on_logits: Option<OnLogits<'_>>,
        stop: &AtomicBool,
    ) -> Result<()> {
        let cached = known.saturating_sub(1);
        let Some(on_logits) = on_logits else {
            return self.run_chunks(&text[..text.len() - 1], cached, None, stop);
        };
        let mut positions = cached..;
        let mut on_new = |logits: &[f32]| {
            if positions.next() >= Some(known) {
                on_logits(logits);
            }
        };
        self.run_chunks(text, cached, Some(&mut on_new), stop)
    }

    fn decode(&mut self, text: &[u32], request: Request, on_token: OnToken<'_>) -> Result<()> {
        let (past, caches) = (text.len() - 1, self.decoder.caches.len());
        self.state.write(caches, &[past as i64, past as i64 + 1])?;
        self.state.write(caches + 1, &[i64::from(text[past])])?;
        self.token_loop.run(&mut self.state, request, on_token)
    }

    /// Nothing reads a cache past the span that it is given.
    fn truncate(&mut self, _: usize) {}

    fn fork(&self, len: usize) -> Result<Box<dyn Engine>> {
        let live_bytes = |piece: usize| {
            let cache = self.decoder.caches.get(piece).into_iter();
            cache.flat_map(|cache| cache.shape.live_bytes(&cache.ty, len))
        };
        Ok(Box::new(Self {
            decoder: Arc::clone(&self.decoder),
            options: self.options.clone(),
            chunk: self.chunk,
            prompt: self.prompt.fork()?,
            scoring: self.scoring.as_ref().map(Executable::fork).transpose()?,
            token_loop: self.token_loop.fork()?,
            state: self.state.partial_copy(self.prompt.device(), live_bytes)?,
            rows: Vec::with_capacity(self.chunk),
        }))
    }

    fn executable(&self) -> &Executable {
        &self.token_loop.executable
    }

    fn start_trace(&mut self) {
        self.token_loop.executable.start_trace();
        self.prompt.share_trace(&self.token_loop.executable);
    }

    fn take_trace(&mut self) -> Trace {
        let trace = self.token_loop.executable.take_trace();
        self.prompt.share_trace(&self.token_loop.executable);
        trace
    }

    /// The loop reads every weight.
    fn memory(&self) -> MemorySizes {
        let mut sizes = MemorySizes { parameter_bytes: self.state.bytes(), ..self.executable().memory() };
        for other in self.scoring.iter().chain([&self.prompt]).map(Executable::memory) {
            sizes.plan_bytes += other.plan_bytes;
            sizes.feature_bytes += other.feature_bytes;
            sizes.output_bytes += other.output_bytes;
        }
        sizes
    }
}
