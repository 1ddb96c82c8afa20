//! When each kernel ran, in Chrome's trace format.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use anabranch_core::{Action, TracePoint};
use serde_json::{Value, json};

use crate::device::{TraceEntry, Tracer};
use crate::error::Result;
use crate::files;
use crate::sync::lock;

/// The first 200,000 kernels and trace points that an executable ran, for Perfetto or `chrome://tracing`. Each
/// stream is a row. The simulator's times are on its virtual clock.
pub struct Trace {
    device: String,
    entries: Vec<TraceEntry>,
    omitted: u64,
    /// The names of the custom trace points.
    spans: Vec<String>,
}

impl Trace {
    pub(crate) fn new(device: String, tracer: Option<&Tracer>, spans: Vec<String>) -> Self {
        let (mut entries, omitted) =
            tracer.map(|tracer| std::mem::take(&mut *lock(&tracer.log))).unwrap_or_default();
        entries.sort_by_key(|entry| (entry.start, entry.stream));
        Self { device, entries, omitted, spans }
    }

    /// How many kernels and trace points came after it was full.
    pub fn omitted(&self) -> u64 {
        self.omitted
    }

    /// The trace as JSON.
    pub fn to_json(&self) -> String {
        let row = |stream: usize| {
            let args = json!({ "name": format!("stream {stream}") });
            json!({ "ph": "M", "name": "thread_name", "pid": 0, "tid": stream, "args": args })
        };
        let streams: BTreeSet<_> = self.entries.iter().map(|entry| entry.stream.index()).collect();
        let process =
            json!({ "ph": "M", "name": "process_name", "pid": 0, "tid": 0, "args": { "name": self.device } });
        let metadata = [process].into_iter().chain(streams.into_iter().map(row));
        let events = metadata.chain(self.entries.iter().map(|entry| self.event(entry)));
        let events: Vec<_> = events.map(|event| event.to_string()).collect();
        format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
    }

    /// Writes it as a JSON file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), |file| file.write_all(self.to_json().as_bytes()))
    }

    fn event(&self, TraceEntry { plan, stream, action, start, end }: &TraceEntry) -> Value {
        let [ts, dur] = [*start, *end - *start].map(|time| time.as_nanos() as f64 / 1e3);
        let span = |number: u32| self.spans.get(number as usize).map_or("", String::as_str);
        let point = match *action {
            Action::Launch(kernel) => {
                let name = plan.graph().kernel_name(kernel);
                return json!({ "ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream.index(), "ts": ts, "dur": dur });
            }
            Action::Trace(TracePoint::ForwardStart) => "forward start".to_owned(),
            Action::Trace(TracePoint::BackwardEnd) => "backward end".to_owned(),
            Action::Trace(TracePoint::StepEnd) => "step end".to_owned(),
            Action::Trace(TracePoint::Before(number)) => format!("before {}", span(number)),
            Action::Trace(TracePoint::After(number)) => format!("after {}", span(number)),
            other => other.to_string(),
        };
        json!({ "ph": "i", "s": "t", "cat": "trace point", "name": point, "pid": 0, "tid": stream.index(), "ts": ts })
    }
}

impl std::fmt::Debug for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trace")
            .field("entries", &self.entries.len())
            .field("omitted", &self.omitted)
            .finish_non_exhaustive()
    }
}
