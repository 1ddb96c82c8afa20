//! Tests of the core through its public interface.

mod brute_force;
mod containers;
mod executor;
mod file;
mod fixtures;
mod loops;
mod packing;
mod planner;
mod reports;
mod resources;
mod simulator;
mod tuner;
mod verifier;
