//! A device to test on. It has a virtual clock, runs its streams in an order that a seed picks, reports races
//! and deadlocks, and fails on request.
//!
//! The simulator holds no data and no code. Each operation is queued under a label, and when its turn comes,
//! the call that is waiting hands that label back. To test a [`Driver`](crate::Driver) on a plan, see
//! [`Simulator::drive`].
//!
//! ```
//! use anabranch_core::sim::{Interleaving, SimError, Simulator, Use};
//! use anabranch_core::{Fixed, Region};
//!
//! let mut sim = Simulator::<&str, Fixed<8>>::new(Interleaving::Seed(1));
//! let (dma, dsp) = (sim.create_stream()?, sim.create_stream()?);
//! let (samples, all) = (sim.allocate(64)?, Region::new(0, 64));
//! sim.launch(dma, "sample", 10, [Use::write(samples, all)])?;
//! sim.launch(dsp, "filter", 30, [Use::read(samples, all)])?; // with no wait before it
//!
//! let outcome = sim.sync(dma, None, |_| ()).and(sim.sync(dsp, None, |_| ()));
//! assert!(matches!(outcome, Err(SimError::Race { .. })));
//! # Ok::<(), SimError<&str>>(())
//! ```

mod choices;
mod clock;
mod drive;
mod loaded;
mod queues;
mod races;
mod simulator;
mod terms;

pub use choices::{Interleaving, TooManyPaths};
pub use drive::{DriveError, KernelRun};
pub use simulator::Simulator;
pub use terms::{Buffer, Census, Event, Goal, SimError, Stream, Turn, Use};
