//! What a dataset's labels look like, and their conversion for a loss.

use super::Dataset;
use crate::error::{Context, Error, Result, invalid};
use crate::frontend::Model;
use crate::passes::training::{LABEL, Loss, RowKind, row_kinds};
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

impl LabelKind {
    /// What the array `label` looks like.
    pub fn of(data: &Dataset) -> Result<Self> {
        let labels = data.array(LABEL)?;
        if !labels.ty().dtype().is_float() {
            return Ok(Self::Integers);
        }
        let mut first_outlier = None;
        for axis in class_axes(labels) {
            let counts = RowCounts::of(labels, axis)?;
            let outlier = counts.first_other.or(counts.first_zeros);
            if counts.distributions > 0 && outlier.is_none() {
                return Ok(Self::Probabilities);
            }
            first_outlier = first_outlier.or(outlier.filter(|_| counts.distributions > counts.others));
        }
        Ok(match first_outlier {
            Some(sample) => Self::MostlyProbabilities(sample),
            None if are_whole(labels)? => Self::WholeFloats,
            None => Self::Floats,
        })
    }
}

/// The loss, if the error is that it does not suit the labels or the model's output.
pub fn mismatched_loss(error: &Error) -> Option<Loss> {
    error.payload().copied()
}

/// How many rows of some labels are of each kind, and the first sample with one that is no distribution.
#[derive(Default)]
struct RowCounts {
    distributions: usize,
    others: usize,
    first_zeros: Option<usize>,
    first_other: Option<usize>,
}

impl RowCounts {
    /// The rows lie along `axis`, which is not the first.
    fn of(labels: &Array, axis: usize) -> Result<Self> {
        let rows_per_sample = labels.ty().stride(0) / labels.ty().shape()[axis];
        let mut counts = Self::default();
        for block in labels.blocks() {
            let (first, block) = block?;
            for (row, kind) in row_kinds(&block, axis).enumerate() {
                let sample = first + row / rows_per_sample;
                match kind {
                    RowKind::Distribution => counts.distributions += 1,
                    RowKind::Zeros => _ = counts.first_zeros.get_or_insert(sample),
                    RowKind::Other => {
                        counts.others += 1;
                        counts.first_other.get_or_insert(sample);
                    }
                }
            }
        }
        Ok(counts)
    }
}

/// Fails unless each row of these integers is one-hot or all zeros, along the second axis or the last. Counts and multi-hot rows
/// are not for cross-entropy.
pub(super) fn check_one_hot(labels: &Array) -> Result<()> {
    let mut first_bad = 0;
    for axis in class_axes(labels) {
        let counts = RowCounts::of(labels, axis)?;
        if counts.distributions > 0 && counts.first_other.is_none() {
            return Ok(());
        }
        first_bad = counts.first_other.unwrap_or(0).max(first_bad);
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
        if !block?.1.iter_f64().all(|label| label.fract() == 0.0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Only the model's inputs and `label`, in the types that training by `loss` takes.
pub fn convert_for_training(data: &Dataset, model: &Model, loss: Loss) -> Result<Dataset> {
    let mut arrays = Vec::new();
    for input in model.inputs() {
        let array = data.array(input.name())?.convert(input.dtype());
        arrays.push((input.name().to_owned(), array.context(|| format!("input {:?}", input.name()))?));
    }
    let labels = convert_labels(data.array(LABEL)?, loss).context(|| format!("{LABEL:?}"))?;
    arrays.push((LABEL.to_owned(), labels));
    Dataset::of(arrays)
}

/// Cross-entropy takes class numbers as int64, although people also save them as floats, and probabilities as float32.
fn convert_labels(labels: &Array, loss: Loss) -> Result<Array> {
    match (loss, labels.ty().dtype().is_float()) {
        (Loss::CrossEntropy, true) if !are_whole(labels)? => labels.convert(DType::F32),
        (Loss::CrossEntropy, true) => labels.read_as(DType::I64),
        _ => labels.convert(loss.label_dtype()),
    }
}
