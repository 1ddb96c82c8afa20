//! Reads a kernel graph, and plans it.

#![no_main]

use anabranch::KernelGraph;
use anabranch_fuzz::{json, mutate, plans};
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, [size, max_size], seed, json::change)
});

fuzz_target!(|text: &str| {
    if let Ok(graph) = KernelGraph::from_json(text) {
        plans::check_planning(&graph, graph.streams_needed() + text.len() % 4);
    }
});
