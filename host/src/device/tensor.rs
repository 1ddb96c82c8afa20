//! A tensor in a device's memory.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::Device;
use super::backend::{DeviceMemory, MemoryHandle, OwnedHandle, Raw};
use super::work::{WorkLabel, WorkName};
use crate::error::{Result, ensure, failure, unsupported};
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, unpoisoned};
use crate::tensor::{AlignedBytes, Tensor, TensorType, mend_bools};

/// A tensor in a device's memory. Clones are the same memory, which is freed once they and all queued work
/// that uses it are gone.
///
/// Streams that use it need events between them. Without, the values are unspecified but memory stays safe;
/// the [simulator](super::Simulation) finds such races.
#[derive(Clone)]
pub struct DeviceTensor(Arc<Block>);

struct Block {
    ty: TensorType,
    memory: OwnedHandle<MemoryHandle>,
    /// The elements. On a device with memory of its own, they are here only while they are staged.
    bytes: RwLock<AlignedBytes>,
    /// Whether the host has left elements here that no stream has needed yet. It changes under the lock.
    is_staged: AtomicBool,
    /// Where the bytes are, for a plan that keeps its state here.
    start: AtomicPtr<u8>,
    /// How many pieces of queued work use it.
    claims: AtomicUsize,
    /// What keeps memory alive that is not ours.
    _owner: Option<Box<dyn Any + Send + Sync>>,
}

impl Device {
    /// A tensor of zeros.
    pub fn allocate(&self, ty: &TensorType) -> Result<DeviceTensor> {
        let backend = self.backend()?;
        let bytes = AlignedBytes::zeroed(if backend.device_memory().is_some() { 0 } else { ty.bytes() })?;
        Ok(DeviceTensor::new(ty, OwnedHandle::allocate(backend, ty.bytes())?, bytes, None))
    }

    /// A copy of `tensor`, which any stream can use at once.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.allocate(tensor.ty()).and_then(|copy| copy.fill(tensor.bytes()).map(|()| copy))
    }

    /// A tensor in device memory that something else allocated, such as a `CUdeviceptr` of another library's. Nothing
    /// is copied. `owner` is dropped once the tensor, its clones and the work that uses them are gone.
    ///
    /// # Safety
    ///
    /// Until then, as many bytes from `address` on as `ty` has stay allocated, and overlap no other tensor that is
    /// given to the same call.
    pub unsafe fn adopt(
        &self,
        address: u64,
        ty: &TensorType,
        owner: impl Any + Send + Sync,
    ) -> Result<DeviceTensor> {
        let backend = self.backend()?;
        let memory = backend
            .device_memory()
            .ok_or_else(|| unsupported!("{} has no memory of its own", self.name()))?;
        ensure!(address.is_multiple_of(ty.dtype().bytes() as u64), "{address:#x} is misaligned for {ty}");
        memory.check_usable(address, ty.bytes())?;
        let handle = OwnedHandle::borrowed(backend, MemoryHandle(address));
        Ok(DeviceTensor::new(ty, handle, AlignedBytes::zeroed(0)?, Some(Box::new(owner))))
    }
}

impl DeviceTensor {
    fn new(
        ty: &TensorType,
        memory: OwnedHandle<MemoryHandle>,
        mut bytes: AlignedBytes,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        Self(Arc::new(Block {
            ty: ty.clone(),
            memory,
            start: AtomicPtr::new(bytes.as_mut_ptr()),
            bytes: RwLock::new(bytes),
            is_staged: AtomicBool::new(false),
            claims: AtomicUsize::new(0),
            _owner: owner,
        }))
    }

    /// Where it lies on a device with memory of its own. On CUDA this is a `CUdeviceptr`.
    pub fn native_address(&self) -> Option<u64> {
        self.device_memory().map(|_| self.handle().0)
    }

    /// The element type and the shape.
    pub fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// Copies it to the host now. This is refused while queued work uses it; [`Stream::read`] waits its turn.
    ///
    /// [`Stream::read`]: super::Stream::read
    #[track_caller]
    pub fn read(&self) -> Result<Tensor> {
        self.check_host_access("a read", false)?;
        self.copy_to_host()
    }

    /// Refills it from the host now. This is refused while queued work uses it; [`Stream::upload`] waits its
    /// turn.
    ///
    /// [`Stream::upload`]: super::Stream::upload
    #[track_caller]
    pub fn write(&self, source: &Tensor) -> Result<()> {
        self.check_takes(source.ty())?;
        self.check_host_access("a write", true)?;
        self.fill(source.bytes())
    }

    /// Fails unless the host may use the bytes now.
    #[track_caller]
    pub(crate) fn check_host_access(&self, what: &'static str, is_write: bool) -> Result<()> {
        let backend = self.0.memory.backend();
        backend.properties().id.check_no_reentry()?;
        let is_claimed = || self.0.claims.load(Ordering::Acquire) > 0;
        if is_claimed() {
            backend.streams().retire();
        }
        if is_claimed() {
            return Err(failure!(Busy, "queued work still uses the {} tensor; wait for it first", self.ty()));
        }
        let Some(observer) = backend.observer() else { return Ok(()) };
        observer.check_host_access(self.handle(), WorkLabel::new(WorkName::Plain(what), None), is_write)
    }

    /// Overwrites it with valid elements, as many as it has.
    pub(crate) fn fill(&self, bytes: &[u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.ty().bytes());
        match self.device_memory() {
            // SAFETY: the bytes are as many as this tensor's.
            Some(memory) => unsafe { memory.upload(bytes, self.address_to_overwrite()) },
            None => self.stage(bytes),
        }
    }

    /// As [`fill`](Self::fill), but with no driver call: the device's own memory gets the elements once a stream needs them.
    /// What the host puts in an array or a queue and takes out again so never crosses the bus.
    pub(crate) fn stage(&self, bytes: &[u8]) -> Result<()> {
        let mut own = self.lock_mut();
        if own.bytes().len() < self.ty().bytes() {
            *own = AlignedBytes::zeroed(self.ty().bytes())?;
        }
        own.bytes_mut().copy_from_slice(bytes);
        self.0.is_staged.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn read_into(&self, target: &mut [u8]) -> Result<()> {
        assert_eq!(target.len(), self.ty().bytes());
        let own = self.lock();
        match self.device_memory().filter(|_| !self.0.is_staged.load(Ordering::Relaxed)) {
            // SAFETY: the bytes are as many as this tensor's.
            Some(memory) => unsafe { memory.download(self.handle().0, target) }?,
            None => target.copy_from_slice(own.bytes()),
        }
        mend_bools(self.ty().dtype(), target);
        Ok(())
    }

    pub(crate) fn copy_to_host(&self) -> Result<Tensor> {
        let mut copy = Tensor::zeros(self.ty())?;
        self.read_into(copy.bytes_mut()).map(|()| copy)
    }

    /// A copy on `device` in which these ranges of bytes are the same. In the host's memory, the rest is never touched.
    pub(crate) fn partial_copy(
        &self,
        device: &Device,
        ranges: impl Iterator<Item = Range<usize>>,
    ) -> Result<Self> {
        if self.device_memory().is_some() {
            return device.upload(&self.copy_to_host()?);
        }
        let copy = device.allocate(self.ty())?;
        let (source, mut target) = (self.lock(), copy.lock_mut());
        ranges.for_each(|range| target.bytes_mut()[range.clone()].copy_from_slice(&source.bytes()[range]));
        drop(target);
        Ok(copy)
    }

    /// The address in the device's own memory, which now has any elements that were staged.
    pub(super) fn address_to_use(&self) -> Result<Raw> {
        let own = self.lock_mut();
        if let Some(memory) = self.device_memory().filter(|_| self.0.is_staged.load(Ordering::Relaxed)) {
            // SAFETY: the staged bytes are as many as this tensor's.
            unsafe { memory.upload(own.bytes(), self.handle().0) }?;
            self.0.is_staged.store(false, Ordering::Relaxed);
        }
        Ok(self.handle().0)
    }

    /// The same, for work that writes every element and reads none.
    pub(super) fn address_to_overwrite(&self) -> Raw {
        let _guard = self.lock_mut();
        self.0.is_staged.store(false, Ordering::Relaxed);
        self.handle().0
    }

    fn device_memory(&self) -> Option<&dyn DeviceMemory> {
        self.0.memory.backend().device_memory()
    }

    pub(crate) fn check_takes(&self, ty: &TensorType) -> Result<()> {
        ensure!(ty == self.ty(), "the source is {ty}, and the target is {}", self.ty());
        Ok(())
    }

    pub(crate) fn check_is_on(&self, device: &Device) -> Result<()> {
        ensure!(self.0.memory.is_on(device), "the {} tensor belongs to another device", self.ty());
        Ok(())
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.0.start.load(Ordering::Relaxed)
    }

    pub(super) fn handle(&self) -> MemoryHandle {
        self.0.memory.get()
    }

    /// Tells it from other tensors. Whoever locks several does so in this order.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn lock(&self) -> RwLockReadGuard<'_, AlignedBytes> {
        unpoisoned(self.0.bytes.read())
    }

    pub(super) fn lock_mut(&self) -> RwLockWriteGuard<'_, AlignedBytes> {
        unpoisoned(self.0.bytes.write())
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({})", self.ty())
    }
}

/// Queued work's hold on the tensors that it uses, which keeps the host from them.
#[derive(Default)]
pub(super) struct Claims {
    /// The reads, and then the writes.
    tensors: Vec<DeviceTensor>,
    reads: usize,
}

impl Claims {
    pub fn new(reads: &[&DeviceTensor], writes: &[&DeviceTensor]) -> Self {
        let tensors: Vec<_> = reads.iter().chain(writes).copied().cloned().collect();
        tensors.iter().for_each(|tensor| _ = tensor.0.claims.fetch_add(1, Ordering::Relaxed));
        Self { tensors, reads: reads.len() }
    }

    pub fn reads(&self) -> &[DeviceTensor] {
        &self.tensors[..self.reads]
    }

    pub fn writes(&self) -> &[DeviceTensor] {
        &self.tensors[self.reads..]
    }

    /// Each tensor, and whether it is written.
    pub fn uses(&self) -> impl Iterator<Item = (&DeviceTensor, bool)> + Clone {
        self.tensors.iter().enumerate().map(|(position, tensor)| (tensor, position >= self.reads))
    }

    /// Whether a tensor that is written is listed a second time.
    pub fn has_aliased_write(&self) -> bool {
        let mentions =
            |write: &DeviceTensor| self.tensors.iter().filter(|other| other.id() == write.id()).count();
        self.writes().iter().any(|write| mentions(write) > 1)
    }

    /// Ends the claims. Dropping the tensors that this returns may free their memory.
    pub fn end(&mut self) -> Vec<DeviceTensor> {
        self.tensors.iter().for_each(|tensor| _ = tensor.0.claims.fetch_sub(1, Ordering::Release));
        self.reads = 0;
        std::mem::take(&mut self.tensors)
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        self.end();
    }
}
