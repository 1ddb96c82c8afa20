//! The share of a device's streams that a loaded plan holds.

use anabranch_core::Handle;

use super::{Device, Stream, StreamFlags};
use crate::error::{Context, Result, failure};

/// Streams that count as busy, and that nobody else can destroy.
pub(super) struct Reservation {
    device: Device,
    count: usize,
    pub streams: Vec<Stream>,
}

impl Reservation {
    /// Reserves `count` streams and creates `created` of them; the caller's thread may stand in for one.
    pub fn new(device: &Device, count: usize, created: usize) -> Result<Self> {
        device.tables().streams.reserve(count).map_err(|full| failure!(Device, "{full}"))?;
        let mut this = Self { device: device.clone(), count, streams: Vec::new() };
        for made in count - created..count {
            let entry = device.new_stream(0, StreamFlags::USUAL);
            let entry =
                entry.context(|| format!("the plan needs {count} streams, and the device gave {made}"))?;
            let added = device.tables().streams.insert_reserved(entry);
            this.streams.push(Stream::counted(device, added.map_err(|full| failure!(Device, "{full}"))?));
        }
        Ok(this)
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
