//! Joins the weights that stand for one parameter.

use std::collections::HashMap;

use super::stored::Fold;
use super::uses::Form;
use crate::frontend::parameters::Doubt;
use crate::frontend::parameters::sharing::{derive_weights, is_transpose, merge_weights};
use crate::frontend::{Model, Names, Node};
use crate::tensor::Tensor;

/// The changes that leave one weight for each parameter.
pub(super) struct Joins {
    merged: HashMap<String, String>,
    views: Vec<Node>,
    shapes: Vec<(String, Tensor)>,
    names: Names,
}

impl Joins {
    pub fn new(model: &Model) -> Self {
        Self { merged: HashMap::new(), views: Vec::new(), shapes: Vec::new(), names: Names::of(model) }
    }

    pub fn apply(self, model: &mut Model) {
        merge_weights(model, &self.merged);
        derive_weights(model, self.views);
        model.weights.extend(self.shapes.into_iter().map(|(name, shape)| (name, shape.into())));
    }

    /// Leaves the least folded of a parameter's forms, and those that cannot be derived from it.
    pub fn join(&mut self, forms: &mut Vec<Form>) {
        forms.sort_by_key(|form| (form.doubt.is_some(), form.fold));
        let mut others = forms.split_off(1.min(forms.len()));
        others.retain(|form| {
            form.fold >= Fold::Sliced || form.doubt.is_some() || !self.derive(form, &forms[0])
        });
        forms.append(&mut others);
        if forms.len() > 1 && !are_disjoint_slices(forms) {
            for form in forms {
                form.doubt.get_or_insert(Doubt::Sharing);
            }
        }
    }

    fn derive(&mut self, form: &Form, base: &Form) -> bool {
        let has_same_bytes = form.tensor.bytes() == base.tensor.bytes();
        // A symmetric matrix fits either way. Two that were both folded were folded alike.
        if is_transpose(&base.tensor, &form.tensor) && !(has_same_bytes && form.fold == base.fold) {
            self.views.push(Node::new("Transpose", &[&base.name], &[&form.name]));
        } else if has_same_bytes && form.tensor.shape() == base.tensor.shape() {
            self.merged.insert(form.name.clone(), base.name.clone());
        } else if has_same_bytes
            && let Ok(shape) = Tensor::vector(form.tensor.shape().iter().map(|&len| len as i64).collect())
        {
            let name = self.names.fresh(format!("{}.shape", form.name));
            self.views.push(Node::new("Reshape", &[&base.name, &name], &[&form.name]));
            self.shapes.push((name, shape));
        } else {
            return false;
        }
        true
    }
}

/// Slices that overlapped would have a value in common.
fn are_disjoint_slices(forms: &[Form]) -> bool {
    let mut owners = HashMap::new();
    forms.iter().enumerate().all(|(number, form)| {
        let values = form.tensor.values::<f32>().unwrap_or_default();
        form.fold == Fold::Sliced
            && values.iter().all(|value| *owners.entry(value.to_bits()).or_insert(number) == number)
    })
}
