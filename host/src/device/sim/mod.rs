//! The core's simulator as a device: real values are computed, in an order that can be replayed.

mod backend;
mod runner;
mod simulation;
mod state;
#[cfg(test)]
mod tests;

pub use simulation::{Simulation, Simulator};
