//! Starts simulators, and runs a test on many of them.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::StreamSet;
use anabranch_core::sim::{Census, Interleaving};

use super::backend::Sim;
use super::state::describe;
use crate::device::Device;
use crate::device::backend::Streams;
use crate::error::{Context, Result, ensure, invalid};

/// The most interleavings that [`Simulation::explore`] tries.
const PATH_LIMIT: u64 = 100_000;

/// The settings of a simulated device.
///
/// It has no threads: queued work runs inside the host's calls, one piece at a time, in an order that the seed
/// picks. With one thread calling it, the same seed gives the same run. Timeouts on streams and events are on
/// a virtual clock. A race or a deadlock fails the call that meets it and every later one.
///
/// ```
/// use anabranch::{ErrorKind, Simulation, Tensor};
///
/// let outcome = Simulation::new().sweep(0..100, |device| {
///     let (x, first, second) = (device.upload(&Tensor::scalar(1))?, device.create_stream()?, device.create_stream()?);
///     first.upload(&Tensor::scalar(2), &x)?;
///     second.read(&x)?; // with no wait before it
///     Ok(())
/// });
/// assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Race);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Simulation {
    interleaving: Interleaving,
    stream_limit: usize,
    failing_call: Option<u64>,
    losing_call: Option<u64>,
}

impl Default for Simulation {
    fn default() -> Self {
        Self::new()
    }
}

impl Simulation {
    /// Seed 0, 64 streams, and no faults.
    pub fn new() -> Self {
        let interleaving = Interleaving::Seed(0);
        Self { interleaving, stream_limit: StreamSet::LIMIT, failing_call: None, losing_call: None }
    }

    /// Follows the interleaving that this seed picks.
    pub fn seed(self, seed: u64) -> Self {
        Self { interleaving: Interleaving::Seed(seed), ..self }
    }

    /// Follows the path that [`explore`](Self::explore) has named.
    pub fn path(self, path: u128) -> Self {
        Self { interleaving: Interleaving::Path(path), ..self }
    }

    /// Gives the device at most this many streams, and never over 64.
    pub fn stream_limit(self, streams: usize) -> Self {
        Self { stream_limit: streams.min(StreamSet::LIMIT), ..self }
    }

    /// Makes the driver call with this number fail, counting from 0. One that destroys or frees still does so.
    pub fn fail_call(self, call: u64) -> Self {
        Self { failing_call: Some(call), ..self }
    }

    /// Loses the device at the driver call with this number. Queued work never runs.
    pub fn lose_device_at(self, call: u64) -> Self {
        Self { losing_call: Some(call), ..self }
    }

    /// A new simulator with these settings.
    pub fn start(&self) -> Simulator {
        let backend = Arc::new(Sim::new(self.interleaving, self.stream_limit));
        backend.with_core(|core| {
            self.failing_call.inspect(|&call| core.fail_call(call));
            self.losing_call.inspect(|&call| core.lose_device_at(call));
        });
        Simulator { device: Device::new(Arc::clone(&backend) as _), backend }
    }

    /// Runs `test` on a new device for each seed, and waits for what it leaves queued. It stops at the first
    /// that returns an error, panics, races or deadlocks, or in which work fails and no wait has returned that, and
    /// prints the seed on standard error.
    pub fn sweep(
        &self,
        seeds: impl IntoIterator<Item = u64>,
        mut test: impl FnMut(&Device) -> Result<()>,
    ) -> Result<()> {
        seeds.into_iter().try_for_each(|seed| self.seed(seed).attempt(&mut test).map(drop))
    }

    /// As [`sweep`](Self::sweep), for every order of the streams' kernels and copies, of which there may be
    /// 100,000. Returns how many there were.
    pub fn explore(&self, mut test: impl FnMut(&Device) -> Result<()>) -> Result<u64> {
        let (mut next, mut paths) = (Some(0), 0);
        while let Some(path) = next {
            ensure!(
                paths < PATH_LIMIT,
                "the program has over {PATH_LIMIT} interleavings; sweep seeds instead"
            );
            let simulator = self.path(path).attempt(&mut test)?;
            next = simulator.backend.with_core(|core| core.next_path()).map_err(|long| invalid!("{long}"))?;
            paths += 1;
        }
        Ok(paths)
    }

    fn as_code(&self) -> String {
        let settings = [
            match self.interleaving {
                Interleaving::Seed(seed) => Some(format!(".seed({seed})")),
                Interleaving::Path(path) => Some(format!(".path({path})")),
                _ => None,
            },
            (self.stream_limit < StreamSet::LIMIT).then(|| format!(".stream_limit({})", self.stream_limit)),
            self.failing_call.map(|call| format!(".fail_call({call})")),
            self.losing_call.map(|call| format!(".lose_device_at({call})")),
        ];
        format!("Simulation::new(){}.start()", settings.into_iter().flatten().collect::<String>())
    }

    fn attempt(&self, test: &mut impl FnMut(&Device) -> Result<()>) -> Result<Simulator> {
        let simulator = self.start();
        let mut hint = ReplayHint(Some(*self));
        let outcome = test(&simulator.device).and_then(|()| simulator.device.sync_all(None));
        // A stream that is dropped cannot return the race or the failure that it ran into.
        let outcome = outcome.and_then(|()| simulator.check().and(simulator.backend.check_all_reported()));
        hint.0.take_if(|_| outcome.is_ok());
        outcome.context(|| self.interleaving).map(|()| simulator)
    }
}

/// Prints the settings unless they are cleared, and so also when a test panics.
struct ReplayHint(Option<Simulation>);

impl Drop for ReplayHint {
    fn drop(&mut self) {
        if let Some(settings) = self.0 {
            eprintln!("the simulation failed; replay it with {}", settings.as_code());
        }
    }
}

/// A running simulation.
pub struct Simulator {
    device: Device,
    backend: Arc<Sim>,
}

impl Simulator {
    /// The device, which may outlive this.
    pub fn device(&self) -> Device {
        self.device.clone()
    }

    /// The host's time on the virtual clock, which passes only while it waits.
    pub fn now(&self) -> Duration {
        self.backend.now()
    }

    /// How many driver calls have been made.
    pub fn calls(&self) -> u64 {
        self.backend.with_core(|core| core.calls())
    }

    /// The driver's streams, events and buffers.
    pub fn census(&self) -> Census {
        self.backend.with_core(|core| core.census())
    }

    /// Makes the driver call after the next `calls` fail.
    pub fn fail_after(&self, calls: u64) {
        self.backend.with_core(|core| core.fail_call(core.calls().saturating_add(calls)));
    }

    /// Loses the device at the next driver call.
    pub fn lose_device(&self) {
        self.backend.with_core(|core| core.lose_device_at(0));
    }

    /// The race, deadlock or loss that has halted the device, if any has.
    pub fn check(&self) -> Result<()> {
        self.backend.with_core(|core| core.halt().cloned()).map_or(Ok(()), |halt| Err(describe(halt)))
    }
}

impl std::fmt::Debug for Simulator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Simulator").field(&self.device.description()).finish()
    }
}

#[test]
fn the_line_to_replay_has_every_setting() {
    let settings = Simulation::new().lose_device_at(9).fail_call(1).stream_limit(2).seed(7);
    assert_eq!(
        settings.as_code(),
        "Simulation::new().seed(7).stream_limit(2).fail_call(1).lose_device_at(9).start()"
    );
}
