//! One copy on the device of each weight that plans share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use crate::device::accelerator::Allocation;
use crate::device::accelerator::transfer::Transfers;
use crate::error::Result;
use crate::lower::Home;
use crate::sync::{Mutex, lock};

pub(super) struct Constant {
    pub memory: Allocation,
    /// Its address is the key, and so must not be used again.
    _home: Arc<Home>,
}

#[derive(Default)]
pub(in crate::device::accelerator) struct Constants(Mutex<HashMap<usize, Weak<Constant>>>);

impl Constants {
    /// For each buffer, its constant if it has one.
    pub(super) fn upload(&self, homes: &[Home], transfers: &Transfers) -> Result<Vec<Option<Arc<Constant>>>> {
        let mut known = lock(&self.0);
        known.retain(|_, constant| constant.strong_count() > 0);
        let upload = |home: &Home| {
            let (Home::Shared(home), Some(bytes)) = (home, home.constant_bytes()) else {
                assert!(home.constant_bytes().is_none(), "an executable shares all its constants");
                return Ok(None);
            };
            let entry = known.entry(Arc::as_ptr(home).addr()).or_default();
            if let Some(constant) = entry.upgrade() {
                return Ok(Some(constant));
            }
            let memory = Allocation::new(&transfers.runtime, bytes.len())?;
            // SAFETY: the memory is new, and of this size.
            unsafe { transfers.upload(bytes, memory.address) }?;
            let constant = Arc::new(Constant { memory, _home: Arc::clone(home) });
            *entry = Arc::downgrade(&constant);
            Ok(Some(constant))
        };
        homes.iter().map(upload).collect()
    }
}
