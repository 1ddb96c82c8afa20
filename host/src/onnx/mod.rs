//! Reads and writes ONNX files, and simplifies a model for other tools to read.

mod export;
mod external;
mod facts;
mod import;
mod node;
mod parts;
mod proto;
mod simplify;
mod stream;
mod symbolic;
mod tensor;
mod versions;

const PYTORCH: &str = "pytorch";
/// The metadata key under which an exported model names the producer whose conventions it follows.
const FIRST_PRODUCER: &str = "anabranch.first_producer";
