//! A kernel graph that owns its tables.

use std::fmt::Display;

use anabranch_core::{
    Access, Adjuster, Buffer, BufferId, BufferKind, Graph, GraphBuilder, Kernel, KernelId, KernelRole,
    MemoryId, Names, Origin, Preference, StreamId, StreamSet,
};

use super::Label;
use super::names::NameTable;
use super::regions::Regions;
use crate::error::{Result, ensure, invalid};

/// Named kernels and the buffers that they use: what a device makes of a model, or one's own work.
#[derive(Clone, Debug)]
pub struct KernelGraph {
    buffer_names: NameTable,
    kernel_names: NameTable,
    buffers: Vec<Buffer>,
    kernels: Vec<Kernel>,
    accesses: Vec<Access>,
    /// Groups of features that lie one after another.
    pub(crate) adjacent: Vec<Vec<BufferId>>,
    /// For each kernel, or for none, a stream that is better for reasons that the costs do not show. Unlike a pin, it may
    /// be ignored, and is not saved.
    pub(crate) favourites: Vec<Option<StreamId>>,
    pub(super) regions: Regions,
    pub(super) steps_in_flight: Option<u32>,
    /// Whether its names are only numbers, as they are for a `.plan` file that has none.
    pub(super) is_nameless: bool,
    /// Whether a user declared the accesses, in a file or to a builder.
    pub(super) is_handwritten: bool,
    alignment: u64,
    wait_cost: u64,
}

impl KernelGraph {
    pub(crate) fn new(alignment: u64, wait_cost: u64) -> Self {
        Self {
            buffer_names: NameTable::default(),
            kernel_names: NameTable::default(),
            buffers: Vec::new(),
            kernels: Vec::new(),
            accesses: Vec::new(),
            adjacent: Vec::new(),
            favourites: Vec::new(),
            regions: Regions::default(),
            steps_in_flight: None,
            is_nameless: false,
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
        self.kernel_names().get(kernel.index()).map(String::as_str)
    }

    /// The name of `buffer`, if the graph has it.
    pub fn buffer_name(&self, buffer: BufferId) -> Option<&str> {
        self.buffer_names().get(buffer.index()).map(String::as_str)
    }

    pub(super) fn kernel_names(&self) -> &[String] {
        self.kernel_names.names()
    }

    pub(super) fn buffer_names(&self) -> &[String] {
        self.buffer_names.names()
    }

    pub(super) fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// Lets up to `steps` steps of the graph's loop overlap, from 1 to 64.
    pub fn with_steps_in_flight(self, steps: u32) -> Result<Self> {
        let limit = anabranch_core::Plan::IN_FLIGHT_LIMIT;
        ensure!((1..=limit).contains(&steps), "from 1 to {limit} steps can be in flight, not {steps}");
        Ok(Self { steps_in_flight: Some(steps), ..self })
    }

    /// The most steps that may overlap, if that was set.
    pub fn steps_in_flight(&self) -> Option<u32> {
        self.steps_in_flight
    }

    /// The fewest streams that honour every kernel's pins.
    pub fn streams_needed(&self) -> usize {
        self.kernels
            .iter()
            .filter_map(|kernel| kernel.streams().iter().next())
            .max()
            .map_or(1, |stream| stream.index() + 1)
    }

    /// Makes room for just so many more entries.
    pub(crate) fn reserve(&mut self, buffers: usize, kernels: usize, accesses: usize) {
        self.buffers.reserve_exact(buffers);
        self.buffer_names.reserve(buffers);
        self.kernels.reserve_exact(kernels);
        self.kernel_names.reserve(kernels);
        self.favourites.reserve_exact(kernels);
        self.accesses.reserve_exact(accesses);
    }

    pub(crate) fn add_buffer(&mut self, label: impl Into<Label>, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        self.buffer_names.push(label.into());
        if !self.regions.is_empty() {
            self.regions.preferences.push(Preference::ANY);
        }
        BufferId::new(self.buffers.len() as u32 - 1)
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
        self.kernel_names.push(label.into());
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

    /// The graph with its takes as ordinary kernels that cost nothing, which is as fast as it was before it was staged.
    pub(super) fn with_free_takes(mut self) -> Self {
        for take in self.kernels.iter_mut().filter(|kernel| kernel.role() == KernelRole::Take) {
            *take = take.with_role(KernelRole::Step).with_cost(0);
        }
        self
    }

    /// The graph with its fetches hoisted, and what each of its kernels is.
    pub(crate) fn adjusted(&self, may_prefetch: bool) -> Result<(Self, Vec<Origin>)> {
        let graph = self.core()?;
        let adjuster = Adjuster::new(graph).map_err(|error| invalid!("{}", error.named(self)))?;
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
            regions: self.regions.clone(),
            ..*self
        };
        let builder = GraphBuilder::new(&mut new.buffers, &mut new.kernels, &mut new.accesses);
        adjuster.adjust(builder).map_err(|error| invalid!("{error}"))?;
        let buffer_name = |buffer: BufferId| &self.buffer_names()[buffer.index()];
        for &buffer in adjuster.staged() {
            new.buffer_names.push(Label::new(buffer_name(buffer).as_str(), " staging"));
            new.regions.preferences.extend(self.regions.preferences.get(buffer.index()));
        }
        // Hoisting a fetch changes the order, on which the number after a repeated name depends.
        let has_fetches = graph.needs_loop(1);
        for origin in adjuster.origins() {
            new.kernel_names.push(match origin {
                Origin::Kernel(kernel) if has_fetches => Label::from(&self.kernel_names()[kernel.index()]),
                Origin::Kernel(kernel) => self.kernel_names.labels()[kernel.index()].clone(),
                Origin::Take(buffer) => Label::from(&format!("take {}", buffer_name(buffer))),
                _ => unreachable!("the adjuster adds no other kernel"),
            });
        }
        Ok((new, adjuster.origins().collect()))
    }

    /// The core's view of the tables. Making it checks them all.
    pub(crate) fn core(&self) -> Result<Graph<'_>> {
        Graph::checked(&self.buffers, &self.kernels, &self.accesses, self.alignment, self.wait_cost)
            .map_err(|error| invalid!("{}", error.named(self)))
    }

    /// How a message refers to something: by its name, or else by its number.
    fn mention(&self, noun: &str, name: Option<&str>, id: impl Display) -> String {
        name.filter(|_| !self.is_nameless).map_or_else(|| id.to_string(), |name| format!("{noun} {name:?}"))
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.buffer_names.shrink_to_fit();
        self.kernel_names.shrink_to_fit();
        self.buffers.shrink_to_fit();
        self.kernels.shrink_to_fit();
        self.accesses.shrink_to_fit();
        self.favourites.shrink_to_fit();
        self.regions.preferences.shrink_to_fit();
    }

    /// The memory that it holds once it is shrunk to fit.
    pub(super) fn heap_bytes(&self) -> usize {
        let tables = size_of_val(&*self.buffers) + size_of_val(&*self.kernels) + size_of_val(&*self.accesses);
        let groups: usize =
            self.adjacent.iter().map(|group| size_of_val(group) + size_of_val(&**group)).sum();
        let names = self.buffer_names.heap_bytes() + self.kernel_names.heap_bytes();
        tables + groups + names + size_of_val(&*self.favourites) + self.regions.heap_bytes()
    }
}

impl Names for KernelGraph {
    fn kernel(&self, kernel: KernelId) -> impl Display {
        self.mention("kernel", self.kernel_name(kernel), kernel)
    }

    fn buffer(&self, buffer: BufferId) -> impl Display {
        self.mention("buffer", self.buffer_name(buffer), buffer)
    }

    fn memory(&self, memory: MemoryId) -> impl Display {
        self.mention("region", self.region_name(memory), memory)
    }
}
