//! Puts kernels on streams, and orders the streams with as few waits and events as it can.

mod assign;
mod commands;
mod timeline;
mod waits;

pub(crate) use assign::Assigner;
pub(crate) use commands::emit_commands;
pub(crate) use timeline::Timeline;
pub(crate) use waits::Synchroniser;
