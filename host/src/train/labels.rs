//! What a dataset's labels look like, and their conversion for a loss.

use crate::error::{Result, invalid};
use crate::passes::training::{Loss, RowKind, row_kinds};
use crate::tensor::{Array, DType};

/// What labels look like, by which the command picks a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelKind {
    /// Integers or bools.
    Integers,
    /// Floats whose rows, along the second axis or the last, are one-hot or otherwise sum to 1.
    Probabilities,
    /// Most of the rows that are not all zeros do, and this is the first sample with one that does not.
    MostlyProbabilities(usize),
    /// Other floats that are all whole.
    WholeFloats,
    /// Any other floats.
    Floats,
}

pub(super) fn kind_of(labels: &Array) -> Result<LabelKind> {
    if labels.ty().dtype() != DType::F32 {
        return Ok(LabelKind::Integers);
    }
    let mut first_odd = None;
    for axis in class_axes(labels) {
        let census = RowCensus::of(labels, axis)?;
        if census.distributions > 0 && census.first_zeros.or(census.first_other).is_none() {
            return Ok(LabelKind::Probabilities);
        }
        let odd = census.first_other.or(census.first_zeros);
        first_odd = first_odd.or(odd.filter(|_| census.distributions > census.others));
    }
    Ok(match first_odd {
        Some(sample) => LabelKind::MostlyProbabilities(sample),
        None if are_whole(labels)? => LabelKind::WholeFloats,
        None => LabelKind::Floats,
    })
}

/// How many rows of some labels are of each kind, and the first sample with one that is no distribution.
#[derive(Default)]
struct RowCensus {
    distributions: usize,
    others: usize,
    first_zeros: Option<usize>,
    first_other: Option<usize>,
}

impl RowCensus {
    /// The rows lie along `axis`, which is not the first.
    fn of(labels: &Array, axis: usize) -> Result<Self> {
        let (rows_per_sample, mut census) =
            (labels.ty().stride(0) / labels.ty().shape()[axis], Self::default());
        for block in labels.blocks() {
            let (first, block) = block?;
            for (row, kind) in row_kinds(&block, axis).enumerate() {
                let sample = first + row / rows_per_sample;
                match kind {
                    RowKind::Distribution => census.distributions += 1,
                    RowKind::Zeros => _ = census.first_zeros.get_or_insert(sample),
                    RowKind::Other => {
                        census.others += 1;
                        census.first_other.get_or_insert(sample);
                    }
                }
            }
        }
        Ok(census)
    }
}

/// Fails unless each row of these integers is one-hot or all zeros, along the second axis or the last. Counts and multi-hot rows
/// are not for cross-entropy.
pub(super) fn check_one_hot(labels: &Array) -> Result<()> {
    let mut first_bad = 0;
    for axis in class_axes(labels) {
        let census = RowCensus::of(labels, axis)?;
        if census.distributions > 0 && census.first_other.is_none() {
            return Ok(());
        }
        first_bad = census.first_other.unwrap_or(0).max(first_bad);
    }
    Err(invalid!(
        "sample {first_bad}: its label has the output's shape, but is not one-hot; for other targets, give --loss mse"
    ))
}

fn class_axes(labels: &Array) -> impl Iterator<Item = usize> {
    let shape = labels.ty().shape();
    [shape.len() - 1, 1].into_iter().filter(|&axis| axis > 0 && shape.get(axis) > Some(&1))
}

fn are_whole(labels: &Array) -> Result<bool> {
    for block in labels.blocks() {
        if !block?.1.values::<f32>()?.iter().all(|label| label.fract() == 0.0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Cross-entropy takes class numbers as int64, although people also save them as floats, and probabilities as float32.
pub(super) fn convert(labels: &Array, loss: Loss) -> Result<Array> {
    match (loss, labels.ty().dtype()) {
        (Loss::CrossEntropy, DType::F32) if !are_whole(labels)? => Ok(labels.clone()),
        (Loss::CrossEntropy, DType::F32) => labels.read_as(DType::I64),
        _ => convert_array(labels, loss.label_dtype()),
    }
}

/// As [`Tensor::convert`](crate::Tensor::convert), but a narrow array stays narrow.
pub(super) fn convert_array(array: &Array, dtype: DType) -> Result<Array> {
    if let Some(tensor) = array.as_tensor() {
        return tensor.convert(dtype).map(Array::from);
    }
    // An empty batch tells whether the types allow it.
    array.gather(0..0)?.convert(dtype)?;
    array.read_as(dtype)
}
