//! The signal, and the kernels that work on it. The build also runs them on the host.

use bytemuck::{Pod, Zeroable};

/// How many blocks come before the signal ends.
pub const BLOCKS: u32 = 40;

pub type Block = [i16; 32];

/// The samples before a block, oldest first.
pub type History = [i16; 3];

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub sum: i32,
    pub peak: i32,
    /// Changes if any sample is wrong or out of order.
    pub digest: u32,
}

/// A sawtooth with noise, in place of a converter's readings.
pub fn sample(block: u32) -> Block {
    core::array::from_fn(|at| {
        let time = block * 32 + at as u32;
        (time % 100 * 20 + (time.wrapping_mul(2_654_435_761) >> 24)) as i16 - 1000
    })
}

/// The mean of each sample and the three before it.
pub fn filter(samples: &Block, history: &mut History, smooth: &mut Block) {
    for (mean, &sample) in smooth.iter_mut().zip(samples) {
        let [a, b, c] = *history;
        *mean = (a + b + c + sample) / 4;
        *history = [b, c, sample];
    }
}

pub fn reduce(smooth: &Block, totals: &mut Totals) {
    for value in smooth.map(i32::from) {
        totals.sum += value;
        totals.peak = totals.peak.max(value);
        totals.digest = totals.digest.wrapping_mul(31).wrapping_add_signed(value);
    }
}
