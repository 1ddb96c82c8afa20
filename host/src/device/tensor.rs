//! A tensor in a device's memory.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;

use super::Device;
use super::backend::{Identity, Owned, Raw, Resource};
use super::hosted::AlignedBytes;
use super::work::{Label, Name};
use crate::error::{Result, ensure, failure};
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, unpoisoned};
use crate::tensor::{Tensor, TensorType};

/// A tensor in a device's memory. Clones are the same memory, which is freed once they and all queued work
/// that uses it are gone.
///
/// Streams that use it need events between them. Without, the values are unspecified but memory stays safe;
/// the [simulator](super::Simulation) finds such races.
#[derive(Clone)]
pub struct DeviceTensor(Arc<Block>);

struct Block {
    ty: TensorType,
    native: Owned,
    bytes: RwLock<AlignedBytes>,
    /// Where the bytes are, for a plan that keeps its state here.
    start: AtomicPtr<u8>,
    claims: AtomicUsize,
}

impl Device {
    /// A tensor of zeros.
    pub fn allocate(&self, ty: &TensorType) -> Result<DeviceTensor> {
        let driver = self.driver()?;
        let mut bytes = AlignedBytes::zeroed(ty.bytes())?;
        let (start, bytes) = (AtomicPtr::new(bytes.as_mut_ptr()), RwLock::new(bytes));
        let native = Owned::new(driver, Resource::Memory(driver.allocate(ty.bytes())?));
        Ok(DeviceTensor(Arc::new(Block {
            ty: ty.clone(),
            native,
            bytes,
            start,
            claims: AtomicUsize::new(0),
        })))
    }

    /// A copy of `tensor`, which any stream can use at once.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.allocate(tensor.ty()).inspect(|copy| copy.fill(tensor.bytes()))
    }
}

impl DeviceTensor {
    /// The element type and the shape.
    pub fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// Copies it to the host now. This is refused while queued work uses it; [`Stream::read`] waits its turn.
    ///
    /// [`Stream::read`]: super::Stream::read
    #[track_caller]
    pub fn read(&self) -> Result<Tensor> {
        self.announce("a read", false)?;
        self.snapshot()
    }

    /// Refills it from the host now. This is refused while queued work uses it; [`Stream::upload`] waits its
    /// turn.
    ///
    /// [`Stream::upload`]: super::Stream::upload
    #[track_caller]
    pub fn write(&self, source: &Tensor) -> Result<()> {
        self.check_takes(source.ty())?;
        self.announce("a write", true)?;
        self.fill(source.bytes());
        Ok(())
    }

    /// Fails unless the host may use the bytes now.
    #[track_caller]
    pub(crate) fn announce(&self, what: &'static str, is_write: bool) -> Result<()> {
        let backend = self.0.native.backend();
        Identity::of(backend).check_caller()?;
        if self.0.claims.load(Ordering::Acquire) > 0 {
            return Err(failure!(Busy, "queued work still uses the {} tensor; wait for it first", self.ty()));
        }
        backend.touch(self.raw(), Label::new(Name::Plain(what), None), is_write)
    }

    /// Overwrites it with valid elements, as many as it has.
    pub(crate) fn fill(&self, bytes: &[u8]) {
        self.lock_mut().bytes_mut().copy_from_slice(bytes);
    }

    pub(crate) fn snapshot(&self) -> Result<Tensor> {
        Tensor::from_bytes(self.ty(), self.lock().bytes())
    }

    pub(crate) fn check_takes(&self, ty: &TensorType) -> Result<()> {
        ensure!(ty == self.ty(), "the source is {ty}, and the target is {}", self.ty());
        Ok(())
    }

    pub(crate) fn check_is_on(&self, device: &Device) -> Result<()> {
        let is_there = Identity::of(self.0.native.backend()) == device.identity();
        ensure!(is_there, "the {} tensor belongs to another device", self.ty());
        Ok(())
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.0.start.load(Ordering::Relaxed)
    }

    pub(super) fn raw(&self) -> Raw {
        self.0.native.raw()
    }

    /// Tells it from other tensors. Whoever locks several does so in this order.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn lock(&self) -> RwLockReadGuard<'_, AlignedBytes> {
        unpoisoned(self.0.bytes.read())
    }

    pub(crate) fn lock_mut(&self) -> RwLockWriteGuard<'_, AlignedBytes> {
        unpoisoned(self.0.bytes.write())
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({})", self.ty())
    }
}

/// Queued work's hold on a tensor, which keeps the host from it.
pub(super) struct Claim(DeviceTensor);

impl Claim {
    pub fn on(tensor: &DeviceTensor) -> Self {
        tensor.0.claims.fetch_add(1, Ordering::Relaxed);
        Self(tensor.clone())
    }

    pub fn tensor(&self) -> &DeviceTensor {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.0.claims.fetch_sub(1, Ordering::Release);
    }
}
