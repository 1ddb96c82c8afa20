//! Runs the pipeline under Embassy. The converters work in an interrupt, and each other engine is a task.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

mod board;

use anabranch_micro::lease::Mailbox;
use audio::engines::{self, Engines};
use audio::signal::{self, FRAMES, SAMPLE_MICROS};
use audio::{Memory, PLAN};
use cortex_m_semihosting::{debug, hprintln};
use embassy_executor::Spawner;
use panic_semihosting as _;
use static_cell::ConstStaticCell;

use board::{TIMERS, Timer};

static MEMORY: ConstStaticCell<Memory> = ConstStaticCell::new(Memory::new());
static ENGINES: Engines = Engines::new();

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    let mut run = MEMORY.take().load(PLAN).unwrap();
    spawner.spawn(low_pass().unwrap());
    spawner.spawn(high_pass().unwrap());
    spawner.spawn(mix().unwrap());
    board::start_clock();

    // The end of the sound is what ends the loop.
    let frames = run.launch(u32::MAX, |lease| ENGINES.start(lease)).await.unwrap();

    let (microphone, speaker) = board::take_converters();
    let period = (speaker.duration * SAMPLE_MICROS).div_ceil(frames);
    hprintln!("{} frames, one each {} us; {} samples dropped", frames, period, microphone.dropped);
    assert_eq!((frames, period, microphone.dropped), (FRAMES, 1000, 0));
    assert_eq!(speaker.digest, signal::digest_one_by_one());
    hprintln!("digest {:#x}, as with one step at a time", speaker.digest);
    debug::exit(debug::EXIT_SUCCESS);
}

/// Stands in for an engine that takes `micros` for each kernel. The lease is held while the others run, and the
/// results appear only at the end, so a missing wait would show.
async fn engine<K>(requests: &Mailbox<K>, timer: &Timer, micros: u32, compute: fn(K)) -> ! {
    loop {
        let kernel = requests.receive().await;
        timer.sleep(micros).await;
        compute(kernel);
    }
}

#[embassy_executor::task]
async fn low_pass() -> ! {
    engine(&ENGINES.low_pass, &TIMERS[0], 600, engines::low_pass).await
}

#[embassy_executor::task]
async fn high_pass() -> ! {
    engine(&ENGINES.high_pass, &TIMERS[1], 600, engines::high_pass).await
}

#[embassy_executor::task]
async fn mix() -> ! {
    engine(&ENGINES.mix, &TIMERS[2], 200, engines::mix).await
}
