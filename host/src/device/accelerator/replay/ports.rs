//! Device memory for the inputs and outputs of a caller who has those on the host.

use std::ops::Range;

use super::dispatcher::Dispatcher;
use crate::device::accelerator::{Allocation, Pinned, Rows, Stream};
use crate::error::{Result, ensure};
use crate::lower::Port;

/// That of a driver's own allocations, so that a run takes the same path through its libraries on either.
const ALIGNMENT: usize = 256;

/// The inputs and then the outputs, alike on the device and in pinned memory, so that each way is one copy.
pub(super) struct HostPorts {
    device: Allocation,
    pinned: Pinned,
    inputs: Vec<Range<usize>>,
    outputs: Vec<Range<usize>>,
    first_output: usize,
}

impl HostPorts {
    pub fn new(dispatcher: &Dispatcher, stream: &Stream) -> Result<Self> {
        let lay_out = |ports: &[Port], mut end: usize| {
            let range = |port: &Port| {
                let range = end..end + port.ty.bytes();
                end =
                    (end + dispatcher.target.padded(range.len() as u64) as usize).next_multiple_of(ALIGNMENT);
                range
            };
            (ports.iter().map(range).collect(), end)
        };
        let (inputs, first_output) = lay_out(&dispatcher.linked.inputs, 0);
        let (outputs, len) = lay_out(&dispatcher.linked.outputs, first_output);
        let (device, pinned) =
            (Allocation::new(&dispatcher.runtime, len)?, Pinned::new(&dispatcher.runtime, len)?);
        // SAFETY: the memory is new, and is held until the work is over.
        stream.sync_then(unsafe { stream.fill(device.address, 0, len) })?;
        Ok(Self { device, pinned, inputs, outputs, first_output })
    }

    pub fn bytes(&self) -> u64 {
        self.pinned.len as u64
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.inputs.iter().chain(&self.outputs).map(|range| self.device.address + range.start as u64)
    }

    /// # Safety
    ///
    /// The copies of the last launch are over, and `self` is kept until this one is.
    pub unsafe fn upload(&mut self, stream: &Stream, inputs: &mut dyn Iterator<Item = &[u8]>) -> Result<()> {
        for range in &self.inputs {
            let input = inputs.next().unwrap_or_default();
            ensure!(input.len() == range.len(), "an input takes {} bytes", range.len());
            // SAFETY: see above.
            unsafe { self.pinned.bytes()[range.clone()].copy_from_slice(input) };
        }
        // SAFETY: both sides are ours, and the caller keeps them.
        unsafe { stream.upload(&self.pinned, 0, self.device.address, Rows::flat(self.first_output)) }
    }

    /// Waits for the stream.
    ///
    /// # Safety
    ///
    /// It is the stream of the last upload.
    pub unsafe fn download(
        &mut self,
        stream: &Stream,
        outputs: &mut dyn Iterator<Item = &mut [u8]>,
    ) -> Result<()> {
        let (source, rows) =
            (self.device.address + self.first_output as u64, Rows::flat(self.pinned.len - self.first_output));
        // SAFETY: both sides are ours, and are held until the copy is over.
        stream.sync_then(unsafe { stream.download(source, &self.pinned, self.first_output, rows) })?;
        for range in &self.outputs {
            let output = outputs.next().unwrap_or_default();
            ensure!(output.len() == range.len(), "an output takes {} bytes", range.len());
            // SAFETY: both copies were on the stream, which is done.
            output.copy_from_slice(unsafe { &self.pinned.bytes()[range.clone()] });
        }
        Ok(())
    }
}
