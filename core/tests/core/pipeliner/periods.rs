//! How close the periods of random loops come to their lower bounds.

use std::ops::Range;

use anabranch_core::*;
use fastrand::Rng;

use super::oracle::lower_bound;
use super::support::{add_fetch, pipeline};
use crate::fixtures::*;

/// A fetch, and kernels on random engines that read up to three recent results. Each piece of state is read by one kernel
/// and written by the same one or by one up to `reach` later.
fn random_loop(rng: &mut Rng, kernels: usize, engines: u32, reach: usize) -> OwnedGraph {
    let mut graph = OwnedGraph::default();
    let results: Vec<_> = (0..kernels).map(|_| graph.feature(64 * rng.u64(1..9))).collect();
    let (mut reads, mut writes) = (vec![Vec::new(); kernels], vec![Vec::new(); kernels]);
    for _ in 0..rng.usize(..=kernels / 4 + 1) {
        let (state, reader) = (graph.buffer(BufferKind::Parameter, 16), rng.usize(1..kernels));
        reads[reader].push(state);
        writes[(reader + rng.usize(..=reach)).min(kernels - 1)].push(state);
    }
    add_fetch(&mut graph, rng.u64(50..=1000), on(rng.u32(..engines)), results[0]);
    let window = rng.usize(1..8);
    for kernel in 1..kernels {
        for _ in 0..rng.usize(1..=3) {
            reads[kernel].push(results[rng.usize(kernel.saturating_sub(window)..kernel)]);
        }
        writes[kernel].push(results[kernel]);
        graph.kernel(rng.u64(50..=1000), on(rng.u32(..engines)), &reads[kernel], &writes[kernel]);
    }
    graph
}

/// The mean and the worst of the periods over their bounds, and the share that are at the bound.
fn measure(seeds: Range<u64>, sizes: Range<usize>, in_flight: u32) -> [f64; 3] {
    let ratio = |seed| {
        let rng = &mut Rng::with_seed(seed);
        let (kernels, engines) = (rng.usize(sizes.clone()), rng.u32(2..=6));
        let reach = rng.usize(..=kernels.min(24) / 2);
        let graph = random_loop(rng, kernels, engines, reach);
        let (made, bound) = (pipeline(&graph, engines as usize, in_flight), lower_bound(&graph));
        assert_eq!(made.period_lower_bound as f64, bound.ceil(), "seed {seed}");
        made.period / bound
    };
    let ratios: Vec<_> = seeds.map(ratio).collect();
    let at_bound = ratios.iter().filter(|&&ratio| ratio < 1.0001).count() as f64;
    let (sum, worst) = (ratios.iter().sum::<f64>(), ratios.iter().copied().fold(0.0, f64::max));
    [sum / ratios.len() as f64, worst, at_bound / ratios.len() as f64]
}

#[test]
fn periods_average_within_three_percent_of_their_bounds() {
    let [mean, ..] = measure(0..40, 4..25, 16);
    assert!(mean <= 1.03, "{mean}");
}

#[test]
#[ignore = "prints the table of docs/planning.md"]
fn periods_of_many_loops() {
    for sizes in [4..11, 11..31, 31..101] {
        for in_flight in [4, 16] {
            let [mean, worst, at_bound] = measure(0..100, sizes.clone(), in_flight);
            println!(
                "{sizes:?} kernels, {in_flight} in flight: mean {mean:.4}, worst {worst:.3}, at the bound {at_bound:.2}"
            );
        }
    }
}
