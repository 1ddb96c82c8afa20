//! The ways in which a plan can be unsafe.

use core::fmt;

use crate::ids::{BufferId, EventId, KernelId, Names, Numbered, StreamId};
use crate::plan::Plan;

/// One reason why a plan is unsafe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Fault {
    /// The plan launches a `kernel` that the graph lacks.
    UnknownKernel { kernel: KernelId },
    /// No stream launches `kernel`.
    NeverLaunched { kernel: KernelId },
    /// `kernel` is launched more than once.
    LaunchedTwice { kernel: KernelId },
    /// `kernel` is launched on a `stream` outside its set.
    WrongStream { kernel: KernelId, stream: StreamId },
    /// The plan has `offsets` offsets for a graph of `buffers` buffers.
    OffsetCount { offsets: usize, buffers: usize },
    /// The `offset` of `buffer` is no multiple of the `alignment`.
    Misaligned { buffer: BufferId, offset: u64, alignment: u64 },
    /// `buffer` runs to `end`, past the `arena_bytes`.
    OutsideArena { buffer: BufferId, end: u64, arena_bytes: u64 },
    /// `stream` can wait for `event` for ever.
    Deadlock { stream: StreamId, event: EventId },
    /// `stream` can record `event` before the wait for another record of it.
    RecordedAgain { stream: StreamId, event: EventId },
    /// `stream` can take a record of `event` that another stream waits for.
    ContestedWait { stream: StreamId, event: EventId },
    /// `event` is still raised when the run ends.
    LeftRaised { event: EventId },
    /// A carried `event` is not raised again by the end of the step.
    NotCarried { event: EventId },
    /// The commands of `stream` do not have the form of a loop.
    LoopForm { stream: StreamId },
    /// The fetch `kernel` lacks its end of sequence, follows another kind of kernel, or is not with the others.
    MisplacedFetch { kernel: KernelId },
    /// `stream` can enter a step before it is known whether that has a batch.
    EarlySwitch { stream: StreamId },
    /// `first` in one step, and `second` in the next, use the same bytes of `buffer` or of one that overlaps it,
    /// and nothing orders them.
    RaceAcrossSteps { first: KernelId, second: KernelId, buffer: BufferId },
    /// `first` and `second` use the same bytes of `buffer`, one writes, and their order is not the graph's.
    Race { first: KernelId, second: KernelId, buffer: BufferId },
    /// `kernel` reads a feature `buffer` that no earlier kernel writes.
    Unwritten { kernel: KernelId, buffer: BufferId },
    /// Two buffers share bytes, but `second` can use `second_buffer` before `first` is done with
    /// `first_buffer`.
    SharedWhileLive { first: KernelId, first_buffer: BufferId, second: KernelId, second_buffer: BufferId },
    /// The commands of `stream` do not have the form of a pipelined plan's.
    PipelineForm { stream: StreamId },
    /// In a pipelined plan, `stream` does not end with the same repeat as the last one, or that is past the limit.
    WrongRepeat { stream: StreamId },
    /// `stream` has a `stage` that is not below the `steps` in flight.
    StageTooHigh { stream: StreamId, stage: u32, steps: u32 },
    /// In a pipelined plan, the fetch `kernel` lacks its end of sequence, or follows another kind of kernel in its stage.
    FetchInStage { kernel: KernelId },
    /// A pipelined plan has two records of `event`.
    RecordedTwice { event: EventId },
    /// `stream` can enter a stage, or go on to another pass, before it is known whether the data has ended.
    EarlyStage { stream: StreamId },
    /// `second` can start before `first` has finished in the step that is `steps` earlier, the most in flight.
    TooManyInFlight { first: KernelId, second: KernelId, steps: u32 },
    /// The table of copies has `entries` entries for a graph of `buffers` buffers.
    CopyCount { entries: usize, buffers: usize },
    /// `buffer` cannot have so many `copies`.
    WrongCopies { buffer: BufferId, copies: u32 },
    /// `first` in one step, and `second` as many steps later as `buffer` has `copies`, use the same bytes of it, and
    /// nothing orders them.
    RaceInRing { first: KernelId, second: KernelId, buffer: BufferId, copies: u32 },
    /// The copies of `ring` share bytes with an `other` buffer.
    SharedRing { ring: BufferId, other: BufferId },
    /// Two buffers of a pipelined plan share bytes, but `second`, in the step that is `steps` later, can use
    /// `second_buffer` before `first` is done with `first_buffer`.
    SharedAcrossSteps {
        first: KernelId,
        first_buffer: BufferId,
        second: KernelId,
        second_buffer: BufferId,
        steps: i32,
    },
}

impl Fault {
    /// The message, with kernels and buffers called by `names`.
    pub fn named(self, names: &impl Names) -> impl fmt::Display {
        let (k, b) = (|kernel| names.kernel(kernel), |buffer| names.buffer(buffer));
        fmt::from_fn(move |f| match self {
            Self::UnknownKernel { kernel } => write!(f, "{kernel} is launched but is not in the graph"),
            Self::NeverLaunched { kernel } => write!(f, "{} is never launched", k(kernel)),
            Self::LaunchedTwice { kernel } => write!(f, "{} is launched more than once", k(kernel)),
            Self::WrongStream { kernel, stream } => write!(f, "{} may not run on {stream}", k(kernel)),
            Self::OffsetCount { offsets, buffers } => {
                write!(f, "there are {offsets} offsets for {buffers} buffers")
            }
            Self::Misaligned { buffer, offset, alignment } => {
                write!(f, "{} is at offset {offset}, which is not aligned to {alignment}", b(buffer))
            }
            Self::OutsideArena { buffer, end, arena_bytes } => {
                write!(f, "{} ends at byte {end}, outside the arena of {arena_bytes}", b(buffer))
            }
            Self::Deadlock { stream, event } => write!(f, "deadlock: {stream} can wait for {event} for ever"),
            Self::RecordedAgain { stream, event } => {
                write!(f, "{stream} can record {event} again before its other record has been waited for")
            }
            Self::ContestedWait { stream, event } => {
                write!(f, "{stream} can take a record of {event} that another stream waits for")
            }
            Self::LeftRaised { event } => write!(f, "{event} is recorded and then never waited for"),
            Self::NotCarried { event } => {
                write!(f, "{event} is carried, but a step does not leave it raised")
            }
            Self::LoopForm { stream } => write!(
                f,
                "{stream} must have one switch before any launch, an end of sequence only after a fetch, and increment and activate last"
            ),
            Self::MisplacedFetch { kernel } => write!(
                f,
                "{} is a fetch, so it must be on one stream with the others, before any other kernel there, and followed by an end of sequence",
                k(kernel)
            ),
            Self::EarlySwitch { stream } => {
                write!(f, "{stream} can pass its switch before the last end of sequence")
            }
            Self::RaceAcrossSteps { first, second, buffer } => write!(
                f,
                "race on {}: {} must finish before {} starts in the next step, and nothing ensures it",
                b(buffer),
                k(first),
                k(second)
            ),
            Self::Race { first, second, buffer } => {
                write!(
                    f,
                    "race on {}: {} must finish before {} starts, and nothing ensures it",
                    b(buffer),
                    k(first),
                    k(second)
                )
            }
            Self::Unwritten { kernel, buffer } => {
                write!(f, "{} reads {}, which no earlier kernel writes", k(kernel), b(buffer))
            }
            Self::SharedWhileLive { first, first_buffer, second, second_buffer } => {
                let (old, new) = (b(first_buffer), b(second_buffer));
                write!(
                    f,
                    "{old} and {new} overlap in the arena, but {} can use {new} before {} is done with {old}",
                    k(second),
                    k(first)
                )
            }
            Self::PipelineForm { stream } => write!(
                f,
                "{stream} must be empty or have a launch, with a stage before any launch or trace, an end of sequence only after a fetch, one repeat, and no command of an ordinary loop"
            ),
            Self::WrongRepeat { stream } => write!(
                f,
                "{stream} must end with a repeat, whose number is the same on every stream and at most {}",
                Plan::IN_FLIGHT_LIMIT
            ),
            Self::StageTooHigh { stream, stage, steps } => {
                write!(f, "{stream} has stage {stage}, which is not below its repeat of {steps}")
            }
            Self::FetchInStage { kernel } => write!(
                f,
                "{} is a fetch, so it must come before any other kernel of its stage, and be followed by an end of sequence",
                k(kernel)
            ),
            Self::RecordedTwice { event } => {
                write!(f, "{event} has two records, and a pipelined plan allows one")
            }
            Self::EarlyStage { stream } => {
                write!(f, "{stream} can pass a stage or its repeat before an end of sequence that decides it")
            }
            Self::TooManyInFlight { first, second, steps } => write!(
                f,
                "more steps than {steps} can be in flight: {} in step s must finish before {} starts in step s + {steps}, and nothing ensures it",
                k(first),
                k(second)
            ),
            Self::CopyCount { entries, buffers } => {
                write!(f, "there are {entries} numbers of copies for {buffers} buffers")
            }
            Self::WrongCopies { buffer, copies } => write!(
                f,
                "{} has {copies} copies, but a feature has 1 to {}, and any other buffer 1",
                b(buffer),
                Plan::IN_FLIGHT_LIMIT
            ),
            Self::RaceInRing { first, second, buffer, copies } => write!(
                f,
                "race on {}: {} in step s must finish before {} uses the same copy in step s + {copies}, and nothing ensures it",
                b(buffer),
                k(first),
                k(second)
            ),
            Self::SharedRing { ring, other } => {
                write!(f, "{} rotates, so it may not overlap {} in the arena", b(ring), b(other))
            }
            Self::SharedAcrossSteps { first, first_buffer, second, second_buffer, steps } => {
                let (old, new, sign) = (b(first_buffer), b(second_buffer), if steps < 0 { '-' } else { '+' });
                write!(
                    f,
                    "{old} and {new} overlap in the arena, but {} in step s {sign} {} can use {new} before {} in step s is done with {old}",
                    k(second),
                    steps.unsigned_abs(),
                    k(first)
                )
            }
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&Numbered).fmt(f)
    }
}

impl core::error::Error for Fault {}
