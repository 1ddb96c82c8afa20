//! Containers that keep their memory and hand it out again. What a piece of memory is, and how it is filled,
//! is the caller's affair: an array of samples in firmware, or a device's tensor with its events.

mod array;
mod queue;

pub use array::{ArrayError, ArraySlot, TensorArray};
pub use queue::{QueueError, TensorQueue};
