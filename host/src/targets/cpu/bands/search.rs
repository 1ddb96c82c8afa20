//! Picks the chains, and the number of bands for each, that a cost model expects to gain the most.

use std::ops::Range;

use super::Caches;
use super::chain::{Chain, Cutter, Flow};
use super::stage::Stage;
use crate::lower::copy_cost;
use crate::targets::cpu::tiles::hull;

/// The most stages in a chain.
const STAGE_LIMIT: usize = 12;

/// The numbers of bands that are tried for each stream. Planning takes time for each.
const BAND_COUNTS: [usize; 16] = [2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384];

/// The most bands on all streams.
const BAND_LIMIT: usize = 1 << 10;

/// The nanoseconds that a further tile is charged for its start and its planning.
const TILE_COST: f64 = 800.0;

/// And for each byte of its weights, as its last register tile is seldom full.
const RAGGED_COST: f64 = 0.005;

/// The share of its stages' time that a chain must gain.
const MARGIN: f64 = 0.005;

/// Kernels prefetch their weights, and a large tile passes over them several times anyway. This share of their misses is new.
const WEIGHT_COST: f64 = 0.25;

/// The best way found to run the stages up to some point.
#[derive(Clone, Copy, Default)]
struct Choice {
    /// In nanoseconds.
    gain: f64,
    /// The first stage and the bands of a chain that ends at that point.
    chain: Option<(usize, usize)>,
}

/// The chains are in order, and do not overlap.
pub fn best_chains(stages: &[Stage], streams: usize, caches: Caches) -> Vec<Chain> {
    let mut choices = vec![Choice::default()];
    for end in 1..=stages.len() {
        let mut best = Choice { chain: None, ..choices[end - 1] };
        for bands in band_counts(&stages[end - 1], streams, caches) {
            for (start, gain) in gains(&stages[..end], streams, bands, caches) {
                if choices[start].gain + gain > best.gain {
                    best = Choice { gain: choices[start].gain + gain, chain: Some((start, bands)) };
                }
            }
        }
        choices.push(best);
    }
    let (mut chains, mut end) = (Vec::new(), stages.len());
    while end > 0 {
        let Some((start, bands)) = choices[end].chain else {
            end -= 1;
            continue;
        };
        chains.extend(Chain::new(stages, start..end, streams, bands));
        end = start;
    }
    chains.reverse();
    chains
}

/// What is worth trying for a chain that ends with `last`, which must read something large.
fn band_counts(last: &Stage, streams: usize, caches: Caches) -> impl Iterator<Item = usize> {
    let largest = last.inputs.iter().map(|(_, input)| input.bytes / streams as u64).max().unwrap_or(0);
    let by_size = if caches.are_crowded_by(largest) { 32 * largest / caches.private_bytes } else { 0 };
    let most = (last.slices().min(BAND_LIMIT) / streams).min(by_size as usize);
    BAND_COUNTS.into_iter().take_while(move |&bands| bands <= most)
}

/// The gain of each chain that ends where `stages` do, with its first stage.
fn gains(
    stages: &[Stage],
    streams: usize,
    bands: usize,
    caches: Caches,
) -> impl Iterator<Item = (usize, f64)> {
    let last = &stages[stages.len() - 1];
    // One band in the middle stands for them all.
    let cutter = Cutter::new(last, streams, vec![0, bands / 2, bands / 2 + 1, bands]);
    let mut estimate = Estimate {
        cutter,
        streams,
        bands,
        caches,
        weight_bytes: 0,
        scratch_bytes: 0,
        overhead: 0.0,
        plain_cost: 0.0,
    };
    let mut next_kernel = last.kernels.end;
    let backwards = stages.iter().enumerate().rev().take(STAGE_LIMIT);
    let gains = backwards.map_while(move |(start, stage)| {
        let is_adjacent = std::mem::replace(&mut next_kernel, stage.kernels.start) == stage.kernels.end;
        if !is_adjacent || stage.slices() < streams * bands {
            return None;
        }
        estimate.prepend(stage)?;
        Some(estimate.cutter.is_closed(stage).then(|| (start, estimate.gain())))
    });
    gains.flatten()
}

/// The position of the band that stands for all.
const SAMPLE: usize = 1;

struct Estimate {
    cutter: Cutter,
    streams: usize,
    bands: usize,
    caches: Caches,
    weight_bytes: u64,
    /// The tiles take turns in the same bytes of the arena.
    scratch_bytes: u64,
    /// Of the further tiles, and of the lines that two streams compute.
    overhead: f64,
    /// Of the misses on the inner buffers, with no bands.
    plain_cost: f64,
}

impl Estimate {
    fn prepend(&mut self, stage: &Stage) -> Option<()> {
        let slices: usize = self.cutter.prepend(stage)?.iter().map(Range::len).sum();
        let repeated = slices.saturating_sub(stage.slices()) as f64 / stage.slices() as f64;
        let each_tile = TILE_COST + stage.weight_bytes as f64 * RAGGED_COST;
        self.overhead += (repeated + MARGIN) * stage.cost as f64 + self.further_bands() * each_tile;
        self.weight_bytes += stage.weight_bytes;
        self.scratch_bytes = self.scratch_bytes.max(stage.scratch_bytes);

        // Before a stage is over, its operands have pushed out what it wrote first.
        let output = &stage.output;
        if output.users.start == stage.kernels.start && self.cutter.is_inner(output) {
            let bytes = output.bytes + stage.inputs.iter().map(|(_, input)| input.bytes).sum::<u64>();
            let own_bytes = bytes / self.streams as u64 + stage.weight_bytes + stage.scratch_bytes;
            let flow = self.cutter.flows.iter().find(|flow| flow.operand.buffer == output.buffer)?;
            self.plain_cost += traffic(flow) * self.caches.byte_cost(own_bytes, bytes + stage.weight_bytes);
        }
        Some(())
    }

    fn further_bands(&self) -> f64 {
        (self.streams * (self.bands - 1)) as f64
    }

    fn gain(&self) -> f64 {
        let (mut band_bytes, mut inner_traffic, mut halo_bytes) = (0, 0.0, 0);
        for flow in &self.cutter.flows {
            let written = flow.writes.get(SAMPLE).cloned().unwrap_or_default();
            let touched = hull(flow.reads[SAMPLE].clone(), written.clone());
            band_bytes += touched.end - touched.start;
            if !flow.writes.is_empty() && self.cutter.is_inner(&flow.operand) {
                inner_traffic += traffic(flow);
                halo_bytes += written.start.saturating_sub(touched.start);
            }
        }
        let own_bytes = band_bytes + self.weight_bytes + self.scratch_bytes;
        let all_bytes = band_bytes * self.streams as u64;
        let weights =
            self.weight_bytes as f64 * self.caches.byte_cost(own_bytes, all_bytes + self.weight_bytes);
        let each_band = weights * WEIGHT_COST + copy_cost(halo_bytes as usize) as f64;
        let misses = inner_traffic * self.caches.byte_cost(own_bytes, all_bytes);
        self.plain_cost - misses - self.further_bands() * each_band - self.overhead
    }
}

/// The bytes that are written and read.
fn traffic(flow: &Flow) -> f64 {
    flow.operand.bytes as f64 * flow.uses as f64
}
