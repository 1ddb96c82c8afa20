//! Keeps a loop from losing batches. A fetch may run ahead of the steps, and a later fetch may find no data, so a launch
//! that stops early can have taken batches that no step has used.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use anabranch_core::{Access, KernelId, KernelRole, Names};

use super::launch::End;
use super::sink::FetchNotes;
use crate::allocate::zeroed;
use crate::compile::CompiledPlan;
use crate::device::containers::TensorQueue;
use crate::device::{Arena, PlanRunner};
use crate::error::{Error, Result, catching_panics};
use crate::lower::{BufferSource, Closure, HostFn, KernelOp, Operands};
use crate::plan::Plan;
use crate::sync::{Mutex, lock};

/// The bytes that each of a fetch's writes spans. There are none for a write to the state, which stays written.
type Batch = Vec<Vec<u8>>;

/// Where a fetch's unused batches go.
enum Unused {
    /// Back to the head of the sink's feed.
    Requeued(TensorQueue, Arc<FetchNotes>),
    /// From the arena, to stand in for the next call.
    Kept,
    /// The same, but from a copy that each call makes, since part of the batch is in the caller's outputs.
    Copied,
    /// There are none: the fetch is the last, and does not run ahead.
    Never,
}

/// One fetch, and what it has done in the latest launch. One thread at a time uses it, and an ordinary step takes no lock.
struct Fetch {
    kernel: KernelId,
    unused: Unused,
    /// Whether a failure only ends the data, so that the step beside it is left whole. Where a fetch writes the state,
    /// it must count as a step's failure.
    defers_failure: bool,
    batches: AtomicU32,
    /// Whether an earlier launch left `batch` unused.
    has_kept: AtomicBool,
    batch: Mutex<Batch>,
    failure: Mutex<Option<Error>>,
}

/// The fetches of one plan.
pub(super) struct Fetches {
    fetches: Vec<Arc<Fetch>>,
    /// The names of the pieces of state that they write.
    pub written_state: Vec<Arc<str>>,
}

impl Fetches {
    /// Makes each fetch among the `closures` count its batches. The sink's own pops from `feed`, and tells `notes` why
    /// it stops.
    pub fn watch(
        compiled: &CompiledPlan,
        closures: &mut [Closure],
        feed: Option<&TensorQueue>,
        notes: &Arc<FetchNotes>,
    ) -> Result<Self> {
        let graph = compiled.plan.verified().graph();
        let is_fetch = |kernel: &KernelId| graph.kernels()[kernel.index()].role() == KernelRole::Fetch;
        let kernels: Vec<_> = compiled.kernels().filter(is_fetch).collect();
        let writes = |kernel| graph.accesses(kernel).iter().filter(|access| access.is_write());
        let written: Vec<_> =
            kernels.iter().flat_map(|&kernel| writes(kernel)).map(|write| write.buffer()).collect();
        let state = compiled.state.iter().filter(|port| written.contains(&port.buffer));
        let written_state: Vec<_> = state.map(|port| port.name.clone()).collect();

        let mut fetches = Vec::new();
        for &kernel in &kernels {
            let &KernelOp::Closure(number) = compiled.op(kernel) else { continue };
            let is_in_arena =
                writes(kernel).all(|write| *compiled.source(write.buffer()) == BufferSource::Arena);
            let (code, unused) = match (&mut closures[number], feed) {
                (Closure::Blocking(code), Some(queue)) => {
                    (code, Unused::Requeued(queue.clone(), Arc::clone(notes)))
                }
                (Closure::Host(code), _) if is_in_arena => (code, Unused::Kept),
                (Closure::Host(code), _) if kernels.last() == Some(&kernel) => (code, Unused::Never),
                (Closure::Host(code), _) => (code, Unused::Copied),
                _ => continue,
            };
            let room = |write: &Access| match (&unused, compiled.source(write.buffer())) {
                (Unused::Copied, BufferSource::Arena | BufferSource::Output) => {
                    zeroed((write.region().end() - write.region().start()) as usize)
                }
                _ => Ok(Vec::new()),
            };
            let fetch = Arc::new(Fetch {
                kernel,
                batch: Mutex::new(writes(kernel).map(room).collect::<Result<_>>()?),
                defers_failure: written_state.is_empty() || matches!(unused, Unused::Requeued(..)),
                unused,
                batches: AtomicU32::new(0),
                has_kept: AtomicBool::new(false),
                failure: Mutex::new(None),
            });
            let (own, inner) = (Arc::clone(&fetch), Arc::clone(code));
            *code = Arc::new(move |operands| own.run(operands, &*inner));
            fetches.push(fetch);
        }
        Ok(Self { fetches, written_state })
    }

    /// Ends a launch: saves the batches that no step has used, and returns the failure of a fetch.
    pub fn finish(
        &self,
        plan: &Plan,
        loaded: &dyn PlanRunner,
        arena: &Arena,
        outcome: &Result<u32>,
    ) -> Result<()> {
        // The batch of a step that failed counts as used, or every later launch would fail on it.
        let used = match outcome {
            Ok(steps) => *steps,
            Err(error) => error.step().map_or(u32::MAX, |step| step + 1),
        };
        let mut finished = Ok(());
        for fetch in &self.fetches {
            let unused_steps = used..fetch.batches.swap(0, Relaxed);
            let read = |step| loaded.fetched(step).map_or_else(|| read_batch(plan, arena, fetch.kernel), Ok);
            let saved = match &fetch.unused {
                Unused::Requeued(queue, notes) => {
                    unused_steps.map(read).collect::<Result<Vec<_>>>().and_then(|batches| {
                        let met_break = outcome.is_err() && matches!(*lock(&notes.end), Some(End::EndOfData));
                        queue.put_back(&batches, met_break)
                    })
                }
                _ if unused_steps.is_empty() => Ok(()),
                Unused::Kept => read(used).map(|batch| {
                    *lock(&fetch.batch) = batch;
                    fetch.has_kept.store(true, Relaxed);
                }),
                Unused::Copied => {
                    fetch.has_kept.store(true, Relaxed);
                    Ok(())
                }
                Unused::Never => Ok(()),
            };
            if let Some(failure) = lock(&fetch.failure).take() {
                finished = Err(failure.about(plan.graph().kernel(fetch.kernel)).in_step(used));
            }
            finished = finished.and(saved);
        }
        finished
    }

    pub fn discard_kept(&self) {
        self.fetches.iter().for_each(|fetch| fetch.has_kept.store(false, Relaxed));
    }
}

impl Fetch {
    fn run(&self, operands: &mut Operands<'_>, code: &HostFn) -> Result<()> {
        if self.has_kept.load(Relaxed) {
            self.has_kept.store(false, Relaxed);
            operands.zip_writes(&mut lock(&self.batch), |row, kept| row.copy_from_slice(kept));
        } else if let Err(failure) = catching_panics(|| operands.call(code)) {
            if !self.defers_failure {
                return Err(failure);
            }
            *lock(&self.failure) = Some(failure);
            operands.end_data();
        } else if let Unused::Copied = self.unused {
            operands.zip_writes(&mut lock(&self.batch), |row, kept| kept.copy_from_slice(row));
        }
        if !operands.has_data_ended() {
            self.batches.store(self.batches.load(Relaxed) + 1, Relaxed);
        }
        Ok(())
    }
}

/// The latest batch of `fetch`, all of whose writes are features. No other buffer shares their bytes.
fn read_batch(plan: &Plan, arena: &Arena, fetch: KernelId) -> Result<Batch> {
    let read = |write: &Access| {
        let offset = plan.verified().plan().offsets()[write.buffer().index()];
        arena.read(offset + write.region().start()..offset + write.region().end())
    };
    plan.verified().graph().accesses(fetch).iter().filter(|access| access.is_write()).map(read).collect()
}
