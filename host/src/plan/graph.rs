//! A kernel graph that owns its tables.

use std::collections::HashMap;
use std::fmt::Display;

use anabranch_core::{Access, Buffer, BufferId, Graph, GraphError, Kernel, KernelId, Names, StreamSet};

use crate::error::{Result, invalid};

/// Names that are all different.
#[derive(Clone, Debug, Default)]
pub(super) struct NameTable {
    pub names: Vec<String>,
    /// Each name's position, and how many times it has been asked for again.
    positions: HashMap<String, (u32, u32)>,
}

impl NameTable {
    pub fn find(&self, name: &str) -> Option<u32> {
        self.positions.get(name).map(|&(position, _)| position)
    }

    /// A name that is taken gets a number after it.
    fn add(&mut self, name: &str) -> u32 {
        let mut unique = name.to_owned();
        while let Some((_, repeats)) = self.positions.get_mut(&unique) {
            *repeats += 1;
            unique = format!("{unique}#{}", *repeats + 1);
        }
        let position = self.names.len() as u32;
        self.positions.insert(unique.clone(), (position, 0));
        self.names.push(unique);
        position
    }
}

/// Named kernels and the buffers that they use: what a device makes of a model, or one's own work.
#[derive(Clone, Debug)]
pub struct KernelGraph {
    pub(super) buffer_names: NameTable,
    pub(super) kernel_names: NameTable,
    buffers: Vec<Buffer>,
    kernels: Vec<Kernel>,
    accesses: Vec<Access>,
    alignment: u64,
    wait_cost: u64,
}

impl KernelGraph {
    pub(crate) fn new(alignment: u64, wait_cost: u64) -> Self {
        let (buffer_names, kernel_names) = Default::default();
        Self {
            buffer_names,
            kernel_names,
            buffers: Vec::new(),
            kernels: Vec::new(),
            accesses: Vec::new(),
            alignment,
            wait_cost,
        }
    }

    /// The name of `kernel`, if the graph has it.
    pub fn kernel_name(&self, kernel: KernelId) -> Option<&str> {
        self.kernel_names.names.get(kernel.index()).map(String::as_str)
    }

    /// The name of `buffer`, if the graph has it.
    pub fn buffer_name(&self, buffer: BufferId) -> Option<&str> {
        self.buffer_names.names.get(buffer.index()).map(String::as_str)
    }

    /// The fewest streams that honour every kernel's pins.
    pub fn streams_needed(&self) -> usize {
        self.kernels
            .iter()
            .filter_map(|kernel| kernel.streams().iter().next())
            .max()
            .map_or(1, |stream| stream.index() + 1)
    }

    pub(crate) fn add_buffer(&mut self, name: &str, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId::new(self.buffer_names.add(name))
    }

    pub(crate) fn add_kernel(
        &mut self,
        name: &str,
        cost: u64,
        streams: StreamSet,
        accesses: impl IntoIterator<Item = Access>,
    ) {
        let first = self.accesses.len() as u32;
        self.accesses.extend(accesses);
        self.kernels.push(Kernel::new(cost, streams, first..self.accesses.len() as u32));
        self.kernel_names.add(name);
    }

    pub(super) fn core(&self) -> Result<Graph<'_>> {
        let graph = Graph::new(&self.buffers, &self.kernels, &self.accesses);
        let graph =
            graph.and_then(|graph| graph.with_alignment(self.alignment)?.with_wait_cost(self.wait_cost));
        graph.map_err(|error: GraphError| invalid!("{}", error.named(self)))
    }
}

impl Names for KernelGraph {
    fn kernel(&self, kernel: KernelId) -> impl Display {
        self.kernel_name(kernel).map_or_else(|| kernel.to_string(), |name| format!("kernel {name:?}"))
    }

    fn buffer(&self, buffer: BufferId) -> impl Display {
        self.buffer_name(buffer).map_or_else(|| buffer.to_string(), |name| format!("buffer {name:?}"))
    }
}
