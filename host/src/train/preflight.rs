//! Finds, before the first step, the samples that a later step would fail on.

use std::collections::BTreeMap;

use super::Dataset;
use super::labels::{check_one_hot, convert_for_training};
use crate::device::Device;
use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::Model;
use crate::passes::training::{LABEL, Loss, Recipe, Targets};
use crate::runtime::{CompileOptions, Executable};
use crate::tensor::{Array, DType, Tensors};

impl Model {
    /// Fails, and names the sample, if `data` has a label that the loss cannot take, an index that is out of range, or a value
    /// that makes the output NaN. The model must take batches of `batch` samples.
    ///
    /// [`train`](Self::train) does this for the [`Batches`](crate::Batches) of a dataset.
    pub fn check_data(
        &self,
        recipe: &Recipe,
        data: &Dataset,
        batch: usize,
        options: &CompileOptions,
    ) -> Result<()> {
        let predictor = self.predictor(recipe)?;
        let batch = batch.min(data.samples());
        let data = convert_for_training(data, self, recipe.loss())?;
        let inputs = |samples: &[usize]| -> Result<Tensors> {
            let input =
                |name: &str| data.array(name)?.gather((0..batch).map(|row| samples[row % samples.len()]));
            self.inputs().iter().map(|each| Ok((each.name(), input(each.name())?))).collect()
        };
        let options = options.clone().device(Device::cpu()).memory_limit(u64::MAX).plan_cache(1);
        let mut executable = predictor.compile(&options.streams(1).inputs(&inputs(&[0])?))?;

        let labels = data.array(LABEL)?;
        let classes = match (recipe.loss(), executable.outputs().next()) {
            (Loss::CrossEntropy, Some((name, ty))) => {
                let example = labels.gather(0..batch)?;
                let targets = Targets::of(ty.shape(), example.ty(), Some(&example))
                    .map_err(|error| error.with_payload(recipe.loss()));
                Some((targets.context(|| format!("{} of the output {name:?}", recipe.loss()))?, ty.shape()))
            }
            _ => None,
        };
        check_labels(labels, classes)?;

        let mut suspects = BTreeMap::new();
        for input in self.inputs() {
            for (sample, value) in extremes(data.array(input.name())?)? {
                suspects.entry(sample).or_insert((input.name(), value));
            }
        }
        for samples in Vec::from_iter(suspects.keys().copied()).chunks(batch) {
            if check_output_is_finite(&mut executable, &inputs(samples)?).is_ok() {
                continue;
            }
            for &sample in samples {
                let (name, value) = suspects[&sample];
                check_output_is_finite(&mut executable, &inputs(&[sample])?)
                    .context(|| format!("sample {sample}, whose {name:?} holds {value}"))?;
            }
        }
        Ok(())
    }
}

/// `classes` has the shape of the logits, for cross-entropy.
fn check_labels(labels: &Array, classes: Option<(Targets, &[usize])>) -> Result<()> {
    let (allowed, wanted) = match classes {
        Some((Targets::Classes(axis), shape)) => {
            (0.0..shape[axis] as f64, format!("the model has {} classes, from 0", shape[axis]))
        }
        Some(_) if labels.ty().dtype() != DType::F32 => return check_one_hot(labels),
        Some(_) => (0.0..f64::INFINITY, "a probability is needed".to_owned()),
        None => (f64::MIN..f64::INFINITY, "a finite number is needed".to_owned()),
    };
    for block in labels.blocks() {
        let (first, block) = block?;
        if let Some((at, label)) = block.iter_f64().enumerate().find(|(_, label)| !allowed.contains(label)) {
            let sample = first + at / labels.ty().stride(0);
            return Err(invalid!("sample {sample}: a label is {label}, but {wanted}"));
        }
    }
    Ok(())
}

/// The samples that are likeliest to fail, each with the value that makes it so: for integers, which may be indices, the least and
/// the greatest; for floats, the first NaN and the first infinity of each sign.
fn extremes(array: &Array) -> Result<Vec<(usize, f64)>> {
    let mut found: [Option<(usize, f64)>; 3] = [None; 3];
    for block in array.blocks() {
        let (first, block) = block?;
        let is_harmless = block.values::<f32>().map_or(block.dtype() == DType::Bool, |values| {
            values.iter().fold(true, |all, value| all & value.is_finite())
        });
        if is_harmless {
            continue;
        }
        let values = block
            .iter_f64()
            .enumerate()
            .filter(|(_, value)| block.dtype().is_integer() || !value.is_finite());
        for (at, value) in values {
            let [least, greatest, nan] = &mut found;
            let entry = Some((first + at / array.ty().stride(0), value));
            if value.is_nan() {
                *nan = nan.or(entry);
                continue;
            }
            if least.is_none_or(|(_, least)| value < least) {
                *least = entry;
            }
            if greatest.is_none_or(|(_, greatest)| value > greatest) {
                *greatest = entry;
            }
        }
    }
    Ok(found.into_iter().flatten().collect())
}

/// A logit of -∞ only rules its class out.
fn check_output_is_finite(executable: &mut Executable, inputs: &Tensors) -> Result<()> {
    for (name, output) in executable.run(inputs)?.iter() {
        ensure!(output.iter_f64().all(|value| value < f64::INFINITY), "the output {name:?} is not finite");
    }
    Ok(())
}
