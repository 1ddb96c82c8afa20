//! Arm's MPS2 board: two timers that stand for engines, and sleep. This is the file to replace for another chip.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use anabranch_core::Flag;
use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;

/// The interrupt of timer 0, which that of timer 1 follows.
const FIRST_INTERRUPT: usize = 8;

/// A timer's registers, by their offsets.
enum Register {
    Control = 0,
    Value = 4,
    ClearInterrupt = 12,
}

const RUN_AND_INTERRUPT: u32 = 0b1001;

static IS_DONE: [Flag; 2] = [const { Flag::new() }; 2];
static HAS_NEWS: AtomicBool = AtomicBool::new(false);
pub static ENGINE_INTERRUPTS: AtomicU32 = AtomicU32::new(0);

/// Something that is started, works by itself, and interrupts when it is done, as a DMA channel or a DSP does.
#[derive(Clone, Copy)]
pub struct Engine(usize);

pub const ENGINES: [Engine; 2] = [Engine(0), Engine(1)];

impl Engine {
    pub fn start(self, cycles: u32) {
        IS_DONE[self.0].lower();
        self.write(Register::Value, cycles);
        self.write(Register::Control, RUN_AND_INTERRUPT);
        // SAFETY: no critical section here works by masking single interrupts.
        unsafe { NVIC::unmask(self) };
    }

    pub fn is_done(self) -> bool {
        IS_DONE[self.0].is_raised()
    }

    fn write(self, register: Register, value: u32) {
        let address = 0x4000_0000 + 0x1000 * self.0 + register as usize;
        // SAFETY: this is a register of one of the board's two timers, which nothing else uses.
        unsafe { core::ptr::with_exposed_provenance_mut::<u32>(address).write_volatile(value) };
    }
}

// SAFETY: each engine has its own interrupt, whose number never changes.
unsafe impl InterruptNumber for Engine {
    fn number(self) -> u16 {
        (FIRST_INTERRUPT + self.0) as u16
    }
}

extern "C" fn on_timer<const ENGINE: usize>() {
    ENGINES[ENGINE].write(Register::Control, 0);
    ENGINES[ENGINE].write(Register::ClearInterrupt, 1);
    ENGINE_INTERRUPTS.fetch_add(1, Ordering::Relaxed);
    IS_DONE[ENGINE].raise();
    wake();
}

#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [Option<extern "C" fn()>; FIRST_INTERRUPT + 2] = {
    let mut handlers: [Option<extern "C" fn()>; _] = [None; _];
    handlers[FIRST_INTERRUPT] = Some(on_timer::<0>);
    handlers[FIRST_INTERRUPT + 1] = Some(on_timer::<1>);
    handlers
};

/// Ends the next [`sleep`], or the one in progress. For interrupt handlers.
pub fn wake() {
    HAS_NEWS.store(true, Ordering::Release);
}

/// Sleeps until an interrupt, unless one has come since the last call, and returns whether it slept.
pub fn sleep() -> bool {
    // With interrupts masked, none can slip in between the test and the sleep; a pending one still ends it.
    cortex_m::interrupt::free(|_| {
        (!HAS_NEWS.swap(false, Ordering::Acquire)).then(cortex_m::asm::wfi).is_some()
    })
}
