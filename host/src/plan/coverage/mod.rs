//! Finds reads of a feature's bytes that no earlier kernel writes.
//!
//! Such a read is no race, so the core's verifier passes it, but it gives whatever the arena held. No feature outlives a
//! step, so a loop is checked as one step. Most reads lie within writes that merge into one region. The others are settled
//! exactly, by a sweep over the buffer as a matrix.

mod matrix;
mod merged;
mod sweep;

use std::collections::BTreeMap;
use std::ops::Range;

use anabranch_core::{Access, BufferId, BufferKind, Graph, KernelId, KernelRole, Names, Region};
use merged::MergedWrites;

use super::{FAULT_LIMIT, KernelGraph};
use crate::error::{Error, Result, invalid};

/// How many pieces the sweeps may cut a graph's accesses into: so many, and so many more for each access.
const PIECE_LIMIT: u64 = 1 << 18;
const PIECES_PER_ACCESS: u64 = 8;

/// The most writes that the fetches of a graph that can be planned make.
const FETCH_WRITE_LIMIT: usize = 64;

/// A kernel's read or write.
#[derive(Clone, Copy)]
struct Use {
    kernel: KernelId,
    region: Region,
}

/// The uses of a feature until one write fills it.
#[derive(Default)]
struct History {
    merged: MergedWrites,
    /// Only the uses that `merged` did not hold when they came.
    writes: Vec<Use>,
    reads: Vec<Use>,
}

impl History {
    fn add(&mut self, own: Use, is_write: bool) {
        if self.merged.holds(own.region) {
            return;
        }
        if is_write {
            self.merged.add(own.region);
            self.writes.push(own);
        } else {
            self.reads.push(own);
        }
    }

    /// The unwritten bytes of `read` from its byte `first`, up to the end of that row.
    fn gap_from(&self, first: u64, read: Use) -> Range<u64> {
        let row_of = |region: Region| (first - region.start()) / region.stride();
        let row_start = |region: Region, row: u64| region.start() + row * region.stride();
        let earlier = self.writes.iter().filter(|write| write.kernel < read.kernel);
        let next_written = earlier.filter_map(|&Use { region, .. }| {
            let next_row = if first < region.start() { 0 } else { row_of(region) + 1 };
            (next_row < region.count()).then(|| row_start(region, next_row))
        });
        first..next_written.fold(row_start(read.region, row_of(read.region)) + read.region.bytes(), u64::min)
    }
}

impl KernelGraph {
    /// Fails with [`ErrorKind::UnsafePlan`](crate::ErrorKind::UnsafePlan) if a kernel reads a byte of a feature that no
    /// earlier kernel writes. Planning checks this. Reading a [`Plan`](super::Plan) does not, so that any stored one opens.
    pub fn check_reads(&self) -> Result<()> {
        let graph = self.core()?;
        let histories = histories(graph);
        let accesses: usize = kernel_ids(graph).map(|kernel| graph.accesses(kernel).len()).sum();
        let piece_limit = PIECE_LIMIT + PIECES_PER_ACCESS * accesses as u64;
        let (mut pieces_left, mut gaps) = (piece_limit, Vec::new());
        for (&buffer, history) in histories.iter().filter(|(_, history)| !history.reads.is_empty()) {
            let (pitch, pieces) = matrix::choose_pitch(history);
            pieces_left = pieces_left.checked_sub(pieces).ok_or_else(|| {
                invalid!(
                    "the strides in {} are too unlike to check that what is read is written, within the limit of {piece_limit} pieces",
                    self.buffer(buffer)
                )
            })?;
            let firsts = sweep::first_unwritten_bytes(history, pitch);
            gaps.extend(firsts.into_iter().map(|(read, first)| (history.reads[read], buffer, first)));
        }
        let place = |&(read, buffer, first): &(Use, BufferId, u64)| (read.kernel, buffer, first);
        gaps.sort_by_key(place);
        gaps.dedup_by_key(|gap| place(gap));
        let describe = |&(read, buffer, first): &(Use, BufferId, u64)| {
            let bytes = match histories[&buffer].gap_from(first, read) {
                gap if gap.end - first == 1 => format!("byte {first}"),
                gap => format!("bytes {first} to {}", gap.end - 1),
            };
            let (kernel, buffer) = (self.kernel(read.kernel), self.buffer(buffer));
            format!("{kernel} reads {bytes} of {buffer}, which no earlier kernel writes")
        };
        match gaps.is_empty() {
            true => Ok(()),
            false => Err(Error::unsafe_plan(gaps.iter().take(FAULT_LIMIT).map(describe).collect())),
        }
    }
}

fn kernel_ids(graph: Graph<'_>) -> impl Iterator<Item = KernelId> {
    (0..graph.kernels().len() as u32).map(KernelId::new)
}

/// Leaves out the features whose first use is a write of all their bytes.
fn histories(graph: Graph<'_>) -> BTreeMap<BufferId, History> {
    let mut histories = BTreeMap::<_, History>::new();
    let mut is_full: Vec<_> =
        graph.buffers().iter().map(|buffer| buffer.kind() != BufferKind::Feature).collect();
    for kernel in kernel_ids(graph) {
        if let Some((batch, regions)) = partial_batch(graph, kernel, &histories, &is_full) {
            let history = histories.entry(batch).or_default();
            regions.into_iter().for_each(|region| history.add(Use { kernel, region }, true));
            continue;
        }
        let (reads, writes) = (graph.accesses(kernel).iter(), graph.accesses(kernel).iter());
        for access in reads.filter(|read| !read.is_write()).chain(writes.filter(|write| write.is_write())) {
            let (buffer, region) = (access.buffer(), access.region());
            if is_full[buffer.index()] || region.is_empty() {
                continue;
            }
            if access.is_write() && region.bytes() == graph.buffers()[buffer.index()].bytes() {
                is_full[buffer.index()] = true;
            } else {
                histories.entry(buffer).or_default().add(Use { kernel, region }, access.is_write());
            }
        }
    }
    histories
}

/// A take copies a whole staging buffer, of which the fetches may write only a part. If `kernel` is such a take, this
/// is the buffer that it copies into, and the regions that then count as written.
fn partial_batch(
    graph: Graph<'_>,
    kernel: KernelId,
    histories: &BTreeMap<BufferId, History>,
    is_full: &[bool],
) -> Option<(BufferId, Vec<Region>)> {
    let (KernelRole::Take, &[from, to]) = (graph.kernels()[kernel.index()].role(), graph.accesses(kernel))
    else {
        return None;
    };
    let (staging, batch, copied) = (from.buffer(), to.buffer(), Region::new(0, from.region().bytes()));
    let fetched = histories.get(&staging).map_or(&[][..], |history| &history.writes);
    let is_partial_copy = [from, to] == [Access::read(staging, copied), Access::write(batch, copied)]
        && !(is_full[staging.index()] || is_full[batch.index()] || histories.contains_key(&batch))
        && fetched.len() <= FETCH_WRITE_LIMIT
        && fetched.iter().all(|write| write.region.end() <= copied.end());
    is_partial_copy.then(|| (batch, fetched.iter().map(|write| write.region).collect()))
}
