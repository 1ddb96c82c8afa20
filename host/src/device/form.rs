//! The ways in which a plan is replayed.

/// How a launch runs its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopForm {
    /// The host replays a plan of one step. This is for graphs with no fetch, compiled for a sink size of 1.
    Replay,
    /// The streams loop by themselves, and any fetch is the first thing on stream 0.
    Sunk,
    /// The streams loop by themselves, and one of them fetches the next batch during each step.
    Prefetching,
    /// The streams loop by themselves, and several steps are in flight at once.
    Pipelined,
    /// A CUDA graph's WHILE node repeats the step, with no call from the host.
    WhileNode,
    /// Ascend's stream switch and activate repeat the step, for as many steps as have their batches.
    StreamSwitch,
    /// The step is one captured graph, which the host launches once for each step.
    GraphReplay,
    /// The host queues each kernel on the driver's streams, and runs those that are written in Rust.
    StreamReplay,
}

impl LoopForm {
    /// `replay`, `sunk`, `sunk with prefetch`, `pipelined`, `while node`, `stream switch`, `graph replay` or `stream replay`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::Sunk => "sunk",
            Self::Prefetching => "sunk with prefetch",
            Self::Pipelined => "pipelined",
            Self::WhileNode => "while node",
            Self::StreamSwitch => "stream switch",
            Self::GraphReplay => "graph replay",
            Self::StreamReplay => "stream replay",
        }
    }
}

impl std::fmt::Display for LoopForm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}
