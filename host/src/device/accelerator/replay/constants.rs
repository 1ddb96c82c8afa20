//! One copy on the device of each weight that plans share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use crate::compile::CompiledPlan;
use crate::device::accelerator::Allocation;
use crate::device::accelerator::transfer::Transfers;
use crate::error::Result;
use crate::lower::BufferSource;
use crate::sync::{Mutex, lock};

pub(super) struct Constant {
    pub memory: Allocation,
}

#[derive(Default)]
pub(in crate::device::accelerator) struct Constants(Mutex<HashMap<u64, Weak<Constant>>>);

impl Constants {
    /// For each buffer, its constant if it has one.
    pub(super) fn upload(
        &self,
        plan: &CompiledPlan,
        transfers: &Transfers,
    ) -> Result<Vec<Option<Arc<Constant>>>> {
        let mut known = lock(&self.0);
        known.retain(|_, constant| constant.strong_count() > 0);
        let upload = |(_, source): (_, &BufferSource)| {
            let BufferSource::Constant(constant) = source else { return Ok(None) };
            let entry = known.entry(constant.id()).or_default();
            if let Some(constant) = entry.upgrade() {
                return Ok(Some(constant));
            }
            let values = constant.values();
            let bytes = values.bytes();
            let memory = Allocation::new(&transfers.runtime, bytes.len())?;
            // SAFETY: the memory is new, and of this size.
            unsafe { transfers.upload(bytes, memory.address) }?;
            let constant = Arc::new(Constant { memory });
            *entry = Arc::downgrade(&constant);
            Ok(Some(constant))
        };
        plan.buffers().map(upload).collect()
    }
}
