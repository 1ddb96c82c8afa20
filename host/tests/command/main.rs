//! The command, run on files as its users would.

#[cfg(target_os = "linux")]
mod ascend;
#[cfg(target_os = "linux")]
mod cuda;
mod firmware;
mod inputs;
#[cfg(target_os = "linux")]
mod limits;
mod models;
#[cfg(target_os = "linux")]
mod outputs;
mod packing;
mod plans;
#[cfg(target_os = "linux")]
mod ranks;
mod support;
mod training;
