//! Gradients, losses and optimisers, through the public interface.

mod differences;
mod pytorch;
mod recipes;
mod reference;
mod support;
