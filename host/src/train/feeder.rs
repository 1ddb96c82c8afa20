//! The thread that draws batches and fills the loop's queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::checkpoint::Position;
use super::team::Team;
use crate::device::containers::{SwapBuffer, TensorQueue};
use crate::error::{BoxedError, Context, Error, Result, catching_panics, ensure, failure, invalid};
use crate::passes::training::LABEL;
use crate::runtime::End;
use crate::tensor::{DType, Tensor, Tensors};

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

/// Turns what the source gives into the inputs of this rank's step.
#[derive(Clone)]
pub(super) struct Layout {
    /// The model's inputs and the label.
    pub inputs: Vec<(String, DType)>,
    pub team: Option<Team>,
}

impl Layout {
    fn whole(&self, batch: &Tensors) -> Result<Batch> {
        let tensor = |(name, dtype): &(String, DType)| {
            let tensor = batch.get(name).ok_or_else(|| invalid!("it has no {name:?}"))?;
            // Cross-entropy takes probabilities as well as class numbers.
            let dtype = if name == LABEL && tensor.dtype() == DType::F32 { DType::F32 } else { *dtype };
            tensor.convert(dtype).context(|| format!("{name:?}"))
        };
        self.inputs.iter().map(tensor).collect()
    }

    fn own_part(&self, whole: Batch) -> Result<Batch> {
        match &self.team {
            Some(team) => team.shard(&whole),
            None => Ok(whole),
        }
    }

    pub fn arrange(&self, batch: &Tensors) -> Result<Batch> {
        self.own_part(self.whole(batch)?)
    }
}

pub(super) struct Feeder {
    /// The first batch, to compile for; then each that is not of its shapes, for which the queue has a break.
    ragged_batches: Receiver<Result<Batch>>,
    /// For each batch that is fed, the checksum of all up to it.
    checksums: Receiver<u32>,
    /// How many batches have been drawn or skipped.
    drawn: Arc<AtomicU64>,
    start: Option<Sender<SwapBuffer>>,
    queue: Option<TensorQueue>,
    thread: Option<JoinHandle<()>>,
    /// Whether the thread is known to be stuck in the iterator.
    pub is_stalled: bool,
}

/// The feeder's end on its own thread.
struct BatchLoader {
    source: Source,
    layout: Layout,
    drawn: Arc<AtomicU64>,
    ragged_batches: Sender<Result<Batch>>,
    checksums: Sender<u32>,
    start: Receiver<SwapBuffer>,
}

fn extend_checksum(checksum: u32, batch: &Batch) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    batch.iter().for_each(|tensor| hasher.update(tensor.bytes()));
    hasher.finalize()
}

impl BatchLoader {
    /// The whole batch that comes after `skipped` others.
    fn draw(&mut self, skipped: u64) -> Result<Option<Batch>> {
        let number = self.drawn.fetch_add(skipped + 1, Ordering::Relaxed) + skipped + 1;
        let drawn = catching_panics(|| self.source.nth(skipped.try_into().unwrap_or(usize::MAX)).transpose());
        drawn
            .and_then(|batch| batch.map(|batch| self.layout.whole(&batch)).transpose())
            .context(|| format!("batch {number}"))
    }

    fn own_part(&self, whole: Batch) -> Result<Batch> {
        self.layout.own_part(whole).context(|| format!("batch {}", self.drawn.load(Ordering::Relaxed)))
    }

    fn run(mut self, position: Position, replays: bool) {
        let mut begin = || {
            let Some(first) = self.draw(0)? else { return Ok(None) };
            if replays && position.step > 0 && !self.replay(&first, position)? {
                return Ok(None);
            }
            _ = self.ragged_batches.send(Ok(self.own_part(first.clone())?));
            Ok(Some(first))
        };
        match begin() {
            Ok(Some(first)) => {
                let Ok(mut spare) = self.start.recv() else { return };
                _ = self.feed(first, position, &mut spare).or_else(|cause| spare.queue().fail(cause));
            }
            Ok(None) => (),
            Err(cause) => _ = self.ragged_batches.send(Err(cause)),
        }
    }

    /// Draws the rest of the batches that a checkpoint at `position` has seen, and fails if they are others. Returns whether
    /// there are as many, and training still waits for them.
    fn replay(&mut self, first: &Batch, position: Position) -> Result<bool> {
        let mut checksum = extend_checksum(0, first);
        for _ in 1..position.step {
            let is_abandoned = matches!(self.start.try_recv(), Err(TryRecvError::Disconnected));
            let Some(batch) = self.draw(0)?.filter(|_| !is_abandoned) else { return Ok(false) };
            checksum = extend_checksum(checksum, &batch);
        }
        ensure!(
            Some(checksum) == position.batches_checksum,
            "cannot resume: the checkpoint was made with other data or in another order than the first {} batches; if that is meant, name them with `data_id`",
            position.step
        );
        Ok(true)
    }

    /// Leaves with an error when the queue is closed, which is how it is told to stop.
    fn feed(&mut self, first: Batch, position: Position, spare: &mut SwapBuffer) -> Result<()> {
        let queue = spare.queue().clone();
        // Every rank sees the same in the types of the whole batches.
        let expected_types: Vec<_> = first.iter().map(Tensor::ty).cloned().collect();
        let mut checksum = position.batches_checksum;
        let mut next = match position.step {
            0 => Some(first),
            step => self.draw(step - self.drawn.load(Ordering::Relaxed))?,
        };
        while let Some(whole) = next {
            if let Some(checksum) = &mut checksum {
                *checksum = extend_checksum(*checksum, &whole);
                _ = self.checksums.send(*checksum);
            }
            let is_ragged = !whole.iter().map(Tensor::ty).eq(&expected_types);
            let batch = self.own_part(whole)?;
            spare.sleep_while_full();
            if is_ragged {
                _ = self.ragged_batches.send(Ok(batch));
                queue.put_break(None)?;
            } else {
                spare.tensors().iter().zip(&batch).try_for_each(|(own, drawn)| own.stage(drawn.bytes()))?;
                spare.put(None)?;
            }
            next = self.draw(0)?;
        }
        queue.finish()
    }
}

impl Feeder {
    /// Starts drawing. The batches before `position` are not fed; if it `replays` them, they are compared with its checksum.
    pub fn spawn(source: Source, layout: Layout, position: Position, replays: bool) -> Result<Self> {
        let (batch_sender, ragged_batches) = mpsc::channel();
        let (checksum_sender, checksums) = mpsc::channel();
        let (start, started) = mpsc::channel();
        let drawn = Arc::<AtomicU64>::default();
        let loader = BatchLoader {
            source,
            layout,
            drawn: Arc::clone(&drawn),
            ragged_batches: batch_sender,
            checksums: checksum_sender,
            start: started,
        };
        let thread = std::thread::Builder::new()
            .name("anabranch feed".to_owned())
            .spawn(move || loader.run(position, replays));
        let thread = thread.map_err(|cause| failure!(Device, "no thread to draw the batches: {cause}"))?;
        Ok(Self {
            ragged_batches,
            checksums,
            drawn,
            start: Some(start),
            queue: None,
            thread: Some(thread),
            is_stalled: false,
        })
    }

    /// The very first batch, or why there is none.
    pub fn first(&self, patience: Option<Duration>, stop: &AtomicBool) -> Result<Batch, End> {
        let (mut since, mut drawn) = (Instant::now(), 1);
        loop {
            let now_drawn = self.drawn.load(Ordering::Relaxed);
            if now_drawn > drawn {
                (since, drawn) = (Instant::now(), now_drawn);
            }
            return match self.ragged_batches.recv_timeout(SLICE) {
                Ok(first) => first.map_err(End::ProducerFailed),
                Err(RecvTimeoutError::Disconnected) => Err(End::EndOfData),
                Err(_) if stop.load(Ordering::Relaxed) => Err(End::Stopped),
                Err(_) if patience.is_some_and(|patience| since.elapsed() >= patience) => Err(End::Stalled),
                Err(_) => continue,
            };
        }
    }

    pub fn fill(&mut self, spare: SwapBuffer) {
        self.queue = Some(spare.queue().clone());
        _ = self.start.take().map(|start| start.send(spare));
    }

    /// Once the loop has met the end of its data: the batch that this was only a break for, if it was.
    pub fn ragged_batch(&self) -> Option<Batch> {
        self.ragged_batches.try_recv().ok()?.ok()
    }

    /// Once a further step has been taken: the checksum of the batches up to its own.
    pub fn next_checksum(&self) -> Option<u32> {
        self.checksums.try_recv().ok()
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.start = None;
        _ = self.queue.take().map(|queue| queue.close());
        // The channel closes as the thread ends. Nothing can interrupt an iterator that never returns.
        let grace = if self.is_stalled { Duration::ZERO } else { GRACE };
        let end = std::iter::repeat_with(|| self.ragged_batches.recv_timeout(grace)).find_map(Result::err);
        if end == Some(RecvTimeoutError::Disconnected) {
            _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
