//! Collects buffers and tiles, and makes a kernel graph of them.

use std::ops::Range;

use anabranch_core::{Access, Buffer, BufferId, BufferKind, Region, StreamId, StreamSet};

use crate::error::Result;
use crate::kernels::{Kernel, READ_LIMIT, Rows};
use crate::lower::{Code, Home, Routine};
use crate::plan::KernelGraph;
use crate::tensor::ALIGNMENT;

/// Costs are rough nanoseconds on one core. Only their ratios steer the plan.
pub type Nanoseconds = u64;

/// A flag crossing between cores, and the first of the data that follows it.
const WAIT_COST: Nanoseconds = 500;

/// Smaller tiles lose more to waits and cold caches than they gain.
const LEAST_TILE_COST: Nanoseconds = 2_000;

/// Nearly each of these needs what all the other streams have written.
const LEAST_TRAINING_TILE_COST: Nanoseconds = 8_000;

/// A buffer that may or may not end up in the graph.
pub type Slot = usize;

/// Ranges of bytes.
pub type Reads = Vec<(Slot, Range<usize>)>;

pub struct Tile {
    pub reads: Reads,
    pub write: (Slot, Region),
    pub kernel: Kernel,
}

struct Entry {
    name: String,
    bytes: usize,
    home: Home,
}

struct Pending {
    name: String,
    /// Its number among the tiles of its operator, and how many those are.
    part: [usize; 2],
    cost: Nanoseconds,
    reads: Reads,
    writes: Vec<(Slot, Region)>,
    routine: Routine,
}

fn region(bytes: Range<usize>) -> Region {
    Region::new(bytes.start as u64, bytes.len() as u64)
}

/// Part `number` of `0..len`, cut evenly in `count`.
pub fn even_part(len: usize, number: usize, count: usize) -> Range<usize> {
    (len * number + count / 2) / count..(len * (number + 1) + count / 2) / count
}

pub struct Tiles {
    streams: usize,
    least_cost: Nanoseconds,
    slots: Vec<Entry>,
    kernels: Vec<Pending>,
    /// See [`Code::updatable`].
    pub updatable: Vec<Slot>,
    is_pure: bool,
}

impl Tiles {
    pub fn new(streams: usize, is_training: bool) -> Self {
        let least_cost = if is_training { LEAST_TRAINING_TILE_COST } else { LEAST_TILE_COST };
        Self {
            streams,
            least_cost,
            slots: Vec::new(),
            kernels: Vec::new(),
            updatable: Vec::new(),
            is_pure: true,
        }
    }

    pub fn add_slot(&mut self, name: &str, bytes: usize, home: Home) -> Slot {
        self.slots.push(Entry { name: name.to_owned(), bytes, home });
        self.slots.len() - 1
    }

    pub fn is_constant(&self, slot: Slot) -> bool {
        self.slots[slot].home.constant_bytes().is_some()
    }

    /// Gives `slot` to the caller as the output `name`, if it is in the arena and has just that many bytes.
    pub fn hand_over(&mut self, slot: Slot, name: &str, bytes: usize) -> bool {
        let is_free = matches!(self.slots[slot].home, Home::Arena) && self.slots[slot].bytes == bytes;
        if is_free {
            self.slots[slot] = Entry { name: name.to_owned(), bytes, home: Home::Caller };
        }
        is_free
    }

    /// Into how many tiles work of this cost is worth cutting.
    pub fn count_for(&self, cost: Nanoseconds) -> usize {
        (cost / self.least_cost).clamp(1, self.streams as u64) as usize
    }

    /// Cuts `0..len` evenly at multiples of `granule`, and adds the tile that `make` gives for each part.
    /// A tile that fills a constant runs at once.
    pub fn add(
        &mut self,
        name: &str,
        cost: Nanoseconds,
        (len, granule): (usize, usize),
        mut make: impl FnMut(Range<usize>) -> Tile,
    ) -> Result<()> {
        let granules = len.div_ceil(granule);
        let count = self.count_for(cost).min(granules);
        for number in 0..count {
            let part = even_part(granules, number, count);
            let part = part.start * granule..len.min(part.end * granule);
            let share = (cost as f64 * part.len() as f64 / len as f64) as u64 + 1;
            let tile = make(part);
            if self.is_constant(tile.write.0) {
                self.run_now(&tile)?;
            } else {
                let Tile { reads, write, kernel } = tile;
                self.kernels.push(Pending {
                    name: name.to_owned(),
                    part: [number, count],
                    cost: share,
                    reads,
                    writes: vec![write],
                    routine: Routine::Tile(kernel),
                });
            }
        }
        Ok(())
    }

    /// Adds one tile of several, which is lent so many floats of the arena to work in. It may have one read more
    /// than other tiles.
    pub fn add_with_scratch(
        &mut self,
        (name, part): (&str, [usize; 2]),
        cost: Nanoseconds,
        reads: Reads,
        scratch_len: usize,
        write: (Slot, Region),
        kernel: impl Fn(&[&[u8]], &mut [f32], Rows<'_, u8>) + Send + Sync + 'static,
    ) {
        let (name, bytes, count) = (name.to_owned(), scratch_len * size_of::<f32>(), reads.len());
        let scratch = self.add_slot(&format!("{name} scratch"), bytes, Home::Arena);
        let routine = Routine::general(move |operands| {
            let mut reads: [&[u8]; READ_LIMIT + 1] = [&[]; _];
            reads[..count].fill_with(|| operands.bytes());
            kernel(&reads[..count], operands.rows().of(scratch_len).row(0), operands.rows());
            Ok(())
        });
        self.kernels.push(Pending {
            name,
            part,
            cost,
            reads,
            writes: vec![(scratch, region(0..bytes)), write],
            routine,
        });
    }

    /// Adds a user's kernel, which cannot be cut into tiles.
    pub fn add_whole(
        &mut self,
        name: &str,
        cost: Nanoseconds,
        reads: Reads,
        writes: Reads,
        routine: Routine,
    ) {
        let writes = writes.into_iter().map(|(slot, bytes)| (slot, region(bytes))).collect();
        self.kernels.push(Pending { name: name.to_owned(), part: [0, 1], cost, reads, writes, routine });
        self.is_pure = false;
    }

    fn run_now(&mut self, Tile { reads, write: (target, region), kernel }: &Tile) -> Result<()> {
        let (sources, [Entry { home: Home::Packed(packed), .. }, ..]) = self.slots.split_at_mut(*target)
        else {
            unreachable!("a constant is copied only into a fresh slot");
        };
        let bytes = |(slot, range): &(Slot, Range<usize>)| {
            &sources[*slot].home.constant_bytes().unwrap_or_default()[range.clone()]
        };
        let out = &mut packed.bytes_mut()[region.start() as usize..region.end() as usize];
        kernel(&reads.iter().map(bytes).collect::<Vec<_>>(), Rows::from_slice(out))
    }

    /// Leaves out the slots that nothing uses, such as weights that have been packed.
    pub fn finish(self, inputs: &[Slot], outputs: &[Slot]) -> (KernelGraph, Code) {
        let mut graph = KernelGraph::new(ALIGNMENT as u64, WAIT_COST);
        let mut code = Code { is_pure: self.is_pure, ..Code::default() };
        let mut ids = vec![BufferId::new(0); self.slots.len()];
        let mut slots: Vec<_> = self.slots.into_iter().map(Some).collect();
        let mut id = |graph: &mut KernelGraph, slot: Slot, callers_kind| {
            if let Some(Entry { name, bytes, home }) = slots[slot].take() {
                let kind = match home {
                    Home::Arena => BufferKind::Feature,
                    Home::Caller => callers_kind,
                    _ => BufferKind::Constant,
                };
                ids[slot] = graph.add_buffer(&name, Buffer::new(kind, bytes as u64));
                code.homes.push(home);
            }
            ids[slot]
        };
        code.inputs = inputs.iter().map(|&slot| id(&mut graph, slot, BufferKind::Input)).collect();
        code.outputs = outputs.iter().map(|&slot| id(&mut graph, slot, BufferKind::Output)).collect();
        for Pending { name, part: [number, count], cost, reads, writes, routine } in self.kernels {
            let mut id = |slot| id(&mut graph, slot, BufferKind::Input);
            let mut accesses: Vec<_> =
                reads.into_iter().map(|(slot, bytes)| Access::read(id(slot), region(bytes))).collect();
            accesses.extend(writes.into_iter().map(|(slot, region)| Access::write(id(slot), region)));
            let name = if count == 1 { name } else { format!("{name} [{}/{count}]", number + 1) };
            graph.add_kernel(&name, cost, StreamSet::ALL, accesses);
            // A tile mostly reads what the same tile of the operator before it wrote, which is in that core's cache.
            graph.favourites.push((count == self.streams).then_some(StreamId::new(number as u32)));
            code.routines.push(routine);
        }
        code.updatable = self.updatable.iter().map(|&slot| ids[slot]).collect();
        (graph, code)
    }
}
