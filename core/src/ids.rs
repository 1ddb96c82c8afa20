//! The numbers by which a graph and its plan refer to things.

use core::fmt;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $noun:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name(pub(crate) u32);

        impl $name {
            #[doc = concat!("The ", $noun, " with this number, counting from 0.")]
            pub const fn new(number: u32) -> Self {
                Self(number)
            }

            /// The number, for indexing a table.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl From<u32> for $name {
            fn from(number: u32) -> Self {
                Self(number)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($noun, " {}"), self.0)
            }
        }
    };
}

id!(
    /// A buffer's position in its graph.
    BufferId, "buffer"
);
id!(
    /// A kernel's position in its graph.
    KernelId, "kernel"
);
id!(
    /// A queue that runs its commands in order.
    StreamId, "stream"
);
id!(
    /// A flag that one record raises and one wait clears.
    EventId, "event"
);
id!(
    /// A memory region's position in its [`MemoryMap`](crate::MemoryMap).
    MemoryId, "region"
);

/// The streams that a kernel may run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct StreamSet(pub(crate) u64);

impl StreamSet {
    /// The most streams that a plan can have.
    pub const LIMIT: usize = 64;
    /// Any stream.
    pub const ALL: Self = Self(u64::MAX);
    /// No stream; a start for [`with`](Self::with).
    pub const NONE: Self = Self(0);

    /// This set and `stream`. No plan has a stream at or past [`LIMIT`](Self::LIMIT), so one adds nothing.
    #[must_use]
    pub const fn with(self, stream: StreamId) -> Self {
        if stream.index() < Self::LIMIT { Self(self.0 | 1 << stream.0) } else { self }
    }

    /// Whether `stream` is in the set.
    pub const fn contains(self, stream: StreamId) -> bool {
        stream.index() < Self::LIMIT && self.0 >> stream.0 & 1 == 1
    }

    /// The streams in ascending order.
    pub fn iter(self) -> impl Iterator<Item = StreamId> {
        let mut bits = self.0;
        core::iter::from_fn(move || {
            let lowest = StreamId(bits.trailing_zeros());
            bits &= bits.checked_sub(1)?;
            Some(lowest)
        })
    }

    /// Streams 0 to `count - 1`, where `count` is from 1 to the limit.
    pub(crate) const fn first(count: usize) -> Self {
        Self(u64::MAX >> (Self::LIMIT - count))
    }

    /// The stream in the set, if there is just one.
    pub(crate) const fn sole_member(self) -> Option<StreamId> {
        if self.0.is_power_of_two() { Some(StreamId(self.0.trailing_zeros())) } else { None }
    }

    pub(crate) const fn without(self, stream: StreamId) -> Self {
        Self(self.0 & !Self::NONE.with(stream).0)
    }

    pub(crate) const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// Supplies names for error messages, since the core itself knows only numbers.
pub trait Names {
    /// What to call `kernel`.
    fn kernel(&self, kernel: KernelId) -> impl fmt::Display {
        kernel
    }

    /// What to call `buffer`.
    fn buffer(&self, buffer: BufferId) -> impl fmt::Display {
        buffer
    }

    /// What to call `memory`.
    fn memory(&self, memory: MemoryId) -> impl fmt::Display {
        memory
    }
}

/// [`Names`] that are just the numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Numbered;

impl Names for Numbered {}
