//! Tensors by index, in device memory.

use std::fmt;
use std::sync::Arc;

use anabranch_core::{ArrayError, Handle};

use super::order::{AccessKind, AccessOrder};
use super::registry::Registration;
use crate::device::{Device, DeviceTensor, Stream, Work};
use crate::error::{Error, ErrorKind, Result, ensure, invalid};
use crate::heap::Heap;
use crate::ir::joined;
use crate::sync::{Mutex, lock};
use crate::tensor::{Tensor, TensorType};

type Elements = anabranch_core::TensorArray<DeviceTensor, Heap>;

/// Up to 2²⁴ tensors of one type, which are copied in and out on any streams. Each operation follows those that
/// were called before it. Clones are the same array.
///
/// If the driver fails halfway through an operation, the array is closed.
#[derive(Clone)]
pub struct TensorArray(Arc<Shared>);

struct Shared {
    registration: Registration,
    element: TensorType,
    /// `None` once it is closed.
    state: Mutex<Option<(Elements, AccessOrder)>>,
}

/// Keeps the core's error out of the public conversions.
struct Refusal(Error);

impl From<ArrayError> for Refusal {
    fn from(error: ArrayError) -> Self {
        Self(refused(error))
    }
}

fn refused(error: ArrayError) -> Error {
    Error::new(if error == ArrayError::Closed { ErrorKind::Closed } else { ErrorKind::Invalid }, error)
}

fn open(state: &mut Option<(Elements, AccessOrder)>) -> Result<&mut (Elements, AccessOrder)> {
    state.as_mut().ok_or_else(|| refused(ArrayError::Closed))
}

impl TensorArray {
    /// An empty array that grows as it is written. It has no memory until then.
    pub fn growable(device: &Device, element: &TensorType) -> Result<Self> {
        Self::new(device, element, Elements::growable())
    }

    /// An empty array that takes indices below `size`, and always stacks to that many elements.
    pub fn fixed(device: &Device, element: &TensorType, size: usize) -> Result<Self> {
        Self::new(device, element, Elements::fixed(size).map_err(|full| invalid!("{full}"))?)
    }

    /// The array with this id, unless it has been closed or all its clones dropped.
    pub fn find(device: &Device, id: Handle<Self>) -> Result<Self> {
        Registration::find(device, "array", id).map(Self)
    }

    /// Copies `value` to `index`. Elements that this skips become zeros.
    #[track_caller]
    pub fn write(&self, stream: &Stream, index: usize, value: &DeviceTensor) -> Result<()> {
        let element = &self.0.element;
        ensure!(value.ty() == element, "the array holds {element}, not {}", value.ty());
        stream.check_usable([value])?;
        self.transfer(stream, "an array's write", |elements| {
            let access =
                if elements.is_empty().map_err(refused)? { AccessKind::Replace } else { AccessKind::Update };
            Ok((access, Work::copy(value, self.element_to_write(elements, index)?), ()))
        })
    }

    /// A copy of the element at `index`, which is ready in the order of `stream`.
    #[track_caller]
    pub fn read(&self, stream: &Stream, index: usize) -> Result<DeviceTensor> {
        self.transfer(stream, "an array's read", |elements| {
            let source = elements.read(index).map_err(refused)?;
            let copy = stream.device().allocate(&self.0.element)?;
            Ok((AccessKind::Read, Work::concat([source], &copy), copy))
        })
    }

    /// The elements, joined along a new first axis. A fixed array is padded with zeros to its size.
    #[track_caller]
    pub fn stack(&self, stream: &Stream) -> Result<DeviceTensor> {
        self.transfer(stream, "an array's stack", |elements| self.concat(elements.stack().map_err(refused)?))
    }

    /// The elements at `indices`, joined along a new first axis.
    #[track_caller]
    pub fn gather(&self, stream: &Stream, indices: &[usize]) -> Result<DeviceTensor> {
        self.transfer(stream, "an array's gather", |elements| {
            self.concat(elements.gather(indices).map_err(refused)?)
        })
    }

    /// As [`stack`](Self::stack), to the host. This waits for the copies that streams are making.
    pub fn stack_to_host(&self) -> Result<Tensor> {
        let mut stacked = Tensor::scalar(false);
        self.stack_into(&mut stacked).map(|()| stacked)
    }

    /// The same, in the memory of `stacked` if that is large enough.
    pub(crate) fn stack_into(&self, stacked: &mut Tensor) -> Result<()> {
        self.on_host(|elements| {
            let parts = elements.stack().map_err(refused)?;
            stacked.reuse_for(&self.stacked_type(parts.len())?)?;
            for (target, part) in stacked.bytes_mut().chunks_mut(self.0.element.bytes().max(1)).zip(parts) {
                match part {
                    Some(part) => part.read_into(target)?,
                    None => target.fill(0),
                }
            }
            Ok(())
        })
    }

    /// One more than the highest index written since the last clear.
    pub fn len(&self) -> Result<usize> {
        self.with_elements(|elements| elements.len())
    }

    /// Whether nothing has been written since the last clear.
    pub fn is_empty(&self) -> Result<bool> {
        self.with_elements(|elements| elements.is_empty())
    }

    /// Makes the length 0, and keeps the memory for later writes.
    pub fn clear(&self) -> Result<()> {
        self.with_elements(Elements::clear)
    }

    /// Frees the memory, as soon as queued copies are done with it, and refuses all further use.
    pub fn close(&self) -> Result<()> {
        self.0.registration.remove();
        let state = lock(&self.0.state).take();
        state.map(drop).ok_or_else(|| refused(ArrayError::Closed))
    }

    /// The type of each element.
    pub fn element(&self) -> &TensorType {
        &self.0.element
    }

    /// Its id, which no other array or queue of the device ever has.
    pub fn id(&self) -> Handle<Self> {
        self.0.registration.id()
    }

    /// Where its memory is.
    pub fn device(&self) -> &Device {
        &self.0.registration.device
    }

    /// Appends an element with these bytes now. Memory that a clear has kept is used again.
    pub(crate) fn push(&self, bytes: &[u8]) -> Result<()> {
        self.on_host(|elements| {
            let end = elements.len().map_err(refused)?;
            self.element_to_write(elements, end)?.stage(bytes)
        })
    }

    /// Calls `call` on the elements once streams are done with them.
    fn on_host<T>(&self, call: impl FnOnce(&mut Elements) -> Result<T>) -> Result<T> {
        let mut awaited = None;
        loop {
            let mut state = lock(&self.0.state);
            let (elements, order) = open(&mut state)?;
            if let Some(awaited) = &awaited {
                order.mark_idle(awaited);
            }
            if order.is_idle() {
                return call(elements);
            }
            let order = order.clone();
            let has_values = elements.len() != Ok(0);
            drop(state);
            if let Some(failure) = order.wait(None)?.filter(|_| has_values) {
                return Err(failure);
            }
            awaited = Some(order);
        }
    }

    /// The memory of the element at `index`, which is allocated by its first write.
    fn element_to_write<'a>(&self, elements: &'a mut Elements, index: usize) -> Result<&'a mut DeviceTensor> {
        elements
            .write(index, || self.device().allocate(&self.0.element).map_err(Refusal))
            .map_err(|Refusal(error)| error)
    }

    fn stacked_type(&self, len: usize) -> Result<TensorType> {
        let element = &self.0.element;
        let stacked = TensorType::new(element.dtype(), joined([&[len], element.shape()]))?;
        ensure!(
            stacked.bytes() == len * element.bytes(),
            "elements of {element} end within a byte, so cannot be stacked"
        );
        Ok(stacked)
    }

    fn new(device: &Device, element: &TensorType, elements: Elements) -> Result<Self> {
        let state = Mutex::new(Some((elements, AccessOrder::new(device)?)));
        Registration::add(device, |registration| Shared { registration, element: element.clone(), state })
            .map(Self)
    }

    fn with_elements<T>(&self, call: impl FnOnce(&mut Elements) -> Result<T, ArrayError>) -> Result<T> {
        call(&mut open(&mut lock(&self.0.state))?.0).map_err(refused)
    }

    fn concat<'a>(
        &self,
        parts: impl ExactSizeIterator<Item = Option<&'a DeviceTensor>>,
    ) -> Result<(AccessKind, Work, DeviceTensor)> {
        let joined = self.device().allocate(&self.stacked_type(parts.len())?)?;
        Ok((AccessKind::Read, Work::concat(parts, &joined), joined))
    }

    /// Queues the copy that `prepare` gives.
    #[track_caller]
    fn transfer<T>(
        &self,
        stream: &Stream,
        what: &'static str,
        prepare: impl FnOnce(&mut Elements) -> Result<(AccessKind, Work, T)>,
    ) -> Result<T> {
        self.0.registration.device.check_owns("stream", stream.device())?;
        stream.check_usable([])?;
        let mut state = lock(&self.0.state);
        let (elements, order) = open(&mut state)?;
        let (access, copy, result) = prepare(elements)?;
        let queued = order.enqueue(stream, access, what, [copy]);
        let broken = state.take_if(|_| queued.is_err());
        drop(state);
        if broken.is_some() {
            self.0.registration.remove();
        }
        drop(broken);
        stream.yield_now();
        queued.map(|()| result)
    }
}

impl fmt::Debug for TensorArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorArray({} of {})", self.id(), self.0.element)
    }
}
