//! The samples that `train` learns from.

use std::path::Path;

use anabranch::command::{LabelKind, convert_for_training};
use anabranch::{Dataset, Dim, Loss, Model};

use crate::report::{Failure, print_message, usage};

const LABEL: &str = "label";

/// Reads the arrays that are named as the model's inputs, and `label`, in the types that training takes. With no
/// `loss`, the labels pick one.
pub fn read(model: &Model, path: &Path, loss: Option<Loss>) -> Result<(Dataset, Loss), Failure> {
    let wanted: Vec<_> = model.inputs().iter().map(|input| input.name()).chain([LABEL]).collect();
    let (mut missing, mut others) = (wanted.clone(), Vec::new());
    let data = Dataset::load_where(path, |name| {
        missing.retain(|&other| other != name);
        others.extend((!wanted.contains(&name)).then(|| name.to_owned()));
        wanted.contains(&name)
    });
    let in_file = |cause: &dyn std::fmt::Display| usage!("{}: {cause}", path.display());
    if !missing.is_empty() && (data.is_ok() || !others.is_empty()) {
        return Err(in_file(&format_args!("the arrays {missing:?} are missing; its others are {others:?}")));
    }
    let data = data?;
    if !others.is_empty() {
        print_message(format_args!("note: the arrays {others:?} in {} are not used", path.display()));
    }
    let loss = match loss {
        Some(loss) => loss,
        None => loss_for(LabelKind::of(&data)?).map_err(|cause| in_file(&cause))?,
    };
    Ok((convert_for_training(&data, model, loss).map_err(|cause| in_file(&cause))?, loss))
}

fn loss_for(labels: LabelKind) -> Result<Loss, String> {
    match labels {
        LabelKind::Integers => Ok(Loss::CrossEntropy),
        LabelKind::Probabilities => {
            print_message(
                "note: each label sums to 1, as probabilities do, so the loss is cross-entropy; --loss chooses another",
            );
            Ok(Loss::CrossEntropy)
        }
        LabelKind::MostlyProbabilities(sample) => Err(format!(
            "most labels sum to 1, as probabilities do, but that of sample {sample} does not; mend it, or choose with --loss"
        )),
        LabelKind::WholeFloats => {
            print_message(
                "note: the labels are floats, so the loss is mse; for classes, give --loss cross-entropy",
            );
            Ok(Loss::MeanSquaredError)
        }
        LabelKind::Floats => Ok(Loss::MeanSquaredError),
    }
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
        Some(fixed) => Err(usage!(
            "the model takes batches of exactly {fixed}{together}, which {} samples in batches of {} do not make; export it with a symbolic batch dimension",
            data.samples(),
            wanted.unwrap_or(fixed)
        )),
    }
}
