//! What every function returns.

use core::ffi::{CStr, c_char};

use anabranch_core::{ArrayError, PlanFileError, QueueError, StaleHandle, TuneError};

pub(crate) use anb_status::*;

/// The outcome of a call. Later releases may add values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[allow(dead_code, reason = "only the feature `host` gives some of them")]
pub enum anb_status {
    /// Done.
    ANB_OK = 0,
    /// Not finished yet; this is no failure.
    ANB_PENDING = 1,
    /// A pointer that must not be null is.
    ANB_NULL = 10,
    /// A pointer is not aligned for its type.
    ANB_MISALIGNED = 11,
    /// An object or handle was freed, never existed, or is of another type.
    ANB_STALE = 12,
    /// Another call, or another object, is using the object.
    ANB_BUSY = 13,
    /// An argument is out of range, has the wrong size, or overlaps another.
    ANB_INVALID = 14,
    /// Lent memory is too small; its `needed` says what would do.
    ANB_TOO_SMALL = 15,
    /// A counter, table, array, queue or graph is at its limit.
    ANB_FULL = 20,
    /// There is nothing to take, for now.
    ANB_EMPTY = 21,
    /// The data has ended.
    ANB_ENDED = 22,
    /// No plan fits the memory regions; their `needed` says which is too small, and what would do.
    ANB_DOES_NOT_FIT = 23,
    /// The graph cannot be planned; `anb_graph_explain` says why.
    ANB_BAD_GRAPH = 30,
    /// The bytes are no `.plan` file.
    ANB_NOT_A_PLAN = 31,
    /// The `.plan` file is cut short, fails its checksum, or is malformed.
    ANB_DAMAGED = 32,
    /// A file's version, an operator or a type is not supported.
    ANB_UNSUPPORTED = 33,
    /// The verifier rejected the plan; `anb_plan_explain` says why.
    ANB_UNSAFE_PLAN = 34,
    /// The plan has not passed `anb_plan_verify`.
    ANB_UNVERIFIED = 35,
    /// A buffer outside the arena has no memory; see `anb_executor_bind`.
    ANB_UNBOUND = 36,
    /// The `.plan` file is intact, but is not the one that the ids were made for.
    ANB_WRONG_PLAN = 37,
    /// A run was cut short, and a parameter that it was updating has not been bound again since.
    ANB_HALF_UPDATED = 38,
    /// The plan in the file is pipelined or has memory regions, so it takes `anb_plan_load_extended`.
    ANB_EXTENDED = 39,
    /// A driver's callback, a kernel or the device failed.
    ANB_FAILED = 40,
    /// A file could not be read.
    ANB_IO = 41,
    /// A wait reached its timeout.
    ANB_TIMEOUT = 42,
    /// The library found a bug in itself.
    ANB_INTERNAL = 50,
}

pub(crate) type Outcome<T = ()> = Result<T, anb_status>;

const MESSAGES: &[(anb_status, &CStr)] = &[
    (ANB_OK, c"done"),
    (ANB_PENDING, c"not finished yet"),
    (ANB_NULL, c"a pointer is null"),
    (ANB_MISALIGNED, c"a pointer is misaligned"),
    (ANB_STALE, c"the object or handle is stale, or of another type"),
    (ANB_BUSY, c"the object is in use"),
    (ANB_INVALID, c"an argument is invalid"),
    (ANB_TOO_SMALL, c"the lent memory is too small"),
    (ANB_FULL, c"there is no room for more"),
    (ANB_EMPTY, c"there is nothing to take"),
    (ANB_ENDED, c"the data has ended"),
    (ANB_DOES_NOT_FIT, c"no plan fits the memory regions"),
    (ANB_BAD_GRAPH, c"the graph cannot be planned"),
    (ANB_NOT_A_PLAN, c"the bytes are not a .plan file"),
    (ANB_DAMAGED, c"the .plan file is damaged"),
    (ANB_UNSUPPORTED, c"the version, operator or type is not supported"),
    (ANB_UNSAFE_PLAN, c"the plan is unsafe"),
    (ANB_UNVERIFIED, c"the plan has not been verified"),
    (ANB_UNBOUND, c"a buffer is not bound to memory"),
    (ANB_WRONG_PLAN, c"the .plan file is not the one that the ids were made for"),
    (ANB_HALF_UPDATED, c"a parameter may be half updated; set it and bind it again"),
    (ANB_EXTENDED, c"the plan needs anb_plan_load_extended"),
    (ANB_FAILED, c"the driver, a kernel or the device failed"),
    (ANB_IO, c"a file could not be read"),
    (ANB_TIMEOUT, c"the wait timed out"),
    (ANB_INTERNAL, c"internal error"),
];

pub(crate) fn message(status: u32) -> &'static CStr {
    MESSAGES.iter().find(|&&(known, _)| known as u32 == status).map_or(c"unknown status", |&(_, text)| text)
}

/// What a status means, as a static string. Any number may be passed.
#[unsafe(no_mangle)]
pub extern "C" fn anb_status_message(status: u32) -> *const c_char {
    message(status).as_ptr()
}

pub(crate) fn require(condition: bool, otherwise: anb_status) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

impl From<StaleHandle> for anb_status {
    fn from(_: StaleHandle) -> Self {
        ANB_STALE
    }
}

impl From<ArrayError> for anb_status {
    fn from(error: ArrayError) -> Self {
        if let ArrayError::Full(_) = error { ANB_FULL } else { ANB_INVALID }
    }
}

impl From<QueueError> for anb_status {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Full => ANB_FULL,
            QueueError::Empty => ANB_EMPTY,
            _ => ANB_ENDED,
        }
    }
}

impl From<TuneError> for anb_status {
    fn from(error: TuneError) -> Self {
        if let TuneError::MemoryFull { .. } = error { ANB_DOES_NOT_FIT } else { ANB_INTERNAL }
    }
}

impl From<PlanFileError> for anb_status {
    fn from(error: PlanFileError) -> Self {
        match error {
            PlanFileError::NotAPlan => ANB_NOT_A_PLAN,
            PlanFileError::Version(_) => ANB_UNSUPPORTED,
            PlanFileError::Extended => ANB_EXTENDED,
            PlanFileError::WrongPlan => ANB_WRONG_PLAN,
            _ => ANB_DAMAGED,
        }
    }
}
