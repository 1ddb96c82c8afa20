//! The names that `genai_config.json` gives a decoder's inputs and outputs.

use std::collections::HashMap;

use serde_json::Value;

use crate::frontend::{Model, rename};

/// Each entry's section and key, and the name by which a generator knows it. `%d` stands for a layer's number.
const USUAL_NAMES: [(&str, &str, &str); 8] = [
    ("inputs", "input_ids", "input_ids"),
    ("inputs", "attention_mask", "attention_mask"),
    ("inputs", "position_ids", "position_ids"),
    ("inputs", "past_key_names", "past_key_values.%d.key"),
    ("inputs", "past_value_names", "past_key_values.%d.value"),
    ("outputs", "logits", "logits"),
    ("outputs", "present_key_names", "present.%d.key"),
    ("outputs", "present_value_names", "present.%d.value"),
];

/// The patterns that differ from the usual ones, each with that.
#[derive(Clone, Debug, Default)]
pub struct PortNames(Vec<(String, &'static str)>);

impl PortNames {
    pub fn of(decoder: &Value) -> Self {
        let unusual = |(section, key, usual): (&str, &str, &'static str)| {
            let pattern = decoder[section][key].as_str().filter(|&pattern| pattern != usual)?;
            Some((pattern.to_owned(), usual))
        };
        Self(USUAL_NAMES.into_iter().filter_map(unusual).collect())
    }

    /// Renames the model's inputs and outputs, but never to a name that is taken.
    pub fn make_usual(&self, model: &mut Model) {
        if self.0.is_empty() {
            return;
        }
        let mut taken = model.value_names();
        let ports = model.inputs.iter().map(|input| input.name()).chain(model.output_names());
        let mut new_names: HashMap<_, _> =
            ports.filter_map(|name| Some((name.to_owned(), self.usual_name(name)?))).collect();
        new_names.retain(|_, usual| taken.insert(usual.clone()));

        rename(model.inputs.iter_mut().map(|input| &mut input.name), &new_names);
        rename(model.outputs.iter_mut().map(|(name, _)| name), &new_names);
        for node in &mut model.nodes {
            node.rename_reads(&new_names);
            rename(&mut node.outputs, &new_names);
        }
    }

    fn usual_name(&self, name: &str) -> Option<String> {
        self.0.iter().find_map(|(pattern, usual)| match pattern.split_once("%d") {
            Some((before, after)) => {
                let layer: usize = name.strip_prefix(before)?.strip_suffix(after)?.parse().ok()?;
                Some(usual.replace("%d", &layer.to_string()))
            }
            None => (name == pattern).then(|| (*usual).to_owned()),
        })
    }
}
