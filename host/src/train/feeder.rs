//! The thread that draws batches and fills the loop's queue.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::team::Team;
use crate::containers::{Spare, TensorQueue};
use crate::error::{BoxedError, Context, Error, Result, catching_panics, failure, invalid};
use crate::executor::End;
use crate::tensor::{DType, Tensor, TensorType, Tensors};

/// How often the wait for the first batch looks at the flag to stop.
const SLICE: Duration = Duration::from_millis(20);

/// How long the thread is given to leave the iterator once training is over.
const GRACE: Duration = Duration::from_secs(1);

pub(super) type Source = Box<dyn Iterator<Item = Result<Tensors>> + Send>;

/// Any iterator as a [`Source`]. Unlike `map`, this keeps a quick `nth`.
pub(super) struct Erased<I>(pub I);

impl<I: Iterator<Item = Result<Tensors, E>>, E: Into<BoxedError>> Iterator for Erased<I> {
    type Item = Result<Tensors>;

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        self.0.nth(skipped).map(|batch| batch.map_err(|cause| Error::from_user(cause.into())))
    }
}

/// A batch's tensors, in the order of the step's inputs.
pub(super) type Batch = Vec<Tensor>;

pub(super) struct Feeder {
    /// The first batch, to compile for; then each that is not of its shapes, for which the queue has a break.
    aside: Receiver<Result<Batch>>,
    start: Option<Sender<Spare>>,
    queue: Option<TensorQueue>,
    thread: Option<JoinHandle<()>>,
    /// Whether the thread is known to be stuck in the iterator.
    pub is_stalled: bool,
}

struct Drawer {
    source: Source,
    inputs: Vec<(String, DType)>,
    /// How many batches have been drawn or skipped.
    position: u64,
    team: Option<Team>,
    /// The types of the first whole batch, and whether the latest had them. All ranks see the same in these.
    usual: Vec<TensorType>,
    is_usual: bool,
}

impl Drawer {
    fn draw(&mut self, skipped: u64) -> Result<Option<Batch>> {
        self.position += skipped + 1;
        let drawn = catching_panics(|| self.source.nth(skipped.try_into().unwrap_or(usize::MAX)).transpose());
        drawn
            .and_then(|batch| batch.map(|batch| self.arrange(&batch)).transpose())
            .context(|| format!("batch {}", self.position))
    }

    fn arrange(&mut self, batch: &Tensors) -> Result<Batch> {
        let tensor = |(name, dtype): &(String, DType)| {
            let tensor = batch.get(name).ok_or_else(|| invalid!("it has no {name:?}"))?;
            tensor.convert(*dtype).context(|| format!("{name:?}"))
        };
        let whole: Batch = self.inputs.iter().map(tensor).collect::<Result<_>>()?;
        if self.usual.is_empty() {
            self.usual.extend(whole.iter().map(Tensor::ty).cloned());
        }
        self.is_usual = whole.iter().map(Tensor::ty).eq(&self.usual);
        match &self.team {
            Some(team) => team.shard(&whole),
            None => Ok(whole),
        }
    }

    /// Leaves with an error when the queue is closed, which is how it is told to stop.
    fn feed(
        &mut self,
        first: Batch,
        skipped: u64,
        spare: &mut Spare,
        aside: &Sender<Result<Batch>>,
    ) -> Result<()> {
        let queue = spare.queue().clone();
        let mut next = if skipped == 0 { Some(first) } else { self.draw(skipped - 1)? };
        while let Some(batch) = next {
            spare.rest_while_full();
            if self.is_usual {
                spare.tensors().iter().zip(&batch).try_for_each(|(own, drawn)| own.stage(drawn.bytes()))?;
                spare.put(None)?;
            } else {
                _ = aside.send(Ok(batch));
                queue.put_break(None)?;
            }
            next = self.draw(0)?;
        }
        queue.finish()
    }
}

impl Feeder {
    /// Starts drawing. The first `skipped` batches are not fed.
    pub fn spawn(
        source: Source,
        inputs: Vec<(String, DType)>,
        skipped: u64,
        team: Option<Team>,
    ) -> Result<Self> {
        let ((to_loop, aside), (start, started)) = (mpsc::channel(), mpsc::channel::<Spare>());
        let work = move || {
            let mut drawer = Drawer { source, inputs, position: 0, team, usual: Vec::new(), is_usual: true };
            let Some(first) = drawer.draw(0).transpose() else { return };
            _ = to_loop.send(first.clone());
            if let (Ok(first), Ok(mut spare)) = (first, started.recv()) {
                _ = drawer
                    .feed(first, skipped, &mut spare, &to_loop)
                    .or_else(|cause| spare.queue().fail(cause));
            }
        };
        let thread = std::thread::Builder::new().name("anabranch feed".to_owned()).spawn(work);
        let thread = thread.map_err(|cause| failure!(Device, "no thread to draw the batches: {cause}"))?;
        Ok(Self { aside, start: Some(start), queue: None, thread: Some(thread), is_stalled: false })
    }

    /// The very first batch, or why there is none.
    pub fn first(&self, patience: Option<Duration>, stop: &AtomicBool) -> Result<Batch, End> {
        let start = Instant::now();
        loop {
            return match self.aside.recv_timeout(SLICE) {
                Ok(first) => first.map_err(End::ProducerFailed),
                Err(RecvTimeoutError::Disconnected) => Err(End::EndOfData),
                Err(_) if stop.load(Ordering::Relaxed) => Err(End::Stopped),
                Err(_) if patience.is_some_and(|patience| start.elapsed() >= patience) => Err(End::Stalled),
                Err(_) => continue,
            };
        }
    }

    pub fn fill(&mut self, spare: Spare) {
        self.queue = Some(spare.queue().clone());
        _ = self.start.take().map(|start| start.send(spare));
    }

    /// Once the loop has met the end of its data: the batch that this was only a break for, if it was.
    pub fn other_batch(&self) -> Option<Batch> {
        self.aside.try_recv().ok()?.ok()
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.start = None;
        _ = self.queue.take().map(|queue| queue.close());
        // The channel closes as the thread ends. Nothing can interrupt an iterator that never returns.
        let grace = if self.is_stalled { Duration::ZERO } else { GRACE };
        let end = std::iter::repeat_with(|| self.aside.recv_timeout(grace)).find_map(Result::err);
        if end == Some(RecvTimeoutError::Disconnected) {
            _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
