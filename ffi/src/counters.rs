//! The logical numbers of streams and events.

use anabranch_core::{Counter, Counters};

use crate::boundary::{Exclusive, Lender, Object, Out, Shared, anb_memory, guard};
use crate::status::*;

/// The counter of stream numbers.
pub const ANB_COUNTER_STREAMS: u32 = 0;
/// The counter of event numbers.
pub const ANB_COUNTER_EVENTS: u32 = 1;

/// Two counters, which hand out numbers from 0 with no gaps.
pub struct anb_counters(Counters);

impl Object for anb_counters {
    const TAG: [u8; 4] = *b"cntr";
}

/// Applies `$action` to the counter that `$which` names.
macro_rules! with_counter {
    ($counters:expr, $which:expr, $action:expr) => {
        match $which {
            ANB_COUNTER_STREAMS => $action(&mut $counters.0.streams).map(|id| id.index() as u32),
            ANB_COUNTER_EVENTS => $action(&mut $counters.0.events).map(|id| id.index() as u32),
            _ => return Err(ANB_INVALID),
        }
    };
}

/// Makes both counters, at zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_counters_new(
    memory: *mut anb_memory,
    counters: *mut *mut anb_counters,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (mut lender, out) = unsafe { (Lender::new(memory)?, Out::new(counters)?) };
        out.give(lender.object().fill(anb_counters(Counters::new()))?)
    })
}

/// Takes the next number of the `ANB_COUNTER_` that `which` is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_counters_apply(
    counters: *mut anb_counters,
    which: u32,
    number: *mut u32,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (mut counters, out) = unsafe { (Exclusive::new(counters)?, Out::new(number)?) };
        out.give(with_counter!(counters, which, Counter::apply).map_err(|_| ANB_FULL)?)
    })
}

/// Gives the newest number back, and says which it was; `ANB_EMPTY` if none is taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_counters_delete(
    counters: *mut anb_counters,
    which: u32,
    number: *mut u32,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (mut counters, out) = unsafe { (Exclusive::new(counters)?, Out::new(number)?) };
        out.give(with_counter!(counters, which, Counter::delete).ok_or(ANB_EMPTY)?)
    })
}

/// How many numbers are taken. The newest is one less.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_counters_count(
    counters: *const anb_counters,
    which: u32,
    count: *mut usize,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (counters, out) = unsafe { (Shared::new(counters)?, Out::new(count)?) };
        match which {
            ANB_COUNTER_STREAMS => out.give(counters.0.streams.count()),
            ANB_COUNTER_EVENTS => out.give(counters.0.events.count()),
            _ => Err(ANB_INVALID),
        }
    })
}

/// Gives every number of both counters back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_counters_reset(counters: *mut anb_counters) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let mut counters = unsafe { Exclusive::new(counters)? };
        counters.0.reset();
        Ok(())
    })
}

/// Ends the counters' use of their memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_counters_free(counters: *mut anb_counters) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    guard(|| unsafe { Exclusive::new(counters) }.map(Exclusive::free))
}
