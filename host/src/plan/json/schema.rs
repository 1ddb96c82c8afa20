//! The shape of the JSON. An unknown field is an error: a misspelt `writes` would make any plan safe.

use std::fmt;

use anabranch_core::TracePoint;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::list::{Entry, List};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with buffers and kernels")]
pub struct File {
    pub version: Option<Whole>,
    pub alignment: Option<Whole>,
    pub wait_cost: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps_in_flight: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arena_bytes: Option<Whole>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub regions: List<Region>,
    pub buffers: List<Buffer>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub adjacent: List<List<String>>,
    pub kernels: List<Kernel>,
    pub streams: Option<List<List<Command>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a memory region, with a name and a capacity")]
pub struct Region {
    pub name: String,
    pub capacity: Whole,
    pub arena_bytes: Option<Whole>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a buffer, with a name and bytes")]
pub struct Buffer {
    pub name: String,
    pub bytes: Whole,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regions: Option<List<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copies: Option<Whole>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a kernel, with a name")]
pub struct Kernel {
    pub name: String,
    #[serde(default)]
    pub reads: List<Access>,
    #[serde(default)]
    pub writes: List<Access>,
    pub cost: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams: Option<List<Whole>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Access {
    All(String),
    Part(Range),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub buffer: String,
    #[serde(default)]
    pub start: Whole,
    pub bytes: Whole,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stride: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<Whole>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Launch(String),
    Record(Whole),
    Wait(Whole),
    WaitCarried(Whole),
    Switch,
    EndOfSequence,
    Increment,
    Activate,
    Trace(#[serde(with = "Point")] TracePoint),
    Stage(Whole),
    WaitBack(WaitBack),
    Repeat(Whole),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an event and a number of passes")]
pub struct WaitBack {
    pub event: Whole,
    pub passes: Whole,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TracePoint", rename_all = "snake_case")]
#[non_exhaustive]
enum Point {
    ForwardStart,
    BackwardEnd,
    StepEnd,
    Before(#[serde(deserialize_with = "id")] u32),
    After(#[serde(deserialize_with = "id")] u32),
}

fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    Whole::deserialize(deserializer).map(Whole::id)
}

impl Entry for Region {
    const PLURAL: &str = "regions";
}

impl Entry for Buffer {
    const PLURAL: &str = "buffers";

    fn inner_entries(&self) -> usize {
        self.regions.as_deref().map_or(0, <[_]>::len)
    }
}

impl Entry for Kernel {
    const PLURAL: &str = "kernels";

    fn inner_entries(&self) -> usize {
        self.reads.len() + self.writes.len()
    }
}

impl Entry for Access {
    const PLURAL: &str = "accesses";
}

impl Entry for Command {
    const PLURAL: &str = "commands";
    const LIMIT: usize = crate::limits::NESTED_ENTRIES;
}

impl Entry for String {
    const PLURAL: &str = "names";
}

impl Entry for Whole {
    const PLURAL: &str = "streams";
}

/// A derived, untagged enum would not say what is wrong with a range.
impl<'de> Deserialize<'de> for Access {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrRange;

        impl<'de> Visitor<'de> for NameOrRange {
            type Value = Access;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a buffer's name, or a range of a buffer")
            }

            fn visit_str<E>(self, name: &str) -> Result<Access, E> {
                Ok(Access::All(name.to_owned()))
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Access, M::Error> {
                Range::deserialize(MapAccessDeserializer::new(map)).map(Access::Part)
            }
        }

        deserializer.deserialize_any(NameOrRange)
    }
}

/// A number that is whole and not negative, even if it is written as `128.0` or `1e6`.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Whole(pub u64);

impl Whole {
    /// Numbers too large for an id are past every limit, which the core reports.
    pub fn id(self) -> u32 {
        u32::try_from(self.0).unwrap_or(u32::MAX)
    }
}

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// Above this, a float may not be the number that was written.
        const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
        let number = serde_json::Number::deserialize(deserializer)?;
        let float = number.as_f64().filter(|float| float.fract() == 0.0 && (0.0..EXACT).contains(float));
        let whole = number.as_u64().or(float.map(|float| float as u64));
        whole
            .map(Self)
            .ok_or_else(|| D::Error::custom(format_args!("{number} is not a whole number from 0 to 2^64")))
    }
}
