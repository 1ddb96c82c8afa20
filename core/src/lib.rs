//! Plans a graph of kernels onto streams, events and one arena, proves the plan free of races and
//! deadlocks, and replays it. There is no heap and no `unsafe`: large tables live in storage that the
//! caller lends, and a function reports the size of each.
//!
//! A kernel is only a cost and the bytes that it reads and writes. The order of the kernels is the
//! meaning of the [`Graph`], and every plan is equivalent to running them in that order.
//!
//! ```
//! use anabranch_core::*;
//! use core::task::Poll;
//!
//! let mut slots = ([Buffer::EMPTY; 3], [Kernel::EMPTY; 3], [Access::EMPTY; 6]);
//! let mut builder = GraphBuilder::new(&mut slots.0, &mut slots.1, &mut slots.2);
//! let x = builder.buffer(Buffer::new(BufferKind::Input, 128))?;
//! let t = builder.buffer(Buffer::new(BufferKind::Feature, 128))?;
//! let y = builder.buffer(Buffer::new(BufferKind::Output, 64))?;
//! let (low, high, all) = (Region::new(0, 64), Region::new(64, 64), Region::new(0, 128));
//! builder.kernel(10, StreamSet::ALL, &[Access::read(x, all), Access::write(t, low)])?;
//! builder.kernel(10, StreamSet::ALL, &[Access::read(x, all), Access::write(t, high)])?;
//! builder.kernel(1, StreamSet::ALL, &[Access::read(t, all), Access::write(y, low)])?;
//! let graph = builder.finish()?;
//!
//! let (mut storage, mut scratch) = ([0; 256], [0; 2048]);
//! let planned = Planner::new(graph, 2)?.plan(&mut storage, &mut scratch)?;
//! let verified = Verifier::new(graph, planned.plan()).verify(&mut scratch)?;
//! assert_eq!((planned.makespan(), planned.plan().waits()), (11, 1));
//!
//! struct Count(u32);
//! impl Driver for Count {
//!     type Error = core::convert::Infallible;
//!     fn launch(&mut self, _: StreamId, _: KernelId) -> Result<(), Self::Error> {
//!         self.0 += 1;
//!         Ok(())
//!     }
//! }
//! let (mut flags, mut driver) = ([const { Flag::new() }; 1], Count(0));
//! let mut executor = Executor::new(verified, &mut flags)?;
//! assert_eq!((executor.poll(&mut driver), driver.0), (Poll::Ready(Ok(())), 3));
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```
//!
//! A graph with a [fetch](GraphBuilder::fetch) becomes a loop: pass it through the [`Adjuster`], plan it, and give
//! the executor the [number of steps](Executor::set_steps). A [`Pipeliner`] plans a loop whose steps overlap.
//!
//! A [`Tuner`] makes better plans than the planner, also within a memory limit, and a [`QuickPlanner`] makes them sooner.
//! A [`Packer`] packs buffers that have no graph. With a [`MemoryMap`], the buffers lie in several memory regions.
//!
//! A plan can also be made beforehand and kept in flash, as a [`PlanFile`]. Loading, verifying and running it cannot
//! panic.
//!
//! Beside the planner are the services of a runtime: [`Counters`], a [`HandleTable`], a [`StreamTable`],
//! [`TensorArray`], [`TensorQueue`] and [`DeviceInfo`]. Each has a `const` constructor, and a [`SpinLock`]
//! makes it a `static`. The [`sim`] module is a device to test on.
//!
//! Items that this reference does not show are for the other Anabranch crates, and may change.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

// Each `inline(never)` in this crate saves flash or stack on a microcontroller, as `.ci/firmware` measures them.

mod adjust;
mod arena;
mod containers;
mod divide;
mod graph;
mod ids;
mod lend;
mod list;
mod max_tree;
mod memory_map;
mod pack;
mod plan;
mod planner;
mod resources;
mod run;
mod schedule;
pub mod sim;
mod sort;
mod storage;
mod verify;

pub use adjust::{AdjustError, Adjuster, Origin, TracePoints};
pub use containers::{ArrayError, ArraySlot, QueueError, TensorArray, TensorQueue};
pub use graph::{Access, Buffer, BufferKind, Graph, GraphBuilder, GraphError, Kernel, KernelRole, Region};
pub use ids::{BufferId, EventId, KernelId, MemoryId, Names, StreamId, StreamSet};
pub use lend::Lend;
pub use list::{Fixed, List, Storage};
pub use memory_map::{MemoryMap, MemoryMapBuilder, MemoryMapError, Partition, Preference};
pub use pack::{Interval, PackError, Packer, Packing};
pub use plan::{
    Action, Command, ExtendedPlanFile, MalformedPlan, Plan, PlanFile, PlanFileError, PlanWriter, TracePoint,
    Unrolled, Unroller,
};
pub use planner::{
    PipelineError, Pipelined, Pipeliner, PlanError, Planned, Planner, QuickPlanner, TuneError, Tuner,
};
#[cfg(any(target_has_atomic = "8", feature = "portable-atomic"))]
pub use resources::{Busy, SpinLock};
pub use resources::{
    Capability, Counter, Counters, DeviceInfo, Handle, HandleTable, InfoCache, StaleHandle, StreamRole,
    StreamSelection, StreamTable, TableFull, TableSlot,
};
pub use run::{
    Arena, Arenas, ArenasError, CompiledCursor, Controls, Cursor, Driver, Executor, Flag, PipelinedExecutor,
    Step,
};
pub use storage::CapacityError;
pub use verify::{Fault, Mapped, PlacementFault, Verified, Verifier, VerifyError};
