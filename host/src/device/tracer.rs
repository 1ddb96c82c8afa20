//! Notes when each kernel ran.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_core::{Action, StreamId};

use crate::plan::Plan;
use crate::sync::{Mutex, lock};

pub(crate) struct TraceEntry {
    pub plan: Arc<Plan>,
    pub stream: StreamId,
    /// A launch or a trace point.
    pub action: Action,
    pub start: Duration,
    pub end: Duration,
}

pub(crate) struct Tracer {
    /// What a real clock is read against.
    pub epoch: Instant,
    /// The entries, and how many more there would have been.
    pub log: Mutex<(Vec<TraceEntry>, u64)>,
}

impl Tracer {
    /// Viewers struggle with more, and a long training run would fill the memory.
    const LIMIT: usize = 200_000;

    pub fn new() -> Self {
        Self { epoch: Instant::now(), log: Mutex::default() }
    }

    pub(super) fn note(
        &self,
        plan: &Arc<Plan>,
        stream: StreamId,
        action: Action,
        start: Duration,
        end: Duration,
    ) {
        let (entries, omitted) = &mut *lock(&self.log);
        if entries.len() < Self::LIMIT {
            entries.push(TraceEntry { plan: Arc::clone(plan), stream, action, start, end });
        } else {
            *omitted += 1;
        }
    }
}
