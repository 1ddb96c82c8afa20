//! Kernel graphs and plans as JSON.

mod list;
mod read;
mod schema;
mod write;

use anabranch_core::{BufferKind, KernelRole};

const VERSION: u64 = 1;

/// The first is the default.
const KINDS: [(&str, BufferKind); 5] = [
    ("feature", BufferKind::Feature),
    ("input", BufferKind::Input),
    ("output", BufferKind::Output),
    ("parameter", BufferKind::Parameter),
    ("constant", BufferKind::Constant),
];

/// The first is the default.
const ROLES: [(&str, KernelRole); 3] =
    [("step", KernelRole::Step), ("fetch", KernelRole::Fetch), ("take", KernelRole::Take)];
