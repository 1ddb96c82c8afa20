//! Puts a chain's tiles in depth-first order, and gives each stream a ring in place of each buffer inside the chain.
//!
//! A kernel's reads are plain ranges, so a ring does not wrap. Before a band, the few lines that are still needed are copied
//! to its start.

use std::ops::Range;

use anabranch_core::{Access, BufferId, Region, StreamId};

use super::chain::Chain;
use super::stage::Stage;
use crate::lower::{BufferSource, KernelOp, LoweredKernel, copy_cost};
use crate::plan::Label;
use crate::targets::cpu::tiles::hull;
use crate::targets::{Lowered, TargetKernel};
use crate::tensor::ALIGNMENT;

/// One stream's kernels for one band.
type Band = Vec<LoweredKernel<TargetKernel>>;

/// `chains` are confirmed, and in order.
pub fn interleave(program: &mut Lowered, stages: &[Stage], chains: &[Chain]) {
    let (mut kernels, mut taken) = (std::mem::take(&mut program.kernels).into_iter(), 0);
    for chain in chains {
        let stages = &stages[chain.stages.clone()];
        let (start, end) = (stages[0].kernels.start, stages[stages.len() - 1].kernels.end);
        program.kernels.extend(kernels.by_ref().take(start - taken));
        taken = end;

        let mut bands = Vec::from_iter((0..chain.streams * chain.bands).map(|_| Band::new()));
        for slices in &chain.slices {
            for (band, _) in bands.iter_mut().zip(slices).filter(|(_, slices)| !slices.is_empty()) {
                band.extend(kernels.next());
            }
        }
        // A buffer with several writers is taken once, with the first.
        let inner = stages
            .iter()
            .filter(|stage| stage.output.users.start == stage.kernels.start && stage.output.users.end <= end);
        for (bands, stream) in bands.chunks_mut(chain.bands).zip(0..) {
            for stage in inner.clone() {
                add_ring(program, bands, stage.output.buffer, stream == 0);
            }
            let favourite = Some(StreamId::new(stream));
            let tiles = bands.iter_mut().flat_map(std::mem::take);
            program.kernels.extend(tiles.map(|kernel| LoweredKernel { favourite, ..kernel }));
        }
    }
    program.kernels.extend(kernels);
}

/// Moves one stream's accesses to `whole` into a ring. The first stream's ring takes the place of that buffer.
fn add_ring(program: &mut Lowered, bands: &mut [Band], whole: BufferId, is_first: bool) {
    let label = program.buffers[whole.index()].label.clone();
    let ring = if is_first { whole } else { program.add_buffer(label.clone(), 0, BufferSource::Arena) };
    // `base` is the byte of the whole buffer that lies at the start of the ring.
    let (mut base, mut written_end, mut capacity) = (0, 0, 0);
    for (first_needed, band) in first_needed(bands, whole).into_iter().zip(bands) {
        let (start, mut halo) = (first_needed - first_needed % ALIGNMENT as u64, None);
        let kept = Region::new(first_needed, u64::saturating_sub(written_end, first_needed));
        // A copy's ranges must not overlap, so the ring may have to grow first.
        if start - base >= kept.bytes() {
            let tile = band.last().and_then(|kernel| kernel.label.tile);
            let label = || Label { suffix: " halo", tile, ..label.clone() };
            halo = (!kept.is_empty())
                .then(|| copy_within(ring, [base, start].map(|base| moved(kept, base)), label()));
            base = start;
        }
        let accesses = band.iter_mut().flat_map(|kernel| &mut kernel.accesses);
        for access in accesses.filter(|access| access.buffer() == whole) {
            let region = moved(access.region(), base);
            capacity = capacity.max(region.end());
            *access = if access.is_write() {
                written_end = written_end.max(access.region().end());
                Access::write(ring, region)
            } else {
                Access::read(ring, region)
            };
        }
        band.splice(..0, halo);
    }
    program.buffers[ring.index()].bytes = capacity;
}

/// For each band until the last that uses `buffer`, the first byte that it or a later band does.
fn first_needed(bands: &[Band], buffer: BufferId) -> Vec<u64> {
    let (mut firsts, mut needed): (_, Range<u64>) = (Vec::new(), 0..0);
    for band in bands.iter().rev() {
        let accesses = band.iter().flat_map(|kernel| &kernel.accesses);
        for access in accesses.filter(|access| access.buffer() == buffer) {
            needed = hull(needed, access.region().start()..access.region().end());
        }
        firsts.extend((!needed.is_empty()).then_some(needed.start));
    }
    firsts.reverse();
    firsts
}

/// The same region, counted from `base`.
fn moved(region: Region, base: u64) -> Region {
    Region::strided(region.start() - base, region.bytes(), region.stride(), region.count())
}

fn copy_within(ring: BufferId, [from, to]: [Region; 2], label: Label) -> LoweredKernel<TargetKernel> {
    let accesses = vec![Access::read(ring, from), Access::write(ring, to)];
    LoweredKernel::new(KernelOp::Copy, label, copy_cost(from.bytes() as usize), accesses)
}
