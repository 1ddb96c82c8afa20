//! The stream manager: which streams a device has, what they are for, and waiting for several.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Handle, StreamRole, StreamSelection};

use super::backend::{OwnedHandle, StreamHandle, Wait};
use super::stream::{Entry, destroyed};
use super::{Device, DeviceTensor, Stream, StreamFlags};
use crate::error::{BoxedError, Result, failure, invalid};
use crate::tensor::{View, ViewMut};

/// Making and finding streams.
impl Device {
    /// A stream of priority 0, with every flag.
    pub fn create_stream(&self) -> Result<Stream> {
        self.create_stream_with(0, StreamFlags::all())
    }

    /// A stream with these flags. A lower `priority` is more urgent; it is a hint, which only CUDA
    /// acts on.
    pub fn create_stream_with(&self, priority: i32, flags: StreamFlags) -> Result<Stream> {
        self.tables().streams.check_room(1).map_err(|full| failure!(Device, "{full}"))?;
        let entry = self.new_stream(priority, flags)?;
        let added = self.tables().streams.insert(entry);
        added.map(|id| Stream::counted(self, id)).map_err(|full| failure!(Device, "{full}"))
    }

    pub(super) fn new_stream(&self, priority: i32, flags: StreamFlags) -> Result<Entry> {
        let backend = self.backend()?;
        let stream = backend.streams().create_stream(priority, flags)?;
        let handle =
            OwnedHandle::new(backend, stream, |backend, stream| backend.streams().destroy_stream(stream));
        Ok(Entry { handle: Arc::new(handle), priority, flags, owners: 1 })
    }

    /// The stream with this id.
    pub fn stream(&self, id: Handle<Stream>) -> Result<Stream> {
        self.tables().streams.get_mut(id.cast()).map_err(|_| destroyed(id))?.owners += 1;
        Ok(Stream::counted(self, id.cast()))
    }

    /// The stream whose [`Stream::native_handle`] this is.
    pub fn stream_with_native_handle(&self, handle: u64) -> Result<Stream> {
        let mut all = self.selected(StreamSelection::All).into_iter();
        let found = all.find(|(_, own)| own.streams().native_stream(own.get()).ok() == Some(handle));
        self.stream(found.ok_or_else(|| invalid!("no stream has the handle {handle:#x}"))?.0)
    }

    /// The ids of all streams, those of executables included, in ascending order.
    pub fn stream_ids(&self) -> Vec<Handle<Stream>> {
        self.tables().streams.iter(StreamSelection::All).map(|(id, _)| id.cast()).collect()
    }

    /// Destroys every stream but those of executables. It goes on after a failure, and returns the first.
    pub fn destroy_all_streams(&self) -> Result<()> {
        self.backend()?;
        let mut tables = self.tables();
        let streams = &mut tables.streams;
        let all = streams.iter(StreamSelection::All).map(|(id, _)| id);
        let ids: Vec<_> = all.filter(|&id| !streams.is_reserved(id)).collect();
        let removed: Vec<_> = ids.into_iter().filter_map(|id| streams.remove(id).ok()).collect();
        drop(tables);
        removed.into_iter().map(Entry::destroy).fold(Ok(()), Result::and)
    }

    fn selected(
        &self,
        selection: StreamSelection<'_, Entry>,
    ) -> Vec<(Handle<Stream>, Arc<OwnedHandle<StreamHandle>>)> {
        let tables = self.tables();
        tables.streams.iter(selection).map(|(id, entry)| (id.cast(), Arc::clone(&entry.handle))).collect()
    }
}

/// Streams with a purpose. Each is made when first asked for, and lives for as long as it has its role.
impl Device {
    /// The stream that [`launch`](Self::launch) uses while the multi-stream switch is off.
    pub fn default_stream(&self) -> Result<Stream> {
        self.stream_in_role(StreamRole::Default)
    }

    /// The stream that was made current, or else the default one. It is the same for every thread.
    pub fn current_stream(&self) -> Result<Stream> {
        self.stream_in_role(StreamRole::Current)
    }

    /// Makes `stream` the current one.
    pub fn set_current_stream(&self, stream: &Stream) -> Result<()> {
        self.assign(StreamRole::Current, stream)
    }

    /// The stream that is kept for copies, such as those of checkpoints.
    pub fn copy_stream(&self) -> Result<Stream> {
        self.stream_in_role(StreamRole::Copy)
    }

    /// Makes `stream` the one for copies.
    pub fn set_copy_stream(&self, stream: &Stream) -> Result<()> {
        self.assign(StreamRole::Copy, stream)
    }

    /// Whether [`launch`](Self::launch) uses the current stream. At first it does not.
    pub fn is_multi_stream(&self) -> bool {
        self.tables().streams.is_multi_stream()
    }

    /// Sets the single-operator multi-stream switch.
    pub fn set_multi_stream(&self, is_on: bool) {
        self.tables().streams.set_multi_stream(is_on);
    }

    /// [`Stream::launch`] on the default stream, or with the multi-stream switch on, the current one.
    #[track_caller]
    pub fn launch<const R: usize, const W: usize>(
        &self,
        name: &str,
        reads: [&DeviceTensor; R],
        writes: [&DeviceTensor; W],
        kernel: impl FnOnce([View<'_>; R], [ViewMut<'_>; W]) -> Result<(), BoxedError> + Send + 'static,
    ) -> Result<()> {
        let role = self.tables().streams.single_op_role();
        self.stream_in_role(role)?.launch(name, reads, writes, kernel)
    }

    fn stream_in_role(&self, role: StreamRole) -> Result<Stream> {
        // With no current stream, the default one stands in.
        let vacancy = if role == StreamRole::Current { StreamRole::Default } else { role };
        // Of threads that each make a stream for it, the first wins, and the others drop theirs.
        let mut made: Option<Stream> = None;
        loop {
            let mut tables = self.tables();
            if let (None, Some(made)) = (tables.streams.holder(role), &made) {
                _ = tables.streams.assign(vacancy, made.id().cast());
            }
            if let Some(id) = tables.streams.holder(role)
                && let Ok(entry) = tables.streams.get_mut(id)
            {
                entry.owners += 1;
                return Ok(Stream::counted(self, id));
            }
            drop(tables);
            made = Some(self.create_stream()?);
        }
    }

    fn assign(&self, role: StreamRole, stream: &Stream) -> Result<()> {
        self.check_owns("stream", stream.device())?;
        let before =
            self.tables().streams.assign(role, stream.id().cast()).map_err(|_| destroyed(stream.id()))?;
        // If only its role kept the old one, this is its last owner.
        drop(before.map(|before| self.stream(before.cast())));
        Ok(())
    }
}

/// Waiting for several streams. Each of these waits for all that it selects even if one has failed, and then
/// returns the first failure. The timeout is for the whole call.
impl Device {
    /// Waits for every stream.
    pub fn sync_all(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        self.sync_selected(StreamSelection::All, timeout.into())
    }

    /// Waits for every stream but the default one.
    pub fn sync_all_but_default(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        self.sync_selected(StreamSelection::NotDefault, timeout.into())
    }

    /// Waits for every stream but these.
    pub fn sync_all_but(&self, streams: &[&Stream], timeout: impl Into<Option<Duration>>) -> Result<()> {
        streams.iter().try_for_each(|stream| self.check_owns("stream", stream.device()))?;
        let ids: Vec<_> = streams.iter().map(|stream| stream.id().cast()).collect();
        self.sync_selected(StreamSelection::Except(&ids), timeout.into())
    }

    fn sync_selected(&self, selection: StreamSelection<'_, Entry>, timeout: Option<Duration>) -> Result<()> {
        let streams = self.backend()?.streams();
        let deadline = timeout.map(|timeout| streams.now().saturating_add(timeout));
        let outcomes = self.selected(selection).into_iter().map(|(id, handle)| {
            let left = deadline.map(|deadline| deadline.saturating_sub(streams.now()));
            streams
                .sync_stream(handle.get(), Wait::Block(left))?
                .into_result(format_args!("stream {id}"), timeout)
        });
        outcomes.fold(Ok(()), Result::and)
    }
}

/// The budget that streams of one's own and those of executables share.
impl Device {
    /// The most streams at one time.
    pub fn stream_limit(&self) -> usize {
        self.tables().streams.limit()
    }

    /// Changes that limit, within the driver's own, so as to leave streams for others.
    pub fn set_stream_limit(&self, limit: usize) -> Result<()> {
        self.tables().streams.set_limit(limit).map_err(|full| invalid!("the limit cannot be {limit}: {full}"))
    }

    /// How many streams executables hold.
    pub fn busy_streams(&self) -> usize {
        self.tables().streams.busy()
    }

    /// How many more there can be. A new plan is made for no more than this.
    pub fn available_streams(&self) -> usize {
        self.tables().streams.available()
    }
}
