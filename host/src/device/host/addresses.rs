//! Where each of a plan's buffers is, in each step.

use std::sync::atomic::{AtomicPtr, Ordering};

use anabranch_core::{BufferId, Verified};

/// One table of addresses for each step until all the rings have come round together. With no ring, that is one.
pub(super) struct Addresses {
    tables: Box<[Box<[AtomicPtr<u8>]>]>,
}

impl Addresses {
    pub fn new(verified: Verified<'_>) -> Self {
        let copies = verified.plan().all_copies();
        let comes_round = |steps: &usize| copies.iter().all(|&copies| steps.is_multiple_of(copies.into()));
        let steps = (1..).find(comes_round).expect("the copies have a common multiple");
        let table = |_| verified.graph().buffers().iter().map(|_| AtomicPtr::default()).collect();
        Self { tables: (0..steps).map(table).collect() }
    }

    #[inline]
    pub fn in_step(&self, step: u32) -> &[AtomicPtr<u8>] {
        match &*self.tables {
            [only] => only,
            tables => &tables[step as usize % tables.len()],
        }
    }

    /// Places a buffer that is no feature.
    pub fn set(&self, buffer: BufferId, address: *mut u8) {
        self.tables.iter().for_each(|table| table[buffer.index()].store(address, Ordering::Relaxed));
    }

    /// Places the features in the arena that starts at `base`.
    pub fn set_features(&self, verified: Verified<'_>, base: *mut u8) {
        for (table, step) in self.tables.iter().zip(0..) {
            for (address, buffer) in table.iter().zip((0..).map(BufferId::new)) {
                if let Some(offset) = verified.offset(buffer, step) {
                    address.store(base.wrapping_add(offset as usize), Ordering::Relaxed);
                }
            }
        }
    }
}
