//! Sends each kernel's lease to its engine.

use anabranch_micro::lease::{Lease, LeaseError, Mailbox};
use bytemuck::{cast_mut, cast_ref};

use crate::ids::kernels::{Capture, HighPass, Kernel, LowPass, Mix, Play};
use crate::signal;

/// The kernel that each engine is to run next.
#[derive(Default)]
pub struct Engines {
    pub capture: Mailbox<Capture<Lease<'static>>>,
    pub low_pass: Mailbox<LowPass<Lease<'static>>>,
    pub high_pass: Mailbox<HighPass<Lease<'static>>>,
    pub mix: Mailbox<Mix<Lease<'static>>>,
    pub play: Mailbox<Play<Lease<'static>>>,
}

impl Engines {
    pub const fn new() -> Self {
        Self {
            capture: Mailbox::new(),
            low_pass: Mailbox::new(),
            high_pass: Mailbox::new(),
            mix: Mailbox::new(),
            play: Mailbox::new(),
        }
    }

    pub fn start(&self, lease: Lease<'static>) -> Result<(), LeaseError> {
        match Kernel::new(lease)? {
            Kernel::Capture(kernel) => _ = self.capture.put(kernel),
            Kernel::LowPass(kernel) => _ = self.low_pass.put(kernel),
            Kernel::HighPass(kernel) => _ = self.high_pass.put(kernel),
            Kernel::Mix(kernel) => _ = self.mix.put(kernel),
            Kernel::Play(kernel) => _ = self.play.put(kernel),
        }
        Ok(())
    }
}

// Each of these drops its kernel's lease, which ends the kernel.

pub fn low_pass(LowPass { samples, mut level, mut bass, .. }: LowPass<Lease<'_>>) {
    signal::low_pass(cast_ref(&*samples), cast_mut(&mut *level), cast_mut(&mut *bass));
}

pub fn high_pass(HighPass { samples, mut previous, mut treble, .. }: HighPass<Lease<'_>>) {
    signal::high_pass(cast_ref(&*samples), cast_mut(&mut *previous), cast_mut(&mut *treble));
}

pub fn mix(Mix { bass, treble, mut mixed, .. }: Mix<Lease<'_>>) {
    signal::mix(cast_ref(&*bass), cast_ref(&*treble), cast_mut(&mut *mixed));
}
