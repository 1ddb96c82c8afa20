//! Samples in memory, and their batches.

use std::path::Path;

use crate::error::{Context, Result, ensure, invalid};
use crate::tensor::{Array, DType, Tensor, Tensors, read_archive};

/// Arrays whose first axis runs over the same samples.
#[derive(Clone, Debug)]
pub struct Dataset {
    arrays: Vec<(String, Array)>,
    samples: usize,
}

impl Dataset {
    /// There must be at least one array and one sample. Batches have the types that [`load_where`](Self::load_where) gives.
    pub fn new(arrays: Tensors) -> Result<Self> {
        let array = |(name, tensor): (&str, &Tensor)| {
            let dtype = if tensor.dtype().is_packed() { tensor.dtype() } else { batch_dtype(tensor.dtype()) };
            Ok((name.to_owned(), Array::from(tensor.clone()).convert(dtype).context(|| format!("{name:?}"))?))
        };
        Self::of(arrays.iter().map(array).collect::<Result<_>>()?)
    }

    /// The arrays of an `.npz` file whose names are wanted. In its batches floats are `float32`, and integers `int32`
    /// or `int64`, whichever holds their type. Elements of one or two bytes take no more than that in memory.
    pub fn load_where(path: impl AsRef<Path>, is_wanted: impl FnMut(&str) -> bool) -> Result<Self> {
        Self::of(read_archive(path.as_ref(), is_wanted, batch_dtype)?).context(|| path.as_ref().display())
    }

    pub(super) fn of(arrays: Vec<(String, Array)>) -> Result<Self> {
        let samples = |(name, array): &(String, Array)| {
            let samples = array.ty().shape().first().copied();
            samples.ok_or_else(|| invalid!("{name:?} is a single number, not one entry for each sample"))
        };
        let first = arrays.first().ok_or_else(|| invalid!("the data has no arrays"))?;
        let expected = samples(first)?;
        for array in &arrays {
            let (own, dtype) = (samples(array)?, array.1.ty().dtype());
            ensure!(!dtype.is_packed(), "{:?} is {dtype}, whose samples would share bytes", array.0);
            ensure!(own == expected, "{:?} has {expected} samples, but {:?} has {own}", first.0, array.0);
        }
        ensure!(expected > 0, "the data has no samples");
        Ok(Self { arrays, samples: expected })
    }

    /// The number of samples.
    pub fn samples(&self) -> usize {
        self.samples
    }

    pub(super) fn array(&self, name: &str) -> Result<&Array> {
        let found = self.arrays.iter().find(|(other, _)| other == name);
        found.map(|(_, array)| array).ok_or_else(|| invalid!("the data has no {name:?}"))
    }

    fn gather(&self, samples: impl ExactSizeIterator<Item = usize> + Clone) -> Result<Tensors> {
        self.arrays.iter().map(|(name, array)| Ok((name, array.gather(samples.clone())?))).collect()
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

fn batch_dtype(stored: DType) -> DType {
    match stored {
        DType::Bool => stored,
        DType::U32 | DType::I64 | DType::U64 => DType::I64,
        _ if stored.is_float() => DType::F32,
        _ => DType::I32,
    }
}

/// The batches of a [`Dataset`]. Skipping some takes no time.
#[derive(Clone, Debug)]
pub struct Batches {
    pub(super) data: Dataset,
    /// The samples in a whole batch.
    pub(super) batch: usize,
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
        let mut checksum = crc32fast::Hasher::new();
        let mut arrays = Vec::from_iter(&self.data.arrays);
        arrays.sort_by_key(|(name, _)| name);
        for (_, array) in arrays {
            match array.as_tensor() {
                Some(tensor) => checksum.update(tensor.bytes()),
                // If a block cannot be allocated it is left out, and the checksum then matches no checkpoint.
                None => array.blocks().flatten().for_each(|(_, block)| checksum.update(block.bytes())),
            }
        }
        let order = self.seed.map_or("in order".to_owned(), |seed| format!("shuffled with seed {seed}"));
        format!(
            "{} samples with checksum {:08x}, in batches of {}, {order}",
            self.data.samples,
            checksum.finalize(),
            self.batch
        )
    }

    /// A batch of the shapes of an epoch's last, if that one is short.
    pub(super) fn short_batch(&self) -> Result<Option<Tensors>> {
        let rest = self.data.samples % self.batch;
        (rest > 0).then(|| self.data.gather(0..rest)).transpose()
    }

    fn start_epoch(&mut self, epoch: u64) {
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

impl Iterator for Batches {
    type Item = Result<Tensors>;

    fn next(&mut self) -> Option<Result<Tensors>> {
        let number = Some(self.next).filter(|&number| number < self.end)?;
        self.next += 1;
        if self.epoch != Some(number / self.per_epoch()) {
            self.start_epoch(number / self.per_epoch());
        }
        let samples = self.order.chunks(self.batch).nth((number % self.per_epoch()) as usize)?;
        Some(self.data.gather(samples.iter().map(|&sample| sample as usize)))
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
