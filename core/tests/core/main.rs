//! Tests of the core through its public interface.

mod brute_force;
mod containers;
mod crowds;
mod driving;
mod executor;
mod extended_file;
mod file;
mod fixtures;
mod loops;
mod memories;
mod memory;
mod packing;
mod pipelined;
mod pipeliner;
mod planner;
mod quick;
mod replays;
mod reports;
mod resources;
mod simulator;
mod tuner;
mod verifier;
