//! Turns eager work into calls on one of a driver's streams, and holds what it uses until the device is done with it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::external::launch_in_context;
use super::transfer::{LARGEST_BLOCK, Transfers};
use super::{Event, Pinned, Rows, Stream};
use crate::device::tensor::Claims;
use crate::device::work::{Kernel, NativeLaunch, Work, WorkKind};
use crate::device::{DeviceTensor, StreamFlags, host};
use crate::error::{Error, Result, catching_panics};
use crate::signal::poll_until;
use crate::sync::{Mutex, lock, thread};
use crate::tensor::{AlignedBytes, View, ViewMut};

pub(super) struct EagerStream {
    pub stream: Stream,
    transfers: Arc<Transfers>,
    /// Whether a host that waits keeps its core.
    spins: bool,
    in_flight: Mutex<VecDeque<(Event, Held)>>,
}

/// What must stay alive until the device has done a piece of work.
struct Held {
    claims: Claims,
    block: Option<Pinned>,
    kernel: Option<NativeLaunch>,
}

fn driver_calls(is_instant: bool, calls: impl FnOnce(Option<&Error>) -> Result<()> + Send + 'static) -> Work {
    Work::bare(WorkKind::Driver { is_instant, calls: Box::new(calls) })
}

impl EagerStream {
    pub fn new(transfers: &Arc<Transfers>, priority: i32, flags: StreamFlags) -> Result<Self> {
        let stream = Stream::with(&transfers.runtime, priority, flags)?;
        let spins = flags.contains(StreamFlags::FAST_SYNC);
        Ok(Self { stream, transfers: Arc::clone(transfers), spins, in_flight: Mutex::default() })
    }

    /// The same work, as calls of the driver.
    pub fn translate(self: Arc<Self>, work: Work) -> Work {
        let is_instant = match &work.kind {
            WorkKind::Upload(source) => source.bytes().len() <= LARGEST_BLOCK,
            WorkKind::Native { is_instant, .. } => *is_instant,
            kind => matches!(kind, WorkKind::Concat(_)),
        };
        driver_calls(is_instant, move |failure| match work.kind {
            WorkKind::Callback(callback) => {
                let finished = self.stream.await_callback().and(self.finish());
                callback(failure.cloned().map_or(finished.clone(), Err));
                finished
            }
            _ if failure.is_some() => Ok(()),
            WorkKind::Native { .. } => self.issue(work),
            _ if is_instant => self.issue(work),
            WorkKind::Pause(duration) => self.finish().map(|()| thread::sleep(duration)),
            WorkKind::Kernel(kernel) => self.finish().and_then(|()| run_on_copies(kernel, &work.claims)),
            _ => self.finish().and_then(|()| host::perform(work)),
        })
    }

    pub fn record(self: Arc<Self>, events: [Arc<Event>; 2]) -> Work {
        driver_calls(true, move |_| {
            // If the driver fails to record, waiters rely on the thread's own record, which must follow the work.
            events.iter().try_for_each(|event| self.stream.record(event)).inspect_err(|_| _ = self.finish())
        })
    }

    pub fn wait(self: Arc<Self>, event: Arc<Event>) -> Work {
        driver_calls(true, move |_| self.stream.wait(&event).inspect_err(|_| _ = event.wait(None)))
    }

    /// Waits for what has been issued, and returns whether that was done in time.
    pub fn wait_until(&self, deadline: Option<Instant>) -> Result<bool> {
        let is_done = match deadline {
            None if self.spins => self.stream.sync_then(Ok(true)),
            _ => poll_until(deadline, || self.stream.is_done()),
        };
        self.retire();
        is_done
    }

    pub fn finish(&self) -> Result<()> {
        self.wait_until(None).map(drop)
    }

    /// Lets go of what finished work holds. After the device is lost, that is all of it.
    pub fn retire(&self) {
        let mut finished = Vec::new();
        let mut in_flight = lock(&self.in_flight);
        while let Some((_, mut held)) = in_flight.pop_front_if(|(end, _)| !matches!(end.is_done(), Ok(false)))
        {
            // The claims end under the lock, so that nobody finds the list empty and a tensor still claimed.
            finished.push((held.claims.end(), held));
        }
        drop(in_flight);
        let blocks = finished.into_iter().filter_map(|(_tensors, held)| held.block);
        blocks.for_each(|block| self.transfers.give_back(block));
    }

    fn issue(&self, Work { claims, kind }: Work) -> Result<()> {
        let end = Event::new(&self.transfers.runtime)?;
        let mut held = Held { claims, block: None, kernel: None };
        // SAFETY: `held` is kept until `end` has passed or the stream is idle, even after a panic.
        let issued = catching_panics(|| unsafe { self.queue_calls(kind, &mut held) });
        let mut in_flight = lock(&self.in_flight);
        match issued.and_then(|()| self.stream.record(&end)) {
            Ok(()) => in_flight.push_back((end, held)),
            failed => return self.stream.sync_then(failed),
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `held`, with whatever this adds to it, is kept until the work is over.
    unsafe fn queue_calls(&self, kind: WorkKind, held: &mut Held) -> Result<()> {
        match kind {
            WorkKind::Upload(source) => {
                let block = held.block.insert(self.transfers.block_of(source.bytes())?);
                let target = &held.claims.writes()[0];
                let rows = Rows::flat(target.ty().bytes());
                // SAFETY: the rows are the target's, and the caller keeps it and the block.
                unsafe { self.stream.upload(block, 0, target.address_to_overwrite(), rows) }
            }
            WorkKind::Concat(is_copied) => {
                let target = &held.claims.writes()[0];
                let mut sources = held.claims.reads().iter();
                let bytes = target.ty().bytes() / is_copied.len().max(1);
                let parts = (target.address_to_overwrite()..).step_by(bytes.max(1));
                parts.zip(is_copied).try_for_each(|(part, is_copied)| {
                    match is_copied.then(|| sources.next()).flatten() {
                        Some(source) => {
                            assert_eq!(source.ty().bytes(), bytes);
                            // SAFETY: the part is within the target, and the caller keeps both tensors.
                            unsafe { self.stream.copy(source.address_to_use()?, part, bytes) }
                        }
                        // SAFETY: the part is within the target, which the caller keeps.
                        None => unsafe { self.stream.fill(part, 0, bytes) },
                    }
                })
            }
            WorkKind::Native { launch, .. } => {
                let addresses = held.claims.uses().map(|(tensor, _)| tensor.address_to_use());
                let addresses = addresses.collect::<Result<Vec<_>>>()?;
                let launch = held.kernel.insert(launch);
                // SAFETY: these are the tensors that it was launched with, and the caller keeps them and it.
                unsafe { launch_in_context(&*self.transfers.runtime, launch, self.stream.raw, &addresses) }
            }
            _ => unreachable!("no other work is left to the device"),
        }
    }
}

impl Drop for EagerStream {
    fn drop(&mut self) {
        _ = self.finish();
    }
}

/// Runs a kernel in Rust on copies of its tensors, while the stream is idle.
fn run_on_copies(kernel: Kernel, claims: &Claims) -> Result<()> {
    let copy = |tensor: &DeviceTensor| {
        let mut bytes = AlignedBytes::zeroed(tensor.ty().bytes())?;
        tensor.read_into(bytes.bytes_mut()).map(|()| (tensor.ty().dtype(), bytes))
    };
    let read = claims.reads().iter().map(copy).collect::<Result<Vec<_>>>()?;
    let mut written = claims.writes().iter().map(copy).collect::<Result<Vec<_>>>()?;
    kernel(
        read.iter().map(|(dtype, bytes)| View::from_slice(*dtype, bytes.bytes())).collect(),
        written.iter_mut().map(|(dtype, bytes)| ViewMut::from_slice(*dtype, bytes.bytes_mut())).collect(),
    )?;
    claims.writes().iter().zip(&written).try_for_each(|(tensor, (_, bytes))| tensor.fill(bytes.bytes()))
}
