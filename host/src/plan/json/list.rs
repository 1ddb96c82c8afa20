//! A JSON list that is refused as soon as it is too long, and not once it has filled the memory.

use std::fmt;
use std::ops::Deref;

use anabranch_core::Graph;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::limits::NESTED_ENTRIES;

pub trait Entry {
    const PLURAL: &str;
    const LIMIT: usize = Graph::ENTRY_LIMIT;

    fn inner_entries(&self) -> usize {
        0
    }
}

#[derive(Serialize)]
pub struct List<T>(Vec<T>);

impl<T: Entry> Entry for List<T> {
    const PLURAL: &str = "lists";

    fn inner_entries(&self) -> usize {
        self.len()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<'de, T: Deserialize<'de> + Entry> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: Deserialize<'de> + Entry> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of {}", T::PLURAL)
    }

    fn visit_seq<S: SeqAccess<'de>>(mut self, mut entries: S) -> Result<Self, S::Error> {
        let past = |limit, within| {
            Error::custom(format_args!("it is past the limit of {limit} {within}{}", T::PLURAL))
        };
        let mut inner = 0;
        while let Some(entry) = entries.next_element::<T>()? {
            inner += entry.inner_entries();
            if self.len() == T::LIMIT {
                return Err(past(T::LIMIT, ""));
            }
            if inner > NESTED_ENTRIES {
                return Err(past(NESTED_ENTRIES, "entries in all the "));
            }
            self.0.try_reserve(1).map_err(|_| Error::custom("out of memory"))?;
            self.0.push(entry);
        }
        Ok(self)
    }
}
