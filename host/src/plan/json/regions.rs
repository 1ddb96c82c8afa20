//! The memory regions of a graph, and the places of a plan's buffers in them.

use anabranch_core::{BufferId, MemoryId, Partition, PlacementFault, Preference};

use super::list::List;
use super::schema::{self, Whole};
use crate::error::{Context, Error, Result, ensure, invalid};
use crate::plan::{KernelGraph, Plan, RegionUse};

/// Adds the regions to a graph that has its buffers.
pub fn read(graph: &mut KernelGraph, file: &schema::File) -> Result<()> {
    for region in file.regions.iter() {
        graph.add_region(&region.name, region.capacity.0)?;
    }
    for (buffer, id) in file.buffers.iter().zip((0..).map(BufferId::new)) {
        ensure!(
            buffer.region.is_none() || buffer.offset.is_some(),
            "buffer {:?} has a \"region\", which only goes with the offset in a plan; list those that it may lie in as \"regions\"",
            buffer.name
        );
        if let Some(names) = &buffer.regions {
            let regions: Result<Vec<_>> = names.iter().map(|name| find(graph, buffer, name)).collect();
            graph.set_regions(id, &regions?)?;
        }
    }
    Ok(())
}

/// The arenas of a plan whose graph has regions.
pub fn read_partition(graph: &KernelGraph, file: &schema::File) -> Result<Option<Partition>> {
    if file.regions.is_empty() {
        return Ok(None);
    }
    ensure!(file.arena_bytes.is_none(), "the plan has regions, so \"arena_bytes\" belongs in each of those");
    let size = |region: &schema::Region| {
        let missing = || invalid!("region {:?} has no \"arena_bytes\"", region.name);
        region.arena_bytes.map(|bytes| bytes.0).ok_or_else(missing)
    };
    let sizes: Vec<_> = file.regions.iter().map(size).collect::<Result<_>>()?;
    Partition::new(&graph.core()?, &sizes).map(Some).map_err(|error| invalid!("{error}"))
}

/// Turns each feature's offset in its region into one among the whole plan's.
pub fn join_offsets(
    graph: &KernelGraph,
    file: &schema::File,
    partition: Option<&Partition>,
    offsets: &mut [u64],
) -> Result<()> {
    let arenas: Vec<_> = partition.into_iter().flat_map(Partition::arenas).collect();
    let core = graph.core()?;
    for ((entry, offset), buffer) in file.buffers.iter().zip(offsets).zip((0..).map(BufferId::new)) {
        let Some(name) = &entry.region else {
            let is_placed = partition.is_none() || entry.offset.is_none();
            ensure!(is_placed, "the feature buffer {:?} has no \"region\"", entry.name);
            continue;
        };
        let memory = find(graph, entry, name)?;
        let arena = &arenas[memory.index()];
        let end = offset.saturating_add(core.ring_bytes(buffer, entry.copies.map_or(1, Whole::id)));
        // Past its arena, the offset would mean a place in the next region.
        let arena_bytes = arena.end - arena.start;
        if entry.bytes.0 > 0 && end > arena_bytes {
            let fault = PlacementFault::OutsideArena { buffer, memory, end, arena_bytes };
            return Err(Error::unsafe_plan(vec![fault.named(graph).to_string()]));
        }
        *offset = offset.saturating_add(arena.start);
    }
    Ok(())
}

fn find(graph: &KernelGraph, buffer: &schema::Buffer, name: &str) -> Result<MemoryId> {
    let unknown = || match &graph.regions.names[..] {
        [] => invalid!("there is no region {name:?}, as the graph has no \"regions\""),
        names => invalid!("there is no region {name:?}; the regions are {names:?}"),
    };
    graph.region(name).ok_or_else(unknown).context(|| format!("buffer {:?}", buffer.name))
}

pub fn write(plan: &Plan) -> List<schema::Region> {
    let entry = |region: RegionUse<'_>| schema::Region {
        name: region.name.to_owned(),
        capacity: Whole(region.capacity_bytes),
        arena_bytes: Some(Whole(region.arena_bytes)),
    };
    plan.regions().map(entry).collect()
}

/// Gives a feature's `entry` its regions, and makes its offset one within its region.
pub fn write_place(plan: &Plan, buffer: BufferId, entry: &mut schema::Buffer) {
    let (Some(partition), Some(Whole(offset))) = (plan.partition(), &mut entry.offset) else { return };
    let regions = &plan.graph().regions;
    let name = |memory: MemoryId| regions.names[memory.index()].clone();
    let preference = regions.preferences[buffer.index()];
    entry.regions =
        (preference != Preference::ANY).then(|| preference.memories(regions.names.len()).map(name).collect());
    // Only a buffer with no bytes can be in no arena.
    let (memory, within) = partition.locate(*offset).unwrap_or((MemoryId::new(0), *offset));
    (entry.region, *offset) = (Some(name(memory)), within);
}
