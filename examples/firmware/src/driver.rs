//! Binds the plan's kernels to functions, and its streams to the board's engines.

use core::task::Poll;

use anabranch_core::{Arena, BufferId, Driver, KernelId, QueueError, StreamId};

use crate::board::ENGINES;
use crate::signal::{self, Block, History, Totals};
use crate::{ids, sampler};

#[derive(defmt::Format)]
pub enum DriverError {
    UnknownKernel(KernelId),
    /// The plan's buffers are not those that the kernels expect.
    Buffers,
}

pub struct Pipeline<'a> {
    arena: Arena<'a>,
    history: History,
    pub totals: Totals,
    running: [Option<KernelId>; ids::STREAMS],
    has_ended: bool,
}

impl<'a> Pipeline<'a> {
    pub fn new(arena: Arena<'a>) -> Self {
        let (history, totals, running) = Default::default();
        Self { arena, history, totals, running, has_ended: false }
    }

    /// Does what the engine would have done. Its results appear only as it finishes, so a missing wait would show.
    fn finish(&mut self, kernel: KernelId) -> Poll<Result<(), DriverError>> {
        match kernel {
            ids::KERNEL_SAMPLE => match sampler::next_block() {
                Ok(block) => *blocks(&mut self.arena, [ids::BUFFER_SAMPLES_STAGING])?[0] = block,
                Err(QueueError::Empty) => return Poll::Pending,
                Err(_) => self.has_ended = true,
            },
            ids::KERNEL_TAKE_SAMPLES => {
                let [staged, samples] =
                    blocks(&mut self.arena, [ids::BUFFER_SAMPLES_STAGING, ids::BUFFER_SAMPLES])?;
                *samples = *staged;
            }
            ids::KERNEL_FILTER => {
                let [samples, smooth] = blocks(&mut self.arena, [ids::BUFFER_SAMPLES, ids::BUFFER_SMOOTH])?;
                signal::filter(samples, &mut self.history, smooth);
            }
            ids::KERNEL_REDUCE => {
                signal::reduce(blocks(&mut self.arena, [ids::BUFFER_SMOOTH])?[0], &mut self.totals)
            }
            _ => return Poll::Ready(Err(DriverError::UnknownKernel(kernel))),
        }
        Poll::Ready(Ok(()))
    }
}

fn blocks<'a, const N: usize>(
    arena: &'a mut Arena<'_>,
    ids: [BufferId; N],
) -> Result<[&'a mut Block; N], DriverError> {
    let buffers =
        arena.buffers(ids).filter(|buffers| buffers.iter().all(|bytes| bytes.len() == size_of::<Block>()));
    Ok(buffers.ok_or(DriverError::Buffers)?.map(bytemuck::from_bytes_mut))
}

impl Driver for Pipeline<'_> {
    type Error = DriverError;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), DriverError> {
        self.running[stream.index()] = Some(kernel);
        ENGINES[stream.index()].start(if kernel == ids::KERNEL_FILTER { 8_000 } else { 2_000 });
        Ok(())
    }

    fn poll(&mut self, stream: StreamId) -> Poll<Result<(), DriverError>> {
        if let Some(kernel) = self.running[stream.index()] {
            if !ENGINES[stream.index()].is_done() || self.finish(kernel)?.is_pending() {
                return Poll::Pending;
            }
            self.running[stream.index()] = None;
        }
        Poll::Ready(Ok(()))
    }

    fn has_ended(&mut self, _: StreamId) -> Result<bool, DriverError> {
        Ok(self.has_ended)
    }
}
