//! Slots that carry each step's operands between the device and the kernels that the host runs for it.

use anabranch_core::KernelId;

use super::engine::Engine;
use super::packing::Packing;
use crate::device::accelerator::{Allocation, Pinned, Rows, Stream};
use crate::device::backend::Raw;
use crate::error::Result;

/// One kernel's tensor, and its place within a slot.
#[derive(Clone, Copy)]
pub(in crate::device) struct Part {
    pub tensor: Raw,
    pub offset: u64,
    pub bytes: u64,
}

/// What a slot holds.
pub(super) struct Contents {
    packings: Vec<Packing>,
    pub bytes: usize,
}

impl Contents {
    /// `None` if there is nothing.
    pub fn new(engine: &Engine, kernels: &[KernelId], header_bytes: usize) -> Option<Self> {
        let mut this = Self { packings: Vec::new(), bytes: header_bytes };
        for &kernel in kernels {
            let packing = Packing::new(&engine.plan, kernel, this.bytes);
            this.bytes = packing.end;
            this.packings.push(packing);
        }
        (this.bytes > 0 || !kernels.is_empty()).then_some(this)
    }
}

pub(in crate::device) struct Ring {
    packings: Vec<Packing>,
    slots: u32,
    /// A multiple of 64, which may be 0.
    pub slot_bytes: usize,
    pub pinned: Pinned,
    /// The same slots in device memory, and the stream that copies them there.
    mirror: Option<(Allocation, Stream)>,
}

impl Ring {
    pub(super) fn new(engine: &Engine, contents: Contents, slots: u32, is_uploaded: bool) -> Result<Self> {
        let (runtime, bytes) = (&engine.runtime, contents.bytes * slots as usize);
        let mirror =
            if is_uploaded { Some((Allocation::new(runtime, bytes)?, Stream::new(runtime)?)) } else { None };
        let Contents { packings, bytes: slot_bytes } = contents;
        Ok(Self { packings, slots, slot_bytes, pinned: Pinned::new(runtime, bytes)?, mirror })
    }

    /// Where kernels see the slots, if they can.
    pub fn address(&self) -> Option<Raw> {
        self.mirror.as_ref().map(|(mirror, _)| mirror.address).or(self.pinned.address)
    }

    pub fn offset_of(&self, step: u32) -> usize {
        (step % self.slots) as usize * self.slot_bytes
    }

    /// The operands of `kernel`, if it is one of this ring's.
    pub fn parts(&self, engine: &Engine, kernel: KernelId) -> Vec<Part> {
        let packed =
            self.packings.iter().filter(|packing| packing.kernel == kernel).flat_map(|own| &own.accesses);
        let parts = engine.accesses(kernel).iter().zip(packed);
        parts
            .map(|(own, packed)| Part {
                tensor: engine.address(own),
                offset: packed.region().start(),
                bytes: own.region().bytes(),
            })
            .collect()
    }

    /// A copy of each operand in the slot of `step`.
    ///
    /// # Safety
    ///
    /// No launch is running.
    pub(super) unsafe fn copies(&self, step: u32) -> Vec<Vec<u8>> {
        // SAFETY: pinned bytes are initialised, and only a launch writes them.
        let slots = unsafe { std::slice::from_raw_parts(self.pinned.start(), self.pinned.len) };
        let regions =
            self.packings.iter().flat_map(|packing| &packing.accesses).map(|access| access.region());
        let slot = &slots[self.offset_of(step)..];
        regions.map(|region| slot[region.start() as usize..region.end() as usize].to_vec()).collect()
    }

    /// Runs the host's kernels on the slot of `step`.
    ///
    /// # Safety
    ///
    /// The device is done with that slot, and will not use it again until it is allowed to.
    pub(super) unsafe fn serve(&self, engine: &Engine, step: u32) -> Result<()> {
        let offset = self.offset_of(step);
        for packing in &self.packings {
            // SAFETY: see above. One thread serves a ring.
            unsafe { packing.run(&engine.code, &engine.status, &self.pinned, offset) }?;
        }
        let Some((mirror, stream)) = &self.mirror else { return Ok(()) };
        let (target, rows) = (mirror.address + offset as u64, Rows::flat(self.slot_bytes));
        // SAFETY: the slot is ours on both sides until the copy is over.
        stream.sync_then(unsafe { stream.upload(&self.pinned, offset, target, rows) })
    }
}
