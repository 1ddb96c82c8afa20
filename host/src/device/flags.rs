//! The flags that streams and events are made with.

bitflags::bitflags! {
    /// What a stream trades for lower latency. On the CPU each costs up to a millisecond of spinning.
    ///
    /// Flags are joined with `|`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct StreamFlags: u32 {
        /// No flag.
        const NONE = 0;
        /// The stream stays ready for more work.
        const FAST_LAUNCH = 1;
        /// A host that waits for the stream polls before it sleeps.
        const FAST_SYNC = 2;
    }

    /// What an event can do beyond ordering.
    ///
    /// Flags are joined with `|`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct EventFlags: u32 {
        /// No flag.
        const NONE = 0;
        /// It notes when it is reached, for [`Event::elapsed_since`](super::Event::elapsed_since).
        const TIMING = 1;
        /// Whoever waits for it polls before sleeping.
        const FAST_SYNC = 2;
    }
}
