//! What a sunk loop is fed from and collects into, and the kernels that do so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::launch::End;
use crate::compile::SinkPorts;
use crate::device::containers::{SwapBuffer, TensorArray, TensorQueue};
use crate::device::{Device, allow_reentry};
use crate::error::{Error, ErrorKind, Result, ensure, failure};
use crate::lower::{Closure, Port};
use crate::sync::{Mutex, lock};
use crate::targets::Lowered;
use crate::tensor::{Lender, TensorType, ViewType};

/// A kernel that waits for a queue looks this often for a reason to give up.
const SLICE: Duration = Duration::from_millis(20);

/// The settings of a loop that stays on the device, for [`CompileOptions::sink`](crate::CompileOptions::sink).
///
/// ```
/// use anabranch::*;
///
/// let model = ModelBuilder::new(20)
///     .input("x", DType::I32, [1])
///     .input("sum", DType::I32, [1])
///     .node(Node::new("Add", &["sum", "x"], &["next"]))
///     .output("next")
///     .output("sum")
///     .build()?;
/// let (device, ty) = (Device::cpu(), TensorType::new(DType::I32, [1])?);
/// let (queue, sums) = (TensorQueue::new(&device, &[ty.clone()], 4)?, TensorArray::growable(&device, &ty)?);
/// let sink = Sink::new(100).feed(&queue, &["x"]).collect("sum", &sums);
/// let mut executable = model.compile(&CompileOptions::new().device(device).pair("sum", "next").sink(sink))?;
///
/// (1..=4).try_for_each(|x| queue.put_from_host(&[Tensor::new([1], vec![x])?], None))?;
/// queue.finish()?;
/// assert_eq!(executable.launch(&Tensors::new())?.steps(), 4);
/// assert_eq!(sums.stack_to_host()?.values::<i32>()?, [0, 1, 3, 6]);
/// # Ok::<(), anabranch::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sink {
    pub(super) size: u32,
    pub(super) feed: Option<(TensorQueue, Vec<String>)>,
    pub(super) arrays: Vec<(String, TensorArray)>,
    pub(super) queues: Vec<(Vec<String>, TensorQueue)>,
    pub(super) patience: Option<Duration>,
    pub(super) stop: Option<Arc<AtomicBool>>,
    pub(super) until: Option<String>,
}

/// What the fetch of one executable has seen of the latest launch.
#[derive(Default)]
pub(super) struct FetchNotes {
    /// Why it found no batch.
    pub end: Mutex<Option<End>>,
    /// Whether it has let a step run, so that there are outputs to stop on.
    has_stepped: AtomicBool,
}

impl FetchNotes {
    pub fn begin_launch(&self) {
        *lock(&self.end) = None;
        self.has_stepped.store(false, Ordering::Relaxed);
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl Sink {
    /// Each launch runs `size` steps, which is at least one. The size can be changed with no new plan.
    pub fn new(size: u32) -> Self {
        Self {
            size,
            feed: None,
            arrays: Vec::new(),
            queues: Vec::new(),
            patience: None,
            stop: None,
            until: None,
        }
    }

    /// Each step pops an item from `queue` as these inputs, whose shapes that also binds.
    pub fn feed(self, queue: &TensorQueue, inputs: &[&str]) -> Self {
        Self { feed: Some((queue.clone(), owned(inputs))), ..self }
    }

    /// Each step appends this output to `array`.
    pub fn collect(mut self, output: &str, array: &TensorArray) -> Self {
        self.arrays.push((output.to_owned(), array.clone()));
        self
    }

    /// Each step puts these outputs into `queue`, as one item.
    pub fn forward(mut self, outputs: &[&str], queue: &TensorQueue) -> Self {
        self.queues.push((owned(outputs), queue.clone()));
        self
    }

    /// How long a step waits for a queue; by default, for ever. An empty feed then ends the launch with
    /// [`End::Stalled`], and a full queue fails it.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Ends a launch at the next step boundary once `flag` is set, as a signal handler can do.
    pub fn stop_when(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: Some(flag), ..self }
    }

    /// Ends a launch with [`End::Done`] after the first step in which this output, one bool, is true. The stop is a kernel
    /// of the plan, so the host is not asked between steps.
    pub fn until(self, output: &str) -> Self {
        Self { until: Some(output.to_owned()), ..self }
    }

    /// Whether its steps do more than a run does.
    pub(super) fn adds_kernels(&self) -> bool {
        self.fetches() || !self.arrays.is_empty() || !self.queues.is_empty()
    }

    pub(super) fn queue(&self) -> Option<&TensorQueue> {
        self.feed.as_ref().map(|(queue, _)| queue)
    }

    /// Fails if two kernels would append to one container, since they would have no order.
    pub(super) fn check_distinct(&self) -> Result<()> {
        let handles = self.arrays.iter().map(|(_, array)| array.id().to_bits());
        let handles: Vec<_> =
            handles.chain(self.queues.iter().map(|(_, queue)| queue.id().to_bits())).collect();
        ensure!(
            (0..handles.len()).all(|at| !handles[..at].contains(&handles[at])),
            "a step cannot collect into one array or queue twice"
        );
        Ok(())
    }

    /// Adds its kernels to `program`.
    pub(super) fn attach(&self, program: &mut Lowered) -> Result<SinkPorts> {
        self.check_distinct()?;
        let arrays =
            self.arrays.iter().map(|(name, _)| (format!("collect {name}"), std::slice::from_ref(name)));
        let queues =
            self.queues.iter().map(|(names, _)| (format!("forward {}", names.join(", ")), &names[..]));
        let fed = self.feed.as_ref().map_or(&[][..], |(_, names)| names);
        let collectors = Vec::from_iter(arrays.chain(queues));
        SinkPorts::attach(program, &collectors, self.fetches().then_some(fed), self.until.as_deref())
    }

    /// The code of those kernels, for one executable.
    pub(super) fn closures(
        &self,
        ports: &SinkPorts,
        device: &Device,
        notes: &Arc<FetchNotes>,
    ) -> Result<Vec<Closure>> {
        let (to_arrays, to_queues) = ports.collected.split_at(self.arrays.len());
        let mut closures = Vec::new();
        for ((name, array), outputs) in self.arrays.iter().zip(to_arrays) {
            let (ty, array) = (&outputs[0].ty, array.clone());
            device.check_owns("array", array.device())?;
            check_element(name, ty, &array)?;
            let view_type = ViewType::flat(ty.dtype());
            closures.push(Closure::blocking(move |operands| {
                allow_reentry(|| array.push(operands.read(view_type).bytes()))
            }));
        }
        let patience = self.patience;
        for ((_, queue), outputs) in self.queues.iter().zip(to_queues) {
            let spare = Mutex::new(spare_for(device, queue, outputs)?);
            closures.push(Closure::blocking(move |operands| {
                let spare = &mut lock(&spare);
                spare.tensors().iter().try_for_each(|tensor| tensor.stage(operands.bytes()))?;
                put(spare, patience, || operands.is_abandoned())
            }));
        }
        if self.fetches() {
            closures.push(self.fetch_closure(ports, device, Arc::clone(notes))?);
        }
        Ok(closures)
    }

    fn fetch_closure(&self, ports: &SinkPorts, device: &Device, notes: Arc<FetchNotes>) -> Result<Closure> {
        let spare = Mutex::new(self.queue().map(|queue| spare_for(device, queue, &ports.fed)).transpose()?);
        let (patience, stop, has_flag) = (self.patience, self.stop.clone(), self.until.is_some());
        Ok(Closure::blocking(move |operands| {
            let spare = &mut *lock(&spare);
            let is_done = has_flag && operands.bytes() != [0] && notes.has_stepped.load(Ordering::Relaxed);
            let gives_up = || operands.is_abandoned() || is_set(stop.as_deref());
            let end = if is_done { Some(End::Done) } else { pop(spare.as_mut(), patience, gives_up)? };
            if end.is_some() {
                *lock(&notes.end) = end;
                operands.end_data();
                return Ok(());
            }
            notes.has_stepped.store(true, Ordering::Relaxed);
            let mut batch = spare.iter().flat_map(SwapBuffer::tensors);
            batch.try_for_each(|tensor| {
                tensor.read_into(operands.write(ViewType::flat(tensor.ty().dtype())).bytes())
            })
        }))
    }

    fn fetches(&self) -> bool {
        self.feed.is_some() || self.stop.is_some() || self.until.is_some()
    }
}

pub(super) fn is_set(flag: Option<&AtomicBool>) -> bool {
    flag.is_some_and(|flag| flag.load(Ordering::Relaxed))
}

pub(super) fn check_element(output: &str, ty: &TensorType, array: &TensorArray) -> Result<()> {
    ensure!(ty == array.element(), "output {output:?} is {ty}, but its array holds {}", array.element());
    Ok(())
}

/// A way into or out of `queue`, whose items must be like `ports`.
fn spare_for(device: &Device, queue: &TensorQueue, ports: &[Port]) -> Result<SwapBuffer> {
    device.check_owns("queue", queue.device())?;
    let (held, names) = (queue.types(), Vec::from_iter(ports.iter().map(|port| &port.name)));
    ensure!(names.len() == held.len(), "the queue's items have {} tensor(s), for {names:?}", held.len());
    for (Port { name, ty, .. }, held) in ports.iter().zip(held) {
        ensure!(ty == held, "{name:?} is {ty}, but its queue holds {held}");
    }
    SwapBuffer::new(queue)
}

/// The timeouts of the successive waits that make up `patience`; there is at least one.
fn slices(patience: Option<Duration>) -> impl Iterator<Item = Duration> {
    let left = std::iter::successors(Some(patience.unwrap_or(Duration::MAX)), |left| left.checked_sub(SLICE));
    left.map(|left| left.min(SLICE))
}

/// Takes the next batch into `spare`, or says why there is none.
pub(super) fn pop(
    mut spare: Option<&mut SwapBuffer>,
    patience: Option<Duration>,
    gives_up: impl Fn() -> bool,
) -> Result<Option<End>> {
    for slice in slices(patience) {
        if gives_up() {
            return Ok(Some(End::Stopped));
        }
        let Some(spare) = &mut spare else { return Ok(None) };
        let popped = allow_reentry(|| spare.pop(Some(slice)));
        match popped.as_ref().map_err(Error::kind) {
            Err(ErrorKind::Timeout) => (),
            Err(ErrorKind::EndOfData) => return Ok(Some(End::EndOfData)),
            Err(ErrorKind::Producer | ErrorKind::Closed) => return Ok(popped.err().map(End::ProducerFailed)),
            _ => return popped.map(|()| None),
        }
    }
    Ok(Some(End::Stalled))
}

/// Puts what is staged in `spare` into its queue.
pub(super) fn put(
    spare: &mut SwapBuffer,
    patience: Option<Duration>,
    gives_up: impl Fn() -> bool,
) -> Result<()> {
    for slice in slices(patience) {
        let put = allow_reentry(|| spare.put(Some(slice)));
        if gives_up() || put.as_ref().map_err(Error::kind) != Err(ErrorKind::Timeout) {
            return put;
        }
    }
    Err(failure!(Timeout, "the queue is still full after {:?}", patience.unwrap_or_default()))
}
