//! Choosing a token, by the definitions of top-k and top-p.

use super::Task;
use crate::error::Result;
use crate::ir::{Sampling, nan_logit};

pub(super) fn run(task: Task<'_>, out: &mut [i64]) -> Result<()> {
    let (logits, sampling) = (task.input::<f32>(0), Sampling::from_words(task.input(1)));
    if let Some(token) = logits.iter().position(|logit| logit.is_nan()) {
        return Err(nan_logit(token));
    }
    let likeliest = (0..logits.len()).fold(0, |best, at| if logits[at] > logits[best] { at } else { best });
    let max = logits[likeliest];
    let Some(race) = sampling.race(task.input(2)[0], max) else {
        out[0] = likeliest as i64;
        return Ok(());
    };

    let above = |bound: f32| logits.iter().filter(move |&&logit| logit > bound);
    let mass_above = |bound| above(bound).map(|&logit| f64::from(race.log_weight(logit)).exp()).sum::<f64>();
    let mut least_kept = f32::MIN;
    if sampling.top_k > 0 {
        least_kept = least_float(least_kept, max, |logit| above(logit).count() < sampling.top_k);
    }
    if sampling.top_p < 1.0 {
        let wanted = f64::from(sampling.top_p) * mass_above(least_kept.next_down());
        least_kept = least_float(least_kept, max, |logit| mass_above(logit) < wanted);
    }
    let kept = logits.iter().enumerate().filter(|&(_, &logit)| logit >= least_kept);
    let times = kept.map(|(token, &logit)| (token, race.time(token, logit)));
    out[0] = times.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(likeliest, |(token, _)| token) as i64;
    Ok(())
}

/// The least float from `low` up for which `holds`, or else `high`. It bisects the floats' ranks.
fn least_float(low: f32, high: f32, holds: impl Fn(f32) -> bool) -> f32 {
    let rank = |value: f32| i64::from(value.abs().to_bits()) * if value < 0.0 { -1 } else { 1 };
    let float = |rank: i64| f32::from_bits(rank.unsigned_abs() as u32).copysign(rank as f32);
    let (mut low, mut high) = (rank(low), rank(high));
    while low < high {
        let middle = (low + high).div_euclid(2);
        if holds(float(middle)) { high = middle } else { low = middle + 1 }
    }
    float(high)
}
