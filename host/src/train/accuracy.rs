//! How often a classifier is right.

use crate::error::{Context, Result, ensure, invalid};
use crate::executor::CompileOptions;
use crate::model::{Model, Recipe, class_axis};
use crate::tensor::{DType, Tensor, Tensors};

impl Model {
    /// The share of the labels in `batches` for which the output that `recipe` trains is largest at that class.
    /// The classes lie along the same axis as for [`Loss::CrossEntropy`](crate::Loss::CrossEntropy).
    pub fn accuracy(
        &self,
        recipe: &Recipe,
        batches: impl IntoIterator<Item = Result<Tensors>>,
        options: &CompileOptions,
    ) -> Result<f64> {
        let (output, mut executable, mut right, mut all) =
            (recipe.prediction_of(self)?, None, 0usize, 0usize);
        for batch in batches {
            let batch = batch?;
            let labels = batch
                .get("label")
                .ok_or_else(|| invalid!("a batch has no \"label\""))?
                .convert(DType::I64)?;
            let inputs =
                batch.iter().filter(|&(name, _)| name != "label").map(|(name, input)| (name, input.clone()));
            let inputs = self.convert_inputs(&inputs.collect())?;
            let executable = match &mut executable {
                Some(executable) => executable,
                none => none.insert(self.compile(&options.clone().inputs(&inputs))?),
            };
            let scores = executable.run(&inputs)?.get(output).expect("the recipe names an output");
            right += count_right(scores, &labels).context(|| format!("the output {output:?}"))?;
            all += labels.ty().elements();
        }
        ensure!(all > 0, "there are no labels to compare with");
        Ok(right as f64 / all as f64)
    }
}

fn count_right(scores: &Tensor, labels: &Tensor) -> Result<usize> {
    let axis = class_axis(scores.shape(), labels.shape())?;
    let (classes, inner, scores) = (scores.shape()[axis], scores.ty().stride(axis), scores.values::<f32>()?);
    let mut right = 0;
    for (at, &label) in labels.values::<i64>()?.iter().enumerate() {
        ensure!((0..classes as i64).contains(&label), "it has {classes} classes, but a label is {label}");
        let score = |class: usize| scores[(at / inner * classes + class) * inner + at % inner];
        right += usize::from(
            (0..classes).rev().max_by(|&a, &b| score(a).total_cmp(&score(b))) == Some(label as usize),
        );
    }
    Ok(right)
}
