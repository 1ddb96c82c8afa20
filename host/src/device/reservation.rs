//! The share of a device's streams that an executable holds, for all its plans.

use anabranch_core::Handle;

use super::{Device, Stream, StreamFlags};
use crate::error::{Context, Result, failure};

/// Streams that count as busy, and that nobody else can destroy.
pub(crate) struct Reservation {
    pub(super) device: Device,
    count: usize,
    streams: Vec<Stream>,
}

impl Reservation {
    /// No streams yet.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), count: 0, streams: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Grows to at least `count` streams, and returns `created` of them; the caller's thread may stand in for one.
    pub(super) fn reserve(&mut self, count: usize, created: usize) -> Result<&[Stream]> {
        let device = &self.device;
        if count > self.count {
            device.tables().streams.reserve(count - self.count).map_err(|full| failure!(Device, "{full}"))?;
            self.count = count;
        }
        while self.streams.len() < created {
            let made = count - created + self.streams.len();
            let entry = device.new_stream(0, StreamFlags::USUAL);
            let entry =
                entry.context(|| format!("the plan needs {count} streams, and the device gave {made}"))?;
            let added = device.tables().streams.insert_reserved(entry);
            self.streams.push(Stream::counted(device, added.map_err(|full| failure!(Device, "{full}"))?));
        }
        Ok(&self.streams[..created])
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut tables = self.device.tables();
        let ids = self.streams.iter().map(Stream::id).map(Handle::cast);
        let removed: Vec<_> = ids.map(|id| tables.streams.remove(id)).collect();
        tables.streams.release(self.count);
        drop(tables);
        drop(removed);
    }
}
