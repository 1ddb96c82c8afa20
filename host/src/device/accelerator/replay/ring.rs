//! Slots that carry each step's operands between the device and the kernels that the host runs for it.

use std::sync::Arc;

use anabranch_core::{Access, KernelId};

use super::Dispatcher;
use super::staging::StagingLayout;
use crate::device::accelerator::{Allocation, Pinned, Rows, Runtime, Stream};
use crate::device::backend::Raw;
use crate::error::Result;
use crate::plan::Plan;

/// One of a kernel's operands: its address on the device, and its place within a slot.
#[derive(Clone, Copy)]
pub(in crate::device) struct SlotOperand {
    pub address: Raw,
    pub offset: u64,
    pub bytes: u64,
}

/// A slot holds the vendor's header, and then each kernel's operands.
pub(super) struct SlotLayout {
    kernels: Vec<StagingLayout>,
    pub bytes: usize,
}

impl SlotLayout {
    /// `None` if there is nothing.
    pub fn new(plan: &Plan, kernels: &[KernelId], header_bytes: usize) -> Option<Self> {
        let mut slot = Self { kernels: Vec::new(), bytes: header_bytes };
        for &kernel in kernels {
            let layout = StagingLayout::new(plan, kernel, slot.bytes);
            slot.bytes = layout.end;
            slot.kernels.push(layout);
        }
        (slot.bytes > 0 || !kernels.is_empty()).then_some(slot)
    }
}

pub(in crate::device) struct Ring {
    kernels: Vec<StagingLayout>,
    slots: u32,
    /// A multiple of 64, which may be 0.
    pub slot_bytes: usize,
    pub pinned: Pinned,
    /// The same slots in device memory, and the stream that copies them there.
    mirror: Option<(Allocation, Stream)>,
}

impl Ring {
    pub(super) fn new(
        runtime: &Arc<dyn Runtime>,
        layout: SlotLayout,
        slots: u32,
        is_uploaded: bool,
    ) -> Result<Self> {
        let bytes = layout.bytes * slots as usize;
        let mirror =
            if is_uploaded { Some((Allocation::new(runtime, bytes)?, Stream::new(runtime)?)) } else { None };
        let SlotLayout { kernels, bytes: slot_bytes } = layout;
        Ok(Self { kernels, slots, slot_bytes, pinned: Pinned::new(runtime, bytes)?, mirror })
    }

    /// Where kernels see the slots, if they can.
    pub fn address(&self) -> Option<Raw> {
        self.mirror.as_ref().map(|(mirror, _)| mirror.address).or(self.pinned.address)
    }

    pub fn offset_of(&self, step: u32) -> usize {
        (step % self.slots) as usize * self.slot_bytes
    }

    /// The operands of `kernel`, if it is one of this ring's.
    pub fn operands(&self, dispatcher: &Dispatcher, kernel: KernelId) -> Vec<SlotOperand> {
        let staged =
            self.kernels.iter().filter(|layout| layout.kernel == kernel).flat_map(|own| &own.accesses);
        let operand = |(own, staged): (&Access, &Access)| SlotOperand {
            address: dispatcher.address(own),
            offset: staged.region().start(),
            bytes: own.region().bytes(),
        };
        dispatcher.accesses(kernel).iter().zip(staged).map(operand).collect()
    }

    /// A copy of each operand in the slot of `step`.
    ///
    /// # Safety
    ///
    /// No launch is running.
    pub(super) unsafe fn copy_slot(&self, step: u32) -> Vec<Vec<u8>> {
        // SAFETY: pinned bytes are initialised, and only a launch writes them.
        let slots = unsafe { std::slice::from_raw_parts(self.pinned.start(), self.pinned.len) };
        let regions = self.kernels.iter().flat_map(|layout| &layout.accesses).map(|access| access.region());
        let slot = &slots[self.offset_of(step)..];
        regions.map(|region| slot[region.start() as usize..region.end() as usize].to_vec()).collect()
    }

    /// Runs the host's kernels on the slot of `step`.
    ///
    /// # Safety
    ///
    /// The device is done with that slot, and will not use it again until it is allowed to.
    pub(super) unsafe fn run_kernels(&self, dispatcher: &Dispatcher, step: u32) -> Result<()> {
        let offset = self.offset_of(step);
        for layout in &self.kernels {
            // SAFETY: see above. One thread runs a ring's kernels.
            unsafe { layout.run(&dispatcher.linked, &dispatcher.status, &self.pinned, offset) }?;
        }
        let Some((mirror, stream)) = &self.mirror else { return Ok(()) };
        let (target, rows) = (mirror.address + offset as u64, Rows::flat(self.slot_bytes));
        // SAFETY: the slot is ours on both sides until the copy is over.
        stream.sync_then(unsafe { stream.upload(&self.pinned, offset, target, rows) })
    }
}
