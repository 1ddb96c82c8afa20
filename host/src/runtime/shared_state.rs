//! State that several executables take turns to update, as a generator's prompts and its loop do its cache.

use std::ops::Range;

use super::Executable;
use crate::device::{Device, DeviceTensor};
use crate::error::{Result, ensure};
use crate::tensor::{Element, TensorType};

/// It is lent through `&mut`, so only one executable has it at a time. It keeps no first values, and its owner answers for
/// what a failure leaves in it.
pub(crate) struct SharedState(Vec<DeviceTensor>);

impl SharedState {
    /// In the host's memory, pages that are never written are never resident.
    pub fn zeroed<'a>(device: &Device, types: impl Iterator<Item = &'a TensorType>) -> Result<Self> {
        types.map(|ty| device.allocate(ty)).collect::<Result<_>>().map(Self)
    }

    /// A copy in which only the bytes that `ranges` gives for the position of each piece are sure to be the same.
    pub fn partial_copy<R>(&self, device: &Device, ranges: impl Fn(usize) -> R) -> Result<Self>
    where
        R: Iterator<Item = Range<usize>>,
    {
        let copy = |(position, piece): (usize, &DeviceTensor)| piece.partial_copy(device, ranges(position));
        self.0.iter().enumerate().map(copy).collect::<Result<_>>().map(Self)
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|piece| piece.ty().bytes() as u64).sum()
    }

    /// Overwrites the piece at this position with all its elements.
    pub fn write<T: Element>(&mut self, position: usize, values: &[T]) -> Result<()> {
        self.0[position].fill(bytemuck::cast_slice(values))
    }

    /// Calls `run` while the first pieces are the state of `executable`, which was compiled to
    /// [share](super::CompileOptions::sharing_state) it.
    pub fn lend<T>(
        &mut self,
        executable: &mut Executable,
        run: impl FnOnce(&mut Executable) -> Result<T>,
    ) -> Result<T> {
        let wanted = &executable.plans.shared.state;
        let fits = wanted.iter().map(|(_, ty)| ty).eq(self.0.iter().take(wanted.len()).map(DeviceTensor::ty));
        ensure!(fits, "the shared state is not of the executable's types");
        executable.state.tensors = std::mem::take(&mut self.0);
        let loan = StateLoan { owner: self, executable };
        run(loan.executable)
    }
}

/// Gives the state back, even if the run panics.
struct StateLoan<'a> {
    owner: &'a mut SharedState,
    executable: &'a mut Executable,
}

impl Drop for StateLoan<'_> {
    fn drop(&mut self) {
        self.owner.0 = std::mem::take(&mut self.executable.state).tensors;
    }
}
