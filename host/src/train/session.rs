//! One call of `train`: from the checkpoint, through the launches, to the last checkpoint.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::checkpoint::{Checkpoint, Position, diverged};
use super::feeder::{Batch, BatchFormat, BatchSource, Feeder};
use super::start::Start;
use super::writer::CheckpointWriter;
use super::{Batches, Progress, TrainOptions, Trained};
use crate::device::Event;
use crate::device::containers::{SwapBuffer, TensorArray, TensorQueue};
use crate::error::{Context, ErrorKind, Result};
use crate::frontend::Model;
use crate::passes::training::{LABEL, Recipe, TrainingStep};
use crate::runtime::{End, Executable, Sink};
use crate::tensor::{DType, TensorType, Tensors};

/// Each step of a launch holds its loss in an element of an array.
const SINK_LIMIT: u32 = 1 << 14;

/// With no sink size given, launches are sized to take about this long, so that progress is reported.
const LAUNCH_TIME: Duration = Duration::from_millis(100);

/// More steps than this in a launch save nothing, and their losses crowd the cache.
const AUTO_SINK_LIMIT: u32 = 256;

/// The queue holds about this many bytes, so that it stays in the cache, but from 4 to 64 batches.
const QUEUE_BYTES: usize = 512 << 10;

/// Between launches, the state is copied once it has had this many more steps, or an eighth of those so far.
const BACKUP_STEPS: u64 = 1024;

const LOSS: &str = "loss";

/// `dataset` has the batches of `source`, if they are those of a dataset.
pub(super) fn train(
    model: &Model,
    recipe: &Recipe,
    source: BatchSource,
    size_hint: (usize, Option<usize>),
    dataset: Option<Batches>,
    options: TrainOptions,
) -> Result<Trained> {
    let data_id = match &dataset {
        Some(batches) if options.data_id.is_empty() => batches.id(),
        _ => options.data_id.clone(),
    };
    let Start { model, step, checkpoint, file, is_resumed, verifies_batches } =
        Start::new(model, recipe, data_id, &options)?;
    if let Some(group) = &options.group {
        group.check_equal(&[("the number of batches", format!("{size_hint:?}"))])?;
    }
    if let Some(batches) = &dataset {
        let size = options.group.as_ref().map_or(batches.batch, |group| group.shard_size(batches.batch));
        model.check_data(recipe, &batches.data, size, &options.compile)?;
    }
    let inputs = model.inputs().iter().map(|input| (input.name().to_owned(), input.dtype()));
    let inputs = inputs.chain([(LABEL.to_owned(), recipe.loss().label_dtype())]).collect();
    let format = BatchFormat { inputs, group: options.group.clone() };
    let short_batch = dataset.map(|batches| batches.short_batch()).transpose()?.flatten();
    let short_batch = short_batch.map(|batch| format.local_batch(&batch)).transpose()?;

    let first_step = checkpoint.position.step;
    let mut feeder = Feeder::spawn(source, format, checkpoint.position, verifies_batches)?;
    // Ranks stop only together, which they agree on between launches.
    let stop = if options.group.is_some() { Arc::default() } else { Arc::clone(&options.stop) };
    let mut trained = Trained {
        model,
        parameters: step.parameters(),
        checkpoint,
        saved_in: None,
        first_step,
        end: End::EndOfData,
        loop_time: Duration::ZERO,
        loop_form: None,
        fallback: None,
        streams: 0,
        trace: None,
    };
    let path = file.as_ref().map(|file| &*file.path);
    let mut written_step = is_resumed.then_some(first_step);
    match feeder.first(options.patience, &stop) {
        Err(end) => trained.end = end,
        Ok(first) => {
            let mut session = Session::new(&step, &first, &mut trained, path, options, stop)?;
            if let Some(batch) = short_batch {
                session.plan_ahead(batch)?;
            }
            written_step = session.train(&mut feeder)?.or(written_step);
        }
    }
    feeder.is_stalled = matches!(trained.end, End::Stalled);

    if let Some(path) = path
        && (written_step == Some(trained.steps()) || save_last_state(&mut trained, path))
    {
        trained.saved_in = Some(path.to_owned());
    }
    trained.model = step.trained_model(&trained.model, &trained.checkpoint.state)?;
    Ok(trained)
}

/// Writes the checkpoint if its state is worth keeping, and returns whether the file now holds it.
fn save_last_state(trained: &mut Trained, path: &Path) -> bool {
    match &trained.end {
        // Weights that are about to diverge are finite, but no match for those in the file.
        End::StepFailed(cause) if cause.kind() == ErrorKind::Diverged => return false,
        End::StepFailed(_) | End::ProducerFailed(_) | End::Stalled if trained.steps() == 0 => return false,
        _ => (),
    }
    let Err(cause) = trained.checkpoint.save(path) else { return true };
    if matches!(trained.end, End::EndOfData | End::Stopped) {
        trained.end = End::CheckpointFailed(cause);
    }
    false
}

struct Session<'a> {
    executable: Executable,
    /// The inputs that a batch has.
    names: Vec<String>,
    queue: TensorQueue,
    losses: TensorArray,
    position: Position,
    trained: &'a mut Trained,
    options: TrainOptions,
    writer: Option<CheckpointWriter>,
    /// Recorded when the latest checkpoint has been copied off the device.
    copied: Option<Arc<Event>>,
}

impl<'a> Session<'a> {
    fn new(
        step: &TrainingStep,
        first: &Batch,
        trained: &'a mut Trained,
        path: Option<&Path>,
        mut options: TrainOptions,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let Checkpoint { ref state, position, .. } = trained.checkpoint;
        let fed = step.model().inputs().iter().filter(|input| state.get(input.name()).is_none());
        let names: Vec<_> = fed.map(|input| input.name().to_owned()).collect();
        let label = names.iter().position(|name| name == LABEL).expect("a training step takes a label");
        let (mut compile, device) = options.compile.on_device()?;
        let types: Vec<_> = first.iter().map(|tensor| tensor.ty().clone()).collect();
        let capacity = QUEUE_BYTES / types.iter().map(TensorType::bytes).sum::<usize>().max(1);
        let queue = TensorQueue::new(&device, &types, capacity.clamp(4, 64))?;
        let losses = TensorArray::growable(&device, &TensorType::new(DType::F32, [])?)?;

        let inputs: Vec<_> = names.iter().map(String::as_str).collect();
        let mut sink = Sink::new(options.sink_size.unwrap_or(AUTO_SINK_LIMIT))
            .feed(&queue, &inputs)
            .collect(LOSS, &losses)
            .stop_when(stop);
        if let Some(patience) = options.patience {
            sink = sink.patience(patience);
        }
        compile = compile.with_plan_cache().inputs(state).sink(sink);
        compile = step.pairs().fold(compile, |compile, (input, output)| compile.pair(input, output));
        if let Some(points) = &options.trace {
            compile = compile.trace_points(points.clone());
        }
        let mut executable = step.model_for(&first[label]).compile(&compile)?;
        options.hooks.drain(..).for_each(|hook| executable.on_update(hook));
        if options.trace.is_some() {
            executable.start_trace();
        }
        let writer = path
            .filter(|_| options.checkpoint_every.is_some())
            .map(|path| CheckpointWriter::spawn(path.to_owned()))
            .transpose()?;
        Ok(Self { executable, names, queue, losses, position, trained, options, writer, copied: None })
    }

    /// Makes the plan for a batch of other shapes now, so that it cannot fail an epoch later.
    fn plan_ahead(&mut self, batch: Batch) -> Result<()> {
        let inputs = self.names.iter().zip(batch).collect();
        self.executable.prepare_named(&inputs).context(|| "the short batch that ends each epoch")
    }

    /// Leaves the last good state in `trained`. Returns the step of the latest checkpoint that was written meanwhile.
    fn train(mut self, feeder: &mut Feeder) -> Result<Option<u64>> {
        feeder.start_feeding(SwapBuffer::new(&self.queue)?);
        let start = Instant::now();
        let end = self.run(feeder);
        self.trained.loop_time = start.elapsed();
        self.trained.trace = self.options.trace.is_some().then(|| self.executable.take_trace());
        self.trained.end = end.and_then(|end| self.back_up().map(|()| end)).unwrap_or_else(End::StepFailed);

        // A checkpoint that was started is still written if a later step has failed.
        if let Some(copied) = self.copied.take() {
            _ = copied.sync(None);
        }
        let written = self.writer.take().and_then(CheckpointWriter::finish);
        let written_step = written.as_ref().map(|written| written.position.step);
        if let Some(written) = written.filter(|written| written.position.step > self.trained.steps()) {
            self.trained.checkpoint = written;
        }
        Ok(written_step)
    }

    fn back_up(&mut self) -> Result<()> {
        if self.position.step > self.trained.steps() {
            let state = self.executable.state()?;
            let next = Checkpoint { state, position: self.position, ..self.trained.checkpoint.clone() };
            next.check_finite()?;
            self.trained.checkpoint = next;
        }
        Ok(())
    }

    fn run(&mut self, feeder: &Feeder) -> Result<End> {
        let mut auto_size = 1;
        loop {
            let step = self.position.step;
            if step - self.trained.steps() >= ((step - self.trained.first_step) / 8).min(BACKUP_STEPS) {
                self.back_up()?;
            }
            let start = Instant::now();
            let until_checkpoint =
                self.options.checkpoint_every.map_or(u64::MAX, |every| every - step % every);
            let size = u64::from(self.options.sink_size.unwrap_or(auto_size).min(SINK_LIMIT))
                .min(until_checkpoint) as u32;
            let write_failure = self.writer.as_ref().and_then(CheckpointWriter::failure);
            let Some(size) = self.next_launch_size(write_failure.is_none().then_some(size))? else {
                return match write_failure {
                    Some(cause) if cause.kind() == ErrorKind::Diverged => Err(cause),
                    write_failure => Ok(write_failure.map_or(End::Stopped, End::CheckpointFailed)),
                };
            };
            self.executable.set_sink_size(size)?;
            let launched =
                self.executable.launch(&Tensors::new()).context(|| format!("after {step} steps"))?;
            if self.trained.loop_form.is_none() {
                self.describe_loop();
            }
            let losses = self.losses.stack_to_host()?;
            self.losses.clear()?;
            self.record_steps(losses.values()?, feeder)?;
            if launched.steps() > 0 {
                let fitting = LAUNCH_TIME.div_duration_f64(start.elapsed() / launched.steps());
                auto_size = (fitting as u32).clamp(1, AUTO_SINK_LIMIT);
            }
            match launched.end() {
                End::Limit => (),
                End::EndOfData => match feeder.ragged_batch() {
                    Some(batch) => self.run_ragged(batch, feeder)?,
                    None => return Ok(End::EndOfData),
                },
                end => return Ok(end.clone()),
            }
        }
    }

    /// Notes how the first launch ran.
    fn describe_loop(&mut self) {
        let plan = self.executable.plan();
        let other_streams = usize::from(plan.prefetches()) + usize::from(self.options.group.is_some());
        self.trained.streams = (plan.streams() - other_streams).max(1);
        self.trained.loop_form = Some(self.executable.loop_form());
        self.trained.fallback = self.executable.fallback().map(str::to_owned);
    }

    /// The size of the next launch, as all ranks agree on it, or `None` to stop.
    fn next_launch_size(&self, size: Option<u32>) -> Result<Option<u32>> {
        let Some(group) = &self.options.group else { return Ok(size) };
        let size = size.filter(|_| !self.options.stop.load(Ordering::Relaxed));
        Ok(group.agree_on_launch(size.map(|size| size as u16))?.map(u32::from))
    }

    fn run_ragged(&mut self, batch: Batch, feeder: &Feeder) -> Result<()> {
        let inputs = self.names.iter().zip(batch).collect();
        let number = self.position.step + 1;
        let outputs = self
            .executable
            .run(&inputs)
            .context(|| format!("batch {number}, whose shapes are not those of the first"))?;
        let loss = outputs.get(LOSS).expect("a training step gives its loss").values::<f32>()?[0];
        self.record_steps(&[loss], feeder)
    }

    /// Counts the steps that had these losses, and starts a checkpoint if one is due.
    fn record_steps(&mut self, losses: &[f32], feeder: &Feeder) -> Result<()> {
        let position = &mut self.position;
        for &loss in losses {
            position.advance(loss, self.options.loss_window.unwrap_or(100));
            position.batches_checksum = feeder.next_checksum();
            if !loss.is_finite() {
                return Err(diverged("the loss", position.step));
            }
        }
        if losses.is_empty() {
            return Ok(());
        }
        let steps = position.step;
        let is_checkpointed = self.options.checkpoint_every.is_some_and(|every| steps.is_multiple_of(every));
        if let Some(writer) = self.writer.as_ref().filter(|_| is_checkpointed) {
            if let Some(earlier) = &self.copied {
                earlier.sync(None)?;
            }
            let mailbox = Arc::clone(&writer.mailbox);
            let rest = Checkpoint {
                state: Tensors::new(),
                position: self.position,
                ..self.trained.checkpoint.clone()
            };
            self.copied =
                Some(self.executable.snapshot_to(move |state| mailbox.post(Checkpoint { state, ..rest }))?);
        }
        for observer in &mut self.options.observers {
            observer(Progress { steps, losses, is_checkpointed });
        }
        Ok(())
    }
}
