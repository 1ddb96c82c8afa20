//! The primitive that chooses a decoder's next token, and its settings.
//!
//! A draw is a race: each token that top-k and top-p keep gets an exponential time, divided by its probability, and the
//! soonest wins. Unlike a walk along the cumulative distribution, that needs no order, and the logits' rounding hardly ever
//! changes the winner.

use crate::error::{Error, Result, ensure, invalid};
use crate::tensor::{DType, TensorType};

/// How a token is chosen from a decoder's logits. The default is greedy: the first of the likeliest.
///
/// As in Hugging Face's `generate`, the temperature applies first, then top-k, and then top-p. Tokens with equal logits are
/// kept or dropped together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    pub(crate) temperature: f32,
    pub(crate) top_k: usize,
    pub(crate) top_p: f32,
    seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, seed: 0 }
    }
}

impl Sampling {
    /// The length of the primitive's input of settings.
    pub(crate) const WORDS: usize = 4;

    /// Greedy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Divides the logits before a token is drawn. At 0, the default, nothing is drawn and the other settings do nothing.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Keeps only so many of the likeliest tokens. The default, 0, keeps all.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Keeps the fewest of the likeliest tokens whose probabilities add up to this. The default, 1, keeps all.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// With the token's position, this decides each draw. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Fails if a setting is out of its range.
    pub fn check(&self) -> Result<()> {
        let Self { temperature, top_p, .. } = *self;
        ensure!(
            temperature >= 0.0 && temperature.is_finite(),
            "the temperature is {temperature}, and must be a finite number from 0 up"
        );
        ensure!((0.0..=1.0).contains(&top_p), "top-p is {top_p}, and must be from 0 to 1");
        Ok(())
    }

    /// The primitive's input of settings.
    pub(crate) fn words(&self) -> Result<[i64; Self::WORDS]> {
        self.check()?;
        let bits = |value: f32| i64::from(value.to_bits());
        Ok([bits(self.temperature), self.top_k as i64, bits(self.top_p), self.seed as i64])
    }

    pub(crate) fn from_words(words: &[i64]) -> Self {
        let float = |word: i64| f32::from_bits(word as u32);
        Self {
            temperature: float(words[0]),
            top_k: words[1] as usize,
            top_p: float(words[2]),
            seed: words[3] as u64,
        }
    }

    /// The race for the token at `position`, given the largest logit. `None` if the first such simply wins.
    pub(crate) fn race(&self, position: i64, max: f32) -> Option<Race> {
        // The seed is scrambled before the position joins it, or neighbouring seeds would share their draws.
        let scramble = |word: u64| fastrand::Rng::with_seed(word).u64(..);
        let key = scramble(scramble(self.seed) ^ position as u64);
        let race = Race { keys: [key as u32, (key >> 32) as u32], max, temperature: self.temperature };
        (self.temperature > 0.0 && max.is_finite()).then_some(race)
    }
}

/// The random times of one draw.
#[derive(Clone, Copy)]
pub(crate) struct Race {
    keys: [u32; 2],
    max: f32,
    temperature: f32,
}

impl Race {
    /// A token's uniform random bits: two keyed rounds of MurmurHash3's finaliser, which vectorises.
    #[inline(always)]
    pub fn noise(&self, token: u32) -> u32 {
        self.keys.iter().fold(token, |bits, key| {
            let bits = bits ^ key;
            let bits = (bits ^ bits >> 16).wrapping_mul(0x85eb_ca6b);
            let bits = (bits ^ bits >> 13).wrapping_mul(0xc2b2_ae35);
            bits ^ bits >> 16
        })
    }

    /// The logarithm of a token's weight, which is its probability over that of the likeliest.
    #[inline(always)]
    pub fn log_weight(&self, logit: f32) -> f32 {
        (logit - self.max) / self.temperature
    }

    /// When a token finishes. That is no sooner than its noise, as a fraction of 2³², over its weight.
    pub fn time(&self, token: usize, logit: f32) -> f64 {
        let uniform = (f64::from(self.noise(token as u32)) + 0.5) / (1u64 << 32) as f64;
        -libm::log1p(-uniform) * libm::exp(-f64::from(self.log_weight(logit)))
    }
}

#[cold]
pub(crate) fn nan_logit(token: usize) -> Error {
    invalid!(
        "the logit of token {token} is NaN, so no token can be chosen; the model's values may have overflowed"
    )
}

/// From one row of logits, the settings and the position.
pub(super) fn output_type(inputs: &[&TensorType]) -> Result<TensorType> {
    let [logits, settings, position] = [inputs[0], inputs[1], inputs[2]];
    let (&vocabulary, outer) = logits.shape().split_last().unwrap_or((&0, &[]));
    let is_one_row = (1..=u32::MAX as usize).contains(&vocabulary) && logits.elements() == vocabulary;
    ensure!(logits.dtype() == DType::F32 && is_one_row, "the logits are {logits}, not one row of float32");
    for (name, ty, len) in [("settings", settings, Sampling::WORDS), ("position", position, 1)] {
        ensure!(
            ty.dtype() == DType::I64 && ty.elements() == len,
            "{ty} is no {name}, which is {len} of int64"
        );
    }
    TensorType::new(DType::I64, outer)
}
