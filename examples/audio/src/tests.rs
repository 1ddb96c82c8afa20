//! The firmware's own engines, in the simulator: `cargo test --lib --target host-tuple`.

use anabranch_core::Fixed;
use anabranch_core::sim::{Interleaving, KernelRun, Simulator};

use crate::converters::{Microphone, Speaker};
use crate::engines::{self, Engines};
use crate::signal::{self, FRAME_SAMPLES, FRAMES};
use crate::{Memory, PLAN, ids};

#[test]
fn every_interleaving_plays_a_frame_each_1000_with_the_bits_of_one_step_at_a_time() {
    for seed in 0..100 {
        let mut run = Box::leak(Box::new(Memory::new())).load(PLAN).unwrap();
        let (engines, mut microphone, mut speaker) = (Engines::new(), Microphone::IDLE, Speaker::IDLE);
        let mut ends = Vec::new();
        let on_end = |ended: KernelRun| match ended.kernel {
            ids::KERNEL_CAPTURE => (0..FRAME_SAMPLES).for_each(|_| microphone.tick(&engines.capture)),
            ids::KERNEL_LOW_PASS => engines::low_pass(engines.low_pass.take().unwrap()),
            ids::KERNEL_HIGH_PASS => engines::high_pass(engines.high_pass.take().unwrap()),
            ids::KERNEL_MIX => engines::mix(engines.mix.take().unwrap()),
            _ => {
                (0..FRAME_SAMPLES).for_each(|_| speaker.tick(&engines.play));
                ends.push(ended.finish);
            }
        };
        let mut simulator = Simulator::<_, Fixed<32>>::new(Interleaving::Seed(seed));
        let frames = run.simulate(&mut simulator, u32::MAX, |lease| engines.start(lease), on_end);

        assert_eq!((frames, speaker.digest), (Ok(FRAMES), signal::digest_one_by_one()), "seed {seed}");
        assert_eq!(
            ends,
            Vec::from_iter((0..FRAMES).map(|frame| 2800 + 1000 * u64::from(frame))),
            "seed {seed}"
        );
    }
}
