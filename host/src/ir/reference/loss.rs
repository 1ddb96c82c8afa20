//! Cross-entropy, from logarithms of probabilities and a class for each row.

use super::Task;
use super::reduce::sum;
use crate::error::Result;
use crate::ir::bad_value;

/// The column that `label` names. Unlike an index, a label does not count from the end.
#[inline(always)]
pub(crate) fn class_of(label: i64, classes: usize) -> Result<usize> {
    let class = usize::try_from(label).ok().filter(|&class| class < classes);
    class.ok_or_else(|| bad_value::label(label, classes as i64))
}

pub(super) fn cross_entropy(task: Task<'_>, out: &mut [f32]) -> Result<()> {
    let (labels, classes) = (task.input::<i64>(1), task.shape(0)[1]);
    labels.iter().try_for_each(|&label| class_of(label, classes).map(drop))?;
    let rows = task.input::<f32>(0).chunks(classes).zip(labels);
    out[0] = sum(rows.map(|(row, &label)| -row[label as usize])) / labels.len() as f32;
    Ok(())
}

pub(super) fn cross_entropy_gradient(task: Task<'_>, out: &mut [f32]) -> Result<()> {
    let (labels, classes) = (task.input::<i64>(1), task.shape(0)[1]);
    for (out, number) in out.iter_mut().zip(task.first..) {
        let is_right = class_of(labels[number / classes], classes)? == number % classes;
        *out = (task.input::<f32>(0)[number].exp() - f32::from(is_right)) / labels.len() as f32;
    }
    Ok(())
}
