//! Chooses a token in a few vectorised passes over the logits, with no sort.

use rten_simd::{Isa, SimdOp};

use super::activation::Activate;
use super::{Extremum, Simd};
use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{Race, Reduction, Sampling, Unary, nan_logit};

/// The tokens that are ruled out together, without a branch for each.
const CHUNK: usize = 32;

/// The most weights that are added up in float32.
const BATCH: usize = 32 * CHUNK;

/// Reads the logits, the settings and the position. `scratch` is as long as the logits.
#[inline(never)]
pub fn next_token(simd: Simd, reads: &[&[u8]], scratch: &mut [f32]) -> Result<i64> {
    let (logits, sampling) = (typed::<f32>(reads[0]), Sampling::from_words(typed(reads[1])));
    let (reduction, mut found) = (Reduction::Index { largest: true, last: false }, 0i64);
    let argmax = Extremum { reduction, len: logits.len(), inner: 1, first_column: 0 };
    argmax.run(simd, reads[0], bytemuck::bytes_of_mut(&mut found));
    let likeliest = found as usize;
    if logits[likeliest].is_nan() {
        return Err(nan_logit(likeliest));
    }
    Ok(match sampling.race(typed(reads[2])[0], logits[likeliest]) {
        Some(race) => simd.run(Draw { logits, likeliest, sampling, race, scratch }) as i64,
        None => found,
    })
}

struct Draw<'a> {
    logits: &'a [f32],
    likeliest: usize,
    sampling: Sampling,
    race: Race,
    scratch: &'a mut [f32],
}

impl SimdOp for Draw<'_> {
    type Output = usize;

    /// Top-p is found by rejection. A winner outside it rules out all that are no likelier, which on average is half of
    /// what is left, and the same race is then run among the rest.
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        let Self { logits, likeliest, sampling, race, scratch } = self;
        let mut cutoff = f32::NEG_INFINITY;
        if (1..logits.len()).contains(&sampling.top_k) {
            cutoff = kth_largest(logits, sampling.top_k, scratch).next_down();
        }
        scratch.iter_mut().zip(logits).for_each(|(weight, &logit)| *weight = race.log_weight(logit));
        Activate(Unary::Exp, scratch).eval(isa);
        let candidates = Candidates { logits, weights: scratch, likeliest };

        let mut wanted_mass = None;
        if sampling.top_p < 1.0 {
            wanted_mass = Some(f64::from(sampling.top_p) * candidates.mass_above(cutoff));
        }
        loop {
            let winner = candidates.winner_above(cutoff, race);
            cutoff = logits[winner];
            match wanted_mass {
                Some(wanted) if cutoff < logits[likeliest] && candidates.mass_above(cutoff) >= wanted => (),
                _ => return winner,
            }
        }
    }
}

/// Gathers in `scratch` the logits that may be among the `k` largest, and drops all but `k` whenever there are plenty.
#[inline(always)]
fn kth_largest(logits: &[f32], k: usize, scratch: &mut [f32]) -> f32 {
    let select = |gathered: &mut [f32]| *gathered.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1;
    let (first, rest) = logits.split_at(k);
    scratch[..k].copy_from_slice(first);
    let (mut kth, mut len) = (select(&mut scratch[..k]), k);
    for chunk in rest.chunks(CHUNK) {
        if !chunk.iter().fold(false, |any, &logit| any | (logit > kth)) {
            continue;
        }
        for &logit in chunk {
            scratch[len] = logit;
            len += usize::from(logit > kth);
        }
        if len >= 2 * k + CHUNK {
            (kth, len) = (select(&mut scratch[..len]), k);
        }
    }
    select(&mut scratch[..len])
}

struct Candidates<'a> {
    logits: &'a [f32],
    weights: &'a [f32],
    likeliest: usize,
}

impl Candidates<'_> {
    /// The sum of the weights of the tokens whose logits are above `cutoff`.
    #[inline(always)]
    fn mass_above(&self, cutoff: f32) -> f64 {
        let mut total = 0.0;
        for (logits, weights) in self.logits.chunks(BATCH).zip(self.weights.chunks(BATCH)) {
            let mut sums = [0f32; CHUNK];
            let ((logits, last_logits), (weights, last_weights)) =
                (logits.as_chunks::<CHUNK>(), weights.as_chunks::<CHUNK>());
            for (logits, weights) in logits.iter().zip(weights) {
                add_weights_above(cutoff, logits, weights, &mut sums);
            }
            add_weights_above(cutoff, last_logits, last_weights, &mut sums);
            total += sums.into_iter().map(f64::from).sum::<f64>();
        }
        total
    }

    /// The soonest of the tokens whose logits are above `cutoff`. A cheap bound on their times rules out nearly all.
    #[inline(always)]
    fn winner_above(&self, cutoff: f32, race: Race) -> usize {
        /// Scales a time to 24 bits of noise, with room for the rounding of the weights.
        const SCALE: f64 = 1.001 * (1 << 24) as f64;
        let (mut winner, mut soonest) =
            (self.likeliest, race.time(self.likeliest, self.logits[self.likeliest]));
        let chunks = self.logits.chunks(CHUNK).zip(self.weights.chunks(CHUNK));
        for ((logits, weights), first) in chunks.zip((0u32..).step_by(CHUNK)) {
            let bound = (soonest * SCALE) as f32;
            let may_win = |at: usize| {
                let noise = (race.noise(first + at as u32) >> 8) as i32 as f32;
                (logits[at] > cutoff) & (noise <= weights[at] * bound)
            };
            let len = logits.len().min(weights.len());
            let mut is_contested = false;
            for at in 0..len {
                is_contested |= may_win(at);
            }
            if !is_contested {
                continue;
            }
            for token in (0..len).filter(|&at| may_win(at)).map(|at| first as usize + at) {
                let time = race.time(token, self.logits[token]);
                if time < soonest {
                    (winner, soonest) = (token, time);
                }
            }
        }
        winner
    }
}

#[inline(always)]
fn add_weights_above(cutoff: f32, logits: &[f32], weights: &[f32], sums: &mut [f32; CHUNK]) {
    for ((sum, &logit), &weight) in sums.iter_mut().zip(logits).zip(weights) {
        *sum += if logit > cutoff { weight } else { 0.0 };
    }
}

#[cfg(test)]
mod tests;
