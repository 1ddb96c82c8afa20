//! The thread that loads batches and fills the loop's queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::checkpoint::Position;
use super::group::ProcessGroup;
use crate::device::containers::{SwapBuffer, TensorQueue};
use crate::error::{Context, Result, catching_panics, ensure, failure, invalid};
use crate::passes::training::LABEL;
use crate::runtime::End;
use crate::tensor::{DType, Tensor, Tensors};

/// How often the wait for the first batch checks the stop flag.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long the thread may take to return from the iterator once training is over.
const JOIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The `nth` of the user's iterator: it skips so many batches, and gives the next.
pub(super) type BatchSource = Box<dyn FnMut(usize) -> Option<Result<Tensors>> + Send>;

/// A batch's tensors, in the order of the step's inputs.
pub(super) type Batch = Vec<Tensor>;

/// Turns what the source gives into the inputs of this rank's training step.
#[derive(Clone)]
pub(super) struct BatchFormat {
    /// The model's inputs and the label.
    pub inputs: Vec<(String, DType)>,
    pub group: Option<ProcessGroup>,
}

impl BatchFormat {
    /// The global batch: that of all ranks together.
    fn convert(&self, batch: &Tensors) -> Result<Batch> {
        let tensor = |(name, dtype): &(String, DType)| {
            let tensor = batch.get(name).ok_or_else(|| invalid!("it has no {name:?}"))?;
            // Cross-entropy takes probabilities as well as class numbers.
            let dtype = if name == LABEL && tensor.dtype().is_float() { DType::F32 } else { *dtype };
            tensor.convert(dtype).context(|| format!("{name:?}"))
        };
        self.inputs.iter().map(tensor).collect()
    }

    fn shard(&self, global: Batch) -> Result<Batch> {
        match &self.group {
            Some(group) => group.shard(&global),
            None => Ok(global),
        }
    }

    pub fn local_batch(&self, batch: &Tensors) -> Result<Batch> {
        self.shard(self.convert(batch)?)
    }
}

pub(super) struct Feeder {
    /// The first batch, to compile for; then each that is not of its shapes, for which the queue has a break.
    ragged_batches: Receiver<Result<Batch>>,
    /// For each batch that is fed, the checksum of all up to it.
    checksums: Receiver<u32>,
    /// How many batches have been loaded or skipped.
    loaded: Arc<AtomicU64>,
    start: Option<Sender<SwapBuffer>>,
    queue: Option<TensorQueue>,
    thread: Option<JoinHandle<()>>,
    /// Whether the thread is known to be stuck in the iterator.
    pub is_stalled: bool,
}

/// The half of a [`Feeder`] that runs on its thread.
struct BatchLoader {
    source: BatchSource,
    format: BatchFormat,
    loaded: Arc<AtomicU64>,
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
    /// The global batch that comes after `skipped` others.
    fn load(&mut self, skipped: u64) -> Result<Option<Batch>> {
        let number = self.loaded.fetch_add(skipped + 1, Ordering::Relaxed) + skipped + 1;
        let next = catching_panics(|| (self.source)(skipped.try_into().unwrap_or(usize::MAX)).transpose());
        next.and_then(|batch| batch.map(|batch| self.format.convert(&batch)).transpose())
            .context(|| format!("batch {number}"))
    }

    fn shard(&self, global: Batch) -> Result<Batch> {
        self.format.shard(global).context(|| format!("batch {}", self.loaded.load(Ordering::Relaxed)))
    }

    fn run(mut self, position: Position, verifies_batches: bool) {
        let mut begin = || {
            let Some(first) = self.load(0)? else { return Ok(None) };
            if verifies_batches && position.step > 0 && !self.verify_resumed(&first, position)? {
                return Ok(None);
            }
            _ = self.ragged_batches.send(Ok(self.shard(first.clone())?));
            Ok(Some(first))
        };
        match begin() {
            Ok(Some(first)) => {
                let Ok(mut buffer) = self.start.recv() else { return };
                _ = self.feed(first, position, &mut buffer).or_else(|cause| buffer.queue().fail(cause));
            }
            Ok(None) => (),
            Err(cause) => _ = self.ragged_batches.send(Err(cause)),
        }
    }

    /// Loads the rest of the batches that a checkpoint at `position` has seen, and fails if their checksum differs.
    /// Returns false if the source ends first, or if training has stopped waiting.
    fn verify_resumed(&mut self, first: &Batch, position: Position) -> Result<bool> {
        let mut checksum = extend_checksum(0, first);
        for _ in 1..position.step {
            let is_abandoned = matches!(self.start.try_recv(), Err(TryRecvError::Disconnected));
            let Some(batch) = self.load(0)?.filter(|_| !is_abandoned) else { return Ok(false) };
            checksum = extend_checksum(checksum, &batch);
        }
        ensure!(
            Some(checksum) == position.batches_checksum,
            "cannot resume: the checkpoint was made with other data or in another order than the first {} batches; if that is meant, name them with `data_id`",
            position.step
        );
        Ok(true)
    }

    /// Returns an error when the queue is closed, which is how the thread is told to stop.
    fn feed(&mut self, first: Batch, position: Position, buffer: &mut SwapBuffer) -> Result<()> {
        let queue = buffer.queue().clone();
        // Global types are compared, so that every rank finds the same batches ragged.
        let expected_types: Vec<_> = first.iter().map(Tensor::ty).cloned().collect();
        let mut checksum = position.batches_checksum;
        let mut next = match position.step {
            0 => Some(first),
            step => self.load(step - self.loaded.load(Ordering::Relaxed))?,
        };
        while let Some(global) = next {
            if let Some(checksum) = &mut checksum {
                *checksum = extend_checksum(*checksum, &global);
                _ = self.checksums.send(*checksum);
            }
            let is_ragged = !global.iter().map(Tensor::ty).eq(&expected_types);
            let batch = self.shard(global)?;
            buffer.sleep_while_full();
            if is_ragged {
                _ = self.ragged_batches.send(Ok(batch));
                queue.put_break(None)?;
            } else {
                buffer
                    .tensors()
                    .iter()
                    .zip(&batch)
                    .try_for_each(|(staged, tensor)| staged.stage(tensor.bytes()))?;
                buffer.put(None)?;
            }
            next = self.load(0)?;
        }
        queue.finish()
    }
}

impl Feeder {
    /// Starts loading. The batches before `position` are skipped, and checked against its checksum if `verifies_batches`.
    pub fn spawn(
        source: BatchSource,
        format: BatchFormat,
        position: Position,
        verifies_batches: bool,
    ) -> Result<Self> {
        let (batch_sender, ragged_batches) = mpsc::channel();
        let (checksum_sender, checksums) = mpsc::channel();
        let (start, started) = mpsc::channel();
        let loaded = Arc::<AtomicU64>::default();
        let loader = BatchLoader {
            source,
            format,
            loaded: Arc::clone(&loaded),
            ragged_batches: batch_sender,
            checksums: checksum_sender,
            start: started,
        };
        let thread = std::thread::Builder::new()
            .name("anabranch feed".to_owned())
            .spawn(move || loader.run(position, verifies_batches));
        let thread = thread
            .map_err(|cause| failure!(Device, "no thread to draw the batches: {cause}").with_source(cause))?;
        Ok(Self {
            ragged_batches,
            checksums,
            loaded,
            start: Some(start),
            queue: None,
            thread: Some(thread),
            is_stalled: false,
        })
    }

    /// The very first batch, or why there is none.
    pub fn first(&self, patience: Option<Duration>, stop: &AtomicBool) -> Result<Batch, End> {
        let mut since = Instant::now();
        let mut loaded = 1;
        loop {
            let now_loaded = self.loaded.load(Ordering::Relaxed);
            if now_loaded > loaded {
                (since, loaded) = (Instant::now(), now_loaded);
            }
            return match self.ragged_batches.recv_timeout(POLL_INTERVAL) {
                Ok(first) => first.map_err(End::ProducerFailed),
                Err(RecvTimeoutError::Disconnected) => Err(End::EndOfData),
                Err(_) if stop.load(Ordering::Relaxed) => Err(End::Stopped),
                Err(_) if patience.is_some_and(|patience| since.elapsed() >= patience) => Err(End::Stalled),
                Err(_) => continue,
            };
        }
    }

    /// Lets the thread start filling the queue of `buffer`.
    pub fn start_feeding(&mut self, buffer: SwapBuffer) {
        self.queue = Some(buffer.queue().clone());
        if let Some(start) = self.start.take() {
            _ = start.send(buffer);
        }
    }

    /// After the loop has met an end of data: the ragged batch, if that end was only the break before one.
    pub fn ragged_batch(&self) -> Option<Batch> {
        self.ragged_batches.try_recv().ok()?.ok()
    }

    /// After each step: the checksum of all the batches so far, that step's included.
    pub fn next_checksum(&self) -> Option<u32> {
        self.checksums.try_recv().ok()
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.start = None;
        if let Some(queue) = self.queue.take() {
            _ = queue.close();
        }
        // The channel closes as the thread ends. Nothing can interrupt an iterator that never returns.
        let grace = if self.is_stalled { Duration::ZERO } else { JOIN_TIMEOUT };
        let end = std::iter::repeat_with(|| self.ragged_batches.recv_timeout(grace)).find_map(Result::err);
        if end == Some(RecvTimeoutError::Disconnected)
            && let Some(thread) = self.thread.take()
        {
            _ = thread.join();
        }
    }
}
