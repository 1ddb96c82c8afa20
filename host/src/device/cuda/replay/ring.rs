//! Slots that carry each step's operands between the device and the kernels that the host runs for it.

use anabranch_core::KernelId;

use super::engine::Engine;
use super::packing::Packing;
use crate::device::cuda::driver::{Allocation, Pinned, Rows, Stream};
use crate::error::Result;

/// The host may be this many nanoseconds of steps ahead or behind, which is also how long a stop takes.
const SLACK: u64 = 4_000_000;
const MOST_SLOTS: u64 = 64;
const MOST_BYTES: u64 = 64 << 20;

/// A batch this large is uploaded beside the step before, and not read across the bus within its own.
const UPLOADED_BYTES: usize = 256 << 10;

/// How many tensors one `exchange` kernel moves.
const PARTS: usize = 8;

/// That kernel's first argument.
pub(super) type Exchange = [u64; 3 + 3 * PARTS];

pub(super) struct Ring {
    pub slots: u32,
    packings: Vec<Packing>,
    slot_bytes: usize,
    pinned: Pinned,
    /// The same slots in device memory, and the stream that copies them there.
    mirror: Option<(Allocation, Stream)>,
}

impl Ring {
    /// `None` if there are no kernels.
    pub fn new(engine: &Engine, kernels: &[KernelId], is_inward: bool) -> Result<Option<Self>> {
        let mut packings: Vec<Packing> = Vec::new();
        for &kernel in kernels {
            packings.push(Packing::new(&engine.plan, kernel, packings.last().map_or(0, |last| last.end)));
        }
        let Some(slot_bytes) = packings.last().map(|last| last.end) else { return Ok(None) };
        let by_time = SLACK / engine.plan.makespan().unwrap_or(0).max(1);
        let slots = by_time.min(MOST_BYTES / slot_bytes.max(1) as u64).clamp(2, MOST_SLOTS) as u32;
        let (gpu, bytes) = (&engine.gpu, slot_bytes * slots as usize);
        let is_uploaded = is_inward && slot_bytes >= UPLOADED_BYTES;
        let mirror =
            if is_uploaded { Some((Allocation::new(gpu, bytes)?, Stream::new(gpu, 0)?)) } else { None };
        Ok(Some(Self { slots, packings, slot_bytes, pinned: Pinned::new(gpu, bytes)?, mirror }))
    }

    /// The launches that move the operands of `kernel`, if it is one of this ring's, each with its tensors' sizes.
    pub fn exchanges(&self, engine: &Engine, kernel: KernelId) -> Vec<(Exchange, Vec<u64>)> {
        let address = self.mirror.as_ref().map_or(self.pinned.address, |(mirror, _)| mirror.address);
        let packed =
            self.packings.iter().filter(|packing| packing.kernel == kernel).flat_map(|own| &own.accesses);
        let parts = engine.accesses(kernel).iter().zip(packed);
        let parts: Vec<_> = parts
            .map(|(own, packed)| [engine.address(own), packed.region().start(), own.region().bytes()])
            .collect();
        let launch = |parts: &[[u64; 3]]| {
            let mut words =
                [address, self.slot_bytes as u64, self.slots.into()].into_iter().chain(parts.concat());
            (
                std::array::from_fn(|_| words.next().unwrap_or(0)),
                parts.iter().map(|[.., bytes]| *bytes).collect(),
            )
        };
        parts.chunks(PARTS).map(launch).collect()
    }

    /// Runs the host's kernels on the slot of `step`.
    ///
    /// # Safety
    ///
    /// The device is done with that slot, and will not use it again until the mailbox says so.
    pub unsafe fn serve(&self, engine: &Engine, step: u32) -> Result<()> {
        let offset = (step % self.slots) as usize * self.slot_bytes;
        for packing in &self.packings {
            let routine = &engine.code.routines[packing.kernel.index()];
            // SAFETY: see above. One thread serves a ring.
            unsafe { packing.run(&engine.plan, routine, &engine.status, &self.pinned, offset) }?;
        }
        self.mirror.iter().try_for_each(|(mirror, stream)| {
            stream.settle(stream.upload(
                &self.pinned,
                offset,
                mirror.address + offset as u64,
                Rows::flat(self.slot_bytes),
            ))
        })
    }
}
