//! What the ranks agree on, on the host: that their settings match, where they start, and how long each launch is.

use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::feeder::Batch;
use crate::allocate::zeroed;
use crate::device::{Device, DeviceKind};
use crate::error::{Context, Error, Result, ensure, invalid};
use crate::ranks::Communicator;
use crate::tensor::{Tensor, Tensors};

/// The ranks of a data-parallel job. Rank 0 is the root.
#[derive(Clone)]
pub(super) struct ProcessGroup(pub Arc<dyn Communicator>);

impl ProcessGroup {
    pub fn is_root(&self) -> bool {
        self.0.rank() == 0
    }

    /// The most samples of a batch that one rank gets.
    pub fn shard_size(&self, samples: usize) -> usize {
        samples.div_ceil(self.0.ranks())
    }

    /// The sums are exact, as the numbers are small.
    fn all_reduce(&self, numbers: &[u16]) -> Result<Vec<u32>> {
        let values = Vec::from_iter(numbers.iter().copied().map(f32::from));
        let mut sums = vec![0.0; numbers.len()];
        self.0
            .all_reduce(&values, &mut sums)
            .map_err(Error::from_user)
            .context(|| "asking the other ranks")?;
        Ok(sums.into_iter().map(|sum| sum as u32).collect())
    }

    /// Every rank's numbers, in the order of the ranks.
    fn all_gather(&self, own: &[u16]) -> Result<Vec<u32>> {
        let mut all = vec![0; own.len() * self.0.ranks()];
        all[own.len() * self.0.rank()..][..own.len()].copy_from_slice(own);
        self.all_reduce(&all)
    }

    /// Each rank updates its own copy of the weights, and those would drift apart on devices that round differently.
    pub fn check_same_kind(&self, device: &Device) -> Result<()> {
        const NAME_BYTES: usize = 16;
        // The simulator stands in for the CPU in tests.
        let kind = if device.kind() == DeviceKind::Simulator { DeviceKind::Cpu } else { device.kind() };
        let kinds = self.all_gather(&[kind as u16])?;
        let Some(rank) = kinds.iter().position(|&kind| kind != kinds[0]) else { return Ok(()) };

        let mut own: Vec<_> = device.name().bytes().map(u16::from).collect();
        own.resize(NAME_BYTES, 0);
        let read = |name: &[u32]| {
            name.iter().filter(|&&byte| byte > 0).filter_map(|&byte| char::from_u32(byte)).collect()
        };
        let names: Vec<String> = self.all_gather(&own)?.chunks(NAME_BYTES).map(read).collect();
        let (theirs, first) = (&names[rank], &names[0]);
        Err(invalid!(
            "rank {rank} is on {theirs} and rank 0 on {first}; give every rank the same kind of device"
        ))
    }

    /// Fails on every rank if any describes one of the subjects otherwise than rank 0 does.
    pub fn check_equal(&self, subjects: &[(&str, String)]) -> Result<()> {
        let digests = subjects.iter().map(|(_, description)| crc32fast::hash(description.as_bytes()));
        let own: Vec<_> = digests.flat_map(|digest| [digest as u16, (digest >> 16) as u16]).collect();
        let all = self.all_gather(&own)?;
        for (rank, theirs) in all.chunks(own.len()).enumerate() {
            for ((subject, _), (theirs, first)) in subjects.iter().zip(theirs.chunks(2).zip(all.chunks(2))) {
                ensure!(
                    theirs == first,
                    "rank {rank} and rank 0 differ in {subject}; give every rank the same files and options"
                );
            }
        }
        Ok(())
    }

    fn broadcast_bytes(&self, bytes: &mut [u8]) -> Result<()> {
        self.0.broadcast(bytes).map_err(Error::from_user).context(|| "broadcasting the weights")
    }

    /// Gives every rank the state of rank 0.
    pub fn broadcast_state(&self, state: &mut Tensors) -> Result<()> {
        state.tensors_mut().try_for_each(|tensor| self.broadcast_bytes(tensor.bytes_mut()))
    }

    /// Gives every rank the checkpoint that rank 0 resumes from, if it does.
    pub fn broadcast_checkpoint(&self, saved: Option<Checkpoint>) -> Result<Option<Checkpoint>> {
        let mut bytes = saved.as_ref().map_or(Ok(Vec::new()), Checkpoint::to_bytes)?;
        let mut len = (bytes.len() as u64).to_le_bytes();
        self.broadcast_bytes(&mut len)?;
        if len == [0; 8] {
            return Ok(None);
        }
        if !self.is_root() {
            bytes = zeroed(u64::from_le_bytes(len) as usize)?;
        }
        self.broadcast_bytes(&mut bytes)?;
        saved.map_or_else(|| Checkpoint::from_bytes(&bytes), Ok).map(Some)
    }

    /// The steps that rank 0 wants in the next launch, or `None` if any rank wants to stop.
    pub fn agree_on_launch(&self, steps: Option<u16>) -> Result<Option<u16>> {
        let sums =
            self.all_reduce(&[steps.is_none().into(), steps.filter(|_| self.is_root()).unwrap_or(0)])?;
        Ok((sums[0] == 0).then_some(sums[1] as u16))
    }

    /// This rank's samples, and then their share of the batch. A rank that is left without any takes the first, at a
    /// share of 0, so that it still has a part in the reductions.
    pub fn shard(&self, batch: &Batch) -> Result<Batch> {
        let samples =
            batch.first().and_then(|first| first.shape().first().copied()).filter(|&samples| samples > 0);
        let samples =
            samples.filter(|samples| batch.iter().all(|tensor| tensor.shape().first() == Some(samples)));
        let samples = samples.ok_or_else(|| {
            invalid!("ranks can share it only if each tensor has the same samples along its first axis")
        })?;
        let [start, end] =
            [self.0.rank(), self.0.rank() + 1].map(|rank| (samples * rank).div_ceil(self.0.ranks()));
        let own = if start < end { start..end } else { 0..1 };
        let slice = |tensor: &Tensor| {
            let ty = tensor.ty().with_samples(own.len())?;
            Tensor::from_bytes(
                &ty,
                &tensor.bytes()[own.start * (tensor.bytes().len() / samples)..][..ty.bytes()],
            )
        };
        batch.iter().map(slice).chain([Ok(Tensor::scalar((end - start) as f32 / samples as f32))]).collect()
    }
}
