//! Spares first-fit its pairs where thousands of buffers are alive together.

use super::Shortcut;
use super::lifetimes::Lifetimes;
use crate::pack::{Life, Sweep};
use crate::storage::Carver;

/// A sweep is taken if it is within one part in this many of the bound.
pub(super) const TOLERATED_EXCESS: u64 = 1024;

/// With so many pairs for each buffer, a pass of first-fit takes about as long as the rest of planning.
const AFFORDED_PAIRS_PER_BUFFER: u64 = 768;

pub(super) struct Sweeper<'a> {
    sweep: Sweep<'a>,
    streams: usize,
    /// The buffers of one stream, and their offsets among themselves.
    lives: &'a mut [Life],
    offsets: &'a mut [u64],
    /// Whether any sweep of crowded buffers is taken, however far from the bound. The search improves on it as far as its
    /// effort allows.
    pub accepts_loose_sweeps: bool,
}

impl<'a> Sweeper<'a> {
    pub fn carve(carver: &mut Carver<'a>, buffers: usize, streams: usize) -> Self {
        let sweep = Sweep::carve(carver, buffers);
        let len = Sweep::room_for(buffers);
        Self {
            sweep,
            streams,
            lives: carver.table(len),
            offsets: carver.table(len),
            accepts_loose_sweeps: false,
        }
    }

    /// Whether these buffers were only swept, although one pass of first-fit would take linear time.
    pub fn affords_first_fit(&mut self, lives: &[Life]) -> bool {
        self.accepts_loose_sweeps
            && self.sweep.is_crowded(lives)
            && self.sweep.pairs(lives) <= AFFORDED_PAIRS_PER_BUFFER * lives.len() as u64
    }

    /// Streams that never meet release nothing to each other, but each can still use its own bytes again. This gives each
    /// stream a part of the arena for the buffers that only it uses, and the other buffers one more.
    fn pack_by_stream(&mut self, lifetimes: &Lifetimes<'_>, offsets: &mut [u64]) -> u64 {
        let mut top = 0;
        for owner in (0..self.streams).map(Some).chain([None]) {
            for (buffer, own) in self.lives.iter_mut().enumerate() {
                let (life, last_uses) = (lifetimes.lives[buffer], lifetimes.last_use.row(buffer));
                *own = match sole_user(last_uses) {
                    user if user != owner => Life::UNUSED,
                    Some(stream) => Life { release: last_uses[stream], ..life },
                    None => life,
                };
            }
            let bytes = self.sweep.pack(self.lives, &|_, offset| offset, self.offsets);
            for buffer in (0..offsets.len()).filter(|&buffer| self.lives[buffer].is_used()) {
                offsets[buffer] = top + self.offsets[buffer];
            }
            top += bytes;
        }
        top
    }
}

fn sole_user(last_uses: &[u32]) -> Option<usize> {
    let mut users = (0..last_uses.len()).filter(|&stream| last_uses[stream] > 0);
    users.next().filter(|_| users.next().is_none())
}

impl Shortcut for Sweeper<'_> {
    fn try_pack(&mut self, lifetimes: &Lifetimes<'_>, bound: u64, offsets: &mut [u64]) -> Option<u64> {
        let suffices = self.accepts_loose_sweeps && self.sweep.is_crowded(lifetimes.lives);
        if !suffices {
            self.sweep.many_pairs(lifetimes.lives)?;
        }
        let is_tight = |bytes: u64| bytes <= bound + bound / TOLERATED_EXCESS;
        let whole = self.sweep.pack(lifetimes.lives, &|_, offset| offset, offsets);
        if is_tight(whole) {
            return Some(whole);
        }
        let by_stream = self.pack_by_stream(lifetimes, offsets);
        if suffices && whole < by_stream {
            return Some(self.sweep.pack(lifetimes.lives, &|_, offset| offset, offsets));
        }
        (suffices || is_tight(by_stream)).then_some(by_stream)
    }
}
