//! A program as buffers and kernels.

use std::sync::Arc;

use anabranch_core::{Access, Buffer, BufferId, BufferKind, KernelRole, Region, StreamId, StreamSet};

use super::Closure;
use crate::error::{Result, ensure, invalid};
use crate::ir::Constant;
use crate::plan::{KernelGraph, Label};
use crate::tensor::{Tensor, TensorType};

/// The order of the kernels is the program's meaning. `K` is the target's own kind of kernel.
pub(crate) struct LoweredProgram<K> {
    pub buffers: Vec<LoweredBuffer>,
    pub kernels: Vec<LoweredKernel<K>>,
    pub closures: Vec<Closure>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub state: Vec<Port>,
    /// The outputs that are aliases of state, each with the buffer that it ends up in.
    pub updates: Vec<Port>,
    /// Groups of features that lie one after another.
    pub adjacent: Vec<Vec<BufferId>>,
    /// Of the buffers in the arena.
    pub alignment: u64,
    /// What a wait for another stream costs, in nanoseconds.
    pub wait_cost: u64,
    /// Whether a user declared the accesses, so that planning must check the reads.
    pub is_handwritten: bool,
}

pub(crate) struct LoweredBuffer {
    pub label: Label,
    pub bytes: u64,
    pub source: BufferSource,
    /// Whether the kernels that write it can work in place: given an empty first read, they take it from their write.
    pub allows_in_place: bool,
}

/// Where a buffer's bytes come from.
#[derive(Clone, PartialEq)]
pub(crate) enum BufferSource {
    Arena,
    Input,
    Output,
    State,
    Constant(Constant),
}

pub(crate) struct LoweredKernel<K> {
    pub op: KernelOp<K>,
    /// Its stem is the name of the node that the kernel came from.
    pub label: Label,
    pub accesses: Vec<Access>,
    /// A rough estimate in nanoseconds.
    pub cost: u64,
    pub role: KernelRole,
    /// The streams that it may run on.
    pub streams: StreamSet,
    /// A stream that is better for reasons that the costs do not show. Unlike `streams`, it may be ignored.
    pub favourite: Option<StreamId>,
    /// Whether it talks to other ranks.
    pub is_collective: bool,
    /// Whether its node is the last of a training step's backward pass.
    pub ends_backward: bool,
}

/// What a kernel does with its accesses.
#[derive(Clone, Debug)]
pub(crate) enum KernelOp<K> {
    Target(K),
    /// Copies its one read to its one write.
    Copy,
    /// Calls this entry of the table of closures.
    Closure(usize),
    /// Does `op` with its other accesses if its first, which reads one bool, finds `runs_if`. Otherwise it touches nothing.
    Guarded {
        runs_if: bool,
        op: Box<Self>,
    },
}

/// An input, an output or a piece of state.
#[derive(Clone)]
pub(crate) struct Port {
    pub name: Arc<str>,
    pub ty: TensorType,
    pub buffer: BufferId,
    /// For an input that a shape depends on, the only values that it may have.
    pub pinned: Option<Tensor>,
}

impl Port {
    pub fn new(name: impl Into<Arc<str>>, ty: &TensorType, buffer: BufferId) -> Self {
        Self { name: name.into(), ty: ty.clone(), buffer, pinned: None }
    }

    pub fn region(&self) -> Region {
        Region::new(0, self.ty.bytes() as u64)
    }
}

/// The time to copy so many bytes, in nanoseconds.
pub(crate) fn copy_cost(bytes: usize) -> u64 {
    const BYTES_PER_NANOSECOND: u64 = 16;
    1 + bytes as u64 / BYTES_PER_NANOSECOND
}

impl<K> LoweredKernel<K> {
    /// An ordinary kernel, which any stream may run.
    pub fn new(op: KernelOp<K>, label: Label, cost: u64, accesses: Vec<Access>) -> Self {
        Self {
            op,
            label,
            accesses,
            cost,
            role: KernelRole::Step,
            streams: StreamSet::ALL,
            favourite: None,
            is_collective: false,
            ends_backward: false,
        }
    }

    pub fn node(&self) -> &str {
        &self.label.stem
    }
}

impl<K> LoweredProgram<K> {
    pub fn new(alignment: u64, wait_cost: u64) -> Self {
        Self {
            buffers: Vec::new(),
            kernels: Vec::new(),
            closures: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            state: Vec::new(),
            updates: Vec::new(),
            adjacent: Vec::new(),
            alignment,
            wait_cost,
            is_handwritten: false,
        }
    }

    pub fn add_buffer(&mut self, label: Label, bytes: u64, source: BufferSource) -> BufferId {
        self.buffers.push(LoweredBuffer { label, bytes, source, allows_in_place: false });
        BufferId::new(self.buffers.len() as u32 - 1)
    }

    /// Puts `closure` in the table, and returns the operation that calls it.
    pub fn add_closure(&mut self, closure: Closure) -> KernelOp<K> {
        self.closures.push(closure);
        KernelOp::Closure(self.closures.len() - 1)
    }

    pub fn source(&self, buffer: BufferId) -> &BufferSource {
        &self.buffers[buffer.index()].source
    }

    /// Takes an input away from the caller, so that its bytes come from `source`.
    pub fn take_input(&mut self, name: &str, source: BufferSource) -> Result<Port> {
        let input = self.inputs.remove(position(&self.inputs, "input", name)?);
        ensure!(
            input.pinned.is_none(),
            "a shape depends on the values of {name:?}, so they cannot change from step to step"
        );
        self.buffers[input.buffer.index()].source = source;
        Ok(input)
    }

    /// Where the output called `name` is once every kernel has run.
    pub fn output(&self, name: &str) -> Result<&Port> {
        match self.updates.iter().find(|update| *update.name == *name) {
            Some(update) => Ok(update),
            None => Ok(&self.outputs[position(&self.outputs, "output", name)?]),
        }
    }

    /// What the planner sees of it.
    pub fn graph(&self) -> KernelGraph {
        let new = if self.is_handwritten { KernelGraph::handwritten } else { KernelGraph::new };
        let mut graph = new(self.alignment, self.wait_cost);
        let accesses = self.kernels.iter().map(|kernel| kernel.accesses.len()).sum();
        graph.reserve(self.buffers.len(), self.kernels.len(), accesses);
        for buffer in &self.buffers {
            let kind = match buffer.source {
                BufferSource::Arena => BufferKind::Feature,
                BufferSource::Input => BufferKind::Input,
                BufferSource::Output => BufferKind::Output,
                BufferSource::State => BufferKind::Parameter,
                BufferSource::Constant(_) => BufferKind::Constant,
            };
            graph.add_buffer(buffer.label.clone(), Buffer::new(kind, buffer.bytes));
        }
        for kernel in &self.kernels {
            graph.add_kernel(
                kernel.label.clone(),
                kernel.cost,
                kernel.streams,
                kernel.accesses.iter().copied(),
            );
            graph.set_last_role(kernel.role);
            graph.favourites.push(kernel.favourite);
        }
        graph.adjacent.clone_from(&self.adjacent);
        graph
    }
}

/// The position of the input or output called `name`.
pub(super) fn position(ports: &[Port], what: &str, name: &str) -> Result<usize> {
    ports.iter().position(|port| *port.name == *name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| &port.name).collect();
        invalid!("there is no {what} {name:?} to use; there are {names:?}")
    })
}
