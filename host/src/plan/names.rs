//! The names of a graph's buffers, or of its kernels.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::Label;

/// Labels, from which names that are all different are made when one is first asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct NameTable {
    labels: Vec<Label>,
    names: OnceLock<Box<[String]>>,
}

impl NameTable {
    pub fn push(&mut self, label: Label) {
        self.labels.push(label);
        self.names.take();
    }

    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// A name that an earlier label has taken gets a number after it, from `#2`.
    pub fn names(&self) -> &[String] {
        self.names.get_or_init(|| {
            let mut claims = HashMap::<String, u32>::new();
            let unique = |label: &Label| {
                let mut name = label.to_string();
                while let Some(count) = claims.get_mut(&name) {
                    *count += 1;
                    name = format!("{name}#{count}");
                }
                claims.insert(name.clone(), 1);
                name
            };
            self.labels.iter().map(unique).collect()
        })
    }

    pub fn reserve(&mut self, more: usize) {
        self.labels.reserve_exact(more);
    }

    pub fn shrink_to_fit(&mut self) {
        self.labels.shrink_to_fit();
    }

    /// Leaves out the labels' stems, which belong to the model.
    pub fn heap_bytes(&self) -> usize {
        let names = self.names.get().map_or(&[][..], |names| names);
        size_of_val(self.labels()) + size_of_val(names) + names.iter().map(String::capacity).sum::<usize>()
    }
}
