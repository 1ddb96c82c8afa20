//! How the labels of cross-entropy lie against the logits.

use crate::error::{Result, ensure, invalid};
use crate::tensor::{Tensor, TensorType};

/// Probabilities that were rounded, or saved as float16, sum to 1 only so nearly.
const SUM_TOLERANCE: f64 = 0.02;

/// What the labels are, with the axis of the logits that runs over the classes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Targets {
    /// A class number for each row of logits.
    Classes(usize),
    /// A probability for each logit. One-hot rows are these.
    Probabilities(usize),
}

impl Targets {
    /// The classes lie along the second axis, as in PyTorch, or the last, as sequence models have it. Where both fit,
    /// the `example` of a label has to tell.
    pub fn of(shape: &[usize], label: &TensorType, example: Option<&Tensor>) -> Result<Self> {
        let mut axes = vec![1, shape.len().saturating_sub(1)];
        axes.dedup();
        axes.retain(|&axis| shape.get(axis).is_some_and(|&len| len > 1));
        let has_probabilities = are_alike(shape, label.shape());
        if !has_probabilities {
            axes.retain(|&axis| are_alike(&without(shape, axis), label.shape()));
        } else if let Some(example) = example.filter(|_| axes.len() > 1) {
            // An example may be of another batch size.
            let samples = example.ty().elements() / shape[1..].iter().product::<usize>().max(1);
            let example = example.reshaped(&[&[samples], &shape[1..]].concat())?;
            let summing = axes
                .iter()
                .copied()
                .filter(|&axis| row_kinds(&example, axis).all(|kind| kind != RowKind::Other));
            axes = Some(summing.collect::<Vec<_>>()).filter(|summing| !summing.is_empty()).unwrap_or(axes);
        }
        match axes[..] {
            [] => Err(invalid!(
                "it is {shape:?}, which is not two or more classes for each entry of a label of {:?}, nor that label's shape",
                label.shape()
            )),
            [axis] if has_probabilities => Ok(Self::Probabilities(axis)),
            [axis] => {
                ensure!(
                    !label.dtype().is_float(),
                    "it is {shape:?}, so the label takes class numbers, and these are not whole"
                );
                Ok(Self::Classes(axis))
            }
            _ => Err(invalid!(
                "it is {shape:?}, whose classes could lie along the second axis or the last; reshape it to [rows, classes]"
            )),
        }
    }

    pub fn axis(self) -> usize {
        let (Self::Classes(axis) | Self::Probabilities(axis)) = self;
        axis
    }
}

/// For each row of `tensor` along `axis`, in row-major order, the positions of its elements.
pub(crate) fn rows(
    ty: &TensorType,
    axis: usize,
) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone + use<>> + use<> {
    let (len, stride) = (ty.shape()[axis], ty.stride(axis));
    (0..ty.elements() / len.max(1))
        .map(move |row| (0..len).map(move |at| (row / stride * len + at) * stride + row % stride))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowKind {
    /// It has no negative value, and sums to 1.
    Distribution,
    /// As a padded position has.
    Zeros,
    Other,
}

pub(crate) fn row_kinds(tensor: &Tensor, axis: usize) -> impl Iterator<Item = RowKind> + use<> {
    let values = tensor.to_f64();
    rows(tensor.ty(), axis).map(move |row| {
        let row = row.map(|at| values[at]);
        match row.clone().sum::<f64>() {
            _ if !row.clone().all(|value| value >= 0.0) => RowKind::Other,
            0.0 => RowKind::Zeros,
            sum if (sum - 1.0).abs() <= SUM_TOLERANCE => RowKind::Distribution,
            _ => RowKind::Other,
        }
    })
}

pub(super) fn without(shape: &[usize], axis: usize) -> Vec<usize> {
    shape.iter().enumerate().filter(|&(other, _)| other != axis).map(|(_, &dim)| dim).collect()
}

/// Whether the shapes differ only in axes of length 1.
pub(super) fn are_alike(a: &[usize], b: &[usize]) -> bool {
    a.iter().filter(|&&dim| dim != 1).eq(b.iter().filter(|&&dim| dim != 1))
}
