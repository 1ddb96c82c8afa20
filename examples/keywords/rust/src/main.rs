//! Says which keyword each clip holds. The model runs kernel by kernel, so that an LED goes on blinking meanwhile.

#![no_std]
#![no_main]

use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_semihosting::{debug, hprintln};
use keywords::{ARENA_BYTES, Arena, Model};

/// The model's inputs, end to end. Real firmware would compute them from a microphone's samples.
static CLIPS: &[u8] = include_bytes!("../../data/clips.bin");
/// What each of the model's outputs stands for.
const LABELS: [&str; 4] = ["silence", "unknown", "yes", "no"];

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut blinker = Blinker::start(cortex_m::Peripherals::take().unwrap().SYST);
    let mut arena = Arena::<ARENA_BYTES>::new();
    for clip in bytemuck::cast_slice(CLIPS) {
        let mut model = Model::new(&mut arena);
        *model.input() = *clip;

        // `model.run()` would run every kernel at once.
        let mut run = model.start();
        while run.step().is_pending() {
            blinker.poll();
        }

        let scores = run.finish().output();
        let (label, &score) = LABELS.into_iter().zip(scores).max_by_key(|&(_, score)| score).unwrap();
        // A softmax gives levels of 1/256, from -128 up.
        hprintln!("{} ({}%)", label, (i32::from(score) + 128) * 100 / 256);
    }
    hprintln!("the LED changed {} times", blinker.changes);
    exit(debug::EXIT_SUCCESS)
}

/// Stands for the firmware's own work, which is due every 10 ms.
struct Blinker {
    ticker: SYST,
    changes: u32,
}

impl Blinker {
    const LEDS: *mut u32 = core::ptr::with_exposed_provenance_mut(0x4002_8000);
    const TICK_CYCLES: u32 = 250_000;

    fn start(mut ticker: SYST) -> Self {
        ticker.set_clock_source(SystClkSource::Core);
        ticker.set_reload(Self::TICK_CYCLES);
        ticker.clear_current();
        ticker.enable_counter();
        Self { ticker, changes: 0 }
    }

    fn poll(&mut self) {
        if self.ticker.has_wrapped() {
            self.changes += 1;
            // SAFETY: This is the register of the board's LEDs, which nothing else uses.
            unsafe { Self::LEDS.write_volatile(self.changes % 2) };
        }
    }
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    hprintln!("{}", info);
    exit(debug::EXIT_FAILURE)
}
