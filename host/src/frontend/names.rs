//! New names for values.

use std::collections::{HashMap, HashSet};

use super::Model;

#[derive(Default)]
pub(crate) struct Names {
    taken: HashSet<String>,
    /// How many numbered forms of each name have been tried.
    counts: HashMap<String, usize>,
}

impl Names {
    pub fn of(model: &Model) -> Self {
        Self { taken: model.value_names(), counts: HashMap::new() }
    }

    /// `wanted`, with a number if a value has that name already.
    pub fn fresh(&mut self, wanted: String) -> String {
        let mut name = wanted.clone();
        while !self.taken.insert(name.clone()) {
            let count = self.counts.entry(wanted.clone()).or_default();
            *count += 1;
            name = format!("{wanted}.{count}");
        }
        name
    }
}
