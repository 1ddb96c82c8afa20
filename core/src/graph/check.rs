//! What tables must satisfy to be a graph.

use super::{Access, Buffer, Graph, GraphError, Kernel};
use crate::ids::{BufferId, KernelId, StreamSet};
use crate::storage::CapacityError;

impl Graph<'_> {
    pub(super) fn check_tables(&self) -> Result<(), GraphError> {
        let Self { buffers, kernels, accesses, .. } = self;
        for &(what, len) in
            &[("buffers", buffers.len()), ("kernels", kernels.len()), ("accesses", accesses.len())]
        {
            CapacityError::check(what, len as u64, Self::ENTRY_LIMIT)?;
        }
        let end = kernels
            .iter()
            .map(|kernel| kernel.accesses())
            .try_fold(0, |end, range| (range.start == end && range.end >= end).then_some(range.end));
        if end != Some(accesses.len()) {
            return Err(GraphError::AccessRanges);
        }
        let is_valid = buffers.iter().all(Buffer::is_valid)
            && kernels.iter().all(Kernel::is_valid)
            && accesses.iter().all(Access::is_valid);
        if is_valid { Ok(()) } else { Err(GraphError::InvalidEntry) }
    }

    pub(super) fn check_totals(&self) -> Result<(), GraphError> {
        if !self.alignment.is_power_of_two() {
            return Err(GraphError::Alignment { alignment: self.alignment });
        }
        let (mut bytes, mut cost) = (0, 0);
        if let Some(at) =
            self.buffers.iter().position(|entry| overflows(&mut bytes, entry.bytes(), self.alignment))
        {
            return Err(GraphError::SizeOverflow { buffer: BufferId(at as u32) });
        }
        if let Some(at) =
            self.kernels.iter().position(|entry| overflows(&mut cost, entry.cost(), self.wait_cost))
        {
            return Err(GraphError::CostOverflow { kernel: KernelId(at as u32) });
        }
        Ok(())
    }

    pub(super) fn check_kernels(&self) -> Result<(), GraphError> {
        for (at, entry) in self.kernels.iter().enumerate() {
            let kernel = KernelId(at as u32);
            if entry.streams() == StreamSet::NONE {
                return Err(GraphError::NoStream { kernel });
            }
            for access in self.accesses(kernel) {
                let (buffer, end) = (access.buffer(), access.region().end());
                let target =
                    self.buffers.get(buffer.index()).ok_or(GraphError::UnknownBuffer { kernel, buffer })?;
                if end > target.bytes() {
                    return Err(GraphError::OutOfBounds { kernel, buffer, end, bytes: target.bytes() });
                }
                if access.is_write() && target.is_read_only() {
                    return Err(GraphError::ReadOnly { kernel, buffer });
                }
            }
        }
        Ok(())
    }
}

/// Adds to `total`, and says whether that has left 63 bits, within which any two totals can still be added.
fn overflows(total: &mut u64, term: u64, extra: u64) -> bool {
    *total = total.saturating_add(term).saturating_add(extra);
    *total >> 63 == 1
}
