//! Kernel graphs and plans as JSON.

mod list;
mod read;
mod regions;
mod schema;
mod write;

use anabranch_core::{BufferKind, KernelRole};

/// The latest version. It adds steps in flight and memory regions, and only a plan that has one of those is of it.
const VERSION: u64 = 2;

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
