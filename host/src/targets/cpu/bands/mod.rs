//! Runs chains of layers band by band, so that what passes between them stays in the cache.
//!
//! An ordinary lowering shows each layer's buffers and cost, from which a cost model picks the chains. The program is then
//! lowered again with those layers cut into bands. Their tiles are put in depth-first order, each stream taking its own part of
//! the image or the batch, and each buffer inside a chain shrinks to a ring for each stream. No kernel knows of this, since
//! each counts its positions from the starts of its accesses.

mod caches;
mod chain;
mod rings;
mod search;
mod stage;

use std::ops::Range;

pub(crate) use caches::Caches;
use foldhash::{HashMap, HashSet};
use stage::Stage;

use crate::error::Result;
use crate::ir::{Program, Value};
use crate::lower::BufferSource;
use crate::targets::Lowered;

/// How often chains are picked anew without the layers whose tiles did not keep to their bands.
const ATTEMPTS: usize = 3;

/// Names a call of [`add_tiles`](super::CpuLowering::add_tiles) in any lowering of one program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    /// The output of the instruction.
    output: Value,
    /// How many calls that has made before.
    call: usize,
}

/// What one such call did.
struct Tiling {
    site: Site,
    len: usize,
    granule: usize,
    kernels: Range<usize>,
}

/// The parts that a layer's `0..len` is to be cut into, none of which is empty.
struct Cut {
    len: usize,
    granule: usize,
    parts: Vec<Range<usize>>,
}

/// Tells a lowering which layers to cut into bands, and notes how it tiles each.
#[derive(Default)]
pub struct Bands {
    cuts: HashMap<Site, Cut>,
    tilings: Vec<Tiling>,
    next_site: Option<Site>,
}

impl Bands {
    /// Says that the next tiles are those of the instruction with this output, or of none.
    pub fn enter(&mut self, output: Option<Value>) {
        self.next_site = output.map(|output| Site { output, call: 0 });
    }

    /// The number of the next layer's bands, if it is in a chain.
    pub fn count(&self) -> Option<usize> {
        Some(self.cuts.get(&self.next_site?)?.parts.len())
    }

    /// The next layer's bands, if it is in a chain and can still be cut as was planned.
    pub fn take_parts(&mut self, len: usize, granule: usize) -> Option<Vec<Range<usize>>> {
        let cut = self.cuts.remove(&self.next_site?)?;
        ((cut.len, cut.granule) == (len, granule)).then_some(cut.parts)
    }

    /// Notes the kernels that the next layer has become.
    pub fn note(&mut self, len: usize, granule: usize, kernels: Range<usize>) {
        if let Some(site) = &mut self.next_site {
            self.tilings.push(Tiling { site: *site, len, granule, kernels });
            site.call += 1;
        }
    }

    /// Says that the layer that has just been cut by columns would be cut into so many `rows` in a chain.
    pub fn offer_rows(&mut self, rows: usize) {
        if let Some(tiling) = self.tilings.last_mut().filter(|_| self.next_site.is_some()) {
            (tiling.len, tiling.granule) = (rows, 1);
        }
    }
}

/// Lowers `ir` with `lower`, in bands where that pays.
pub fn lower(
    ir: &Program,
    streams: usize,
    caches: Caches,
    mut lower: impl FnMut(Bands) -> Result<(Lowered, Bands)>,
) -> Result<Lowered> {
    let (plain, bands) = lower(Bands::default())?;
    let mut features = plain.buffers.iter().filter(|buffer| buffer.source == BufferSource::Arena);
    if !may_reorder(ir) || !features.any(|buffer| caches.are_crowded_by(buffer.bytes / streams as u64)) {
        return Ok(plain);
    }
    let mut stages = Stage::all(ir, &plain, &bands.tilings);
    for _ in 0..ATTEMPTS {
        let chains = search::best_chains(&stages, streams, caches);
        if chains.is_empty() {
            break;
        }
        let cuts = chains.iter().flat_map(|chain| chain.cuts(&stages)).collect();
        let (mut program, bands) = lower(Bands { cuts, ..Bands::default() })?;
        let banded = Stage::all(ir, &program, &bands.tilings);
        let (mut confirmed, mut misfits) = (Vec::new(), HashSet::default());
        for chain in &chains {
            match chain.confirm(&stages, &banded, &program) {
                Ok(chain) => confirmed.push(chain),
                Err(sites) => misfits.extend(sites),
            }
        }
        if misfits.is_empty() {
            rings::interleave(&mut program, &banded, &confirmed);
            return Ok(program);
        }
        stages.retain(|stage| !misfits.contains(&stage.site));
    }
    Ok(plain)
}

/// Trace points, predicates, state and a training step all rest on the kernels' order.
fn may_reorder(ir: &Program) -> bool {
    ir.is_fused
        && ir.backward_end.is_none()
        && ir.traced.is_empty()
        && ir.guards.is_empty()
        && ir.aliases.is_empty()
}
