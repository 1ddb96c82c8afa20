//! Gives the bands to the core's planner, which orders, packs and proves them.

use std::ops::Range;

use anabranch_core::{Access, Buffer, BufferId, BufferKind, Region, StreamSet};

use super::ChipOptions;
use super::bands::{Bands, Cutter};
use super::search::{Goal, Schedule, Search};
use super::stages::{Stager, stages};
use crate::error::{Error, Result, ensure};
use crate::limits::CHIP_BYTES;
use crate::plan::{KernelGraph, Label, Plan};
use crate::targets::micro::Network;

/// How often the search is asked for less, because what it found could not be packed within the limit.
const RETRIES: usize = 6;

/// The plan's first buffers are the pieces. Its first and last kernels are the user's: one writes the inputs, and the
/// other reads the outputs.
pub(super) struct Planned {
    pub bands: Bands,
    /// The call that each kernel between those two makes, and its scratch if it has any.
    pub kernels: Vec<(usize, Option<BufferId>)>,
    pub plan: Plan,
}

pub(super) fn plan(network: &Network, options: &ChipOptions) -> Result<Planned> {
    // Only in a single arena can the pieces of an input be stacked.
    let cutter = Cutter::new(network, options.regions.is_empty());
    let search = Search::new(&cutter);
    let limit = options.memory_limit.unwrap_or(u64::MAX).min(CHIP_BYTES as u64);
    let attempt = |schedule: &Schedule| match plan_schedule(&cutter, schedule, &options.regions)? {
        planned if planned.plan.arena_bytes() <= limit => Ok(planned),
        planned => Err(does_not_fit(limit, planned.plan.arena_bytes())),
    };
    let capacity = options.regions.iter().map(|(_, bytes)| *bytes).reduce(u64::saturating_add);
    let room = capacity.map_or(limit, |capacity| capacity.min(limit)) as usize;
    let mut goal = if options.memory_limit.is_some() { Goal::Within(room) } else { Goal::Balanced };
    for retry in 0..RETRIES {
        let schedule = search.best(goal);
        if matches!(goal, Goal::Within(bytes) if schedule.peak_bytes > bytes) {
            break;
        }
        match attempt(&schedule).map_err(|error| (error.smallest_arena_bytes(), error)) {
            Err((Some(bytes), _)) => {
                let excess = (bytes as usize).saturating_sub(room).max((room / 128) << retry).max(4);
                goal = Goal::Within(schedule.peak_bytes.saturating_sub(excess).min(room));
            }
            outcome => return outcome.map_err(|(_, error)| error),
        }
    }
    // This depends on no limit, so the size that its error names is a limit that is met.
    attempt(&search.best(Goal::Within(0)))
}

fn does_not_fit(limit: u64, smallest: u64) -> Error {
    let kind = if limit == CHIP_BYTES as u64 { "a chip's" } else { "the memory" };
    let message =
        format!("no arena fits {kind} limit of {limit} bytes; the smallest that was found has {smallest}");
    Error::does_not_fit(message, smallest)
}

fn plan_schedule(cutter: &Cutter<'_>, schedule: &Schedule, regions: &[(String, u64)]) -> Result<Planned> {
    let (network, bands) = (cutter.network, cutter.cut(&schedule.heights));
    let stager = Stager::new(&bands);
    let order = stages(&schedule.stage_ends).flat_map(|stage| stager.order(stage));
    let (mut graph, kernels) = kernel_graph(network, &bands, order);
    for (name, capacity) in regions {
        graph.add_region(name, *capacity)?;
    }
    let mut plan = graph.plan(1)?;
    let inputs: Vec<Vec<_>> =
        network.inputs.iter().map(|port| bands.pieces_of(port.tensor).map(buffer_of).collect()).collect();
    if inputs.iter().any(|pieces| pieces.len() > 1) {
        plan = plan.stacked(&inputs)?;
    }
    ensure!(plan.launches().count() == kernels.len() + 2, "the plan is not on one stream");
    Ok(Planned { bands, kernels, plan })
}

pub(super) fn buffer_of(piece: usize) -> BufferId {
    BufferId::new(piece as u32)
}

fn kernel_graph(
    network: &Network,
    bands: &Bands,
    order: impl Iterator<Item = usize>,
) -> (KernelGraph, Vec<(usize, Option<BufferId>)>) {
    let mut graph = KernelGraph::new(4, 0);
    for piece in &bands.pieces {
        let name = format!("tensor {} from byte {}", piece.tensor, piece.bytes.start);
        graph.add_buffer(&name, Buffer::new(BufferKind::Feature, piece.bytes.len() as u64));
    }
    let part = |piece: usize, bytes: Range<usize>| {
        Region::new((bytes.start - bands.pieces[piece].bytes.start) as u64, bytes.len() as u64)
    };
    let whole = |piece: usize| part(piece, bands.pieces[piece].bytes.clone());
    // Every kernel reads this and the user's two write it, so that none is moved outside them.
    let (turn, byte) =
        (graph.add_buffer("the model's turn", Buffer::new(BufferKind::Parameter, 1)), Region::new(0, 1));

    let inputs = network.inputs.iter().flat_map(|port| bands.pieces_of(port.tensor));
    let writes = inputs.map(|piece| Access::write(buffer_of(piece), whole(piece)));
    graph.add_kernel("the inputs", 1, StreamSet::ALL, writes.chain([Access::write(turn, byte)]));
    let mut kernels = Vec::new();
    for number in order {
        let call = &bands.calls[number];
        let (layer, written) = (&network.layers[call.layer], call.written());
        let mut accesses = vec![Access::read(turn, byte)];
        bands.reads(layer, call.rows.clone(), |piece, bytes| {
            accesses.push(Access::read(buffer_of(piece), part(piece, bytes)))
        });
        accesses
            .push(Access::write(buffer_of(written), part(written, layer.output.bytes(call.rows.clone()))));
        let (label, bytes) = (Label::new(layer.name.clone(), " scratch"), call.scratch_bytes as u64);
        let scratch = (bytes > 0).then(|| graph.add_buffer(label, Buffer::new(BufferKind::Feature, bytes)));
        accesses.extend(scratch.map(|scratch| Access::write(scratch, Region::new(0, bytes))));
        graph.add_kernel(Label::new(layer.name.clone(), ""), call.cost, StreamSet::ALL, accesses);
        kernels.push((number, scratch));
    }
    let outputs = network.outputs.iter().flat_map(|port| bands.pieces_of(port.tensor));
    let reads = outputs.map(|piece| Access::read(buffer_of(piece), whole(piece)));
    graph.add_kernel("the outputs", 1, StreamSet::ALL, reads.chain([Access::write(turn, byte)]));
    (graph, kernels)
}
