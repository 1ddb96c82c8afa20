//! How often a classifier is right.

use crate::error::{Result, ensure, invalid};
use crate::executor::CompileOptions;
use crate::model::{Model, Recipe};
use crate::tensor::{DType, Tensors};

impl Model {
    /// The share of the labels in `batches` for which the output that `recipe` trains is largest at that class. The
    /// classes lie along the output's last axis.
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
            let (scores, labels) = (
                executable.run(&inputs)?.get(output).expect("the recipe names an output"),
                labels.values::<i64>()?,
            );
            let classes = scores.shape().last().copied().unwrap_or(0);
            ensure!(
                classes > 0 && scores.ty().elements() == classes * labels.len(),
                "the output {output:?} is {}, which is not a row of classes for each of {} labels",
                scores.ty(),
                labels.len()
            );
            let best = |row: &[f32]| {
                (0..classes).rev().max_by(|&a, &b| row[a].total_cmp(&row[b])).map(|class| class as i64)
            };
            right += scores
                .values::<f32>()?
                .chunks(classes)
                .zip(labels)
                .filter(|&(row, &label)| best(row) == Some(label))
                .count();
            all += labels.len();
        }
        ensure!(all > 0, "there are no labels to compare with");
        Ok(right as f64 / all as f64)
    }
}
