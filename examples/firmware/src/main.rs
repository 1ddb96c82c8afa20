//! Samples, filters and reduces a signal in a sunk loop, on two engines that finish in interrupts. It does so twice,
//! with a plan made on the chip and with one from flash, and compares the results with the host's.

#![no_std]
#![no_main]

mod board;
mod driver;
#[allow(dead_code, reason = "it has every id and size")]
#[path = "../plan/pipeline.rs"]
#[rustfmt::skip]
mod ids;
mod plans;
mod sampler;
mod signal;

use core::sync::atomic::Ordering;
use core::task::Poll;

use anabranch_core::{Arena, Executor, Flag, Verified};
use cortex_m::peripheral::SYST;
use cortex_m_semihosting::debug;
use defmt_semihosting as _;

use driver::Pipeline;
use signal::Totals;

const HOST_TOTALS: Totals = include!(concat!(env!("OUT_DIR"), "/host_totals.rs"));

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut ticker = defmt::unwrap!(cortex_m::Peripherals::take()).SYST;
    let mut slots = plans::Slots::EMPTY;
    run("made on the chip", plans::on_the_chip(&mut slots, &mut [0; 256], &mut [0; 1024]), &mut ticker);
    run("read from flash", plans::from_flash(&mut [0; _]), &mut ticker);
    exit(debug::EXIT_SUCCESS)
}

fn run(origin: &str, verified: Verified<'_>, ticker: &mut SYST) {
    let mut memory = [0; ids::ARENA_BYTES + ids::ALIGNMENT - 1];
    let mut flags = [const { Flag::new() }; ids::EVENTS];
    let mut pipeline = Pipeline::new(defmt::unwrap!(Arena::new(verified, &mut memory)));
    let mut executor = defmt::unwrap!(Executor::<{ ids::STREAMS }>::sized(verified, &mut flags));
    // The end of the signal is what ends the loop.
    executor.set_steps(u32::MAX);

    sampler::start(ticker);
    let mut sleeps = 0;
    loop {
        match executor.poll(&mut pipeline) {
            Poll::Pending => sleeps += u32::from(board::sleep()),
            Poll::Ready(outcome) => break defmt::unwrap!(outcome),
        }
    }
    ticker.disable_counter();

    let (steps, interrupts) =
        (executor.controls().limit(), board::ENGINE_INTERRUPTS.swap(0, Ordering::Relaxed));
    defmt::info!(
        "a plan {=str}: {} steps, {} engine interrupts, {} sleeps",
        origin,
        steps,
        interrupts,
        sleeps
    );
    defmt::assert_eq!(steps, signal::BLOCKS);
    defmt::assert!(pipeline.totals == HOST_TOTALS, "the host's results differ");
    let Totals { sum, peak, digest } = pipeline.totals;
    defmt::info!("sum {}, peak {}, digest {:#x}, as on the host", sum, peak, digest);
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", defmt::Display2Format(info));
    exit(debug::EXIT_FAILURE)
}
