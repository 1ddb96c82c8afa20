//! How often a classifier is right.

use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::Model;
use crate::passes::training::{LABEL, Recipe, Targets, rows};
use crate::runtime::CompileOptions;
use crate::tensor::{Tensor, Tensors};

impl Model {
    /// The share of the labels in `batches` for which the output that `recipe` trains is largest at that class, or at the
    /// likeliest. The classes lie along the same axis as for [`Loss::CrossEntropy`](crate::Loss::CrossEntropy). Scores with a
    /// NaN are never right, and a BatchNormalization uses its running statistics.
    pub fn accuracy(
        &self,
        recipe: &Recipe,
        batches: impl IntoIterator<Item = Result<Tensors>>,
        options: &CompileOptions,
    ) -> Result<f64> {
        let output = recipe.prediction_of(self)?;
        let predictor = self.predictor(recipe)?;
        let mut executable = None;
        let (mut right, mut all) = (0usize, 0usize);
        for batch in batches {
            let batch = batch?;
            let labels = batch.get(LABEL).ok_or_else(|| invalid!("a batch has no {LABEL:?}"))?;
            let inputs =
                batch.iter().filter(|&(name, _)| name != LABEL).map(|(name, input)| (name, input.clone()));
            let inputs = self.convert_inputs(&inputs.collect())?;
            let executable = match &mut executable {
                Some(executable) => executable,
                none => none.insert(predictor.compile(&options.clone().inputs(&inputs))?),
            };
            let scores = executable.run(&inputs)?.get(output).expect("the recipe names an output");
            let correct = correct_rows(scores, labels).context(|| format!("the output {output:?}"))?;
            right += correct.iter().filter(|&&is_right| is_right).count();
            all += correct.len();
        }
        ensure!(all > 0, "there are no labels to compare with");
        Ok(right as f64 / all as f64)
    }
}

/// The position of the first largest value, unless one is NaN.
fn argmax(values: impl Iterator<Item = f64>) -> Option<usize> {
    let mut best = (0, f64::NEG_INFINITY);
    for (at, value) in values.enumerate() {
        if value.is_nan() {
            return None;
        }
        if value > best.1 {
            best = (at, value);
        }
    }
    Some(best.0)
}

/// For each row of scores, whether it is right.
fn correct_rows(scores: &Tensor, labels: &Tensor) -> Result<Vec<bool>> {
    let targets = Targets::of(scores.shape(), labels.ty(), Some(labels))?;
    let (ty, classes) = (scores.ty(), scores.shape()[targets.axis()]);
    let (scores, labels) = (scores.values::<f32>()?, labels.to_f64());
    let mut correct = Vec::new();
    for (number, row) in rows(ty, targets.axis()).enumerate() {
        let class = match targets {
            // A padded position has no class.
            Targets::Probabilities(_) if row.clone().all(|at| labels[at] == 0.0) => continue,
            Targets::Probabilities(_) => argmax(row.clone().map(|at| labels[at])),
            Targets::Classes(_) => {
                let label = labels[number];
                ensure!(
                    (0.0..classes as f64).contains(&label),
                    "it has {classes} classes, but a label is {label}"
                );
                Some(label as usize)
            }
        };
        correct.push(class.is_some() && class == argmax(row.map(|at| scores[at].into())));
    }
    Ok(correct)
}
