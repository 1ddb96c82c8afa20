//! Tests that need `RUSTFLAGS="--cfg shuttle"`; see docs/testing.md.

mod schedules;
