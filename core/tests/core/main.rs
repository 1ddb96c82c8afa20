//! Tests of the core through its public interface.

mod brute_force;
mod executor;
mod fixtures;
mod planner;
mod reports;
mod verifier;
