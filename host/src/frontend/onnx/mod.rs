//! Reads and writes ONNX files, and simplifies a model for other tools to read.

mod casts;
mod export;
mod external;
pub(crate) mod facts;
mod import;
mod inspect;
mod metadata;
pub(crate) mod node;
mod parts;
mod proto;
mod stream;
mod symbolic;
mod tensor;
mod versions;

pub use inspect::{Inspection, ValueSummary, WeightSummary};
