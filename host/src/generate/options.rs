//! The settings of a generator, and of each text that it generates.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::device::Device;
use crate::error::{Result, ensure};
use crate::ir::Sampling;
use crate::limits::TEXT_TOKENS;
use crate::runtime::CompileOptions;

/// Options for [`Generator::new`](super::Generator::new).
#[derive(Clone, Debug)]
#[must_use]
pub struct GeneratorOptions {
    pub(super) capacity: usize,
    pub(super) chunk: usize,
    pub(super) end_tokens: Vec<u32>,
    pub(super) device: Option<Device>,
    pub(super) streams: Option<usize>,
    pub(super) stop: Option<Arc<AtomicBool>>,
}

impl Default for GeneratorOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl GeneratorOptions {
    /// Room for 2,048 tokens and no end token, on the CPU with its default number of streams.
    pub fn new() -> Self {
        Self { capacity: 2048, chunk: 128, end_tokens: Vec::new(), device: None, streams: None, stop: None }
    }

    /// The most tokens in a text, prompts included. It is cut down to the positions that the model has tables for. Only
    /// the part of the cache that a text has filled costs time or resident memory.
    pub fn capacity(self, tokens: usize) -> Self {
        Self { capacity: tokens, ..self }
    }

    /// How many tokens of a prompt run at a time; by default, 128. The arena grows with it.
    pub fn chunk(self, tokens: usize) -> Self {
        Self { chunk: tokens, ..self }
    }

    /// The tokens that end a text.
    pub fn end_tokens(self, tokens: &[u32]) -> Self {
        Self { end_tokens: tokens.to_vec(), ..self }
    }

    /// Runs on this device.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Computes on at most this many streams.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams: Some(streams), ..self }
    }

    /// Makes `flag` the [stop flag](super::Generator::stop_flag) of the generator and of its forks.
    pub fn stop_when(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: Some(flag), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let capacity = self.capacity;
        ensure!(
            (1..=TEXT_TOKENS).contains(&capacity),
            "the capacity is {capacity}, not from 1 to {TEXT_TOKENS} tokens"
        );
        ensure!(self.chunk > 0, "a chunk needs at least one token");
        Ok(())
    }

    /// What all of a generator's executables are compiled with.
    pub(super) fn compile_options(&self) -> CompileOptions {
        let options = CompileOptions::new().device(self.device.clone().unwrap_or_else(Device::cpu));
        match self.streams {
            Some(streams) => options.streams(streams),
            None => options,
        }
    }
}

/// The settings of one call of [`Generator::generate`](super::Generator::generate).
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Decoding {
    pub(super) max_tokens: Option<usize>,
    pub(super) ignores_end: bool,
    pub(super) sampling: Sampling,
}

impl Decoding {
    /// Takes the likeliest token each time, until an end token or a full cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Generates at most so many tokens.
    pub fn max_tokens(self, tokens: usize) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Whether to go on past an end token.
    pub fn ignore_end(self, is_on: bool) -> Self {
        Self { ignores_end: is_on, ..self }
    }

    /// How each token is chosen.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }
}
