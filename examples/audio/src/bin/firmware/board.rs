//! The sample clock of Arm's MPS2 board. Its interrupt stands in for the converters' DMA, and for three timers.

use core::cell::RefCell;
use core::sync::atomic::{AtomicU32, Ordering};

use anabranch_micro::lease::Mailbox;
use audio::converters::{Microphone, Speaker};
use audio::signal::SAMPLE_MICROS;
use cortex_m::interrupt::{self, Mutex};
use cortex_m::peripheral::syst::SystClkSource;

use crate::ENGINES;

const CYCLES_PER_MICRO: u32 = 25;

/// Only the interrupt uses these, until their counts are read at the end.
static CONVERTERS: Mutex<RefCell<(Microphone, Speaker)>> =
    Mutex::new(RefCell::new((Microphone::IDLE, Speaker::IDLE)));
pub static TIMERS: [Timer; 3] = [const { Timer { ticks_left: AtomicU32::new(0), alarm: Mailbox::new() } }; 3];

pub struct Timer {
    ticks_left: AtomicU32,
    alarm: Mailbox<()>,
}

impl Timer {
    pub async fn sleep(&self, micros: u32) {
        self.ticks_left.store(micros / SAMPLE_MICROS, Ordering::Relaxed);
        self.alarm.receive().await;
    }

    fn tick(&self) {
        let ticks_left = self.ticks_left.load(Ordering::Relaxed);
        self.ticks_left.store(ticks_left.saturating_sub(1), Ordering::Relaxed);
        if ticks_left == 1 {
            self.alarm.put(());
        }
    }
}

pub fn start_clock() {
    let mut clock = cortex_m::Peripherals::take().unwrap().SYST;
    clock.set_clock_source(SystClkSource::Core);
    clock.set_reload(SAMPLE_MICROS * CYCLES_PER_MICRO - 1);
    clock.clear_current();
    clock.enable_interrupt();
    clock.enable_counter();
}

pub fn take_converters() -> (Microphone, Speaker) {
    interrupt::free(|section| CONVERTERS.borrow(section).replace((Microphone::IDLE, Speaker::IDLE)))
}

#[cortex_m_rt::exception]
fn SysTick() {
    interrupt::free(|section| {
        let (microphone, speaker) = &mut *CONVERTERS.borrow(section).borrow_mut();
        microphone.tick(&ENGINES.capture);
        speaker.tick(&ENGINES.play);
    });
    TIMERS.iter().for_each(Timer::tick);
}
