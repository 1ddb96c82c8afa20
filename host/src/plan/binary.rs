//! Graphs and plans as `.plan` files. The core reads and writes the tables; the names and the adjacent buffers
//! are read and written here.

use std::collections::HashSet;

use anabranch_core::{BufferId, ExtendedPlanFile, KernelId, MemoryMap, PlanFileError, PlanWriter};

use super::{KernelGraph, Plan, Tables};
use crate::allocate::zeroed;
use crate::error::{Error, Result, ensure, invalid, unsupported};

impl Plan {
    /// Reads a plan from the bytes of a `.plan` file, and verifies it but for
    /// [its reads](KernelGraph::check_reads).
    pub fn from_binary(bytes: &[u8]) -> Result<Self> {
        let (graph, tables) = read(bytes)?;
        Self::from_tables(graph, tables)
    }

    /// The plan and its graph as the bytes of a `.plan` file.
    pub fn to_binary(&self) -> Result<Vec<u8>> {
        let graph = self.graph();
        let all = graph.buffer_names().iter().chain(graph.kernel_names()).chain(&graph.regions.names);
        let mut names = Vec::new();
        for name in all.filter(|_| !graph.is_nameless) {
            names.extend((name.len() as u32).to_le_bytes());
            names.extend(name.as_bytes());
        }
        self.binary_with(&names)
    }

    /// The same with no names, which are often most of the file. Errors then call kernels and buffers by their numbers.
    pub fn to_binary_without_names(&self) -> Result<Vec<u8>> {
        self.binary_with(&[])
    }

    fn binary_with(&self, names: &[u8]) -> Result<Vec<u8>> {
        let mut adjacent = Vec::new();
        for group in &self.graph().adjacent {
            adjacent.extend((group.len() as u32).to_le_bytes());
            adjacent.extend(group.iter().flat_map(|buffer| (buffer.index() as u32).to_le_bytes()));
        }
        let (graph, plan) = (self.verified().graph(), self.verified().plan());
        let map = self.graph().memory_map(&graph)?;
        let mut writer = PlanWriter::new(graph, plan).names(names).adjacent(&adjacent);
        if let Some((map, partition)) = map.as_ref().zip(self.partition()) {
            writer = writer.memories(map, partition);
        }
        let mut bytes = Vec::new();
        writer.write(|piece| bytes.extend(piece)).map_err(|error| invalid!("{error}"))?;
        Ok(bytes)
    }
}

pub(super) fn read_graph(bytes: &[u8]) -> Result<KernelGraph> {
    read(bytes).map(|(graph, _)| graph)
}

fn read(bytes: &[u8]) -> Result<(KernelGraph, Tables)> {
    let file = ExtendedPlanFile::new(bytes).map_err(refusal)?;
    let mut storage = zeroed(file.storage_bytes())?;
    let (plan, map, partition) = if file.has_memories() {
        let (plan, map, partition) = file.plan_in(&mut storage).map_err(refusal)?;
        (plan, Some(map), Some(partition))
    } else {
        (file.plan(&mut storage).map_err(refusal)?, None, None)
    };
    let mut graph = graph(&file, map)?;
    if plan.is_pipelined() {
        graph = graph.with_steps_in_flight(plan.steps_in_flight())?;
    }
    Ok((graph, Tables::copy_of(plan).with_partition(partition)))
}

pub(super) fn refusal(error: PlanFileError) -> Error {
    if let PlanFileError::Version(_) = error { unsupported!("{error}") } else { invalid!("{error}") }
}

fn graph(file: &ExtendedPlanFile<'_>, map: Option<MemoryMap<'_>>) -> Result<KernelGraph> {
    let (stored, mut names) = (file.graph(), file.names());
    let mut next_name = |number: u32| match file.names() {
        [] => Ok(number.to_string()),
        _ => take_name(&mut names).ok_or_else(|| invalid!("a name is missing, or is not UTF-8")),
    };
    let mut graph = KernelGraph::handwritten(stored.alignment(), stored.wait_cost());
    graph.is_nameless = file.names().is_empty();
    let mut taken = HashSet::new();
    for (&buffer, number) in stored.buffers().iter().zip(0..) {
        let name = next_name(number)?;
        graph.add_buffer(&name, buffer);
        ensure!(taken.insert(name.clone()), "two buffers are named {name:?}");
    }
    taken.clear();
    for (kernel, number) in stored.kernels().iter().zip(0..) {
        let (name, id) = (next_name(number)?, KernelId::new(number));
        graph.add_kernel(&name, kernel.cost(), kernel.streams(), stored.accesses(id).iter().copied());
        graph.set_last_role(kernel.role());
        ensure!(taken.insert(name.clone()), "two kernels are named {name:?}");
    }
    if let Some(map) = map {
        for (&capacity, number) in map.capacities().iter().zip(0..) {
            graph.add_region(&next_name(number)?, capacity)?;
        }
        graph.regions.preferences = map.preferences().to_vec();
    }
    ensure!(names.is_empty(), "there are more names than buffers, kernels and regions");
    let mut adjacent = file.adjacent();
    while !adjacent.is_empty() {
        let group = take_group(&mut adjacent, stored.buffers().len());
        let damaged = || invalid!("a list of adjacent buffers is cut short, or has an unknown one");
        graph.adjacent.push(group.ok_or_else(damaged)?);
    }
    Ok(graph)
}

fn take_number(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.split_off(..size_of::<u32>())?.try_into().ok()?))
}

fn take_group(bytes: &mut &[u8], buffers: usize) -> Option<Vec<BufferId>> {
    let len = take_number(bytes)?;
    (0..len)
        .map(|_| take_number(bytes).map(BufferId::new).filter(|buffer| buffer.index() < buffers))
        .collect()
}

fn take_name(names: &mut &[u8]) -> Option<String> {
    let len = take_number(names)?;
    String::from_utf8(names.split_off(..len as usize)?.to_vec()).ok()
}
