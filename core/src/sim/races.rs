//! Remembers who used each buffer, and finds uses that nothing orders.

use super::clock::{Clock, Stamp};
use super::terms::{Buffer, SimError, Use};
use crate::list::Storage;
use crate::resources::{Handle, HandleTable};
use crate::storage::CapacityError;

/// The start of a linked list of uses.
pub(super) type Uses<L> = Option<Handle<Entry<L>>>;

/// A use, in its operation's list until that runs, and then in its buffer's.
pub(super) struct Entry<L> {
    declared: Use,
    label: L,
    stamp: Stamp,
    next: Uses<L>,
}

struct Block<L> {
    bytes: u64,
    queued: usize,
    /// The finished uses, but for those that a later one stands in for.
    history: Uses<L>,
}

pub(super) struct Races<L, S: Storage> {
    blocks: HandleTable<Block<L>, S>,
    entries: HandleTable<Entry<L>, S>,
}

impl<L: Clone, S: Storage> Races<L, S> {
    pub const fn new() -> Self {
        Self { blocks: HandleTable::new("buffers"), entries: HandleTable::new("uses of buffers") }
    }

    pub fn buffers(&self) -> usize {
        self.blocks.len()
    }

    pub fn allocate(&mut self, bytes: u64) -> Result<Handle<Buffer>, CapacityError> {
        Ok(self.blocks.insert(Block { bytes, queued: 0, history: None })?.cast())
    }

    pub fn check_idle(&self, buffer: Handle<Buffer>) -> Result<(), SimError<L>> {
        if self.blocks.get(buffer.cast())?.queued == 0 { Ok(()) } else { Err(SimError::InUse) }
    }

    pub fn free(&mut self, buffer: Handle<Buffer>) -> Result<(), SimError<L>> {
        let mut history = self.blocks.remove(buffer.cast())?.history;
        while let Some(entry) = history {
            history = self.entries.remove(entry)?.next;
        }
        Ok(())
    }

    /// Lists an operation's uses. A call that fails changes nothing.
    pub fn declare(
        &mut self,
        uses: impl Iterator<Item = Use> + Clone,
        label: &L,
        stamp: Stamp,
    ) -> Result<Uses<L>, SimError<L>> {
        uses.clone().try_for_each(|declared| self.check_bounds(declared))?;
        self.entries.check_room(uses.clone().count())?;
        let mut list = None;
        for declared in uses {
            let entry = Entry { declared, label: label.clone(), stamp, next: list };
            list = Some(self.entries.insert(entry).map_err(CapacityError::from)?);
            self.blocks.get_mut(declared.buffer.cast())?.queued += 1;
        }
        Ok(list)
    }

    /// Checks the uses of an operation that runs at `clock`, and makes them history.
    pub fn perform(&mut self, mut uses: Uses<L>, clock: &Clock) -> Result<(), SimError<L>> {
        while let Some(handle) = uses {
            let entry = self.entries.get(handle)?;
            let declared = entry.declared;
            self.check(declared, &entry.label, clock)?;
            self.forget_covered(declared, clock)?;
            let block = self.blocks.get_mut(declared.buffer.cast())?;
            block.queued -= 1;
            uses = core::mem::replace(&mut self.entries.get_mut(handle)?.next, block.history.replace(handle));
        }
        Ok(())
    }

    /// Fails unless every finished use that conflicts with `declared` happens before `clock`.
    pub fn check(&self, declared: Use, label: &L, clock: &Clock) -> Result<(), SimError<L>> {
        self.check_bounds(declared)?;
        let mut history = self.blocks.get(declared.buffer.cast())?.history;
        while let Some(earlier) = history {
            let earlier = self.entries.get(earlier)?;
            if (declared.is_write || earlier.declared.is_write)
                && !clock.follows(earlier.stamp)
                && declared.region.overlaps(earlier.declared.region)
            {
                let (first, second) = (earlier.label.clone(), label.clone());
                return Err(SimError::Race { first, second, buffer: declared.buffer });
            }
            history = earlier.next;
        }
        Ok(())
    }

    /// Whatever races with a use that `declared` follows and covers, races with `declared` too.
    fn forget_covered(&mut self, declared: Use, clock: &Clock) -> Result<(), SimError<L>> {
        let block = self.blocks.get_mut(declared.buffer.cast())?;
        let mut rest = block.history.take();
        while let Some(handle) = rest {
            let earlier = self.entries.get_mut(handle)?;
            rest = earlier.next;
            if (declared.is_write || !earlier.declared.is_write)
                && clock.follows(earlier.stamp)
                && declared.region.covers(earlier.declared.region)
            {
                self.entries.remove(handle)?;
            } else {
                earlier.next = block.history.replace(handle);
            }
        }
        Ok(())
    }

    fn check_bounds(&self, declared: Use) -> Result<(), SimError<L>> {
        let (end, bytes) = (declared.region.end(), self.blocks.get(declared.buffer.cast())?.bytes);
        if end <= bytes { Ok(()) } else { Err(SimError::OutOfBounds { end, bytes }) }
    }
}
