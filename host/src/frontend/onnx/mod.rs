//! Reads and writes ONNX files, and infers the shapes that a file declares.

mod export;
mod export_nodes;
mod external;
pub(crate) mod facts;
mod functions;
mod import;
mod inspect;
mod metadata;
mod nodes;
mod parts;
mod proto;
mod sparse;
mod stream;
mod survey;
mod tensor;
mod trials;
mod value_types;
mod versions;

pub(super) use external::ExternalDataDir;
pub(super) use import::{decode, import};
pub(super) use inspect::inspect;
pub(super) use proto::Model as File;
