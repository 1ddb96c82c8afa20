//! The samples that `train` learns from.

use std::path::Path;

use anabranch::{DType, Dataset, Dim, Loss, Model, Tensor, Tensors};

use crate::report::{Failure, tell};

const LABEL: &str = "label";

/// Reads the arrays that are named as the model's inputs, and `label`, in the types that training takes. With no
/// `loss`, the labels' type picks one.
pub fn read(model: &Model, path: &Path, loss: Option<Loss>) -> Result<(Dataset, Loss), Failure> {
    let wanted: Vec<_> = model.inputs().iter().map(|input| input.name()).chain([LABEL]).collect();
    let mut others = Vec::new();
    let arrays = Tensors::load_where(path, |name| {
        others.extend((!wanted.contains(&name)).then(|| name.to_owned()));
        wanted.contains(&name)
    })?;
    let in_file = |cause: &dyn std::fmt::Display| Failure::usage(format_args!("{}: {cause}", path.display()));
    let missing: Vec<_> = wanted.iter().filter(|name| arrays.get(name).is_none()).collect();
    let Some(labels) = arrays.get(LABEL).filter(|_| missing.is_empty()) else {
        return Err(in_file(&format_args!("the arrays {missing:?} are missing; its others are {others:?}")));
    };
    if !others.is_empty() {
        tell(format_args!("note: the arrays {others:?} in {} are not used", path.display()));
    }
    let loss = loss.unwrap_or_else(|| loss_for(labels));
    let inputs =
        arrays.iter().filter(|&(name, _)| name != LABEL).map(|(name, array)| (name, array.clone())).collect();
    let mut converted = model.convert_inputs(&inputs).map_err(|cause| in_file(&cause))?;
    let labels = if loss == Loss::CrossEntropy { classes(labels) } else { labels.convert(DType::F32).ok() };
    converted.insert(
        LABEL,
        labels.ok_or_else(|| {
            in_file(&"cross-entropy takes a class number as each label, and these are not whole")
        })?,
    );
    Ok((Dataset::new(converted).map_err(|cause| in_file(&cause))?, loss))
}

fn loss_for(labels: &Tensor) -> Loss {
    let Ok(floats) = labels.values::<f32>() else { return Loss::CrossEntropy };
    if floats.iter().all(|label| label.fract() == 0.0) {
        tell(
            "note: the labels are floats, so the loss is mse; for classes, give their numbers and --loss cross-entropy",
        );
    }
    Loss::MeanSquaredError
}

/// Class numbers, which people also save as floats.
fn classes(labels: &Tensor) -> Option<Tensor> {
    let Ok(floats) = labels.values::<f32>() else { return labels.convert(DType::I64).ok() };
    let whole = floats.iter().map(|&label| (label.fract() == 0.0).then_some(label as i64));
    Tensor::new(labels.shape(), whole.collect::<Option<_>>()?).ok()
}

/// The batch size: the one asked for, which must suit a model whose batch dimension is fixed on each of the `ranks`.
pub fn batch_size(
    model: &Model,
    data: &Dataset,
    wanted: Option<usize>,
    ranks: usize,
) -> Result<usize, Failure> {
    let fixed = model.inputs().iter().find_map(|input| match input.dims()?.first()? {
        Dim::Fixed(len) => Some(len.saturating_mul(ranks)),
        _ => None,
    });
    let together = if ranks > 1 { format!(" on {ranks} ranks") } else { String::new() };
    match fixed {
        None => Ok(wanted.unwrap_or(32)),
        Some(fixed)
            if wanted.is_none_or(|wanted| wanted == fixed) && data.samples().is_multiple_of(fixed) =>
        {
            Ok(fixed)
        }
        Some(fixed) => Err(Failure::usage(format_args!(
            "the model takes batches of exactly {fixed}{together}, which {} samples in batches of {} do not make; export it with a symbolic batch dimension",
            data.samples(),
            wanted.unwrap_or(fixed)
        ))),
    }
}
