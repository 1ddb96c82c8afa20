//! What a sunk loop is fed from and collects into, and the kernels that do so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch_core::{Access, BufferKind, KernelRole};

use super::launch::End;
use crate::compile::draft::{Draft, copy_cost, whole};
use crate::device::containers::{Spare, TensorArray, TensorQueue};
use crate::device::{Device, Identity};
use crate::error::{Error, ErrorKind, Result, ensure, failure};
use crate::lower::{Operands, Routine};
use crate::sync::{Mutex, lock};
use crate::tensor::{Form, Lender, TensorType};

/// A kernel that waits for a queue looks this often for a reason to give up.
const SLICE: Duration = Duration::from_millis(20);

/// The cost of using a container, beyond the copy.
const CONTAINER_COST: u64 = 100;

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
    arrays: Vec<(String, TensorArray)>,
    queues: Vec<(Vec<String>, TensorQueue)>,
    patience: Option<Duration>,
    stop: Option<Arc<AtomicBool>>,
}

/// Why the fetch last found no batch.
pub(super) type Ending = Arc<Mutex<Option<End>>>;

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl Sink {
    /// Each launch runs `size` steps, which is at least one. The size can be changed with no new plan.
    pub fn new(size: u32) -> Self {
        Self { size, feed: None, arrays: Vec::new(), queues: Vec::new(), patience: None, stop: None }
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

    /// Whether its steps do more than a run does.
    pub(super) fn adds_kernels(&self) -> bool {
        self.feed.is_some() || self.stop.is_some() || !self.arrays.is_empty() || !self.queues.is_empty()
    }

    pub(super) fn add_collectors(&self, draft: &mut Draft, device: &Device) -> Result<()> {
        // Two kernels that appended to one container would have no order.
        let handles = self.arrays.iter().map(|(_, array)| array.id().to_bits());
        let handles: Vec<_> =
            handles.chain(self.queues.iter().map(|(_, queue)| queue.id().to_bits())).collect();
        ensure!(
            (0..handles.len()).all(|at| !handles[..at].contains(&handles[at])),
            "a step cannot collect into one array or queue twice"
        );
        for (name, array) in &self.arrays {
            let ((buffer, ty), array) = (draft.output(name)?, array.clone());
            device.check_owns("array", array.device())?;
            ensure!(
                ty == *array.element(),
                "output {name:?} is {ty}, but its array holds {}",
                array.element()
            );
            let form = Form::flat(ty.dtype());
            let push = move |operands: &mut Operands<'_>| {
                Identity::excused(|| array.push(operands.read(form).bytes()))
            };
            let cost = CONTAINER_COST + copy_cost([&ty]);
            draft.add_kernel(
                &format!("collect {name}"),
                cost,
                [Access::read(buffer, whole(&ty))],
                Routine::Blocking(Box::new(push)),
            );
        }
        for (names, queue) in &self.queues {
            let outputs = names.iter().map(|name| draft.output(name)).collect::<Result<Vec<_>>>()?;
            check_queue(device, queue, names, outputs.iter().map(|(_, ty)| ty))?;
            let reads = outputs.iter().map(|(buffer, ty)| Access::read(*buffer, whole(ty)));
            let (cost, spare, patience) =
                (CONTAINER_COST + copy_cost(queue.types()), Mutex::new(Spare::new(queue)?), self.patience);
            let put = Routine::Blocking(Box::new(move |operands| put(&mut lock(&spare), patience, operands)));
            draft.add_kernel(&format!("forward {}", names.join(", ")), cost, reads, put);
        }
        Ok(())
    }

    pub(super) fn add_fetch(&self, draft: &mut Draft, device: &Device, ending: &Ending) -> Result<()> {
        let (queue, names) = self.feed.clone().unzip();
        if queue.is_none() && self.stop.is_none() {
            return Ok(());
        }
        let names = names.unwrap_or_default();
        let inputs = names
            .iter()
            .map(|name| draft.claim_input(name, BufferKind::Feature))
            .collect::<Result<Vec<_>>>()?;
        let types = || inputs.iter().map(|(_, ty)| ty);
        queue.iter().try_for_each(|queue| check_queue(device, queue, &names, types()))?;

        let (patience, stop, ending) = (self.patience, self.stop.clone(), Arc::clone(ending));
        let spare = Mutex::new(queue.as_ref().map(Spare::new).transpose()?);
        let fetch = move |operands: &mut Operands<'_>| {
            if let Some(end) = fetch(lock(&spare).as_mut(), patience, stop.as_deref(), operands)? {
                *lock(&ending) = Some(end);
                operands.end_data();
            }
            Ok(())
        };
        let writes = inputs.iter().map(|(buffer, ty)| Access::write(*buffer, whole(ty)));
        draft.add_kernel(
            "fetch",
            CONTAINER_COST + copy_cost(types()),
            writes,
            Routine::Blocking(Box::new(fetch)),
        );
        draft.graph.set_last_role(KernelRole::Fetch);
        let last = draft.graph.kernels() - 1;
        draft.sort_kernels(|kernel| kernel != last)
    }
}

fn check_queue<'a>(
    device: &Device,
    queue: &TensorQueue,
    names: &[String],
    types: impl Iterator<Item = &'a TensorType>,
) -> Result<()> {
    device.check_owns("queue", queue.device())?;
    let held = queue.types();
    ensure!(names.len() == held.len(), "the queue's items have {} tensor(s), for {names:?}", held.len());
    for ((name, ty), held) in names.iter().zip(types).zip(held) {
        ensure!(ty == held, "{name:?} is {ty}, but its queue holds {held}");
    }
    Ok(())
}

/// The timeouts of the successive waits that make up `patience`; there is at least one.
fn slices(patience: Option<Duration>) -> impl Iterator<Item = Duration> {
    let left = std::iter::successors(Some(patience.unwrap_or(Duration::MAX)), |left| left.checked_sub(SLICE));
    left.map(|left| left.min(SLICE))
}

/// Fills the kernel's writes with the next batch, or says why there is none.
fn fetch(
    mut spare: Option<&mut Spare>,
    patience: Option<Duration>,
    stop: Option<&AtomicBool>,
    operands: &mut Operands<'_>,
) -> Result<Option<End>> {
    for slice in slices(patience) {
        if operands.has_failed() || stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
            return Ok(Some(End::Stopped));
        }
        let Some(spare) = &mut spare else { return Ok(None) };
        let popped = Identity::excused(|| spare.pop(Some(slice)));
        for tensor in spare.tensors().iter().filter(|_| popped.is_ok()) {
            tensor.read_into(operands.write(Form::flat(tensor.ty().dtype())).bytes())?;
        }
        match popped.as_ref().map_err(Error::kind) {
            Err(ErrorKind::Timeout) => (),
            Err(ErrorKind::EndOfData) => return Ok(Some(End::EndOfData)),
            Err(ErrorKind::Producer | ErrorKind::Closed) => return Ok(popped.err().map(End::ProducerFailed)),
            _ => return popped.map(|()| None),
        }
    }
    Ok(Some(End::Stalled))
}

fn put(spare: &mut Spare, patience: Option<Duration>, operands: &mut Operands<'_>) -> Result<()> {
    spare
        .tensors()
        .iter()
        .try_for_each(|tensor| tensor.stage(operands.read(Form::flat(tensor.ty().dtype())).bytes()))?;
    for slice in slices(patience) {
        let put = Identity::excused(|| spare.put(Some(slice)));
        if operands.has_failed() || put.as_ref().map_err(Error::kind) != Err(ErrorKind::Timeout) {
            return put;
        }
    }
    Err(failure!(Timeout, "the queue is still full after {:?}", patience.unwrap_or_default()))
}
