//! The command, run on files as its users would.

#[cfg(target_os = "linux")]
mod ascend;
mod chips;
#[cfg(target_os = "linux")]
mod cuda;
mod firmware;
mod generation;
mod inputs;
mod inspection;
mod labels;
#[cfg(target_os = "linux")]
mod limits;
mod models;
#[cfg(target_os = "linux")]
mod outputs;
mod packing;
mod parameters;
mod pipelining;
mod plans;
#[cfg(target_os = "linux")]
mod ranks;
mod regions;
#[cfg(target_os = "linux")]
mod safeguards;
mod support;
mod tflite;
mod training;
