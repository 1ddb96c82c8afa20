//! Graphs and plans as `.plan` files. The core reads and writes the tables; the names and the adjacent buffers
//! are read and written here.

use std::collections::HashSet;

use anabranch_core::{BufferId, KernelId, PlanFile, PlanFileError};

use super::{KernelGraph, Plan, Tables};
use crate::allocate::zeroed;
use crate::error::{Error, Result, ensure, invalid, unsupported};

impl Plan {
    /// Reads a plan from the bytes of a `.plan` file, and verifies it but for
    /// [its reads](KernelGraph::check_reads).
    pub fn from_binary(bytes: &[u8]) -> Result<Self> {
        let file = PlanFile::new(bytes).map_err(refusal)?;
        let mut storage = zeroed(file.storage_bytes())?;
        Self::from_tables(graph(&file)?, Tables::copy_of(file.plan(&mut storage).map_err(refusal)?))
    }

    /// The plan and its graph as the bytes of a `.plan` file.
    pub fn to_binary(&self) -> Result<Vec<u8>> {
        let mut names = Vec::new();
        for name in self.graph().buffer_names().iter().chain(self.graph().kernel_names()) {
            names.extend((name.len() as u32).to_le_bytes());
            names.extend(name.as_bytes());
        }
        let mut adjacent = Vec::new();
        for group in &self.graph().adjacent {
            adjacent.extend((group.len() as u32).to_le_bytes());
            adjacent.extend(group.iter().flat_map(|buffer| (buffer.index() as u32).to_le_bytes()));
        }
        let (graph, plan) = (self.verified().graph(), self.verified().plan());
        let mut bytes = Vec::new();
        PlanFile::write_with_adjacent(graph, plan, &names, &adjacent, |piece: &[u8]| bytes.extend(piece))
            .map_err(|error| invalid!("{error}"))?;
        Ok(bytes)
    }
}

pub(super) fn read_graph(bytes: &[u8]) -> Result<KernelGraph> {
    graph(&PlanFile::new(bytes).map_err(refusal)?)
}

pub(super) fn refusal(error: PlanFileError) -> Error {
    if let PlanFileError::Version(_) = error { unsupported!("{error}") } else { invalid!("{error}") }
}

fn graph(file: &PlanFile<'_>) -> Result<KernelGraph> {
    let (stored, mut names) = (file.graph(), file.names());
    let mut next_name = |number: u32| match file.names() {
        [] => Ok(number.to_string()),
        _ => take_name(&mut names).ok_or_else(|| invalid!("a name is missing, or is not UTF-8")),
    };
    let mut graph = KernelGraph::handwritten(stored.alignment(), stored.wait_cost());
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
    ensure!(names.is_empty(), "there are more names than buffers and kernels");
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
