//! The limits on input, which docs/limits.md states. Those on graphs and plans are the core's.

use crate::error::{Result, ensure};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The most bytes of one kind of input.
#[derive(Clone, Copy)]
pub(crate) struct SizeLimit {
    what: &'static str,
    pub bytes: u64,
}

/// The longest message that protobuf's readers take.
pub(crate) const ONNX: SizeLimit = SizeLimit { what: "an ONNX file", bytes: 2 * GIB - 1 };
/// The most that a FlatBuffer's offsets reach.
pub(crate) const TFLITE: SizeLimit = SizeLimit { what: "a TFLite file", bytes: 2 * GIB - 1 };
pub(crate) const PLAN: SizeLimit = SizeLimit { what: "a graph or a plan", bytes: GIB };
pub(crate) const BUFFER_LIST: SizeLimit = SizeLimit { what: "a buffer list", bytes: 256 * MIB };
pub(crate) const ARRAYS: SizeLimit = SizeLimit { what: "a NumPy file", bytes: 64 * GIB };
pub(crate) const CHECKPOINT: SizeLimit = SizeLimit { what: "a checkpoint", bytes: 64 * GIB };
pub(crate) const SETTINGS: SizeLimit = SizeLimit { what: "a decoder's settings", bytes: 64 * MIB };
#[cfg(feature = "text")]
pub(crate) const TOKENIZER: SizeLimit = SizeLimit { what: "a tokenizer", bytes: 256 * MIB };
pub(crate) const PROMPT: SizeLimit = SizeLimit { what: "a prompt", bytes: 64 * MIB };
/// What states no length is read into memory, and may never end.
pub(crate) const PIPE: SizeLimit = SizeLimit { what: "a pipe or a device", bytes: 512 * MIB };

impl SizeLimit {
    pub fn check(self, bytes: u64) -> Result<()> {
        ensure!(bytes <= self.bytes, "it is past the limit of {} bytes for {}", self.bytes, self.what);
        Ok(())
    }
}

/// What the arrays of an `.npz` file of this size may unpack to.
pub(crate) fn unpacked_bytes(file_bytes: u64) -> u64 {
    GIB + 200 * file_bytes
}

/// What the tables, names, lists and weights of a TFLite file of this size may take, counted at each use.
pub(crate) fn unpacked_tflite_bytes(file_bytes: u64) -> u64 {
    256 * MIB + 4 * file_bytes
}

/// The nodes, weights, attributes, names and other parts of an ONNX file. Two bytes make one, which takes a hundred
/// times that once decoded.
pub(crate) const ONNX_PARTS: usize = 1 << 22;

/// How deep subgraphs nest. Protobuf's readers stop at 100 messages, and each level takes three.
pub(crate) const SUBGRAPH_DEPTH: usize = 30;

/// How deep the calls of a model's own functions nest.
pub(crate) const CALL_DEPTH: usize = 64;

/// The names and lists that inlining a model's functions copies, in all. Their number is held to [`ONNX_PARTS`].
pub(crate) const INLINED_BYTES: usize = 256 << 20;

/// A model's sparse tensors in all, with their zeros.
pub(crate) const SPARSE_BYTES: u64 = 2 * GIB;

/// The entries of a JSON list of lists, in all.
pub(crate) const NESTED_ENTRIES: usize = 1 << 24;

/// The bytes that folding may make from constants of this size, unless the options say otherwise.
pub(crate) fn folded_bytes(constant_bytes: u64) -> u64 {
    2 * GIB + 4 * constant_bytes
}

/// The arithmetic that folding may do, for each byte that it may make.
pub(crate) const OPERATIONS_PER_FOLDED_BYTE: u64 = 4;

/// The work of rendering a chat template, in instructions or in 64 bytes of text.
#[cfg(feature = "text")]
pub(crate) const TEMPLATE_FUEL: u64 = 1 << 23;

/// The tokens of one LinearAttention, which is spelt out anew for each chunk of them.
pub(crate) const LINEAR_ATTENTION_TOKENS: usize = 1 << 17;

/// The elements of a tensor that an operator reads as a list of settings, such as a shape.
pub(crate) const SETTING_ELEMENTS: usize = 1 << 20;

/// The tensors of one sequence.
pub(crate) const SEQUENCE_LENGTH: usize = 1 << 24;

/// The capacity of a generator.
pub(crate) const TEXT_TOKENS: usize = 1 << 20;

/// For a microcontroller: the bytes of one tensor, of the arena and of the weights.
pub(crate) const CHIP_BYTES: usize = (1 << 28) - 4;

/// Its layers, the rows of one, and the rows of them all.
pub(crate) const CHIP_LAYERS: usize = 4096;
pub(crate) const CHIP_ROWS: usize = u16::MAX as usize;
pub(crate) const CHIP_ROWS_IN_ALL: usize = 1 << 20;
