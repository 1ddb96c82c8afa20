//! Entries behind handles.

use core::fmt;

use super::{Handle, StaleHandle};
use crate::list::{List, Storage};
use crate::storage::CapacityError;

#[derive(Debug)]
enum Content<T> {
    Taken(T),
    Vacant { next: Option<u32> },
}

/// What a [`HandleTable`] keeps in its list. Only its size is of use to others.
#[doc(hidden)]
#[derive(Debug)]
pub struct TableSlot<T> {
    generation: u32,
    content: Content<T>,
}

/// Entries that are added, found and removed in constant time. No handle is ever given twice: a slot that
/// has had 2³² − 1 occupants is not used again.
///
/// ```
/// use anabranch_core::{Fixed, HandleTable, SpinLock};
///
/// static NAMES: SpinLock<HandleTable<&str, Fixed<8>>> = SpinLock::new(HandleTable::new("names"));
///
/// let handle = NAMES.lock().insert("filter")?;
/// assert_eq!(NAMES.lock().remove(handle), Ok("filter"));
/// assert!(NAMES.lock().get(handle).is_err());
/// # Ok::<(), anabranch_core::CapacityError>(())
/// ```
pub struct HandleTable<T, S: Storage> {
    what: &'static str,
    slots: S::List<TableSlot<T>>,
    first_vacant: Option<u32>,
    len: usize,
    limit: usize,
    insertions: u64,
}

/// A table had no room for `item`.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct TableFull<T> {
    /// What was refused.
    pub item: T,
    /// The need and the limit.
    pub error: CapacityError,
}

impl<T> fmt::Debug for TableFull<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> From<TableFull<T>> for CapacityError {
    fn from(full: TableFull<T>) -> Self {
        full.error
    }
}

impl<T, S: Storage> HandleTable<T, S> {
    /// An empty table. `what` names its entries in errors, in the plural.
    pub const fn new(what: &'static str) -> Self {
        Self::with_limit(what, usize::MAX)
    }

    /// An empty table that takes at most `limit` entries, or as many as its storage does.
    pub const fn with_limit(what: &'static str, limit: usize) -> Self {
        let capacity = <S::List<TableSlot<T>> as List<_>>::CAPACITY;
        let limit = if limit < capacity { limit } else { capacity };
        let limit = if limit as u64 <= u32::MAX as u64 { limit } else { u32::MAX as usize };
        Self { what, slots: List::EMPTY, first_vacant: None, len: 0, limit, insertions: 0 }
    }

    /// An empty table in a list that the caller has made, for a storage whose lists are lent their memory.
    #[doc(hidden)]
    pub fn in_list(what: &'static str, limit: usize, slots: S::List<TableSlot<T>>) -> Self {
        Self { slots, ..Self::with_limit(what, limit) }
    }

    /// Adds `item`, and returns its handle.
    pub fn insert(&mut self, item: T) -> Result<Handle<T>, TableFull<T>> {
        let index = match self.vacancy() {
            Ok(index) => index,
            Err(error) => return Err(TableFull { item, error }),
        };
        let slot = &mut self.slots[index as usize];
        if let Content::Vacant { next } = core::mem::replace(&mut slot.content, Content::Taken(item)) {
            self.first_vacant = next;
        }
        slot.generation += 1;
        self.len += 1;
        self.insertions += 1;
        Ok(Handle::new(index, slot.generation))
    }

    fn vacancy(&mut self) -> Result<u32, CapacityError> {
        if let Some(index) = self.first_vacant {
            return Ok(index);
        }
        let index = self.slots.len();
        let slot = TableSlot { generation: 0, content: Content::Vacant { next: None } };
        if index < self.limit && self.slots.try_push(slot).is_ok() {
            return Ok(index as u32);
        }
        Err(CapacityError { what: self.what, needed: self.len as u64 + 1, available: self.len as u64 })
    }

    /// The entry that `handle` names.
    pub fn get(&self, handle: Handle<T>) -> Result<&T, StaleHandle> {
        match self.slots.get(handle.index()) {
            Some(TableSlot { generation, content: Content::Taken(item) })
                if *generation == handle.generation =>
            {
                Ok(item)
            }
            _ => Err(StaleHandle),
        }
    }

    /// The entry that `handle` names, to change.
    pub fn get_mut(&mut self, handle: Handle<T>) -> Result<&mut T, StaleHandle> {
        match self.slots.get_mut(handle.index()) {
            Some(TableSlot { generation, content: Content::Taken(item) })
                if *generation == handle.generation =>
            {
                Ok(item)
            }
            _ => Err(StaleHandle),
        }
    }

    /// Takes the entry out. Every copy of `handle` is stale from then on.
    pub fn remove(&mut self, handle: Handle<T>) -> Result<T, StaleHandle> {
        self.get(handle)?;
        let vacant = Content::Vacant { next: self.first_vacant };
        let Content::Taken(item) = core::mem::replace(&mut self.slots[handle.index()].content, vacant) else {
            return Err(StaleHandle);
        };
        if handle.generation < u32::MAX {
            self.first_vacant = Some(handle.index);
        }
        self.len -= 1;
        Ok(item)
    }

    /// The entries, in ascending order of their handles.
    pub fn iter(&self) -> impl Iterator<Item = (Handle<T>, &T)> {
        self.slots.iter().zip(0..).filter_map(|(slot, index)| match &slot.content {
            Content::Taken(item) => Some((Handle::new(index, slot.generation), item)),
            Content::Vacant { .. } => None,
        })
    }

    /// The entries, to change.
    #[doc(hidden)]
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().filter_map(|slot| match &mut slot.content {
            Content::Taken(item) => Some(item),
            Content::Vacant { .. } => None,
        })
    }

    /// The number of entries.
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The most entries.
    pub const fn limit(&self) -> usize {
        self.limit
    }

    /// How many entries have ever been added.
    pub const fn insertions(&self) -> u64 {
        self.insertions
    }

    /// Fails unless `more` entries are within the limit.
    #[doc(hidden)]
    pub fn check_room(&self, more: usize) -> Result<(), CapacityError> {
        CapacityError::check(self.what, (self.len as u64).saturating_add(more as u64), self.limit)
    }
}

impl<T: fmt::Debug, S: Storage> fmt::Debug for HandleTable<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::list::Fixed;

    #[test]
    fn a_slot_whose_generations_have_run_out_is_retired() {
        let mut table = HandleTable::<char, Fixed<2>>::new("letters");
        let first = table.insert('a').unwrap();
        table.remove(first).unwrap();
        table.slots[0].generation = u32::MAX - 1;
        let last = table.insert('b').unwrap();
        table.remove(last).unwrap();

        assert_eq!((last.index(), table.insert('c').unwrap().index()), (0, 1));
        assert_eq!(table.insert('d').unwrap_err().item, 'd');
        assert_eq!((table.get(first), table.get(last)), (Err(StaleHandle), Err(StaleHandle)));
    }
}
