//! Captures a frame of sound, filters it on two engines, mixes it and plays it, with three frames under way at a time.
//!
//! This is all of the pipeline that needs no chip, so the firmware and the simulator's test share it.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod converters;
pub mod engines;
#[path = "../plan/audio.rs"]
#[rustfmt::skip]
pub mod ids;
pub mod signal;
#[cfg(test)]
mod tests;

/// Made from ../audio.json by `anabranch plan`, along with the ids.
pub static PLAN: &[u8] = include_bytes!("../plan/audio.plan");

/// All that a run of the plan needs: its tables, the arena and the filters' state.
pub type Memory = anabranch_micro::memory_for!(ids);
