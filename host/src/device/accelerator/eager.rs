//! Turns eager work into calls on one of a driver's streams, and holds what it uses until the device is done with it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::external::launch_in_context;
use super::transfer::{LARGEST_BLOCK, Transfers};
use super::{Event, Pinned, Rows, Stream};
use crate::device::StreamFlags;
use crate::device::tensor::Claim;
use crate::device::work::{Kernel, NativeLaunch, Work, WorkKind};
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

/// What work on the device needs.
#[derive(Default)]
struct Held {
    claims: Vec<Claim>,
    block: Option<Pinned>,
    kernel: Option<NativeLaunch>,
}

fn driver_calls(is_instant: bool, calls: impl FnOnce(Option<&Error>) -> Result<()> + Send + 'static) -> Work {
    Work::new(&[], &[], WorkKind::Driver { is_instant, calls: Box::new(calls) })
}

impl EagerStream {
    pub fn new(transfers: &Arc<Transfers>, priority: i32, flags: StreamFlags) -> Result<Self> {
        let (stream, spins) =
            (Stream::with(&transfers.runtime, priority, flags)?, flags.contains(StreamFlags::FAST_SYNC));
        Ok(Self { stream, transfers: Arc::clone(transfers), spins, in_flight: Mutex::default() })
    }

    /// The same work, as calls of the driver.
    pub fn translate(self: Arc<Self>, Work { reads, writes, body }: Work) -> Work {
        let is_instant = match &body {
            WorkKind::Upload(source) => source.bytes().len() <= LARGEST_BLOCK,
            WorkKind::Native { is_instant, .. } => *is_instant,
            body => matches!(body, WorkKind::Join(_)),
        };
        driver_calls(is_instant, move |failure| match body {
            WorkKind::Callback(callback) => {
                let finished = self.stream.await_callback().and(self.finish());
                callback(failure.cloned().map_or(finished.clone(), Err));
                finished
            }
            _ if failure.is_some() => Ok(()),
            body if is_instant || matches!(body, WorkKind::Native { .. }) => {
                self.issue(Work { reads, writes, body })
            }
            body => self.finish().and_then(|()| perform_on_host(Work { reads, writes, body })),
        })
    }

    pub fn record(self: Arc<Self>, events: [Arc<Event>; 2]) -> Work {
        driver_calls(true, move |_| {
            // With no record, those who wait are held by the thread until the stream is done.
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
        let (mut in_flight, mut spent) = (lock(&self.in_flight), Vec::new());
        while let Some((_, Held { claims, block, kernel })) =
            in_flight.pop_front_if(|(end, _)| !matches!(end.is_done(), Ok(false)))
        {
            // The claims end under the lock, so that nobody finds the list empty and a tensor still claimed.
            spent.push((
                claims.into_iter().map(|claim| claim.tensor().clone()).collect::<Vec<_>>(),
                block,
                kernel,
            ));
        }
        drop(in_flight);
        spent.into_iter().filter_map(|(_, block, _)| block).for_each(|block| self.transfers.give_back(block));
    }

    fn issue(&self, Work { reads, writes, body }: Work) -> Result<()> {
        let (end, mut held) = (Event::new(&self.transfers.runtime)?, Held::default());
        // SAFETY: the claims and `held` are kept until `end` has passed or the stream is idle, even after a panic.
        let issued = catching_panics(|| unsafe { self.queue_calls(body, &reads, &writes, &mut held) });
        held.claims = reads.into_iter().chain(writes).collect();
        let mut in_flight = lock(&self.in_flight);
        match issued.and_then(|()| self.stream.record(&end)) {
            Ok(()) => in_flight.push_back((end, held)),
            failed => return self.stream.sync_then(failed),
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The claims, and whatever this leaves in `held`, are kept until the work is over.
    unsafe fn queue_calls(
        &self,
        body: WorkKind,
        reads: &[Claim],
        writes: &[Claim],
        held: &mut Held,
    ) -> Result<()> {
        match body {
            WorkKind::Upload(source) => {
                let (block, target) =
                    (held.block.insert(self.transfers.block_of(source.bytes())?), writes[0].tensor());
                let rows = Rows::flat(target.ty().bytes());
                // SAFETY: the rows are the target's, and the caller keeps it and the block.
                unsafe { self.stream.upload(block, 0, target.address_to_overwrite(), rows) }
            }
            WorkKind::Join(is_copied) => {
                let (target, mut sources) = (writes[0].tensor(), reads.iter().map(Claim::tensor));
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
                let addresses = reads.iter().chain(writes).map(|claim| claim.tensor().address_to_use());
                let (addresses, launch) =
                    (addresses.collect::<Result<Vec<_>>>()?, held.kernel.insert(launch));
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

/// The stream is idle meanwhile.
fn perform_on_host(Work { reads, writes, body }: Work) -> Result<()> {
    match body {
        WorkKind::Upload(source) => writes[0].tensor().fill(source.bytes())?,
        WorkKind::Download(receive) => {
            receive(reads.iter().map(|claim| claim.tensor().copy_to_host()).collect::<Result<_>>()?)
        }
        WorkKind::Pause(duration) => thread::sleep(duration),
        WorkKind::Kernel(kernel) => run_on_copies(kernel, &reads, &writes)?,
        _ => unreachable!("no other work is left to the host"),
    }
    Ok(())
}

fn run_on_copies(kernel: Kernel, reads: &[Claim], writes: &[Claim]) -> Result<()> {
    let copy = |claim: &Claim| {
        let (tensor, mut bytes) = (claim.tensor(), AlignedBytes::zeroed(claim.tensor().ty().bytes())?);
        tensor.read_into(bytes.bytes_mut()).map(|()| (tensor.ty().dtype(), bytes))
    };
    let read = reads.iter().map(copy).collect::<Result<Vec<_>>>()?;
    let mut written = writes.iter().map(copy).collect::<Result<Vec<_>>>()?;
    kernel(
        read.iter().map(|(dtype, bytes)| View::from_slice(*dtype, bytes.bytes())).collect(),
        written.iter_mut().map(|(dtype, bytes)| ViewMut::from_slice(*dtype, bytes.bytes_mut())).collect(),
    )?;
    writes.iter().zip(&written).try_for_each(|(claim, (_, bytes))| claim.tensor().fill(bytes.bytes()))
}
