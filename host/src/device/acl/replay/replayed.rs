//! One captured step, which the host launches once for each step without synchronising.

use std::ops::Range;
use std::sync::Arc;

use super::Reports;
use super::boxes::Boxes;
use super::chunks::Stored;
use crate::device::accelerator::{Engine, Feed, Recorder, Rows, Stream};
use crate::device::acl::driver::{Card, Instance};
use crate::error::Result;

pub(super) struct Replayed {
    step: Instance,
    boxes: Option<Boxes>,
}

impl Replayed {
    pub fn capture(
        card: &Arc<Card>,
        engine: &Engine,
        feed: Option<&Feed>,
        reports: &Arc<Reports>,
    ) -> Result<Self> {
        let (boxes, recorder) = (
            feed.map(|feed| Boxes::new(feed, reports)).transpose()?,
            Recorder::new(&engine.runtime, &engine.plan)?,
        );
        let step = Instance::capture(card, recorder.origin(), || {
            recorder.queue_step(&engine.plan, |target, stream, kernel| match boxes.as_ref().zip(feed) {
                Some((boxes, feed)) => boxes.issue(feed, target, stream, kernel),
                None => engine.issue(target, stream, kernel),
            })
        })?;
        Ok(Self { step, boxes })
    }
}

impl Stored for Replayed {
    fn launch(&self, stream: &Stream) -> Result<()> {
        self.step.launch(stream)
    }

    fn queue(&mut self, feed: &Feed, stream: &Stream, steps: Range<u32>, _: usize) -> Result<()> {
        let Boxes { inbox, outbox, .. } = self.boxes.as_ref().expect("it was captured for a feed");
        for step in steps {
            if let Some(ring) = &feed.batches {
                let offset = ring.offset_of(step);
                match ring.address() {
                    Some(uploaded) => {
                        stream.copy(uploaded + offset as u64, inbox.address, ring.slot_bytes)?
                    }
                    None => {
                        stream.upload(&ring.pinned, offset, inbox.address, Rows::flat(ring.slot_bytes))?
                    }
                }
            }
            self.step.launch(stream)?;
            if let Some(ring) = &feed.results {
                stream.download(
                    outbox.address,
                    &ring.pinned,
                    ring.offset_of(step),
                    Rows::flat(ring.slot_bytes),
                )?;
            }
        }
        Ok(())
    }

    fn repeats(&self) -> bool {
        false
    }
}
