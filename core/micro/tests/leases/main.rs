//! Leases, used well and badly.

#![forbid(unsafe_code)]

#[allow(dead_code, reason = "the core's tests use the rest")]
#[path = "../../../tests/core/fixtures.rs"]
mod fixtures;
mod misuse;
mod random;
mod support;
mod typed;
mod waking;
