//! Reads TFLite files. Each operator becomes a node, which `operators/tflite/` spells out.

mod builtins;
mod flatbuffer;
mod import;
mod inspect;
mod options;
mod schema;
mod survey;

pub(super) use inspect::inspect;
pub(super) use schema::{HEADER_BYTES, is_tflite};
