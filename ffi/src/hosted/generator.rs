//! Generating tokens with a decoder.

use std::ffi::{c_char, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anabranch::{Decoding, Device, Finish, Generated, Generator, GeneratorOptions, ModelFolder, Sampling};

use super::device::anb_device;
use super::executable::unless_busy;
use super::failure::{Failure, guard};
use super::registry::{find, insert, remove};
use super::string;
use crate::boundary::{Out, reference, slice};
use crate::status::*;

/// A text of tokens, and the decoder that continues it. It serves one call at a time; a fork serves another thread.
#[repr(transparent)]
pub struct anb_generator(u64);

/// How `anb_generator_generate` goes on. With all zeros it takes the likeliest token each time, until an end token or a full
/// cache.
#[repr(C)]
pub struct anb_decoding {
    /// The most new tokens, or 0 for no limit.
    pub max_tokens: usize,
    /// Whether to go on past an end token.
    pub ignore_end: bool,
    /// Divides the logits before a token is drawn. At 0 nothing is drawn.
    pub temperature: f32,
    /// Draws among so many of the likeliest tokens, or with 0, among all.
    pub top_k: usize,
    /// Then keeps the likeliest tokens whose probabilities add up to this, or with 0, all.
    pub top_p: f32,
    /// With a token's position, this decides its draw.
    pub seed: u64,
}

/// Why no more tokens were generated. Later releases may add values.
#[repr(u32)]
pub enum anb_finish {
    /// The last token was an end token.
    ANB_FINISH_END_TOKEN = 0,
    /// There were `max_tokens`.
    ANB_FINISH_LIMIT = 1,
    /// The text has reached the generator's capacity.
    ANB_FINISH_CACHE_FULL = 2,
    /// The callback or `anb_generator_stop` asked for that.
    ANB_FINISH_STOPPED = 3,
}

/// What came of `anb_generator_generate`.
#[repr(C)]
pub struct anb_generated {
    /// Why it ended.
    pub finish: anb_finish,
    /// How many tokens it generated, an end token among them.
    pub tokens: usize,
    /// The rate of the tokens that were fed since the call before, or 0 if there were none.
    pub prompt_tokens_per_s: f64,
    /// The rate of the new tokens after the first, or 0 if there were none.
    pub decode_tokens_per_s: f64,
}

struct Loaded {
    generator: Mutex<Generator>,
    stop: Arc<AtomicBool>,
}

fn register(generator: Generator) -> anb_generator {
    anb_generator(insert(Loaded { stop: generator.stop_flag(), generator: Mutex::new(generator) }))
}

/// Runs the body of an exported function that has the generator to itself.
fn with_generator(
    generator: anb_generator,
    body: impl FnOnce(&mut Generator) -> Result<(), Failure>,
) -> anb_status {
    guard(|| body(&mut *unless_busy(find::<Loaded>(generator.0)?.generator.try_lock())?))
}

impl From<&anb_decoding> for Decoding {
    fn from(given: &anb_decoding) -> Self {
        let sampling = Sampling::new().temperature(given.temperature).top_k(given.top_k).seed(given.seed);
        let sampling = if given.top_p == 0.0 { sampling } else { sampling.top_p(given.top_p) };
        let decoding = Self::new().sampling(sampling).ignore_end(given.ignore_end);
        if given.max_tokens == 0 { decoding } else { decoding.max_tokens(given.max_tokens) }
    }
}

impl From<Generated> for anb_generated {
    fn from(generated: Generated) -> Self {
        Self {
            finish: match generated.finish() {
                Finish::EndToken => anb_finish::ANB_FINISH_END_TOKEN,
                Finish::Limit => anb_finish::ANB_FINISH_LIMIT,
                Finish::CacheFull => anb_finish::ANB_FINISH_CACHE_FULL,
                _ => anb_finish::ANB_FINISH_STOPPED,
            },
            tokens: generated.tokens(),
            prompt_tokens_per_s: generated.prompt_rate().unwrap_or(0.0),
            decode_tokens_per_s: generated.decode_rate().unwrap_or(0.0),
        }
    }
}

/// Loads a decoder's folder, or an ONNX file in one, with the end tokens that its settings name. It uses at most `streams`
/// streams, or with 0, the device's default number. The text has room for `capacity` tokens, or with 0, for 2,048; but never
/// for more than the model's context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_generator_load(
    path: *const c_char,
    device: anb_device,
    streams: usize,
    capacity: usize,
    generator: *mut anb_generator,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (path, out) = unsafe { (string(path)?, Out::new(generator)?) };
        let mut options = GeneratorOptions::new().device(Device::clone(&*find(device.0)?));
        if streams > 0 {
            options = options.streams(streams);
        }
        if capacity > 0 {
            options = options.capacity(capacity);
        }
        out.give(register(ModelFolder::open(path)?.generator(&options)?))
    })
}

/// Makes another generator over the same weights and plans, for another thread. It starts with a copy of the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_generator_fork(
    generator: anb_generator,
    fork: *mut anb_generator,
) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    with_generator(generator, |generator| unsafe { Out::new(fork)? }.give(register(generator.fork()?)))
}

/// Appends a prompt, or the next turn of a conversation. After a failure the text is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_generator_feed(
    generator: anb_generator,
    tokens: *const u32,
    count: usize,
) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    with_generator(generator, |generator| Ok(generator.feed(unsafe { slice(tokens, count)? })?))
}

/// Continues the text. `on_token` is called on this thread with `context` and each new token, an end token too. It returns
/// whether to go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_generator_generate(
    generator: anb_generator,
    decoding: *const anb_decoding,
    on_token: Option<unsafe extern "C" fn(context: *mut c_void, token: u32) -> bool>,
    context: *mut c_void,
    generated: *mut anb_generated,
) -> anb_status {
    with_generator(generator, |generator| {
        // SAFETY: the caller keeps the conventions.
        let (decoding, out) = unsafe { (Decoding::from(reference(decoding)?), Out::new(generated)?) };
        let on_token = on_token.ok_or(ANB_NULL)?;
        let generated = generator.generate(&decoding, |token| {
            // SAFETY: by the conventions, the callback returns.
            if unsafe { on_token(context, token) } {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        out.give(generated.into())
    })
}

/// While `is_stopped`, generating finishes after the next token, and feeding fails with `ANB_ENDED`. Any thread may call
/// this during those. A fork is stopped by itself.
#[unsafe(no_mangle)]
pub extern "C" fn anb_generator_stop(generator: anb_generator, is_stopped: bool) -> anb_status {
    guard(|| {
        find::<Loaded>(generator.0)?.stop.store(is_stopped, Ordering::Relaxed);
        Ok(())
    })
}

/// How many tokens the text has, and the most that it can have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_generator_length(
    generator: anb_generator,
    len: *mut usize,
    capacity: *mut usize,
) -> anb_status {
    with_generator(generator, |generator| {
        // SAFETY: the caller keeps the conventions.
        let (len, capacity) = unsafe { (Out::new(len)?, Out::new(capacity)?) };
        len.give(generator.tokens().len()).and(capacity.give(generator.capacity()))
    })
}

/// Keeps only the first `len` tokens of the text, and their part of the cache.
#[unsafe(no_mangle)]
pub extern "C" fn anb_generator_truncate(generator: anb_generator, len: usize) -> anb_status {
    with_generator(generator, |generator| {
        generator.truncate(len);
        Ok(())
    })
}

/// Ends the generator's threads, and frees its memory.
#[unsafe(no_mangle)]
pub extern "C" fn anb_generator_free(generator: anb_generator) -> anb_status {
    guard(|| remove::<Loaded>(generator.0))
}
