//! What it costs to touch data that has outgrown the caches.

use crate::kernels::InstructionSet;

/// A rough description of a processor's caches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caches {
    /// Each core's second-level cache.
    pub private_bytes: u64,
    /// As much of the last-level cache as a program can count on.
    pub shared_bytes: u64,
    /// The nanoseconds that a byte takes if it misses the private cache, beyond what a kernel's arithmetic hides.
    pub miss_cost: f64,
    /// The further nanoseconds if it misses the shared cache too.
    pub memory_cost: f64,
}

impl Caches {
    /// Those of the usual processors with these instructions.
    pub fn of(instruction_set: InstructionSet) -> Self {
        // Servers with AVX-512 have a larger private cache, and a slower shared one.
        let (private_bytes, miss_cost) = match instruction_set {
            InstructionSet::Avx512 => (1 << 20, 0.03),
            _ => (512 << 10, 0.012),
        };
        Self { private_bytes, shared_bytes: 8 << 20, miss_cost, memory_cost: 0.06 }
    }

    /// The shared cache alone, as if each stream had a part of it. That takes far fewer bands to stay within.
    pub fn outermost(self, streams: usize) -> Self {
        let private_bytes = self.private_bytes.max(self.shared_bytes / streams as u64);
        Self { private_bytes, shared_bytes: u64::MAX, miss_cost: self.memory_cost, ..self }
    }

    /// Whether so many bytes begin to miss the private cache.
    pub(super) fn are_crowded_by(self, bytes: u64) -> bool {
        bytes > self.private_bytes / 2
    }

    /// The nanoseconds that touching a byte takes, among so many that one stream touches and so many that all do.
    pub(super) fn byte_cost(self, own_bytes: u64, all_bytes: u64) -> f64 {
        let misses = miss_rate(own_bytes, self.private_bytes);
        misses * (self.miss_cost + self.memory_cost * miss_rate(all_bytes, self.shared_bytes))
    }
}

/// Misses begin when a cache is half full, as its sets fill unevenly, and are the rule at one and a half times its size.
fn miss_rate(bytes: u64, capacity: u64) -> f64 {
    (bytes as f64 / capacity as f64 - 0.5).clamp(0.0, 1.0)
}
