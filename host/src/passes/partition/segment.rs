//! Gathers the nodes of one segment into a model of their own.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::analysis::{Analysis, Kind, Origin};
use crate::frontend::{Model, ModelInput};
use crate::tensor::DType;

/// A model whose inputs come from other segments, and so may be of any type.
pub(crate) struct SegmentModel {
    pub model: Model,
    /// The positions of the inputs whose values each plan is made for.
    pub settings: Vec<usize>,
}

/// What a segment needs, to make some values.
pub(super) struct Gathered<'a> {
    /// Positions among the analysis's nodes.
    nodes: BTreeSet<usize>,
    weights: BTreeSet<&'a str>,
    /// Each with whether it is a setting.
    pub inputs: IndexMap<&'a str, bool>,
}

impl<'a> Gathered<'a> {
    /// Takes in whatever `roots` depend on that `is_own`, and every known value. `leading` are the first inputs, whether
    /// or not anything reads them.
    pub fn new(
        analysis: &Analysis<'a>,
        leading: &[&'a str],
        roots: &[&'a str],
        is_own: impl Fn(&Origin) -> bool,
    ) -> Self {
        let inputs = leading.iter().map(|&name| (name, false)).collect();
        let mut gathered = Self { nodes: BTreeSet::new(), weights: BTreeSet::new(), inputs };
        let mut needed: Vec<_> = roots.iter().map(|&name| (name, false)).collect();
        while let Some((name, is_setting)) = needed.pop() {
            match analysis.origins.get(name) {
                None => _ = gathered.weights.insert(name),
                Some(origin @ &Origin { node: Some(node), .. })
                    if origin.kind == Kind::Known || is_own(origin) =>
                {
                    if gathered.nodes.insert(node) {
                        let placed = &analysis.nodes[node];
                        needed.extend(placed.node.input_names().map(|name| (name, false)));
                        needed.extend(placed.settings.iter().map(|&name| (name, true)));
                    }
                }
                Some(origin) => {
                    *gathered.inputs.entry(name).or_default() |= is_setting || origin.kind == Kind::Measure;
                }
            }
        }
        gathered
    }

    pub fn to_model(&self, analysis: &Analysis<'_>, outputs: Vec<(String, Option<DType>)>) -> SegmentModel {
        let input = |&name: &&str| ModelInput { name: name.to_owned(), dtype: DType::F32, dims: None };
        let model = Model {
            inputs: self.inputs.keys().map(input).collect(),
            weights: self
                .weights
                .iter()
                .map(|&name| (name.to_owned(), analysis.weights[name].clone()))
                .collect(),
            nodes: self.nodes.iter().map(|&node| analysis.nodes[node].node.clone()).collect(),
            outputs,
            ..Model::empty(analysis.model.dialect)
        };
        let settings = (0..self.inputs.len()).filter(|&position| self.inputs[position]).collect();
        SegmentModel { model, settings }
    }
}
