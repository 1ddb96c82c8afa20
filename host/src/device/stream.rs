//! A queue of work on a device.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::Handle;

use super::backend::{OwnedHandle, Progress, Request, StreamHandle, Wait};
use super::work::{Work, WorkKind, WorkLabel, WorkName};
use super::{Device, DeviceTensor, Download, Event, StreamFlags};
use crate::error::{BoxedError, Error, Result, ensure, failure};
use crate::sync::{Mutex, lock};
use crate::tensor::{Tensor, View, ViewMut};

pub(super) struct Entry {
    /// Shared with calls in progress, so that the driver never sees a destroyed handle.
    pub handle: Arc<OwnedHandle<StreamHandle>>,
    pub priority: i32,
    pub flags: StreamFlags,
    /// How many [`Stream`]s name it.
    pub owners: usize,
}

impl Entry {
    /// If another thread is in a call with the stream, that thread will destroy it, and this only ends its work.
    pub fn destroy(self) -> Result<()> {
        match Arc::try_unwrap(self.handle) {
            Ok(handle) => handle.release(),
            Err(shared) => shared.streams().drain(shared.get()),
        }
    }
}

/// Runs work in the order that it was queued, beside the host and other streams.
///
/// Queued work keeps all that it uses alive. After a failure the stream skips its kernels and copies, and so
/// does any that waits for it, until [`recover`](Self::recover); waiting returns the cause. When the last clone
/// is dropped and the stream has no role, it finishes its work and its thread is joined.
pub struct Stream {
    device: Device,
    id: Handle<Stream>,
}

pub(super) fn destroyed(id: Handle<Stream>) -> Error {
    failure!(Closed, "stream {id} has been destroyed, or never existed")
}

/// Queuing work. None of these waits for it.
impl Stream {
    /// Runs `kernel` on views of the tensors. It may also read those that it writes, which are therefore
    /// not listed twice.
    ///
    /// ```
    /// # use anabranch::{Device, Tensor};
    /// let device = Device::cpu();
    /// let (x, y) = (device.upload(&Tensor::scalar(2f32))?, device.upload(&Tensor::scalar(1f32))?);
    /// let stream = device.create_stream()?;
    /// stream.launch("add", [&x], [&y], |[x], [y]| {
    ///     y.values::<f32>()?[0] += x.values::<f32>()?[0];
    ///     Ok(())
    /// })?;
    /// assert_eq!(stream.read(&y)?, Tensor::scalar(3f32));
    /// # Ok::<(), anabranch::Error>(())
    /// ```
    #[track_caller]
    pub fn launch<const R: usize, const W: usize>(
        &self,
        name: &str,
        reads: [&DeviceTensor; R],
        writes: [&DeviceTensor; W],
        kernel: impl FnOnce([View<'_>; R], [ViewMut<'_>; W]) -> Result<(), BoxedError> + Send + 'static,
    ) -> Result<()> {
        self.issue(WorkName::Kernel(name.into()), Work::kernel(reads, writes, kernel))
    }

    /// Fills `target` with the values that `source` has now, whatever the host does to it afterwards.
    #[track_caller]
    pub fn upload(&self, source: &Tensor, target: &DeviceTensor) -> Result<()> {
        target.check_takes(source.ty())?;
        // The clone shares the elements until the host writes to them, which copies them first.
        self.issue(WorkName::Plain("an upload"), Work::new(&[], &[target], WorkKind::Upload(source.clone())))
    }

    /// Copies between tensors of one type.
    #[track_caller]
    pub fn copy(&self, source: &DeviceTensor, target: &DeviceTensor) -> Result<()> {
        target.check_takes(source.ty())?;
        self.issue(WorkName::Plain("a copy"), Work::copy(source, target))
    }

    /// Copies `source` to the host.
    #[track_caller]
    pub fn download(&self, source: &DeviceTensor) -> Result<Download> {
        let done = self.device.create_held_event()?;
        let tensor = Arc::<Mutex<_>>::default();
        let target = Arc::clone(&tensor);
        let work = Work::download(&[source], move |mut copies| *lock(&target) = copies.pop());
        self.issue(WorkName::Plain("a download"), work)?;
        self.record(&done)?;
        Ok(Download { done, tensor })
    }

    /// Records `event`: it is reached when all that has been queued here is done.
    #[track_caller]
    pub fn record(&self, event: &Event) -> Result<()> {
        self.queue_record(event).map(|()| self.yield_now())
    }

    /// Holds later work until the latest record of `event` is reached; records that follow this call do not
    /// count. If there has been no record yet, the wait is for the first.
    #[track_caller]
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.queue_wait(event, true).map(|()| self.yield_now())
    }

    /// Calls `callback` once earlier work is over, and holds later work until it returns. It is called exactly
    /// once if this succeeds, with the stream's failure if there is one. It cannot call the device.
    #[track_caller]
    pub fn callback(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.issue(WorkName::Plain("a callback"), Work::bare(WorkKind::Callback(Box::new(callback))))
    }

    /// Keeps the stream idle for a while. On the simulator only the virtual clock moves.
    #[track_caller]
    pub fn pause(&self, duration: Duration) -> Result<()> {
        self.issue(WorkName::Plain("a pause"), Work::bare(WorkKind::Pause(duration)))
    }
}

/// Waiting.
impl Stream {
    /// Waits for all that has been queued. `timeout` is a `Duration`, or `None`.
    pub fn sync(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let timeout = timeout.into();
        self.progress(Wait::Block(timeout))?.into_result(self, timeout)
    }

    /// Whether all that has been queued is done. This does not block.
    pub fn is_done(&self) -> Result<bool> {
        self.progress(Wait::Poll)?.into_done()
    }

    /// [`download`](Self::download)s `source`, and waits for it.
    #[track_caller]
    pub fn read(&self, source: &DeviceTensor) -> Result<Tensor> {
        self.download(source)?.wait(None)
    }

    /// Waits for all that has been queued, and then lets a failed stream work again. Returns the failure.
    pub fn recover(&self) -> Result<Option<Error>> {
        let Progress::Done(Some(failure)) = self.progress(Wait::Block(None))? else { return Ok(None) };
        let handle = self.handle()?;
        handle.streams().clear_failure(handle.get()).map(|()| Some(failure))
    }

    /// Finishes the stream's work and destroys it, for all its clones and roles. Returns its failure, if it has
    /// one. A wait whose event has no record yet fails, and so cannot hold this up.
    pub fn destroy(self) -> Result<()> {
        self.device.backend()?;
        let mut tables = self.device.tables();
        if tables.streams.is_reserved(self.id.cast()) {
            return Err(failure!(Busy, "{self} belongs to a loaded plan; drop the executable instead"));
        }
        let entry = tables.streams.remove(self.id.cast()).map_err(|_| destroyed(self.id))?;
        drop(tables);
        entry.destroy()
    }
}

/// What it is.
impl Stream {
    /// Its id, which no other stream of the device ever has.
    pub fn id(&self) -> Handle<Stream> {
        self.id
    }

    /// The driver's own handle for it. On CUDA that is a `CUstream`.
    pub fn native_handle(&self) -> Result<u64> {
        let handle = self.entry(|entry| Arc::clone(&entry.handle))?;
        handle.streams().native_stream(handle.get())
    }

    /// The priority that it was made with.
    pub fn priority(&self) -> Result<i32> {
        self.entry(|entry| entry.priority)
    }

    /// The flags that it was made with.
    pub fn flags(&self) -> Result<StreamFlags> {
        self.entry(|entry| entry.flags)
    }

    /// Where it runs.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

/// The `queue` methods run no work on the calling thread, and so may be called under a lock.
impl Stream {
    /// Stands for one of the owners that the entry already counts.
    pub(super) fn counted(device: &Device, id: Handle<Entry>) -> Self {
        Self { device: device.clone(), id: id.cast() }
    }

    #[track_caller]
    pub(crate) fn queue_record(&self, event: &Event) -> Result<()> {
        self.device.check_owns("event", event.device())?;
        let handle = event.handle()?;
        self.submit(WorkName::Record(event.id()), Request::Record(handle.get()))
            .map(|()| event.mark_recorded())
    }

    #[track_caller]
    pub(crate) fn queue_wait(&self, event: &Event, shares_failure: bool) -> Result<()> {
        self.device.check_owns("event", event.device())?;
        let handle = event.handle()?;
        self.submit(WorkName::Wait(event.id()), Request::Wait { event: handle.get(), shares_failure })
    }

    /// Queues `work` and a record of `done`, even if the stream is destroyed in between. After an error the work is
    /// not left queued.
    #[track_caller]
    pub(crate) fn queue_and_record(&self, what: &'static str, work: Work, done: &Event) -> Result<()> {
        let stream = self.handle()?;
        let event = done.handle()?;
        let label = WorkLabel::new(WorkName::Plain(what), Some(self.id));
        stream.streams().submit(stream.get(), label.clone(), Request::Work(work))?;
        let recorded = stream.streams().submit(stream.get(), label, Request::Record(event.get()));
        match recorded {
            Ok(()) => done.mark_recorded(),
            Err(_) => _ = stream.streams().sync_stream(stream.get(), Wait::Block(None)),
        }
        recorded
    }

    /// Lets a device with no threads run some queued work. The caller holds none of our locks.
    pub(super) fn yield_now(&self) {
        if let Some(observer) = self.device.0.backend.observer() {
            observer.yield_now();
        }
    }

    /// Fails unless work could be queued here on `tensors`.
    pub(crate) fn check_usable<'a>(&self, tensors: impl IntoIterator<Item = &'a DeviceTensor>) -> Result<()> {
        self.handle()?;
        tensors.into_iter().try_for_each(|tensor| tensor.check_is_on(&self.device))
    }

    #[track_caller]
    pub(super) fn issue(&self, name: WorkName, work: Work) -> Result<()> {
        self.queue(name, work).map(|()| self.yield_now())
    }

    #[track_caller]
    pub(super) fn queue(&self, name: WorkName, work: Work) -> Result<()> {
        work.claims.uses().try_for_each(|(tensor, _)| tensor.check_is_on(&self.device))?;
        ensure!(
            !work.claims.has_aliased_write(),
            "{name} writes a tensor that it lists twice; list it only among the writes, which it can also read"
        );
        self.submit(name, Request::Work(work))
    }

    #[track_caller]
    fn submit(&self, name: WorkName, request: Request) -> Result<()> {
        let handle = self.handle()?;
        handle.streams().submit(handle.get(), WorkLabel::new(name, Some(self.id)), request)
    }

    fn progress(&self, wait: Wait) -> Result<Progress> {
        let handle = self.handle()?;
        handle.streams().sync_stream(handle.get(), wait)
    }

    /// Fails if the stream has been destroyed, or if this thread may not call the device.
    pub(super) fn handle(&self) -> Result<Arc<OwnedHandle<StreamHandle>>> {
        self.device.backend()?;
        self.entry(|entry| Arc::clone(&entry.handle))
    }

    fn entry<T>(&self, read: impl FnOnce(&Entry) -> T) -> Result<T> {
        self.device.tables().streams.get(self.id.cast()).map(read).map_err(|_| destroyed(self.id))
    }
}

impl Clone for Stream {
    fn clone(&self) -> Self {
        self.device.stream(self.id).unwrap_or_else(|_| Self { device: self.device.clone(), id: self.id })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let id = self.id.cast();
        let mut tables = self.device.tables();
        let Ok(entry) = tables.streams.get_mut(id) else { return };
        entry.owners -= 1;
        if entry.owners == 0 && !tables.streams.has_role(id) {
            let entry = tables.streams.remove(id);
            drop(tables);
            drop(entry);
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        (&self.device, self.id) == (&other.device, other.id)
    }
}

impl Eq for Stream {}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {}", self.id)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({} of {})", self.id, self.device.name())
    }
}
