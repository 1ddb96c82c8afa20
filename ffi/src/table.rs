//! Pointers behind handles.

use core::ffi::c_void;

use anabranch_core::{Handle, HandleTable};

use crate::boundary::{Exclusive, Lender, Lent, Object, Out, Shared, anb_memory, guard};
use crate::status::*;

/// A table of the caller's pointers, each behind a handle that is never 0 and never given twice.
pub struct anb_table(HandleTable<*mut c_void, Lent>);

impl Object for anb_table {
    const TAG: [u8; 4] = *b"tabl";
}

/// Makes an empty table for `capacity` items.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_table_new(
    capacity: usize,
    memory: *mut anb_memory,
    table: *mut *mut anb_table,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (mut lender, out) = unsafe { (Lender::new(memory)?, Out::new(table)?) };
        let (vacancy, slots) = (lender.object(), lender.list(capacity));
        lender.check()?;
        out.give(vacancy.fill(anb_table(HandleTable::in_list("items", capacity, slots)))?)
    })
}

/// Adds `item`, which the table never follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_table_insert(
    table: *mut anb_table,
    item: *mut c_void,
    handle: *mut u64,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (mut table, out) = unsafe { (Exclusive::new(table)?, Out::new(handle)?) };
        out.give(table.0.insert(item).map_err(|_| ANB_FULL)?.to_bits())
    })
}

/// Finds the item that `handle` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_table_get(
    table: *const anb_table,
    handle: u64,
    item: *mut *mut c_void,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (table, out) = unsafe { (Shared::new(table)?, Out::new(item)?) };
        out.give(*table.0.get(Handle::from_bits(handle))?)
    })
}

/// Takes the item out. The handle is stale from then on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_table_remove(
    table: *mut anb_table,
    handle: u64,
    item: *mut *mut c_void,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (mut table, out) = unsafe { (Exclusive::new(table)?, Out::new(item)?) };
        out.give(table.0.remove(Handle::from_bits(handle))?)
    })
}

/// The number of items.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_table_len(table: *const anb_table, len: *mut usize) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (table, out) = unsafe { (Shared::new(table)?, Out::new(len)?) };
        out.give(table.0.len())
    })
}

/// Ends the table's use of its memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_table_free(table: *mut anb_table) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    guard(|| unsafe { Exclusive::new(table) }.map(Exclusive::free))
}
