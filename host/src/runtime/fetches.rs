//! Keeps a loop from losing batches. A fetch runs ahead of the steps, so a launch that stops early may have taken
//! batches that no step has used.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use anabranch_core::{Access, BufferKind, Graph, KernelId, KernelRole, Names};

use super::launch::End;
use super::sink::Ending;
use crate::compile::CompiledPlan;
use crate::device::containers::TensorQueue;
use crate::device::{Arena, PlanRunner};
use crate::error::{Error, Result, catching_panics};
use crate::lower::{Closure, HostFn, KernelOp, Operands};
use crate::plan::Plan;
use crate::sync::{Mutex, lock};

/// The bytes that each of a fetch's writes spans.
type Batch = Vec<Vec<u8>>;

/// What one fetch has done in the latest launch. One thread at a time uses it, and an ordinary step takes no lock.
#[derive(Default)]
struct Log {
    batches: AtomicU32,
    has_kept: AtomicBool,
    /// A batch that an earlier launch left unused. It stands in for the next call.
    kept: Mutex<Batch>,
    failure: Mutex<Option<Error>>,
}

/// Where a fetch's unused batches go.
enum Unused {
    /// Back to the head of the sink's feed.
    Requeued(TensorQueue, Ending),
    Kept,
    /// Nowhere, as they are in outputs. Such a fetch never runs ahead, so only a later fetch can leave one unused.
    Dropped,
}

struct Fetch {
    kernel: KernelId,
    log: Arc<Log>,
    unused: Unused,
}

/// The fetches of one plan.
pub(super) struct Fetches(Vec<Fetch>);

impl Fetches {
    /// Makes each fetch among the `closures` keep a log. The sink's own pops from `feed`, and tells `ending` why it stops.
    pub fn watch(
        compiled: &CompiledPlan,
        closures: &mut [Closure],
        feed: Option<&TensorQueue>,
        ending: &Ending,
    ) -> Self {
        let graph = compiled.plan.verified().graph();
        let kernels: Vec<_> = compiled
            .kernels()
            .filter(|kernel| graph.kernels()[kernel.index()].role() == KernelRole::Fetch)
            .collect();
        let accesses = || kernels.iter().flat_map(|&kernel| graph.accesses(kernel));
        let writes_state =
            accesses().any(|access| access.is_write() && kind(graph, access) == BufferKind::Parameter);
        let writes_features = |kernel| {
            let mut writes = graph.accesses(kernel).iter().filter(|access| access.is_write());
            writes.all(|write| kind(graph, write) == BufferKind::Feature)
        };

        let mut fetches = Vec::new();
        for &kernel in &kernels {
            let &KernelOp::Closure(number) = compiled.op(kernel) else { continue };
            let (code, unused) = match (&mut closures[number], feed) {
                (Closure::Blocking(code), Some(queue)) => {
                    (code, Unused::Requeued(queue.clone(), Arc::clone(ending)))
                }
                _ if writes_state => continue,
                (Closure::Host(code), _) if writes_features(kernel) => (code, Unused::Kept),
                (Closure::Host(code), _) => (code, Unused::Dropped),
                _ => continue,
            };
            let log = Arc::<Log>::default();
            let (own, fetch) = (Arc::clone(&log), Arc::clone(code));
            *code = Arc::new(move |operands| {
                own.run(operands, &*fetch);
                Ok(())
            });
            fetches.push(Fetch { kernel, log, unused });
        }
        Self(fetches)
    }

    /// Ends a launch: saves the batches that no step has used, and returns the failure of a fetch.
    pub fn settle(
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
        let mut settled = Ok(());
        for Fetch { kernel, log, unused } in &self.0 {
            let mut batches = (used..log.batches.swap(0, Relaxed)).map(|step| match loaded.fetched(step) {
                Some(batch) => Ok(batch),
                None => read_batch(plan, arena, *kernel),
            });
            let saved = match unused {
                Unused::Requeued(queue, ending) => batches.collect::<Result<Vec<_>>>().and_then(|batches| {
                    let met_break = outcome.is_err() && matches!(*lock(ending), Some(End::EndOfData));
                    queue.put_back(&batches, met_break)
                }),
                Unused::Kept => batches.try_for_each(|batch| batch.map(|batch| log.keep(batch))),
                Unused::Dropped => Ok(()),
            };
            if let Some(failure) = lock(&log.failure).take() {
                settled = Err(failure.about(plan.graph().kernel(*kernel)).in_step(used));
            }
            settled = settled.and(saved);
        }
        settled
    }

    pub fn discard_kept(&self) {
        self.0.iter().for_each(|fetch| drop(fetch.log.take_kept()));
    }
}

impl Log {
    /// A fetch that fails ends the data, so that the step beside it is left whole.
    fn run(&self, operands: &mut Operands<'_>, fetch: &HostFn) {
        if self.has_kept.load(Relaxed) {
            operands.fill_writes(&self.take_kept());
        } else if let Err(failure) = catching_panics(|| fetch(operands)) {
            *lock(&self.failure) = Some(failure);
            operands.end_data();
        }
        if !operands.has_data_ended() {
            self.batches.store(self.batches.load(Relaxed) + 1, Relaxed);
        }
    }

    fn keep(&self, batch: Batch) {
        *lock(&self.kept) = batch;
        self.has_kept.store(true, Relaxed);
    }

    fn take_kept(&self) -> Batch {
        self.has_kept.store(false, Relaxed);
        std::mem::take(&mut *lock(&self.kept))
    }
}

fn kind(graph: Graph<'_>, access: &Access) -> BufferKind {
    graph.buffers()[access.buffer().index()].kind()
}

/// The latest batch of `fetch`, all of whose writes are features. No other buffer shares their bytes.
fn read_batch(plan: &Plan, arena: &Arena, fetch: KernelId) -> Result<Batch> {
    let read = |write: &Access| {
        let offset = plan.verified().plan().offsets()[write.buffer().index()];
        arena.read(offset + write.region().start()..offset + write.region().end())
    };
    plan.verified().graph().accesses(fetch).iter().filter(|access| access.is_write()).map(read).collect()
}
