//! One call of `train`: from the checkpoint, through the launches, to the last checkpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::checkpoint::{Checkpoint, Position, diverged, model_id};
use super::feeder::{Batch, Feeder, Source};
use super::writer::Writer;
use super::{Progress, TrainOptions, Trained};
use crate::containers::{Spare, TensorArray, TensorQueue};
use crate::device::{Event, LoopForm};
use crate::error::{Context, ErrorKind, Result, ensure};
use crate::executor::{End, Executable, Sink};
use crate::files;
use crate::model::{Model, Recipe, SHARE, TrainingStep};
use crate::tensor::{DType, TensorType, Tensors};

/// Each step of a launch holds its loss in an element of an array.
const SINK_LIMIT: u32 = 1 << 14;

/// Where the sink size is left open, launches grow or shrink towards this, so that progress is seen.
const LAUNCH_TIME: Duration = Duration::from_millis(100);

/// More steps than this in a launch save nothing, and their losses crowd the cache.
const PACED_LIMIT: u32 = 256;

/// The queue holds about this many bytes, so that it stays in the cache, but from 4 to 64 batches.
const QUEUE_BYTES: usize = 512 << 10;

const LOSS: &str = "loss";

pub(super) fn train(
    model: &Model,
    recipe: &Recipe,
    source: Source,
    mut options: TrainOptions,
) -> Result<Trained> {
    let step = model.training_step_among(recipe, options.team.clone().map(|team| team.0))?;
    if options.team.as_ref().is_some_and(|team| !team.is_leader()) {
        (options.checkpoint, options.checkpoint_every, options.resumes) = (None, None, false);
    }
    let mut checkpoint = starting_point(model, &step, recipe, &options)?;
    if let Some(team) = &options.team {
        team.check_alike(&[
            ("the loss, the optimiser or what is frozen", checkpoint.recipe.clone()),
            ("the model", format!("{} {:?}", checkpoint.model_id, step.model().inputs())),
            ("the data, the batch size or the seed", checkpoint.data_id.clone()),
            ("the number of batches", format!("{:?}", source.size_hint())),
        ])?;
        team.broadcast(&mut checkpoint)?;
    }
    let first_step = checkpoint.position.step;
    let fed = step.model().inputs().iter().filter(|input| checkpoint.state.get(input.name()).is_none());
    let mut fed: Vec<_> = fed.map(|input| (input.name().to_owned(), input.dtype())).collect();
    let (names, path) = (fed.iter().map(|(name, _)| name.clone()).collect(), options.checkpoint.clone());

    fed.retain(|(name, _)| name != SHARE || options.team.is_none());
    let mut feeder = Feeder::spawn(source, fed, first_step, options.team.clone())?;
    // Ranks stop only together, which they settle between launches.
    let stop = if options.team.is_some() { Arc::default() } else { Arc::clone(&options.stop) };
    let (mut loop_time, mut plan, mut trace) = (Duration::ZERO, None, None);
    let mut end = match feeder.first(options.patience, &stop) {
        Err(end) => end,
        Ok(first) => {
            let mut session =
                Session::new(&step, names, &first, &mut feeder, &mut checkpoint, options, stop)?;
            let start = Instant::now();
            let end = session.run(&feeder)?;
            (loop_time, plan) = (start.elapsed(), session.summary.take());
            trace = session.options.trace.is_some().then(|| session.executable.take_trace());
            session.finish().map(|()| end)?
        }
    };
    feeder.is_stalled = matches!(end, End::Stalled);
    checkpoint.check_finite()?;
    if let Some(Err(cause)) = path.map(|path| checkpoint.save(&path)) {
        end = End::CheckpointFailed(cause);
    }
    let weights =
        step.weight_names().filter_map(|name| Some((name, checkpoint.state.get(name)?.clone()))).collect();
    Ok(Trained { model: model.with_weights(&weights)?, checkpoint, first_step, end, loop_time, plan, trace })
}

fn starting_point(
    model: &Model,
    step: &TrainingStep,
    recipe: &Recipe,
    options: &TrainOptions,
) -> Result<Checkpoint> {
    ensure!(options.sink_size != Some(0), "the sink size is 0, and a launch needs at least one step");
    ensure!(options.checkpoint_every != Some(0), "checkpoints cannot be 0 steps apart");
    ensure!(options.loss_window != Some(0), "the loss cannot be a mean over 0 steps");
    let state = options.weight_seed.map_or_else(|| step.initial_state(), |seed| step.random_state(seed));
    let (data_id, model_id) = (options.data_id.clone(), model_id(model, &state));
    let mut start =
        Checkpoint { state, position: Position::default(), data_id, model_id, recipe: recipe.to_string() };
    let Some(path) = &options.checkpoint else {
        ensure!(
            !options.resumes && options.checkpoint_every.is_none(),
            "there is no checkpoint file to resume from or to write"
        );
        return Ok(start);
    };
    files::check_writable(path)?;
    match path.metadata() {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => (),
        _ if options.resumes => start
            .resume_from(Checkpoint::load(path)?)
            .context(|| format!("cannot resume from {}", path.display()))?,
        Ok(file) if file.len() == 0 => (),
        _ => Checkpoint::load(path).map(drop).context(|| "only a checkpoint is replaced by another")?,
    }
    Ok(start)
}

/// How the loop ran.
#[derive(Clone, Debug)]
pub(super) struct Summary {
    pub form: LoopForm,
    pub fallback: Option<String>,
    pub streams: usize,
}

impl Summary {
    fn of(executable: &Executable, has_team: bool) -> Self {
        let (plan, fallback) = (executable.plan(), executable.fallback().map(str::to_owned));
        Self {
            form: executable.loop_form(),
            fallback,
            streams: (plan.streams() - usize::from(plan.prefetches()) - usize::from(has_team)).max(1),
        }
    }
}

struct Session<'a> {
    executable: Executable,
    summary: Option<Summary>,
    /// The inputs that a batch has.
    names: Vec<String>,
    losses: TensorArray,
    /// Its state is brought up to date only at the end.
    checkpoint: &'a mut Checkpoint,
    options: TrainOptions,
    writer: Option<Writer>,
    /// The end of the latest checkpoint's copy.
    copied: Option<Arc<Event>>,
}

impl<'a> Session<'a> {
    fn new(
        step: &TrainingStep,
        names: Vec<String>,
        first: &Batch,
        feeder: &mut Feeder,
        checkpoint: &'a mut Checkpoint,
        mut options: TrainOptions,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        let (mut compile, device) = options.compile.on_device()?;
        let types: Vec<_> = first.iter().map(|tensor| tensor.ty().clone()).collect();
        let capacity = QUEUE_BYTES / types.iter().map(TensorType::bytes).sum::<usize>().max(1);
        let queue = TensorQueue::new(&device, &types, capacity.clamp(4, 64))?;
        let losses = TensorArray::growable(&device, &TensorType::new(DType::F32, [])?)?;

        let inputs: Vec<_> = names.iter().map(String::as_str).collect();
        let sink = Sink::new(1).feed(&queue, &inputs).collect(LOSS, &losses).stop_when(stop);
        compile = compile
            .with_plan_cache()
            .inputs(&checkpoint.state)
            .sink(options.patience.into_iter().fold(sink, Sink::patience));
        compile = step.pairs().fold(compile, |compile, (input, output)| compile.pair(input, output));
        let mut executable = step.model().compile(
            &options.trace.clone().into_iter().fold(compile, |compile, points| compile.trace_points(points)),
        )?;
        options.hooks.drain(..).for_each(|hook| executable.on_update(hook));
        if options.trace.is_some() {
            executable.start_trace();
        }
        let writer = options
            .checkpoint
            .clone()
            .filter(|_| options.checkpoint_every.is_some())
            .map(Writer::spawn)
            .transpose()?;
        feeder.fill(Spare::new(&queue)?);
        Ok(Self { executable, summary: None, names, losses, checkpoint, options, writer, copied: None })
    }

    fn run(&mut self, feeder: &Feeder) -> Result<End> {
        let mut paced_size = 1;
        loop {
            let (step, start) = (self.checkpoint.position.step, Instant::now());
            let until_checkpoint =
                self.options.checkpoint_every.map_or(u64::MAX, |every| every - step % every);
            let size = u64::from(self.options.sink_size.unwrap_or(paced_size).min(SINK_LIMIT))
                .min(until_checkpoint) as u32;
            let unwritten = self.writer.as_ref().and_then(Writer::failure);
            let Some(size) = self.agree(unwritten.is_none().then_some(size))? else {
                return match unwritten {
                    Some(cause) if cause.kind() == ErrorKind::Diverged => Err(cause),
                    unwritten => Ok(unwritten.map_or(End::Stopped, End::CheckpointFailed)),
                };
            };
            self.executable.set_sink_size(size)?;
            let launched =
                self.executable.launch(&Tensors::new()).context(|| format!("after {step} steps"))?;
            self.summary.get_or_insert_with(|| Summary::of(&self.executable, self.options.team.is_some()));
            let losses = self.losses.stack_to_host()?;
            self.losses.clear()?;
            self.note(losses.values()?)?;
            if launched.steps() > 0 {
                let fitting = LAUNCH_TIME.div_duration_f64(start.elapsed() / launched.steps());
                paced_size = (fitting as u32).clamp(1, PACED_LIMIT);
            }
            match launched.end() {
                End::Limit => (),
                End::EndOfData => match feeder.other_batch() {
                    Some(batch) => self.run_other(batch)?,
                    None => return Ok(End::EndOfData),
                },
                end => return Ok(end.clone()),
            }
        }
    }

    /// The size of the next launch, or `None` to stop.
    fn agree(&self, size: Option<u32>) -> Result<Option<u32>> {
        let Some(team) = &self.options.team else { return Ok(size) };
        let size = size.filter(|_| !self.options.stop.load(Ordering::Relaxed));
        Ok(team.next_launch(size.map(|size| size as u16))?.map(u32::from))
    }

    fn run_other(&mut self, batch: Batch) -> Result<()> {
        let (inputs, number) = (self.names.iter().zip(batch).collect(), self.checkpoint.position.step + 1);
        let outputs = self
            .executable
            .run(&inputs)
            .context(|| format!("batch {number}, whose shapes are not those of the first"))?;
        let loss = outputs.get(LOSS).expect("a training step gives its loss").values::<f32>()?[0];
        self.note(&[loss])
    }

    /// Counts the steps that had these losses, and starts a checkpoint if one is due.
    fn note(&mut self, losses: &[f32]) -> Result<()> {
        let position = &mut self.checkpoint.position;
        for &loss in losses {
            position.advance(loss, self.options.loss_window.unwrap_or(100));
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
            self.copied.iter().try_for_each(|earlier| earlier.sync(None))?;
            let (mailbox, rest) = (
                Arc::clone(&writer.mailbox),
                Checkpoint { state: Tensors::new(), ..self.checkpoint.clone() },
            );
            self.copied =
                Some(self.executable.snapshot_to(move |state| mailbox.post(Checkpoint { state, ..rest }))?);
        }
        self.options
            .observers
            .iter_mut()
            .for_each(|observer| observer(Progress { steps, losses, is_checkpointed }));
        Ok(())
    }

    /// Brings the checkpoint's state up to date, and ends the writer, which must not overtake the last checkpoint.
    fn finish(mut self) -> Result<()> {
        self.executable.state().map(|state| self.checkpoint.state = state)
    }
}

impl Drop for Session<'_> {
    /// A checkpoint that was started is still written if a later step has failed.
    fn drop(&mut self) {
        _ = self.copied.take().map(|copied| copied.sync(None));
    }
}
