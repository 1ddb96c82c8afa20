//! A kernel graph that owns its tables.

use std::collections::HashMap;
use std::fmt::Display;

use anabranch_core::{
    Access, Adjuster, Buffer, BufferId, BufferKind, Graph, GraphBuilder, GraphError, Kernel, KernelId,
    KernelRole, Names, Origin, StreamId, StreamSet,
};

use super::Label;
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
    /// Groups of features that lie one after another.
    pub(crate) adjacent: Vec<Vec<BufferId>>,
    /// For the first few kernels, a stream that is better for reasons that the costs do not show. Unlike a pin, it may
    /// be ignored, and is not saved.
    pub(crate) favourites: Vec<Option<StreamId>>,
    /// Whether a user declared the accesses, in a file or to a builder.
    pub(super) is_handwritten: bool,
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
            adjacent: Vec::new(),
            favourites: Vec::new(),
            is_handwritten: false,
            alignment,
            wait_cost,
        }
    }

    /// An empty graph for a user's declarations, whose reads planning checks.
    pub(crate) fn handwritten(alignment: u64, wait_cost: u64) -> Self {
        Self { is_handwritten: true, ..Self::new(alignment, wait_cost) }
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

    pub(crate) fn add_buffer(&mut self, label: impl Into<Label>, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId::new(self.buffer_names.add(&label.into().to_string()))
    }

    pub(crate) fn add_kernel(
        &mut self,
        label: impl Into<Label>,
        cost: u64,
        streams: StreamSet,
        accesses: impl IntoIterator<Item = Access>,
    ) {
        let first = self.accesses.len() as u32;
        self.accesses.extend(accesses);
        self.kernels.push(Kernel::new(cost, streams, first..self.accesses.len() as u32));
        self.kernel_names.add(&label.into().to_string());
    }

    pub(crate) fn pad_features(&mut self, padded: impl Fn(u64) -> u64) {
        for buffer in self
            .buffers
            .iter_mut()
            .filter(|buffer| buffer.kind() == BufferKind::Feature && buffer.bytes() > 0)
        {
            *buffer = Buffer::new(BufferKind::Feature, padded(buffer.bytes()));
        }
    }

    pub(crate) fn total_cost(&self) -> u64 {
        self.kernels.iter().map(|kernel| kernel.cost()).fold(0, u64::saturating_add)
    }

    /// Makes the kernel that was added last a fetch or a take.
    pub(crate) fn set_last_role(&mut self, role: KernelRole) {
        if let Some(last) = self.kernels.last_mut() {
            *last = last.with_role(role);
        }
    }

    /// The graph with its fetches hoisted, and what each of its kernels is.
    pub(crate) fn adjusted(&self, may_prefetch: bool) -> Result<(Self, Vec<Origin>)> {
        let adjuster = Adjuster::new(self.core()?).map_err(|error| invalid!("{}", error.named(self)))?;
        let adjuster = if may_prefetch { adjuster } else { adjuster.without_prefetch() };
        let [buffers, kernels, accesses] = adjuster.slots_needed();
        let mut new = Self {
            buffer_names: self.buffer_names.clone(),
            kernel_names: NameTable::default(),
            buffers: vec![Buffer::EMPTY; buffers],
            kernels: vec![Kernel::EMPTY; kernels],
            accesses: vec![Access::EMPTY; accesses],
            adjacent: self.adjacent.clone(),
            favourites: Vec::new(),
            ..*self
        };
        let builder = GraphBuilder::new(&mut new.buffers, &mut new.kernels, &mut new.accesses);
        adjuster.adjust(builder).map_err(|error| invalid!("{error}"))?;
        let buffer_name = |buffer: BufferId| &self.buffer_names.names[buffer.index()];
        adjuster
            .staged()
            .iter()
            .for_each(|&buffer| _ = new.buffer_names.add(&format!("{} staging", buffer_name(buffer))));
        for origin in adjuster.origins() {
            match origin {
                Origin::Kernel(kernel) => new.kernel_names.add(&self.kernel_names.names[kernel.index()]),
                Origin::Take(buffer) => new.kernel_names.add(&format!("take {}", buffer_name(buffer))),
                _ => unreachable!("the adjuster adds no other kernel"),
            };
        }
        Ok((new, adjuster.origins().collect()))
    }

    /// The kernels, pinned to their favourites if those are just so many `streams`.
    pub(super) fn favoured_kernels(&self, streams: usize) -> Option<Vec<Kernel>> {
        self.favourites
            .iter()
            .flatten()
            .map(|stream| stream.index() + 1)
            .max()
            .filter(|&most| most == streams && most > 1)?;
        let mut kernels = self.kernels.clone();
        for (kernel, favourite) in kernels.iter_mut().zip(&self.favourites) {
            *kernel = favourite.map_or(*kernel, |stream| kernel.with_streams(StreamSet::NONE.with(stream)));
        }
        Some(kernels)
    }

    pub(crate) fn core(&self) -> Result<Graph<'_>> {
        self.core_with(&self.kernels)
    }

    pub(super) fn core_with<'a>(&'a self, kernels: &'a [Kernel]) -> Result<Graph<'a>> {
        let graph = Graph::new(&self.buffers, kernels, &self.accesses);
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
