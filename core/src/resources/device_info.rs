//! What a device says of itself, and the launch geometry that follows.

use core::fmt;

use crate::list::{List, Storage};

/// A version of a device's instruction set, such as CUDA's compute capability. Later ones compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Capability {
    major: u16,
    minor: u16,
}

impl Capability {
    /// The first CUDA capability with half-precision arithmetic.
    pub const HALF_PRECISION: Self = Self::new(5, 3);
    /// NVIDIA's Pascal.
    pub const PASCAL: Self = Self::new(6, 0);
    /// NVIDIA's Volta.
    pub const VOLTA: Self = Self::new(7, 0);
    /// NVIDIA's Ampere.
    pub const AMPERE: Self = Self::new(8, 0);

    /// `major.minor`.
    pub const fn new(major: u16, minor: u16) -> Self {
        Self { major, minor }
    }

    /// The part before the point.
    pub const fn major(self) -> u16 {
        self.major
    }

    /// The part after it.
    pub const fn minor(self) -> u16 {
        self.minor
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A device's properties. It has at least one multiprocessor, and one thread in a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    name: heapless::String<{ Self::NAME_LIMIT }>,
    multiprocessors: u32,
    threads_per_block: u32,
    capability: Capability,
    shared_memory_bytes: u64,
    grid_limits: [u32; 3],
}

impl DeviceInfo {
    /// Longer names are cut to this many bytes.
    pub const NAME_LIMIT: usize = 64;

    /// A device with no capability, no shared memory, and grids of one dimension.
    pub fn new(name: &str, multiprocessors: u32, threads_per_block: u32) -> Self {
        Self {
            name: name[..name.floor_char_boundary(Self::NAME_LIMIT)].try_into().unwrap_or_default(),
            multiprocessors: multiprocessors.max(1),
            threads_per_block: threads_per_block.max(1),
            capability: Capability::default(),
            shared_memory_bytes: 0,
            grid_limits: [u32::MAX, 1, 1],
        }
    }

    /// Sets [`capability`](Self::capability).
    #[must_use]
    pub fn with_capability(self, capability: Capability) -> Self {
        Self { capability, ..self }
    }

    /// Sets [`shared_memory_bytes`](Self::shared_memory_bytes).
    #[must_use]
    pub fn with_shared_memory_bytes(self, shared_memory_bytes: u64) -> Self {
        Self { shared_memory_bytes, ..self }
    }

    /// Sets [`grid_limits`](Self::grid_limits).
    #[must_use]
    pub fn with_grid_limits(self, grid_limits: [u32; 3]) -> Self {
        Self { grid_limits, ..self }
    }

    /// The hardware's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many blocks can run side by side, one on each.
    pub fn multiprocessors(&self) -> u32 {
        self.multiprocessors
    }

    /// The most threads in a block.
    pub fn threads_per_block(&self) -> u32 {
        self.threads_per_block
    }

    /// The version of the instruction set; 0.0 where there is none to tell.
    pub fn capability(&self) -> Capability {
        self.capability
    }

    /// The memory that one block's threads share.
    pub fn shared_memory_bytes(&self) -> u64 {
        self.shared_memory_bytes
    }

    /// The most blocks along each axis of a grid.
    pub fn grid_limits(&self) -> [u32; 3] {
        self.grid_limits
    }

    /// The threads in a block, for `items` items.
    pub fn threads_for(&self, items: u64) -> u32 {
        items.min(self.threads_per_block.into()) as u32
    }

    /// The blocks of the largest size for `items` items: none for none, and never more than the
    /// multiprocessors, so a kernel must stride over its data.
    pub fn blocks_for(&self, items: u64) -> u32 {
        self.cap_blocks(items.div_ceil(self.threads_per_block.into()))
    }

    /// As [`blocks_for`](Self::blocks_for), with at most `threads` in a block; `None` if that is 0.
    pub fn blocks_of(&self, items: u64, threads: u32) -> Option<u32> {
        (threads > 0).then(|| self.cap_blocks(items.div_ceil(self.threads_for(threads.into()).into())))
    }

    /// `blocks`, or the number of multiprocessors if that is less.
    pub fn cap_blocks(&self, blocks: u64) -> u32 {
        blocks.min(self.multiprocessors.into()) as u32
    }
}

/// Remembers each device's answer. Behind a lock, each is asked once however many threads want to know.
pub struct InfoCache<S: Storage> {
    known: S::List<(u32, DeviceInfo)>,
}

impl<S: Storage> InfoCache<S> {
    /// Nothing known.
    pub const fn new() -> Self {
        Self { known: List::EMPTY }
    }

    /// What is known of the device with this number, or else what `query` says. A failure is not
    /// remembered, and neither is an answer for which there is no room.
    pub fn get_or_query<E>(
        &mut self,
        device: u32,
        query: impl FnOnce() -> Result<DeviceInfo, E>,
    ) -> Result<DeviceInfo, E> {
        match self.known.iter().find(|(number, _)| *number == device) {
            Some((_, info)) => Ok(info.clone()),
            None => query().inspect(|info| drop(self.known.try_push((device, info.clone())))),
        }
    }
}

impl<S: Storage> Default for InfoCache<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> fmt::Debug for InfoCache<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.known.fmt(f)
    }
}
