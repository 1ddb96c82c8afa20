//! Packs once, by first-fit with the largest first.
//!
//! The features are numbered in the order of their births, and each lives until the birth of some later one. Lives are
//! thus ranges of numbers, whose neighbours and peak can be found with no sorting and no search tree.

use bytemuck::{Pod, Zeroable};

use super::{UNORDERED, add_fetched, each_fetched, is_near, padded, slacks};
use crate::graph::Graph;
use crate::pack::Packing;
use crate::schedule::{Clocks, Timeline, raise};
use crate::sort::sort_by_key;
use crate::storage::{Carver, Grid};

/// How many others each feature may be compared with, on average. A graph that needs more is not packed.
const COMPARISONS_PER_FEATURE: usize = 256;

/// In place of a number: a feature that no kernel has used yet, and a buffer that is no feature or is fetched.
const UNBORN: u32 = u32::MAX;
const NOT_PACKED: u32 = u32::MAX - 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Feature {
    /// The padded size.
    bytes: u64,
    offset: u64,
    /// The predicted start of its first access, and the end of its last.
    start: u64,
    finish: u64,
    buffer: u32,
    /// The first feature that is born after its last access, in the order of the timeline.
    follower: u32,
    /// The first feature from which all happen after it, with no further waits.
    ordered_release: u32,
    /// The first feature that may take its bytes.
    release: u32,
    /// One more than the nearest earlier feature that has a later release, or 0.
    outlasted_by: u32,
    is_placed: u32,
}

impl Feature {
    fn end(&self) -> u64 {
        self.offset + self.bytes
    }
}

pub(crate) struct QuickArena<'a> {
    graph: &'a Graph<'a>,
    /// For each buffer, its number among the features.
    numbers: &'a mut [u32],
    features: &'a mut [Feature],
    /// For each feature and stream, the marks of the first and the last access there.
    first_uses: Grid<'a>,
    last_uses: Grid<'a>,
    /// For each position, and for the end, how many features are born before it.
    born_before: &'a mut [u32],
    /// For each position, the first position from which every kernel happens after it.
    settled: &'a mut [u32],
    /// For each feature, first the bytes that are released at its birth, and then a key to sort by.
    keys: &'a mut [u64],
    /// The start and end of each placed feature that the one being placed must avoid.
    obstacles: &'a mut [[u64; 2]],
    comparisons_left: usize,
}

impl<'a> QuickArena<'a> {
    pub fn carve(carver: &mut Carver<'a>, graph: &'a Graph<'a>, streams: usize) -> Self {
        let features = graph.buffers().iter().filter(|buffer| buffer.is_feature()).count();
        let kernels = graph.kernels().len();
        Self {
            graph,
            numbers: carver.table(graph.buffers().len()),
            features: carver.table(features),
            first_uses: carver.grid(features, streams),
            last_uses: carver.grid(features, streams),
            born_before: carver.table(kernels + 1),
            settled: carver.table(kernels),
            keys: carver.table(features),
            obstacles: carver.table(features),
            comparisons_left: features * COMPARISONS_PER_FEATURE,
        }
    }

    /// Fills `offsets`, and adds to `clocks` the order that they demand. `None` if too many features are alive together.
    pub fn plan(
        &mut self,
        timeline: &Timeline<'_>,
        clocks: &mut Clocks<'_>,
        min_saving_bytes: u64,
        offsets: &mut [u64],
    ) -> Option<Packing> {
        self.find_uses(timeline);
        self.find_ordered_releases(timeline, clocks);
        let peak_bytes = self.release_with(0);
        if timeline.streams() > 1 {
            self.choose_releases(peak_bytes, min_saving_bytes);
        }
        let packed_bytes = self.first_fit()?;
        self.hand_over(clocks)?;

        offsets.fill(0);
        self.features.iter().for_each(|feature| offsets[feature.buffer as usize] = feature.offset);
        let unused_bytes = self.largest_unused();
        let mut packing = Packing {
            arena_bytes: packed_bytes.max(unused_bytes),
            lower_bound_bytes: peak_bytes.max(unused_bytes),
        };
        add_fetched(self.graph, &mut packing, offsets);
        Some(packing)
    }

    /// Numbers the features that are used, and leaves only those.
    fn find_uses(&mut self, timeline: &Timeline<'_>) {
        for (number, buffer) in self.numbers.iter_mut().zip(self.graph.buffers()) {
            *number = if buffer.is_feature() { UNBORN } else { NOT_PACKED };
        }
        each_fetched(self.graph, &mut |buffer| self.numbers[buffer] = NOT_PACKED);
        self.first_uses.fill(0);
        self.last_uses.fill(0);
        let mut born = 0;
        for (position, placed) in timeline.placements.iter().enumerate() {
            self.born_before[position] = born;
            for access in self.graph.accesses(placed.kernel()) {
                let buffer = access.buffer().index();
                if self.numbers[buffer] == NOT_PACKED || access.region().is_empty() {
                    continue;
                }
                if self.numbers[buffer] == UNBORN {
                    let bytes = padded(self.graph, self.graph.buffers()[buffer].bytes());
                    self.features[born as usize] =
                        Feature { bytes, start: placed.start, buffer: buffer as u32, ..Feature::zeroed() };
                    self.numbers[buffer] = born;
                    born += 1;
                }
                let number = self.numbers[buffer] as usize;
                let mark = position as u32 + 1;
                if core::mem::replace(self.last_uses.cell_mut(number, placed.stream()), mark) == 0 {
                    *self.first_uses.cell_mut(number, placed.stream()) = mark;
                }
            }
        }
        self.born_before[timeline.placements.len()] = born;
        self.features = &mut core::mem::take(&mut self.features)[..born as usize];
    }

    fn find_ordered_releases(&mut self, timeline: &Timeline<'_>, clocks: &Clocks<'_>) {
        clocks.find_settled(timeline, self.settled);
        for (number, feature) in self.features.iter_mut().enumerate() {
            for position in
                self.last_uses.row(number).iter().filter_map(|&mark| (mark as usize).checked_sub(1))
            {
                feature.finish = feature.finish.max(timeline.placements[position].finish);
                feature.follower = feature.follower.max(self.born_before[position + 1]);
                let ordered_release = self.born_before[self.settled[position] as usize];
                feature.ordered_release = feature.ordered_release.max(ordered_release);
            }
        }
    }

    /// Releases features before the streams are ordered only if that saves enough, and then with the most slack that
    /// comes near the `bound`.
    fn choose_releases(&mut self, bound: u64, min_saving_bytes: u64) {
        let unordered = self.release_with(UNORDERED);
        let is_worth_waits = |peak: u64| !is_near(unordered, peak) && unordered - peak >= min_saving_bytes;
        if !is_worth_waits(bound) {
            return;
        }
        let tight = self.release_with(self.graph.wait_cost());
        if is_worth_waits(tight) {
            slacks(self.graph).into_iter().find(|&slack| is_near(self.release_with(slack), tight));
        } else {
            self.release_with(UNORDERED);
        }
    }

    /// Releases each feature `slack` after its last access, unless the streams' order does so sooner. Returns the most
    /// bytes that are then alive at once.
    fn release_with(&mut self, slack: u64) -> u64 {
        let released_bytes = &mut *self.keys;
        released_bytes.fill(0);
        let (mut alive, mut peak) = (0, 0);
        for number in 0..self.features.len() {
            let Feature { bytes, finish, follower, ordered_release, .. } = self.features[number];
            let release = if slack == UNORDERED {
                ordered_release
            } else {
                let unordered = &self.features[follower as usize..ordered_release as usize];
                follower
                    + unordered.partition_point(|later| later.start < finish.saturating_add(slack)) as u32
            };
            self.features[number].release = release;
            if let Some(released) = released_bytes.get_mut(release as usize) {
                *released += bytes;
            }
            alive = alive - released_bytes[number] + bytes;
            peak = peak.max(alive);
        }
        peak
    }

    /// Gives each feature the lowest offset that is free throughout its life, and returns the arena's size.
    fn first_fit(&mut self) -> Option<u64> {
        /// The low bits of a key hold the feature's number, and the rest its size, as far as they can.
        const NUMBER_BITS: u32 = Graph::ENTRY_LIMIT.ilog2();
        let keys = &mut core::mem::take(&mut self.keys)[..self.features.len()];
        for (number, key) in keys.iter_mut().enumerate() {
            let Feature { bytes, release, .. } = self.features[number];
            *key = !bytes.min(u64::MAX >> NUMBER_BITS) << NUMBER_BITS | number as u64;
            let mut earlier = number;
            while let Some(other) = self.features[..earlier].last().filter(|other| other.release <= release) {
                earlier = other.outlasted_by as usize;
            }
            self.features[number].outlasted_by = earlier as u32;
        }
        sort_by_key(keys, |&key| key);

        let mut arena_bytes = 0;
        for number in keys.iter().map(|&key| key as usize % Graph::ENTRY_LIMIT) {
            let obstacles = self.find_obstacles(number)?;
            let obstacles = &mut self.obstacles[..obstacles];
            sort_by_key(obstacles, |&[start, _]| start);
            let feature = &mut self.features[number];
            for &[start, end] in &*obstacles {
                if feature.end() <= start {
                    break;
                }
                feature.offset = feature.offset.max(end);
            }
            feature.is_placed = 1;
            arena_bytes = arena_bytes.max(feature.end());
        }
        Some(arena_bytes)
    }

    /// Lists the placed features whose lives overlap that of `number`, and returns how many they are.
    fn find_obstacles(&mut self, number: usize) -> Option<usize> {
        let mut found = 0;
        let mut note = |other: &Feature| {
            if other.is_placed == 1 {
                self.obstacles[found] = [other.offset, other.end()];
                found += 1;
            }
        };
        let later = &self.features[number + 1..self.features[number].release as usize];
        later.iter().for_each(&mut note);
        let (mut earlier, mut comparisons) = (number, later.len());
        while let Some(other) = self.features[..earlier].last() {
            if other.release as usize > number {
                note(other);
                earlier -= 1;
            } else {
                earlier = other.outlasted_by as usize;
            }
            comparisons += 1;
        }
        self.comparisons_left = self.comparisons_left.checked_sub(comparisons)?;
        Some(found)
    }

    /// Makes each feature follow those whose bytes it takes, where the streams are not so ordered already.
    fn hand_over(&mut self, clocks: &mut Clocks<'_>) -> Option<()> {
        for (number, old) in self.features.iter().enumerate() {
            // Whatever takes bytes from a later feature follows that one, and so follows `old` too.
            let mut untaken = old.offset..old.end();
            for later in old.release as usize..old.ordered_release as usize {
                self.comparisons_left = self.comparisons_left.checked_sub(1)?;
                let new = &self.features[later];
                if new.end() <= untaken.start || untaken.end <= new.offset {
                    continue;
                }
                for position in
                    self.first_uses.row(later).iter().filter_map(|&mark| (mark as usize).checked_sub(1))
                {
                    raise(clocks.clock_mut(position), self.last_uses.row(number));
                }
                if new.offset <= untaken.start {
                    untaken.start = new.end();
                } else if untaken.end <= new.end() {
                    untaken.end = new.offset;
                }
                if untaken.is_empty() {
                    break;
                }
            }
        }
        Some(())
    }

    /// A feature that no kernel uses lies at offset 0, and must be inside the arena too.
    fn largest_unused(&self) -> u64 {
        let buffers = self.graph.buffers().iter().zip(&*self.numbers);
        let unused = buffers.filter(|&(_, &number)| number == UNBORN);
        unused.map(|(buffer, _)| padded(self.graph, buffer.bytes())).max().unwrap_or(0)
    }
}
