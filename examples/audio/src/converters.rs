//! A microphone and a speaker with DMA. Each moves one sample at each tick, and the sound waits for neither.

use anabranch_micro::lease::{Lease, Mailbox};
use bytemuck::{cast_mut, cast_ref};

use crate::ids::kernels::{Capture, Play};
use crate::signal::{self, FRAME_SAMPLES, FRAMES, Frame};

const SAMPLES: u32 = FRAMES * FRAME_SAMPLES as u32;

/// The lease that a DMA channel holds, and how many of its samples it has moved.
struct Channel<K> {
    kernel: Option<K>,
    moved: usize,
}

impl<K> Channel<K> {
    const IDLE: Self = Self { kernel: None, moved: 0 };

    /// Returns whether there was a lease to move a sample through. Its kernel ends with the frame's last sample.
    fn tick(&mut self, requests: &Mailbox<K>, transfer: impl FnOnce(&mut K, usize)) -> bool {
        if self.kernel.is_none() {
            self.kernel = requests.take();
        }
        let Some(kernel) = &mut self.kernel else { return false };
        transfer(kernel, self.moved);
        self.moved += 1;
        if self.moved == FRAME_SAMPLES {
            *self = Self::IDLE;
        }
        true
    }
}

pub struct Microphone {
    channel: Channel<Capture<Lease<'static>>>,
    /// In ticks, from the first sample.
    time: u32,
    /// The samples that came while there was no lease to write.
    pub dropped: u32,
}

impl Microphone {
    pub const IDLE: Self = Self { channel: Channel::IDLE, time: 0, dropped: 0 };

    pub fn tick(&mut self, requests: &Mailbox<Capture<Lease<'static>>>) {
        if self.time >= SAMPLES && self.channel.kernel.is_none() {
            if let Some(capture) = requests.take() {
                capture.lease.end_data();
            }
            return;
        }
        let is_captured = self.channel.tick(requests, |capture, at| {
            cast_mut::<_, Frame>(&mut *capture.samples)[at] = signal::sample(self.time);
        });
        if is_captured || self.time > 0 {
            self.time += 1;
            self.dropped += u32::from(!is_captured);
        }
    }
}

pub struct Speaker {
    channel: Channel<Play<Lease<'static>>>,
    /// In ticks, from the first sample.
    time: u32,
    /// The time up to the latest sample, gaps included.
    pub duration: u32,
    pub digest: u32,
}

impl Speaker {
    pub const IDLE: Self = Self { channel: Channel::IDLE, time: 0, duration: 0, digest: 0 };

    pub fn tick(&mut self, requests: &Mailbox<Play<Lease<'static>>>) {
        let is_played = self.channel.tick(requests, |play, at| {
            self.digest = signal::add_to_digest(self.digest, cast_ref::<_, Frame>(&*play.mixed)[at]);
            self.duration = self.time + 1;
        });
        if is_played || self.time > 0 {
            self.time += 1;
        }
    }
}
