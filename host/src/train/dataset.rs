//! Samples in memory, and their batches.

use crate::error::{Result, ensure, invalid};
use crate::tensor::{Tensor, TensorType, Tensors};

/// Arrays whose first axis runs over the same samples.
#[derive(Clone, Debug)]
pub struct Dataset {
    arrays: Tensors,
    samples: usize,
}

impl Dataset {
    /// There must be at least one array and one sample.
    pub fn new(arrays: Tensors) -> Result<Self> {
        let samples = |(name, array): (&str, &Tensor)| {
            array
                .shape()
                .first()
                .copied()
                .ok_or_else(|| invalid!("{name:?} is a single number, not one entry for each sample"))
        };
        let first = arrays.iter().next().ok_or_else(|| invalid!("the data has no arrays"))?;
        let expected = samples(first)?;
        for array in arrays.iter() {
            let own = samples(array)?;
            ensure!(own == expected, "{:?} has {expected} samples, but {:?} has {own}", first.0, array.0);
        }
        ensure!(expected > 0, "the data has no samples");
        Ok(Self { arrays, samples: expected })
    }

    /// The number of samples.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// Every sample once in each of `epochs`, `batch` at a time; an epoch's last batch may be short. With a `seed`,
    /// each epoch has an order of its own.
    pub fn batches(&self, batch: usize, epochs: u64, seed: Option<u64>) -> Result<Batches> {
        ensure!(batch > 0, "a batch needs at least one sample");
        let batch = batch.min(self.samples);
        let end = epochs
            .checked_mul(self.samples.div_ceil(batch) as u64)
            .ok_or_else(|| invalid!("{epochs} epochs are too many to count"))?;
        Ok(Batches { data: self.clone(), batch, seed, next: 0, end, order: Vec::new(), epoch: None })
    }
}

/// The batches of a [`Dataset`]. Skipping some takes no time.
#[derive(Clone, Debug)]
pub struct Batches {
    data: Dataset,
    batch: usize,
    seed: Option<u64>,
    next: u64,
    end: u64,
    /// The samples, in the order of `epoch`.
    order: Vec<u32>,
    epoch: Option<u64>,
}

impl Batches {
    /// How many there are in an epoch.
    pub fn per_epoch(&self) -> u64 {
        self.data.samples.div_ceil(self.batch) as u64
    }

    /// Describes the data and its order, but not the number of epochs, for
    /// [`TrainOptions::data_id`](crate::TrainOptions::data_id).
    pub fn id(&self) -> String {
        let (mut arrays, mut checksum) = (Vec::from_iter(self.data.arrays.iter()), crc32fast::Hasher::new());
        arrays.sort_by_key(|&(name, _)| name);
        arrays.iter().for_each(|(_, array)| checksum.update(array.bytes()));
        let order = self.seed.map_or("in order".to_owned(), |seed| format!("shuffled with seed {seed}"));
        format!(
            "{} samples with checksum {:08x}, in batches of {}, {order}",
            self.data.samples,
            checksum.finalize(),
            self.batch
        )
    }

    fn enter(&mut self, epoch: u64) {
        self.epoch = Some(epoch);
        self.order.clear();
        self.order.extend(0..self.data.samples as u32);
        if let Some(seed) = self.seed {
            let mut rng = fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ epoch);
            // Drawn as 32 bits, so that a checkpoint's order is the same on every machine.
            (1..self.order.len()).for_each(|last| self.order.swap(last, rng.u32(..=last as u32) as usize));
        }
    }
}

fn gather(array: &Tensor, samples: &[u32]) -> Result<Tensor> {
    let mut batch =
        Tensor::zeros(&TensorType::new(array.dtype(), [&[samples.len()], &array.shape()[1..]].concat())?)?;
    let (source, len) = (array.bytes(), array.ty().stride(0) * array.dtype().bytes());
    for (target, &sample) in batch.bytes_mut().chunks_exact_mut(len.max(1)).zip(samples) {
        target.copy_from_slice(&source[sample as usize * len..][..len]);
    }
    Ok(batch)
}

impl Iterator for Batches {
    type Item = Result<Tensors>;

    fn next(&mut self) -> Option<Result<Tensors>> {
        let number = Some(self.next).filter(|&number| number < self.end)?;
        self.next += 1;
        if self.epoch != Some(number / self.per_epoch()) {
            self.enter(number / self.per_epoch());
        }
        let samples = self.order.chunks(self.batch).nth((number % self.per_epoch()) as usize)?;
        Some(self.data.arrays.iter().map(|(name, array)| Ok((name, gather(array, samples)?))).collect())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = usize::try_from(self.end.saturating_sub(self.next)).ok();
        (left.unwrap_or(usize::MAX), left)
    }

    fn nth(&mut self, skipped: usize) -> Option<Result<Tensors>> {
        self.next = self.next.saturating_add(skipped as u64);
        self.next()
    }
}
