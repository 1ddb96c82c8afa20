//! Keeps a loop from losing batches. A fetch may run ahead of the steps, and a later fetch may find no data, so a launch
//! that stops early can have taken batches that no step has used.

use std::collections::VecDeque;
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
    /// To stand in for the next calls.
    Kept,
    /// There are none: the fetch is the last, and does not run ahead.
    Never,
}

/// One fetch, and what it has done in the latest launch. One thread at a time uses it, and a step takes a lock only for a copy.
struct Fetch {
    kernel: KernelId,
    unused: Unused,
    /// Whether a failure only ends the data, so that the step beside it is left whole. Where a fetch writes the state,
    /// it must count as a step's failure.
    defers_failure: bool,
    batches: AtomicU32,
    /// The batches that earlier launches left unused, and whether there are any.
    kept: Mutex<VecDeque<Batch>>,
    has_kept: AtomicBool,
    /// Copies of the batches in flight, which the steps use in turn. There are none if an unused batch can be read from
    /// the arena. It cannot if a part lies in the caller's outputs, or if steps overlap, as its own may have begun.
    copies: Box<[Mutex<Batch>]>,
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

        let (plan, mut fetches) = (compiled.plan.verified().plan(), Vec::new());
        for &kernel in &kernels {
            let &KernelOp::Closure(number) = compiled.op(kernel) else { continue };
            let is_in_arena =
                writes(kernel).all(|write| *compiled.source(write.buffer()) == BufferSource::Arena);
            let (code, unused) = match (&mut closures[number], feed) {
                (Closure::Blocking(code), Some(queue)) => {
                    (code, Unused::Requeued(queue.clone(), Arc::clone(notes)))
                }
                (Closure::Host(code), _) if !is_in_arena && kernels.last() == Some(&kernel) => {
                    (code, Unused::Never)
                }
                (Closure::Host(code), _) => (code, Unused::Kept),
                _ => continue,
            };
            let copies = match unused {
                Unused::Never => 0,
                _ if plan.is_pipelined() => plan.steps_in_flight(),
                _ => u32::from(!is_in_arena),
            };
            let room = |write: &Access| match compiled.source(write.buffer()) {
                BufferSource::Arena | BufferSource::Output => {
                    zeroed((write.region().end() - write.region().start()) as usize)
                }
                _ => Ok(Vec::new()),
            };
            let copy = |_| writes(kernel).map(room).collect::<Result<_>>().map(Mutex::new);
            let fetch = Arc::new(Fetch {
                kernel,
                copies: (0..copies).map(copy).collect::<Result<_>>()?,
                defers_failure: written_state.is_empty() || matches!(unused, Unused::Requeued(..)),
                unused,
                batches: AtomicU32::new(0),
                kept: Mutex::default(),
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
            let read = |step| {
                let copied = fetch.copy(step).map(|copy| lock(copy).clone());
                copied
                    .or_else(|| loaded.fetched(step))
                    .map_or_else(|| read_batch(plan, arena, fetch.kernel), Ok)
            };
            let batches = || unused_steps.clone().map(read).collect::<Result<Vec<_>>>();
            let saved = match &fetch.unused {
                Unused::Requeued(queue, notes) => batches().and_then(|batches| {
                    let met_break = outcome.is_err() && matches!(*lock(&notes.end), Some(End::EndOfData));
                    queue.put_back(&batches, met_break)
                }),
                Unused::Kept if !unused_steps.is_empty() => batches().map(|batches| fetch.keep(batches)),
                Unused::Kept | Unused::Never => Ok(()),
            };
            if let Some(failure) = lock(&fetch.failure).take() {
                finished = Err(failure.about(plan.graph().kernel(fetch.kernel)).in_step(used));
            }
            finished = finished.and(saved);
        }
        finished
    }

    pub fn discard_kept(&self) {
        for fetch in &self.fetches {
            lock(&fetch.kept).clear();
            fetch.has_kept.store(false, Relaxed);
        }
    }
}

impl Fetch {
    fn copy(&self, step: u32) -> Option<&Mutex<Batch>> {
        self.copies.get((step as usize).checked_rem(self.copies.len())?)
    }

    /// Puts `batches` before those that are still kept.
    fn keep(&self, batches: Vec<Batch>) {
        let mut kept = lock(&self.kept);
        batches.into_iter().rev().for_each(|batch| kept.push_front(batch));
        self.has_kept.store(!kept.is_empty(), Relaxed);
    }

    fn take_kept(&self) -> Option<Batch> {
        let mut kept = self.has_kept.load(Relaxed).then(|| lock(&self.kept))?;
        self.has_kept.store(kept.len() > 1, Relaxed);
        kept.pop_front()
    }

    fn run(&self, operands: &mut Operands<'_>, code: &HostFn) -> Result<()> {
        let copy = self.copy(self.batches.load(Relaxed));
        if let Some(mut batch) = self.take_kept() {
            operands.zip_writes(&mut batch, |row, kept| row.copy_from_slice(kept));
            if let Some(copy) = copy {
                *lock(copy) = batch;
            }
        } else if let Err(failure) = catching_panics(|| operands.call(code)) {
            if !self.defers_failure {
                return Err(failure);
            }
            *lock(&self.failure) = Some(failure);
            operands.end_data();
        } else if let Some(copy) = copy.filter(|_| !operands.has_data_ended()) {
            operands.zip_writes(&mut lock(copy), |row, kept| kept.copy_from_slice(row));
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
