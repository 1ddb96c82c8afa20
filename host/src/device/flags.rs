//! The flags that streams and events are made with.

macro_rules! flags {
    ($(#[$doc:meta])* $name:ident { $($(#[$flag_doc:meta])* $flag:ident = $bit:literal,)* }) => {
        $(#[$doc])*
        ///
        /// Flags are joined with `|`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(u32);

        impl $name {
            /// No flag.
            pub const NONE: Self = Self(0);
            $($(#[$flag_doc])* pub const $flag: Self = Self($bit);)*

            /// Whether all of `other` are set.
            pub const fn contains(self, other: Self) -> bool {
                self.0 & other.0 == other.0
            }
        }

        impl std::ops::BitOr for $name {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }
    };
}

flags! {
    /// What a stream trades for lower latency. On the CPU each costs up to a millisecond of spinning.
    StreamFlags {
        /// The stream stays ready for more work.
        FAST_LAUNCH = 1,
        /// A host that waits for the stream polls before it sleeps.
        FAST_SYNC = 2,
    }
}

flags! {
    /// What an event can do beyond ordering.
    EventFlags {
        /// It notes when it is reached, for [`Event::elapsed_since`](super::Event::elapsed_since).
        TIMING = 1,
        /// Whoever waits for it polls before sleeping.
        FAST_SYNC = 2,
    }
}

impl StreamFlags {
    pub(super) const USUAL: Self = Self(Self::FAST_LAUNCH.0 | Self::FAST_SYNC.0);
}
