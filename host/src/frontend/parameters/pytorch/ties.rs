//! Joins the weights that stand for one parameter.

use std::collections::HashMap;

use super::stored::Fold;
use super::uses::Instance;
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

    /// Leaves the least folded of a parameter's instances, and those that cannot be derived from it.
    pub fn join(&mut self, instances: &mut Vec<Instance>) {
        instances.sort_by_key(|instance| (instance.doubt.is_some(), instance.fold));
        let mut others = instances.split_off(1.min(instances.len()));
        others.retain(|instance| {
            instance.fold >= Fold::Sliced || instance.doubt.is_some() || !self.derive(instance, &instances[0])
        });
        instances.append(&mut others);
        if instances.len() > 1 && !are_disjoint_slices(instances) {
            for instance in instances {
                instance.doubt.get_or_insert(Doubt::Sharing);
            }
        }
    }

    fn derive(&mut self, instance: &Instance, base: &Instance) -> bool {
        let has_same_bytes = instance.tensor.bytes() == base.tensor.bytes();
        // A symmetric matrix fits either way. Two that were both folded were folded alike.
        if is_transpose(&base.tensor, &instance.tensor) && !(has_same_bytes && instance.fold == base.fold) {
            self.views.push(Node::new("Transpose", &[&base.name], &[&instance.name]));
        } else if has_same_bytes && instance.tensor.shape() == base.tensor.shape() {
            self.merged.insert(instance.name.clone(), base.name.clone());
        } else if has_same_bytes
            && let Ok(shape) = Tensor::vector(instance.tensor.shape().iter().map(|&len| len as i64).collect())
        {
            let name = self.names.fresh(format!("{}.shape", instance.name));
            self.views.push(Node::new("Reshape", &[&base.name, &name], &[&instance.name]));
            self.shapes.push((name, shape));
        } else {
            return false;
        }
        true
    }
}

/// Slices that overlapped would have a value in common.
fn are_disjoint_slices(instances: &[Instance]) -> bool {
    let mut owners = HashMap::new();
    instances.iter().enumerate().all(|(number, instance)| {
        let values = instance.tensor.values::<f32>().unwrap_or_default();
        instance.fold == Fold::Sliced
            && values.iter().all(|value| *owners.entry(value.to_bits()).or_insert(number) == number)
    })
}
