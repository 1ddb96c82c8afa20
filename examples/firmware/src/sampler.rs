//! Puts a block of samples in a queue at each tick, as a converter's interrupt would.

use anabranch_core::{QueueError, SpinLock, TensorQueue};
use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;

use crate::board;
use crate::signal::{self, BLOCKS, Block};

const TICK_CYCLES: u32 = 25_000;

struct Sampler {
    queue: TensorQueue<Block, [Block; 4]>,
    next_block: u32,
}

impl Sampler {
    const fn new() -> Self {
        Self { queue: TensorQueue::new([[0; _]; _]), next_block: 0 }
    }
}

static SAMPLER: SpinLock<Sampler> = SpinLock::new(Sampler::new());

/// Starts the signal from its beginning.
pub fn start(ticker: &mut SYST) {
    *SAMPLER.lock() = Sampler::new();
    ticker.set_clock_source(SystClkSource::Core);
    ticker.set_reload(TICK_CYCLES);
    ticker.clear_current();
    ticker.enable_interrupt();
    ticker.enable_counter();
}

pub fn next_block() -> Result<Block, QueueError> {
    SAMPLER.lock().queue.try_pop().copied()
}

/// If the queue is in use or full, the block waits for the next tick, as in a converter's own buffer.
#[cortex_m_rt::exception]
fn SysTick() {
    let Ok(mut sampler) = SAMPLER.try_lock() else { return };
    let Sampler { queue, next_block } = &mut *sampler;
    if *next_block == BLOCKS {
        queue.finish();
    } else if let Ok(slot) = queue.try_put() {
        *slot = signal::sample(*next_block);
        *next_block += 1;
    }
    board::wake();
}
