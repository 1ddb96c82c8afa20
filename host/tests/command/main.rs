//! The command, run on files as its users would.

mod inputs;
mod models;
mod plans;
mod support;
mod training;
