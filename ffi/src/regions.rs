//! Planning into memory regions, and running with an arena in each.

use core::mem::MaybeUninit;

use anabranch_core::{
    BufferId, Graph, MemoryId, MemoryMap, MemoryMapBuilder, Partition, Planner, Preference, TuneError, Tuner,
};

use crate::boundary::{Lender, Out, Shared, anb_memory, are_apart, check, guard, reference, slice};
use crate::driver::anb_driver;
use crate::executor::{self, anb_executor, claim_arena};
use crate::form::EXTENDED;
use crate::graph::anb_graph;
use crate::plan::{Regions, Request, anb_plan};
use crate::status::*;

/// The most memory regions that a plan can have.
pub const ANB_REGION_LIMIT: usize = 8;
const _: () = assert!(ANB_REGION_LIMIT == MemoryMap::LIMIT);

/// A memory region, such as TCM or DMA-capable SRAM. Regions are numbered from 0.
#[repr(C)]
pub struct anb_region {
    /// The bytes that it can hold, which are not 0.
    pub capacity: usize,
    /// Planning sets this to the size of the region's arena. On `ANB_DOES_NOT_FIT` it is what the closest plan needs
    /// in the region that is most overfull, and 0 in the others.
    pub needed: MaybeUninit<usize>,
}

/// The regions that a feature buffer may lie in.
#[repr(C)]
pub struct anb_preference {
    /// The buffer's number.
    pub buffer: u32,
    /// Their numbers, the best first.
    pub regions: *const u32,
    /// How many there are; at least 1.
    pub region_count: usize,
}

/// A chip's memory regions, and where a graph's features may lie. Planning makes a copy.
#[repr(C)]
pub struct anb_memory_map {
    /// The regions.
    pub regions: *mut anb_region,
    /// From 1 to `ANB_REGION_LIMIT`.
    pub region_count: usize,
    /// A buffer with none may lie in any region, and prefers those with lower numbers. A staging buffer goes by the
    /// buffer that it is copied to.
    pub preferences: *const anb_preference,
    /// How many there are.
    pub preference_count: usize,
}

/// A caller's map, and room in the plan's memory for its copy.
pub(crate) struct LentMap {
    regions: &'static mut [anb_region],
    preferences: &'static [anb_preference],
    slots: &'static mut [Preference],
    room: &'static mut [MaybeUninit<Regions>],
}

impl LentMap {
    /// The contract is the conventions.
    pub unsafe fn new(map: *const anb_memory_map, graph: &Graph<'_>, lender: &mut Lender) -> Outcome<Self> {
        // SAFETY: the contract is the same.
        let &anb_memory_map { regions, region_count, preferences, preference_count } =
            unsafe { reference(map)? };
        require((1..=ANB_REGION_LIMIT).contains(&region_count), ANB_INVALID)?;
        check(regions, region_count)?;
        // SAFETY: by the conventions, a pointer that passes the check is valid, and nothing else uses an output.
        let (regions, preferences) = unsafe {
            (core::slice::from_raw_parts_mut(regions, region_count), slice(preferences, preference_count)?)
        };
        let slots = lender.table(graph.buffers().len(), || Preference::ANY);
        Ok(Self { regions, preferences, slots, room: lender.room(1) })
    }

    /// Plans by `plan_in`, once the lent memory is known to suffice, and tells the caller each region's need.
    pub fn plan<T>(
        self,
        graph: &Graph<'_>,
        plan_in: impl FnOnce(&MemoryMap<'_>) -> Result<(T, Partition), TuneError>,
    ) -> Outcome<(T, &'static Regions)> {
        let mut builder = MemoryMapBuilder::new(self.slots);
        for region in &*self.regions {
            builder.memory(region.capacity as u64).map_err(|_| ANB_INVALID)?;
        }
        self.preferences.iter().try_for_each(|preference| prefer(&mut builder, preference))?;
        let map = builder.finish(graph).map_err(|_| ANB_INVALID)?;
        let outcome = plan_in(&map);
        for (number, region) in self.regions.iter_mut().enumerate() {
            let needed = match &outcome {
                Ok((_, partition)) => partition.arena_bytes()[number],
                &Err(TuneError::MemoryFull { memory, needed_bytes, .. }) if memory.index() == number => {
                    needed_bytes
                }
                Err(_) => 0,
            };
            region.needed.write(usize::try_from(needed).unwrap_or(usize::MAX));
        }
        let (planned, partition) = outcome?;
        Ok((planned, self.room.first_mut().ok_or(ANB_INTERNAL)?.write((map, partition))))
    }
}

fn prefer(builder: &mut MemoryMapBuilder<'_>, preference: &anb_preference) -> Outcome {
    // SAFETY: `LentMap::new` took it under the conventions.
    let numbers = unsafe { slice(preference.regions, preference.region_count)? };
    let mut all = [MemoryId::new(0); ANB_REGION_LIMIT];
    let memories = all.get_mut(..numbers.len()).ok_or(ANB_INVALID)?;
    memories.iter_mut().zip(numbers).for_each(|(memory, &number)| *memory = MemoryId::new(number));
    builder.prefer(BufferId::new(preference.buffer), memories).map_err(|_| ANB_INVALID)
}

/// As `anb_plan_new`, with one arena in each region of `map`. It searches, and gives up concurrency to fit the
/// capacities; if that fails, it is `ANB_DOES_NOT_FIT`. A region or buffer that does not exist, a buffer that is no
/// feature, and a region that is listed twice are `ANB_INVALID`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_new_in_regions(
    graph: *const anb_graph,
    streams: usize,
    is_sunk: bool,
    map: *const anb_memory_map,
    memory: *mut anb_memory,
    scratch: *mut anb_memory,
    plan: *mut *mut anb_plan,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (Request { source, graph, mut lender, mut scratch }, out) =
            unsafe { (Request::new(graph, memory, scratch)?, Out::new(plan)?) };
        let planner = Planner::new(graph, streams).map_err(|_| ANB_BAD_GRAPH)?;
        let tuner = Tuner::new(if is_sunk { planner.sunk() } else { planner });
        let (vacancy, storage) = (lender.object(), lender.bytes(tuner.storage_bytes()));
        // SAFETY: the caller keeps the conventions.
        let map = unsafe { LentMap::new(map, &graph, &mut lender)? };
        let room = scratch.bytes(tuner.mapped_scratch_bytes());
        lender.check().and(scratch.check())?;
        let (planned, regions) = map.plan(&graph, |map| tuner.plan_in(map, storage, room))?;
        let made = anb_plan::new(graph, planned.plan(), &EXTENDED);
        out.give(vacancy.fill(anb_plan { source: Some(source), regions: Some(regions), ..made })?)
    })
}

/// The number of memory regions that the plan has; 0 if it has one arena, anywhere.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_regions(plan: *const anb_plan, regions: *mut usize) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (plan, out) = unsafe { (Shared::new(plan)?, Out::new(regions)?) };
        out.give(plan.region_count())
    })
}

/// As `anb_executor_new`, for a plan with `arena_count` memory regions. `arenas` lends memory in each, in the order
/// of their numbers, and each gets its `needed`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_new_in_regions(
    plan: *const anb_plan,
    driver: *const anb_driver,
    memory: *mut anb_memory,
    arenas: *mut anb_memory,
    arena_count: usize,
    executor: *mut *mut anb_executor,
) -> anb_status {
    guard(|| {
        check(arenas, arena_count)?;
        require(!(arenas..arenas.wrapping_add(arena_count)).contains(&memory), ANB_INVALID)?;
        // SAFETY: the caller keeps the conventions.
        let (source, lender) = unsafe { (Shared::new(plan)?, Lender::new(memory)?) };
        let regions = source.regions.filter(|_| source.region_count() == arena_count);
        let (_, partition) = regions.ok_or(ANB_INVALID)?;
        let mut lent: [Option<Lender>; ANB_REGION_LIMIT] = Default::default();
        for number in 0..arena_count {
            // SAFETY: the caller keeps the conventions, and `check` has passed the array.
            let arena = unsafe { Lender::new(arenas.add(number))? };
            let is_clear =
                lent.iter().flatten().chain([&lender]).all(|other| are_apart(&other.span(), &arena.span()));
            require(is_clear && !arena.span().contains(&plan.addr()), ANB_INVALID)?;
            *lent.get_mut(number).ok_or(ANB_INVALID)? = Some(arena);
        }
        // SAFETY: the caller keeps the conventions.
        unsafe {
            executor::create(plan, driver, lender, executor, |verified, homes| {
                // Every arena learns its size, even after one that is too small.
                let claims = lent.iter_mut().flatten().zip(partition.arenas());
                claims
                    .map(|(arena, offsets)| claim_arena(verified, offsets, arena, homes))
                    .fold(Ok(()), Result::and)
            })
        }
    })
}
