//! One copy on the device of each constant, however many plans and forks use it.

use std::sync::Arc;

use super::WeakCache;
use crate::device::accelerator::Allocation;
use crate::device::accelerator::transfer::Transfers;
use crate::device::backend::DeviceMemory;
use crate::error::Result;
use crate::ir::Constant;

/// By the id of the constant that holds the elements, so that a weight and its reshapes are one.
#[derive(Default)]
pub(in crate::device::accelerator) struct Constants(WeakCache<u64, Allocation>);

impl Constants {
    /// The device's copy of `constant`. Its values are read only if there is none yet.
    pub(super) fn upload(&self, constant: &Constant, transfers: &Transfers) -> Result<Arc<Allocation>> {
        self.0.get_or_make(constant.owner().id(), || {
            let values = constant.values();
            let memory = Allocation::new(&transfers.runtime, values.bytes().len())?;
            // SAFETY: the memory is new, and of this size.
            unsafe { transfers.upload(values.bytes(), memory.address) }?;
            Ok(memory)
        })
    }
}
