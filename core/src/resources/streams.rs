//! Which real streams exist, what each is for, and how many more there may be.

use super::{Handle, HandleTable, StaleHandle, TableFull};
use crate::list::Storage;
use crate::storage::CapacityError;

/// A purpose for which one stream is selected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum StreamRole {
    /// Takes work for which nobody names a stream.
    Default,
    /// Takes that work instead, while the multi-stream switch is on. It is the default one unless set.
    Current,
    /// Is kept for copies.
    Copy,
}

/// Some of a table's streams.
#[derive(Debug)]
#[non_exhaustive]
pub enum StreamSelection<'a, T> {
    /// Every one.
    All,
    /// All but the default one.
    NotDefault,
    /// All but these, which may be stale.
    Except(&'a [Handle<T>]),
}

struct Entry<T> {
    stream: T,
    is_reserved: bool,
}

/// A device's streams, each a `T`. Streams in the table and those that loaded plans have reserved share one
/// limit. No role ever names a stream that has been removed.
pub struct StreamTable<T, S: Storage> {
    entries: HandleTable<Entry<T>, S>,
    roles: [Option<Handle<T>>; 3],
    is_multi_stream: bool,
    limit: usize,
    unreserved: usize,
    busy: usize,
}

impl<T, S: Storage> StreamTable<T, S> {
    /// No streams, on a device that has at most `limit`.
    pub const fn new(limit: usize) -> Self {
        let entries = HandleTable::with_limit("streams", limit);
        let limit = entries.limit();
        Self { entries, roles: [None; 3], is_multi_stream: false, limit, unreserved: 0, busy: 0 }
    }

    /// Adds a stream, if one is [`available`](Self::available).
    pub fn insert(&mut self, stream: T) -> Result<Handle<T>, TableFull<T>> {
        if let Err(error) = self.check_room(1) {
            return Err(TableFull { item: stream, error });
        }
        self.add(Entry { stream, is_reserved: false }).inspect(|_| self.unreserved += 1)
    }

    /// Adds a stream that an earlier [`reserve`](Self::reserve) has paid for.
    #[doc(hidden)]
    pub fn insert_reserved(&mut self, stream: T) -> Result<Handle<T>, TableFull<T>> {
        let needed = self.entries.len() - self.unreserved + 1;
        match CapacityError::check("reserved streams", needed as u64, self.busy) {
            Ok(()) => self.add(Entry { stream, is_reserved: true }),
            Err(error) => Err(TableFull { item: stream, error }),
        }
    }

    fn add(&mut self, entry: Entry<T>) -> Result<Handle<T>, TableFull<T>> {
        let refused = |TableFull { item, error }: TableFull<Entry<T>>| TableFull { item: item.stream, error };
        self.entries.insert(entry).map(Handle::cast).map_err(refused)
    }

    /// Takes a stream out, and out of its roles.
    pub fn remove(&mut self, id: Handle<T>) -> Result<T, StaleHandle> {
        let entry = self.entries.remove(id.cast())?;
        self.unreserved -= usize::from(!entry.is_reserved);
        self.roles = self.roles.map(|holder| holder.filter(|&holder| holder != id));
        Ok(entry.stream)
    }

    /// The stream with this id.
    pub fn get(&self, id: Handle<T>) -> Result<&T, StaleHandle> {
        self.entries.get(id.cast()).map(|entry| &entry.stream)
    }

    /// The stream with this id, to change.
    pub fn get_mut(&mut self, id: Handle<T>) -> Result<&mut T, StaleHandle> {
        self.entries.get_mut(id.cast()).map(|entry| &mut entry.stream)
    }

    /// The selected streams, in ascending order of their ids.
    pub fn iter<'a>(&'a self, selection: StreamSelection<'a, T>) -> impl Iterator<Item = (Handle<T>, &'a T)> {
        let left_out = match selection {
            StreamSelection::All => &[],
            StreamSelection::NotDefault => self.roles[StreamRole::Default as usize].as_slice(),
            StreamSelection::Except(ids) => ids,
        };
        let all = self.entries.iter().map(|(id, entry)| (id.cast(), &entry.stream));
        all.filter(move |(id, _)| !left_out.contains(id))
    }

    /// The number of streams in the table.
    pub const fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    pub const fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Gives `role` to a stream, and returns the one that had been given it.
    pub fn assign(&mut self, role: StreamRole, id: Handle<T>) -> Result<Option<Handle<T>>, StaleHandle> {
        self.get(id)?;
        Ok(self.roles[role as usize].replace(id))
    }

    /// The stream that has `role`.
    pub fn holder(&self, role: StreamRole) -> Option<Handle<T>> {
        let fallback = self.roles[StreamRole::Default as usize].filter(|_| role == StreamRole::Current);
        self.roles[role as usize].or(fallback)
    }

    /// Whether the stream has any role.
    #[doc(hidden)]
    pub fn has_role(&self, id: Handle<T>) -> bool {
        self.roles.contains(&Some(id))
    }

    /// Sets the single-operator multi-stream switch, which starts off.
    pub fn set_multi_stream(&mut self, is_on: bool) {
        self.is_multi_stream = is_on;
    }

    /// Whether that switch is on.
    pub const fn is_multi_stream(&self) -> bool {
        self.is_multi_stream
    }

    /// The role whose stream takes a single kernel for which nobody names one.
    pub const fn single_op_role(&self) -> StreamRole {
        if self.is_multi_stream { StreamRole::Current } else { StreamRole::Default }
    }

    /// Sets streams aside for a loaded plan.
    pub fn reserve(&mut self, streams: usize) -> Result<(), CapacityError> {
        self.check_room(streams).map(|()| self.busy += streams)
    }

    /// Gives back what a plan reserved, once its streams are removed. Those in the table stay paid for.
    pub fn release(&mut self, streams: usize) {
        self.busy = self.busy.saturating_sub(streams).max(self.entries.len() - self.unreserved);
    }

    /// Whether the stream was added by [`insert_reserved`](Self::insert_reserved).
    #[doc(hidden)]
    pub fn is_reserved(&self, id: Handle<T>) -> bool {
        self.entries.get(id.cast()).is_ok_and(|entry| entry.is_reserved)
    }

    /// How many streams loaded plans have reserved.
    pub const fn busy(&self) -> usize {
        self.busy
    }

    /// How many more streams can be added or reserved.
    pub const fn available(&self) -> usize {
        self.limit - self.unreserved - self.busy
    }

    /// Fails unless `more` streams are available.
    #[doc(hidden)]
    pub fn check_room(&self, more: usize) -> Result<(), CapacityError> {
        let needed = ((self.unreserved + self.busy) as u64).saturating_add(more as u64);
        CapacityError::check("streams", needed, self.limit)
    }

    /// The most streams.
    pub const fn limit(&self) -> usize {
        self.limit
    }

    /// Changes the limit, which can be neither above the first one nor below what is in use.
    pub fn set_limit(&mut self, limit: usize) -> Result<(), CapacityError> {
        CapacityError::check("streams", limit as u64, self.entries.limit())?;
        CapacityError::check("streams", (self.unreserved + self.busy) as u64, limit)?;
        self.limit = limit;
        Ok(())
    }
}

impl<T: core::fmt::Debug, S: Storage> core::fmt::Debug for StreamTable<T, S> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_map().entries(self.iter(StreamSelection::All)).finish()
    }
}
