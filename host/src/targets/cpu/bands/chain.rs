//! Cuts a chain's layers into bands, from the last backwards: each computes just what the next has yet to be given.

use std::ops::Range;

use anabranch_core::{BufferId, Region};

use super::stage::{Operand, Stage};
use super::{Cut, Site};
use crate::targets::Lowered;
use crate::targets::cpu::tiles::{even_part, hull};

/// Adjacent stages that run band by band.
pub struct Chain {
    pub stages: Range<usize>,
    pub streams: usize,
    /// For each stream.
    pub bands: usize,
    /// For each stage, its slices in each band of each stream. A band may have none.
    pub slices: Vec<Vec<Range<usize>>>,
}

impl Chain {
    /// `None` if the streams would both write some bytes of a buffer that outlives the chain.
    pub fn new(all: &[Stage], stages: Range<usize>, streams: usize, bands: usize) -> Option<Self> {
        let mut cutter = Cutter::new(&all[stages.end - 1], streams, Vec::from_iter(0..=bands));
        let backwards = all[stages.clone()].iter().rev().map(|stage| cutter.prepend(stage));
        let mut slices = backwards.collect::<Option<Vec<_>>>()?;
        slices.reverse();
        cutter.is_closed(&all[stages.start]).then_some(Self { stages, streams, bands, slices })
    }

    /// How to lower its stages.
    pub fn cuts<'a>(&'a self, all: &'a [Stage]) -> impl Iterator<Item = (Site, Cut)> + 'a {
        all[self.stages.clone()].iter().zip(&self.slices).map(|(stage, slices)| {
            let parts = slices.iter().filter(|slices| !slices.is_empty()).map(|slices| stage.part(slices));
            (stage.site, Cut { len: stage.len, granule: stage.granule, parts: parts.collect() })
        })
    }

    /// The same chain among the `banded` stages of `program`, which was lowered with its cuts. The error lists the stages
    /// whose tiles do not keep to their bands, as when a layout or a view puts the lines in another order.
    pub fn confirm(&self, planned: &[Stage], banded: &[Stage], program: &Lowered) -> Result<Self, Vec<Site>> {
        let sites = Vec::from_iter(planned[self.stages.clone()].iter().map(|stage| stage.site));
        let Some(chain) = self.find(&sites, banded) else { return Err(sites) };
        let stages = &banded[chain.stages.clone()];
        let is_written = |buffer| stages.iter().any(|stage| stage.output.buffer == buffer);
        let misfits = stages.iter().zip(&chain.slices);
        let misfits = misfits.filter(|(stage, slices)| !keeps_to(stage, slices, program, is_written));
        let misfits = Vec::from_iter(misfits.map(|(stage, _)| stage.site));
        if misfits.is_empty() { Ok(chain) } else { Err(misfits) }
    }

    fn find(&self, sites: &[Site], banded: &[Stage]) -> Option<Self> {
        let first = banded.iter().position(|stage| stage.site == sites[0])?;
        let stages = banded.get(first..first + sites.len())?;
        let is_same = stages.iter().map(|stage| &stage.site).eq(sites)
            && stages.windows(2).all(|pair| pair[0].kernels.end == pair[1].kernels.start);
        let chain = Self::new(banded, first..first + sites.len(), self.streams, self.bands)?;
        (is_same && chain.slices == self.slices).then_some(chain)
    }
}

/// Whether each tile writes all of its slices, and reads no more than their due of what the chain writes.
fn keeps_to(
    stage: &Stage,
    slices: &[Range<usize>],
    program: &Lowered,
    is_written: impl Fn(BufferId) -> bool,
) -> bool {
    let is_within = |region: Region, due: Range<u64>| due.start <= region.start() && region.end() <= due.end;
    let slices = slices.iter().filter(|slices| !slices.is_empty());
    let tiles = &program.kernels[stage.kernels.clone()];
    slices.clone().count() == tiles.len()
        && slices.zip(tiles).all(|(slices, tile)| {
            let (write, reads) = tile.accesses.split_last().expect("every tile writes");
            let (region, due) = (write.region(), stage.writes(slices));
            let mut reads = reads.iter().enumerate().filter(|(_, read)| is_written(read.buffer()));
            write.buffer() == stage.output.buffer
                && region.stride() * region.count() == due.end - due.start
                && is_within(region, due)
                && reads.all(|(position, read)| {
                    let input = stage
                        .inputs
                        .iter()
                        .find(|(at, input)| (*at, input.buffer) == (position, read.buffer()));
                    input.is_some_and(|input| is_within(read.region(), stage.reads(slices, input)))
                })
        })
}

/// A buffer that the chain uses, with a range of its bytes for each band of each stream.
pub struct Flow {
    pub operand: Operand,
    pub reads: Vec<Range<u64>>,
    /// Empty until one of its writers is in the chain.
    pub writes: Vec<Range<u64>>,
    /// How many stages use it.
    pub uses: usize,
}

pub struct Cutter {
    streams: usize,
    /// Where bands begin and end within each stream's part. The last is the length of that part.
    marks: Vec<usize>,
    /// The position of the kernel after the chain.
    end: usize,
    pub flows: Vec<Flow>,
}

impl Cutter {
    pub fn new(last: &Stage, streams: usize, marks: Vec<usize>) -> Self {
        Self { streams, marks, end: last.kernels.end, flows: Vec::new() }
    }

    /// Whether nothing needs the buffer after the chain.
    pub fn is_inner(&self, operand: &Operand) -> bool {
        operand.users.end <= self.end
    }

    /// Whether a chain that starts with `first` has all the writers of the inner buffers that it writes.
    pub fn is_closed(&self, first: &Stage) -> bool {
        let mut inner =
            self.flows.iter().filter(|flow| !flow.writes.is_empty() && self.is_inner(&flow.operand));
        inner.all(|flow| flow.operand.users.start >= first.kernels.start)
    }

    /// Adds a stage in front, and returns its slices. `None` if no chain can have it.
    pub fn prepend(&mut self, stage: &Stage) -> Option<Vec<Range<usize>>> {
        let (slices, is_inner) = (self.slices(stage)?, self.is_inner(&stage.output));
        let writes = Vec::from_iter(slices.iter().map(|slices| stage.writes(slices)));
        let output = self.flow(&stage.output);
        // The parts of a concatenation share a ring, so they must keep abreast.
        if is_inner && !output.writes.is_empty() && output.writes != writes {
            return None;
        }
        output.writes = writes;
        for input in &stage.inputs {
            let flow = Some(self.flow(&input.1)).filter(|flow| flow.writes.is_empty())?;
            for (read, slices) in flow.reads.iter_mut().zip(&slices).filter(|(_, slices)| !slices.is_empty())
            {
                *read = hull(read.clone(), stage.reads(slices, input));
            }
        }
        Some(slices)
    }

    fn flow(&mut self, operand: &Operand) -> &mut Flow {
        let at =
            self.flows.iter().position(|flow| flow.operand.buffer == operand.buffer).unwrap_or_else(|| {
                let reads = vec![0..0; self.streams * (self.marks.len() - 1)];
                self.flows.push(Flow { operand: operand.clone(), reads, writes: Vec::new(), uses: 0 });
                self.flows.len() - 1
            });
        self.flows[at].uses += 1;
        &mut self.flows[at]
    }

    /// Each stream computes for itself the lines of an inner buffer that it shares with its neighbour. Any other buffer is
    /// computed once, and whole.
    fn slices(&self, stage: &Stage) -> Option<Vec<Range<usize>>> {
        let (bands, is_inner) = (self.marks.len() - 1, self.is_inner(&stage.output));
        let (mut slices, mut done) = (self.needs(stage), 0);
        for stream in slices.chunks_mut(bands) {
            let first = stream.iter().filter(|need| !need.is_empty()).map(|need| need.start).min();
            match first {
                Some(first) if is_inner => done = first,
                Some(first) if first < done => return None,
                _ => (),
            }
            for band in stream {
                *band = done..band.end.max(done);
                done = band.end;
            }
        }
        if !is_inner {
            slices.last_mut()?.end = stage.slices();
        }
        Some(slices)
    }

    /// The slices that each band reads, or else an even share of them.
    fn needs(&self, stage: &Stage) -> Vec<Range<usize>> {
        let flow = self.flows.iter().find(|flow| flow.operand.buffer == stage.output.buffer);
        if let Some(flow) = flow.filter(|flow| flow.reads.iter().any(|read| !read.is_empty())) {
            let needed = if flow.writes.is_empty() { &flow.reads } else { &flow.writes };
            return needed.iter().map(|bytes| stage.covering(bytes.clone())).collect();
        }
        let len = self.marks[self.marks.len() - 1];
        let cut = |stream, mark| even_part(stage.slices(), stream * len + mark, self.streams * len).start;
        let bands =
            |stream| self.marks.windows(2).map(move |band| cut(stream, band[0])..cut(stream, band[1]));
        (0..self.streams).flat_map(bands).collect()
    }
}
