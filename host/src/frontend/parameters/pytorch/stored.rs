//! What each weight in the file was made from.

use std::collections::HashSet;

use super::fx::{operator_in, strings};
use super::graph::{FxGraph, PlaceholderId, REARRANGING, SLICING};
use crate::ir::Constant;
use crate::tensor::Tensor;

/// How a weight follows from its placeholder. Unless it is `Computed`, training the weight trains the placeholder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fold {
    None,
    Rearranged,
    Sliced,
    Computed,
}

#[derive(Clone)]
pub(super) struct Stored {
    pub tensor: Tensor,
    /// Its placeholders, parameters first. With none, it is a literal.
    pub sources: Vec<PlaceholderId>,
    pub fold: Fold,
}

impl Stored {
    pub fn new(name: &str, weight: &Constant, graph: &FxGraph<'_>) -> Self {
        let tensor = weight.values();
        let Some(list) = graph.exported.folded_from.get(name) else {
            return Self {
                tensor,
                sources: Vec::from_iter(graph.by_target.get(name).copied()),
                fold: Fold::None,
            };
        };
        let mut sources = Vec::new();
        let mut fold = Fold::Rearranged;
        let is_lookup = strings(list).chain([name]).any(|value| operator_in(value) == "embedding");
        for value in strings(list).chain([name]) {
            match (graph.by_target.get(value), operator_in(value)) {
                (Some(&source), _) => sources.push(source),
                (_, "expand") if has_equal_slices(&tensor) => fold = Fold::Computed,
                // The exporter's own values, such as axes and a layer's transposed weights, are `val_N`.
                (_, operator) if operator == "val" || REARRANGING.contains(&operator) => (),
                (_, operator) if SLICING.contains(&operator) => fold = fold.max(Fold::Sliced),
                // Looking up constant positions takes a part of the table, unless it takes some row twice.
                (_, "embedding" | "arange") if is_lookup && !has_equal_rows(&tensor) => {
                    fold = fold.max(Fold::Sliced)
                }
                _ => fold = Fold::Computed,
            }
        }
        sources.sort_by_key(|&source| !graph.placeholders[source].is_parameter);
        // Any other source of a lookup is a buffer of positions.
        let operands =
            sources.iter().filter(|&&source| !is_lookup || graph.placeholders[source].is_parameter);
        Self { tensor, fold: if operands.count() > 1 { Fold::Computed } else { fold }, sources }
    }

    pub fn is_finite(&self) -> bool {
        self.tensor.values::<f32>().is_ok_and(|values| values.iter().all(|value| value.is_finite()))
    }

    pub fn source(&self) -> Option<PlaceholderId> {
        self.sources.first().copied()
    }
}

fn has_equal_rows(tensor: &Tensor) -> bool {
    let row_bytes = tensor.shape().last().map_or(1, |&len| len.max(1)) * size_of::<f32>();
    let mut seen = HashSet::new();
    !tensor.bytes().chunks(row_bytes).all(|row| seen.insert(row))
}

/// Whether it may have been broadcast along some axis.
fn has_equal_slices(tensor: &Tensor) -> bool {
    let Ok(values @ [_, ..]) = tensor.values::<f32>() else { return false };
    tensor.shape().iter().enumerate().filter(|&(_, &len)| len > 1).any(|(axis, &len)| {
        let stride = tensor.ty().stride(axis);
        values.chunks(len * stride).all(|slices| slices[stride..] == slices[..slices.len() - stride])
    })
}
