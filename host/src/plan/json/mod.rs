//! Kernel graphs and plans as JSON.

mod read;
mod schema;
mod write;

use anabranch_core::BufferKind;

const VERSION: u64 = 1;

/// The first is the default.
const KINDS: [(&str, BufferKind); 5] = [
    ("feature", BufferKind::Feature),
    ("input", BufferKind::Input),
    ("output", BufferKind::Output),
    ("parameter", BufferKind::Parameter),
    ("constant", BufferKind::Constant),
];
