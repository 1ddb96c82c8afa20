//! Packs a list of buffers on one time line, with no graph.

use super::solver::PAIR_WORK;
use super::{Conflicts, FirstFit, Goal, Life, Packing, Solver, Sweep, peak_bytes};
use crate::sort::sort_by_key;
use crate::storage::{CapacityError, Carver};

/// The pairs that one pass of first-fit may compare.
const PAIR_BUDGET: usize = 1 << 30;

/// A buffer, and when it is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Interval {
    lower: i64,
    upper: i64,
    bytes: u64,
    alignment: u64,
    floor: u64,
}

impl Interval {
    /// It is alive from `lower` until just before `upper`, and so never if those are equal.
    pub const fn new(lower: i64, upper: i64, bytes: u64) -> Self {
        Self { lower, upper, bytes, alignment: 1, floor: 0 }
    }

    /// Makes its offset a multiple of `alignment`, which need not be a power of two.
    #[must_use]
    pub const fn aligned(self, alignment: u64) -> Self {
        Self { alignment, ..self }
    }

    /// Keeps it at or above this offset, which leaves the bytes below to something else. It takes no alignment then.
    #[must_use]
    #[doc(hidden)]
    pub const fn above(self, floor: u64) -> Self {
        Self { floor, alignment: 1, ..self }
    }
}

/// Why a list cannot be packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum PackError {
    /// The buffer at `index` ends before it starts.
    #[error("buffer {index} ends before it starts")]
    Backwards { index: usize },
    /// The buffer at `index` has an alignment of 0.
    #[error("buffer {index} has an alignment of 0")]
    NoAlignment { index: usize },
    /// There are over [`Packer::BUFFER_LIMIT`] buffers, or their sizes and alignments add up to over 2⁶².
    #[error("there are over {} buffers, or over 2^62 bytes in all", Packer::BUFFER_LIMIT)]
    TooLarge,
}

/// Finds offsets at which buffers that are alive together share no byte. The same request always gives the same answer.
///
/// ```
/// use anabranch_core::{Interval, Packer};
///
/// let buffers = [Interval::new(0, 2, 30), Interval::new(1, 3, 20).aligned(16), Interval::new(2, 4, 30)];
/// let (mut offsets, mut scratch) = ([0; 3], [0; 4096]);
/// let packing = Packer::new(&buffers)?.pack(&mut offsets, &mut scratch)?;
/// assert_eq!((offsets, packing.arena_bytes, packing.is_optimal()), ([20, 0, 20], 50, true));
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Packer<'b> {
    buffers: &'b [Interval],
    capacity: u64,
    effort: u64,
}

struct Listed<'a> {
    buffers: &'a [Interval],
    lives: &'a [Life],
}

impl Conflicts for Listed<'_> {
    fn lives(&self) -> &[Life] {
        self.lives
    }

    fn conflict(&self, _: usize, _: usize) -> bool {
        true
    }

    fn held_until(&self, buffer: usize) -> u32 {
        self.lives[buffer].release
    }

    fn aligned(&self, buffer: usize, offset: u64) -> u64 {
        match self.buffers[buffer] {
            Interval { alignment: 1, floor, .. } => offset.max(floor),
            Interval { alignment, .. } => offset.next_multiple_of(alignment),
        }
    }
}

impl<'b> Packer<'b> {
    /// The most buffers in a list.
    pub const BUFFER_LIMIT: usize = 1 << 22;

    /// A few seconds' worth on a desktop.
    pub const DEFAULT_EFFORT: u64 = 3_000_000_000;

    /// A packer that looks for the smallest arena.
    pub fn new(buffers: &'b [Interval]) -> Result<Self, PackError> {
        let mut total = 0u64;
        for (index, buffer) in buffers.iter().enumerate() {
            total = total.saturating_add(buffer.bytes).saturating_add(buffer.alignment);
            match buffer {
                _ if index >= Self::BUFFER_LIMIT || total > 1 << 62 => return Err(PackError::TooLarge),
                Interval { lower, upper, .. } if upper < lower => return Err(PackError::Backwards { index }),
                Interval { alignment: 0, .. } => return Err(PackError::NoAlignment { index }),
                _ => (),
            }
        }
        Ok(Self { buffers, capacity: 0, effort: Self::DEFAULT_EFFORT })
    }

    /// Stops at the first packing within so many bytes. If it finds none, it gives the smallest that it has.
    #[must_use]
    pub fn capacity(self, bytes: u64) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// Limits the work, of which a unit is about one entry of a table looked at. With 0 there is one quick pass:
    /// first-fit, or a sweep through time if over a million pairs of buffers are alive together.
    #[must_use]
    pub fn effort(self, effort: u64) -> Self {
        Self { effort, ..self }
    }

    /// The size of the scratch that [`pack`](Self::pack) works in, at any address. It is linear in the buffers.
    pub fn scratch_bytes(&self) -> usize {
        Carver::measure(|carver| self.carve(carver))
    }

    /// Fills an offset for each buffer.
    pub fn pack(&self, offsets: &mut [u64], scratch: &mut [u8]) -> Result<Packing, CapacityError> {
        self.pack_reporting(offsets, scratch, |_, _| ())
    }

    /// The same, but `progress` often hears of the effort that is spent, and of the best packing so far.
    pub fn pack_reporting(
        &self,
        offsets: &mut [u64],
        scratch: &mut [u8],
        mut progress: impl FnMut(u64, Packing),
    ) -> Result<Packing, CapacityError> {
        CapacityError::check("offsets", self.buffers.len() as u64, offsets.len())?;
        let mut carver = Carver::new(scratch);
        let (lives, births, mut first_fit, mut sweep, mut solver) = self.carve(&mut carver);
        carver.check("the packer's scratch bytes")?;

        // A position is a number of births.
        births.iter_mut().zip(self.buffers).for_each(|(birth, buffer)| *birth = buffer.lower);
        sort_by_key(births, |&birth| birth);
        for (life, buffer) in lives.iter_mut().zip(self.buffers) {
            let [birth, release] =
                [buffer.lower, buffer.upper].map(|time| births.partition_point(|&birth| birth < time) as u32);
            *life = Life {
                bytes: buffer.bytes,
                ..if birth < release { Life { bytes: 0, birth, release } } else { Life::UNUSED }
            };
        }
        let tops =
            self.buffers.iter().filter(|buffer| buffer.floor > 0).map(|buffer| buffer.floor + buffer.bytes);
        let lower_bound_bytes = tops.fold(peak_bytes(lives, &mut first_fit.index), u64::max);
        let mut start = Packing { arena_bytes: u64::MAX, lower_bound_bytes };
        let (conflicts, goal) =
            (Listed { buffers: self.buffers, lives }, Goal { capacity: self.capacity, effort: self.effort });
        let offsets = &mut offsets[..self.buffers.len()];
        if let Some(pairs) = sweep.many_pairs(lives) {
            start.arena_bytes =
                sweep.pack(lives, &|buffer, offset| conflicts.aligned(buffer, offset), offsets);
            if pairs > self.effort / PAIR_WORK {
                return Ok(start);
            }
        }
        Ok(solver.improve(&mut first_fit, &conflicts, goal, (start, offsets), &mut progress))
    }

    fn carve<'a>(
        &self,
        carver: &mut Carver<'a>,
    ) -> (&'a mut [Life], &'a mut [i64], FirstFit<'a>, Sweep<'a>, Solver<'a>) {
        let len = self.buffers.len();
        (
            carver.table(len),
            carver.table(len),
            FirstFit::carve(carver, len, PAIR_BUDGET),
            Sweep::carve(carver, len),
            Solver::carve(carver, len, self.effort),
        )
    }
}
