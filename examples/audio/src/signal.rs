//! The sound, and the arithmetic of the kernels.

/// Microseconds between two samples, at 40 kHz.
pub const SAMPLE_MICROS: u32 = 25;
pub const FRAME_SAMPLES: usize = 40;
/// How many frames come before the sound ends.
pub const FRAMES: u32 = 50;

pub type Frame = [i16; FRAME_SAMPLES];

/// A sawtooth with noise, in place of a microphone's reading.
pub fn sample(time: u32) -> i16 {
    (time % 91 * 200 + (time.wrapping_mul(2_654_435_761) >> 21)) as i16 - 10_000
}

/// A filter with one pole. `level` is eight times its output.
pub fn low_pass(samples: &Frame, level: &mut i32, bass: &mut Frame) {
    for (output, &sample) in bass.iter_mut().zip(samples) {
        *level += i32::from(sample) - (*level >> 3);
        *output = (*level >> 3) as i16;
    }
}

/// Half the difference between each sample and the one before.
pub fn high_pass(samples: &Frame, previous: &mut i16, treble: &mut Frame) {
    for (output, &sample) in treble.iter_mut().zip(samples) {
        *output = (sample >> 1) - (*previous >> 1);
        *previous = sample;
    }
}

pub fn mix(bass: &Frame, treble: &Frame, mixed: &mut Frame) {
    for ((output, &bass), &treble) in mixed.iter_mut().zip(bass).zip(treble) {
        *output = bass.saturating_mul(2).saturating_add(treble);
    }
}

/// Changes if any sample is wrong or out of order.
pub fn add_to_digest(digest: u32, sample: i16) -> u32 {
    digest.wrapping_mul(31).wrapping_add_signed(sample.into())
}

/// The digest of what is played if the steps run one by one, with no plan.
pub fn digest_one_by_one() -> u32 {
    let (mut level, mut previous, mut digest) = (0, 0, 0);
    let [mut bass, mut treble, mut mixed] = [[0; FRAME_SAMPLES]; 3];
    for frame in 0..FRAMES {
        let samples = core::array::from_fn(|at| sample(frame * FRAME_SAMPLES as u32 + at as u32));
        low_pass(&samples, &mut level, &mut bass);
        high_pass(&samples, &mut previous, &mut treble);
        mix(&bass, &treble, &mut mixed);
        digest = mixed.into_iter().fold(digest, add_to_digest);
    }
    digest
}
