//! The core's containers, holding device memory: with blocking, and with events between the streams that use them.

mod array;
mod order;
mod queue;
mod registry;

pub use array::TensorArray;
pub(crate) use queue::SwapBuffer;
pub use queue::TensorQueue;
