//! The share of a device's streams that an executable holds, for all its plans.

use super::thread_tuner::ThreadTuners;
use super::{Device, Stream, StreamFlags};
use crate::error::{Context, Result, failure};

/// Streams that count as busy, and that nobody else can destroy.
pub(crate) struct Reservation {
    pub(super) device: Device,
    /// How many are taken from the device's budget. That includes the caller's thread, where it runs a stream.
    len: usize,
    streams: Vec<Stream>,
    /// What runs on these streams have shown of when they pay.
    pub(super) tuners: ThreadTuners,
}

impl Reservation {
    /// No streams yet.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), len: 0, streams: Vec::new(), tuners: ThreadTuners::default() }
    }

    /// How many streams it has or can get.
    pub fn limit(&self) -> usize {
        (self.len + self.device.available_streams()).max(1)
    }

    /// The first `count` streams.
    pub(super) fn streams(&mut self, count: usize) -> Result<&[Stream]> {
        self.grow(count, 0)
    }

    /// All but the first of `count` streams, for a plan whose stream 0 is the caller's own thread.
    pub(super) fn streams_beside_caller(&mut self, count: usize) -> Result<&[Stream]> {
        self.grow(count, 1)
    }

    fn grow(&mut self, count: usize, callers: usize) -> Result<&[Stream]> {
        let device = &self.device;
        if count > self.len {
            device.tables().streams.reserve(count - self.len).map_err(|full| failure!(Device, "{full}"))?;
            self.len = count;
        }
        for made in callers + self.streams.len()..count {
            let entry = device.new_stream(0, StreamFlags::all());
            let entry =
                entry.context(|| format!("the plan needs {count} streams, and the device gave {made}"))?;
            let added = device.tables().streams.insert_reserved(entry);
            self.streams.push(Stream::counted(device, added.map_err(|full| failure!(Device, "{full}"))?));
        }
        Ok(&self.streams[..count - callers])
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut tables = self.device.tables();
        let removed: Vec<_> =
            self.streams.iter().map(|stream| tables.streams.remove(stream.id().cast())).collect();
        tables.streams.release(self.len);
        drop(tables);
        drop(removed);
    }
}
