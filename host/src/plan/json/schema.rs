//! The shape of the JSON. An unknown field is an error: a misspelt `writes` would make any plan safe.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with buffers and kernels")]
pub struct File {
    pub version: Option<u64>,
    pub alignment: Option<u64>,
    pub wait_cost: Option<u64>,
    pub arena_bytes: Option<u64>,
    pub buffers: Vec<Buffer>,
    pub kernels: Vec<Kernel>,
    pub streams: Option<Vec<Vec<Command>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a buffer, with a name and bytes")]
pub struct Buffer {
    pub name: String,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a kernel, with a name")]
pub struct Kernel {
    pub name: String,
    #[serde(default)]
    pub reads: Vec<Access>,
    #[serde(default)]
    pub writes: Vec<Access>,
    pub cost: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams: Option<Vec<u32>>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Access {
    Whole(String),
    Part(Range),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub buffer: String,
    #[serde(default)]
    pub start: u64,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stride: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    Launch(String),
    Record(u32),
    Wait(u32),
}

/// Deriving this would lose the reason why a range is wrong.
impl<'de> Deserialize<'de> for Access {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrRange;

        impl<'de> Visitor<'de> for NameOrRange {
            type Value = Access;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a buffer's name, or a range of a buffer")
            }

            fn visit_str<E>(self, name: &str) -> Result<Access, E> {
                Ok(Access::Whole(name.to_owned()))
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Access, M::Error> {
                Range::deserialize(MapAccessDeserializer::new(map)).map(Access::Part)
            }
        }

        deserializer.deserialize_any(NameOrRange)
    }
}
