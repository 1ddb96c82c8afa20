//! The core's containers, holding device memory: with blocking, and with events between the streams that use them.

mod array;
mod queue;
mod registry;
mod turns;

pub use array::TensorArray;
pub(crate) use queue::Spare;
pub use queue::TensorQueue;
