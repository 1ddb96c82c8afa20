//! The buffers on a time line that is cut into *sections*, within each of which the same ones are alive.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::Conflicts;
use crate::sort::{sort_by_key, sort_indices};
use crate::storage::Carver;

/// The sections that share an entry of the table of peaks.
const BLOCK: usize = 64;

/// A buffer that is used and has bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Item {
    pub bytes: u64,
    /// The greatest load among the sections that it holds.
    pub heaviest: u64,
    pub buffer: u32,
    pub start: u32,
    /// The items that hold a section all conflict, which is what bounds a packing.
    pub held: u32,
    /// Until this section it may conflict with others too.
    pub end: u32,
}

impl Item {
    pub fn holds(&self) -> Range<usize> {
        self.start as usize..self.held as usize
    }

    pub fn width(&self) -> u64 {
        (self.end - self.start).into()
    }

    pub fn area(&self) -> u64 {
        self.width().saturating_mul(self.bytes)
    }
}

pub(super) struct Items<'a> {
    items: &'a mut [Item],
    /// The bytes that hold each section.
    loads: &'a mut [u64],
    peaks: &'a mut [u64],
    /// The position of each section.
    births: &'a mut [u32],
    releases: &'a mut [u32],
    len: usize,
    sections: usize,
}

impl<'a> Items<'a> {
    pub fn carve(carver: &mut Carver<'a>, buffers: usize) -> Self {
        let (items, loads, peaks) =
            (carver.table(buffers), carver.table(buffers + 1), carver.table(buffers.div_ceil(BLOCK)));
        Self {
            items,
            loads,
            peaks,
            births: carver.table(buffers),
            releases: carver.table(2 * buffers),
            len: 0,
            sections: 0,
        }
    }

    /// In the order of their starts.
    pub fn all(&self) -> &[Item] {
        &self.items[..self.len]
    }

    pub fn loads(&self) -> &[u64] {
        &self.loads[..self.sections]
    }

    /// Whether items conflict just when they overlap.
    pub fn is_timeline(&self) -> bool {
        self.all().iter().all(|item| item.held == item.end)
    }

    /// How many pairs overlap.
    pub fn pairs(&self) -> u64 {
        let items = self.all();
        items
            .iter()
            .enumerate()
            .map(|(at, item)| items[at + 1..].partition_point(|later| later.start < item.end) as u64)
            .sum()
    }

    pub fn gather(&mut self, conflicts: &impl Conflicts) {
        let lives = conflicts.lives();
        sort_indices(self.births, |buffer| lives[buffer].birth);
        let used = self
            .births
            .iter()
            .map(|&buffer| (buffer, lives[buffer as usize]))
            .filter(|(_, life)| life.is_used() && life.bytes > 0);
        self.len = 0;
        for (buffer, life) in used {
            let held = conflicts.held_until(buffer as usize);
            self.items[self.len] =
                Item { bytes: life.bytes, heaviest: 0, buffer, start: life.birth, held, end: life.release };
            self.releases[2 * self.len..][..2].copy_from_slice(&[held, life.release]);
            self.len += 1;
        }
        self.cut_sections();
        self.weigh();
    }

    /// A section is the last of a run of births with no release among them.
    fn cut_sections(&mut self) {
        let (items, releases) = (&mut self.items[..self.len], &mut self.releases[..2 * self.len]);
        sort_by_key(releases, |&release| release);
        self.sections = 0;
        for (at, item) in items.iter().enumerate() {
            let next_release = releases[releases.partition_point(|&release| release <= item.start)];
            if items.get(at + 1).is_none_or(|next| next_release <= next.start) {
                self.births[self.sections] = item.start;
                self.sections += 1;
            }
        }
        let births = &self.births[..self.sections];
        for item in items {
            let positions = [item.start, item.held, item.end];
            [item.start, item.held, item.end] =
                positions.map(|position| births.partition_point(|&birth| birth < position) as u32);
        }
    }

    fn weigh(&mut self) {
        let (items, loads) = (&mut self.items[..self.len], &mut self.loads[..=self.sections]);
        loads.fill(0);
        for item in &*items {
            loads[item.start as usize] = loads[item.start as usize].wrapping_add(item.bytes);
            loads[item.held as usize] = loads[item.held as usize].wrapping_sub(item.bytes);
        }
        (1..loads.len()).for_each(|section| loads[section] = loads[section].wrapping_add(loads[section - 1]));
        let greatest = |loads: &[u64]| loads.iter().copied().max().unwrap_or(0);
        self.peaks.iter_mut().zip(loads.chunks(BLOCK)).for_each(|(peak, block)| *peak = greatest(block));
        for item in items {
            let Range { start, end } = item.holds();
            item.heaviest = match start.div_ceil(BLOCK)..end / BLOCK {
                blocks if blocks.is_empty() => greatest(&loads[start..end]),
                blocks => {
                    let ragged = greatest(&loads[start..blocks.start * BLOCK])
                        .max(greatest(&loads[blocks.end * BLOCK..end]));
                    ragged.max(greatest(&self.peaks[blocks]))
                }
            };
        }
    }
}
