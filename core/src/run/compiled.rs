//! Replays a plan that generated source holds.

use super::cursor::{Lane, Position, Step};
use super::{Controls, Driver};
use crate::ids::StreamId;
use crate::plan::Command;

/// A cursor over a plan of one stream with no loop, which the host proved when it wrote the source. The firmware then
/// needs neither the graph nor the verifier.
#[derive(Debug)]
#[doc(hidden)]
pub struct CompiledCursor {
    commands: &'static [Command],
    controls: Controls,
    at: Position,
}

impl CompiledCursor {
    /// A cursor before the first command.
    #[inline]
    pub fn new(commands: &'static [Command]) -> Self {
        Self { commands, controls: Controls::new(), at: Position::default() }
    }

    /// Whether it has issued every command.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.at.next as usize >= self.commands.len()
    }

    /// As [`Cursor::step`](super::Cursor::step).
    #[inline]
    pub fn step<D: Driver>(&mut self, driver: &mut D) -> Result<Step, D::Error> {
        let lane =
            Lane { stream: StreamId(0), commands: self.commands, flags: &[], controls: &self.controls };
        lane.step(&mut self.at, driver)
    }
}
