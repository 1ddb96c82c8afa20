//! The simulated driver's calls.

use core::fmt;

use super::choices::{Chooser, Interleaving, TooManyPaths};
use super::clock::Clock;
use super::queues::{Queues, Ran};
use super::races::Races;
use super::terms::{Buffer, Census, Event, Goal, SimError, Stream, Turn, Use};
use crate::list::Storage;
use crate::resources::Handle;

/// A host that asks this many times in a row, while nothing can run, is taken to be polling for ever.
pub(super) const FRUITLESS_QUERY_LIMIT: u32 = 100_000;

/// A device with up to 64 streams, whose operations are labelled with an `L`. `S` is the room for each of its
/// tables: streams, events, buffers, queued operations and uses of buffers. An entry of each comes to about
/// 2 KiB in all, so a large [`Fixed`](crate::Fixed) one does not belong on the stack.
///
/// - A wait binds to its event's latest record at the time of the call, or else to the first that follows.
/// - An operation starts once its stream, its wait and the host's call allow, and takes its cost. Times are
///   therefore the same in every interleaving, unless a query steers the host.
/// - A race is found by happens-before, so in every interleaving, not only in one that goes wrong.
/// - A call that destroys or frees does so even when it fails, as `close` does with a file.
pub struct Simulator<L, S: Storage> {
    queues: Queues<L, S>,
    races: Races<L, S>,
    pub(super) chooser: Chooser,
    host: Clock,
    last_stream: Option<Handle<Stream>>,
    calls: u64,
    failing_call: Option<u64>,
    losing_call: Option<u64>,
    fruitless_queries: u32,
    halt: Option<SimError<L>>,
}

/// Setting it up, and looking at it.
impl<L: Clone, S: Storage> Simulator<L, S> {
    /// An idle device at time 0.
    pub fn new(interleaving: Interleaving) -> Self {
        Self {
            queues: Queues::new(),
            races: Races::new(),
            chooser: Chooser::new(interleaving),
            host: Clock::START,
            last_stream: None,
            calls: 0,
            failing_call: None,
            losing_call: None,
            fruitless_queries: 0,
            halt: None,
        }
    }

    /// Makes the driver call with this number fail, counting from 0.
    pub fn fail_call(&mut self, call: u64) {
        self.failing_call = Some(call);
    }

    /// Loses the device at the driver call with this number. Queued work never runs.
    pub fn lose_device_at(&mut self, call: u64) {
        self.losing_call = Some(call);
    }

    /// How many driver calls have been made.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The host's time, which passes only while it waits.
    pub fn now(&self) -> u64 {
        self.host.time
    }

    /// What has been created and not destroyed.
    pub fn census(&self) -> Census {
        Census { streams: self.queues.streams(), events: self.queues.events(), buffers: self.races.buffers() }
    }

    /// The race, deadlock or loss that halted the device.
    pub fn halt(&self) -> Option<&SimError<L>> {
        self.halt.as_ref()
    }

    /// After a program has run along an [`Interleaving::Path`], the next path; `None` after the last.
    pub fn next_path(&self) -> Result<Option<u128>, TooManyPaths> {
        self.chooser.next_path()
    }
}

/// The driver calls.
impl<L: Clone, S: Storage> Simulator<L, S> {
    /// A call with no effect, such as asking for a property. Like all others, it is counted and can fail.
    pub fn call(&mut self) -> Result<(), SimError<L>> {
        let call = self.calls;
        self.calls += 1;
        if self.losing_call.is_some_and(|losing| losing <= call) {
            self.halt.get_or_insert(SimError::Lost);
        }
        let injected = (self.failing_call == Some(call)).then_some(SimError::Injected { call });
        self.halt.clone().or(injected).map_or(Ok(()), Err)
    }

    /// Makes a stream.
    pub fn create_stream(&mut self) -> Result<Handle<Stream>, SimError<L>> {
        self.call()?;
        Ok(self.queues.add_stream()?)
    }

    /// Waits for a stream as [`sync`](Self::sync) does, and destroys it.
    pub fn destroy_stream(
        &mut self,
        stream: Handle<Stream>,
        mut run: impl FnMut(Turn<L>),
    ) -> Result<(), SimError<L>> {
        let called = self.call();
        let drained = if self.halt.is_none() { self.wait_for(stream.into(), None, &mut run) } else { Ok(()) };
        self.queues.remove_stream(stream)?;
        drained.and(called)
    }

    /// Makes an event.
    pub fn create_event(&mut self) -> Result<Handle<Event>, SimError<L>> {
        self.call()?;
        Ok(self.queues.add_event()?)
    }

    /// Destroys an event. Its records and waits that are queued stay so.
    pub fn destroy_event(&mut self, event: Handle<Event>) -> Result<(), SimError<L>> {
        let called = self.call();
        self.queues.remove_event(event)?;
        called
    }

    /// Makes a buffer, which has a size but no contents.
    pub fn allocate(&mut self, bytes: u64) -> Result<Handle<Buffer>, SimError<L>> {
        self.call()?;
        Ok(self.races.allocate(bytes)?)
    }

    /// Frees a buffer, unless queued work uses it.
    pub fn free(&mut self, buffer: Handle<Buffer>) -> Result<(), SimError<L>> {
        let called = self.call();
        if self.halt.is_none() {
            self.races.check_idle(buffer)?;
        }
        self.races.free(buffer).and(called)
    }

    /// Declares that the host itself uses a buffer now. It must know every use that conflicts to be over.
    pub fn touch(&mut self, label: L, declared: Use) -> Result<(), SimError<L>> {
        self.call()?;
        self.races.check_idle(declared.buffer)?;
        self.races.check(declared, &label, &self.host).map_err(|error| self.halt_on_hazard(error))
    }

    /// Queues a kernel or a copy that takes `cost` on the virtual clock.
    pub fn launch(
        &mut self,
        stream: Handle<Stream>,
        label: L,
        cost: u64,
        uses: impl IntoIterator<Item = Use, IntoIter: Clone>,
    ) -> Result<(), SimError<L>> {
        self.call()?;
        let uses = self.races.declare(uses.into_iter(), &label, self.queues.next_stamp(stream)?)?;
        self.queues.launch(stream, label, &self.host, cost, uses)
    }

    /// Queues a record of `event`.
    pub fn record(
        &mut self,
        stream: Handle<Stream>,
        label: L,
        event: Handle<Event>,
    ) -> Result<(), SimError<L>> {
        self.call()?;
        self.queues.record(stream, label, &self.host, event)
    }

    /// Queues a wait for `event`.
    pub fn wait(
        &mut self,
        stream: Handle<Stream>,
        label: L,
        event: Handle<Event>,
    ) -> Result<(), SimError<L>> {
        self.call()?;
        self.queues.wait(stream, label, &self.host, event)
    }

    /// Gives operations their turns until `goal` is reached, or `timeout` has passed on the virtual clock.
    pub fn sync(
        &mut self,
        goal: impl Into<Goal>,
        timeout: Option<u64>,
        mut run: impl FnMut(Turn<L>),
    ) -> Result<(), SimError<L>> {
        self.call()?;
        self.wait_for(goal.into(), timeout.map(|timeout| self.host.time.saturating_add(timeout)), &mut run)
    }

    /// When `goal` was reached, if it has been. Some operations may get their turns first, and one does after
    /// each "not yet", so a loop that polls comes to an end.
    pub fn query(
        &mut self,
        goal: impl Into<Goal>,
        mut run: impl FnMut(Turn<L>),
    ) -> Result<Option<u64>, SimError<L>> {
        let goal = goal.into();
        self.call()?;
        self.pass_signals(&mut run)?;
        loop {
            if let Some(reached) = self.queues.reached(goal)? {
                self.host.catch_up(reached);
                return Ok(Some(reached.time));
            }
            if self.queues.at_launch(u64::MAX).next().is_none() {
                self.fruitless_queries += 1;
                let obstacle =
                    self.queues.obstacle(goal).filter(|_| self.fruitless_queries >= FRUITLESS_QUERY_LIMIT);
                return obstacle.map_or(Ok(None), |obstacle| Err(self.halt_on_hazard(obstacle)));
            }
            let looks_again = self.chooser.advances_before_query();
            self.advance(u64::MAX, &mut run)?;
            if !looks_again {
                return Ok(None);
            }
        }
    }

    /// Lets the streams get on by as much as the seed likes, as a real device's do between the host's calls.
    /// This is no driver call; a race that it meets fails the next one.
    pub fn drift(&mut self, mut run: impl FnMut(Turn<L>)) {
        while self.halt.is_none()
            && self.chooser.drifts()
            && self.pass_signals(&mut run).and_then(|()| self.advance(u64::MAX, &mut run)).unwrap_or(false)
        {
        }
    }
}

/// Running.
impl<L: Clone, S: Storage> Simulator<L, S> {
    fn wait_for(
        &mut self,
        goal: Goal,
        deadline: Option<u64>,
        run: &mut impl FnMut(Turn<L>),
    ) -> Result<(), SimError<L>> {
        let limit = deadline.unwrap_or(u64::MAX);
        self.pass_signals(run)?;
        while self.queues.reached(goal)?.is_none() && self.advance(limit, run)? {}
        let obstacle = match self.queues.reached(goal)? {
            Some(reached) if reached.time <= limit => {
                self.host.catch_up(reached);
                return Ok(());
            }
            Some(_) => None,
            None => self.queues.obstacle(goal),
        };
        // A host that has set a timeout may yet record what is missing.
        match obstacle
            .filter(|obstacle| deadline.is_none() || !matches!(obstacle, SimError::NeverRecorded { .. }))
        {
            Some(obstacle) => Err(self.halt_on_hazard(obstacle)),
            None => {
                self.host.time = limit;
                Err(SimError::Timeout)
            }
        }
    }

    /// Gives one launch its turn, if any can end by `deadline`.
    fn advance(&mut self, deadline: u64, run: &mut impl FnMut(Turn<L>)) -> Result<bool, SimError<L>> {
        let ready = || self.queues.at_launch(deadline);
        let (options, last) = (ready().count(), ready().position(|stream| Some(stream) == self.last_stream));
        let chosen = (options > 0).then(|| ready().nth(self.chooser.pick(options, last))).flatten();
        let Some(stream) = chosen else { return Ok(false) };
        self.last_stream = chosen;
        self.give_turn(stream, run)?;
        self.pass_signals(run).map(|()| true)
    }

    fn pass_signals(&mut self, run: &mut impl FnMut(Turn<L>)) -> Result<(), SimError<L>> {
        while let Some(stream) = self.queues.at_signal() {
            self.give_turn(stream, run)?;
        }
        Ok(())
    }

    pub(super) fn give_turn(
        &mut self,
        stream: Handle<Stream>,
        run: &mut impl FnMut(Turn<L>),
    ) -> Result<(), SimError<L>> {
        let Ran { turn, clock, uses } = self.queues.run_head(stream)?;
        self.races.perform(uses, &clock).map_err(|error| self.halt_on_hazard(error))?;
        self.fruitless_queries = 0;
        run(turn);
        Ok(())
    }

    fn halt_on_hazard(&mut self, error: SimError<L>) -> SimError<L> {
        if let SimError::Race { .. } | SimError::Deadlock { .. } | SimError::NeverRecorded { .. } = error {
            self.halt = Some(error.clone());
        }
        error
    }
}

impl<L: Clone, S: Storage> fmt::Debug for Simulator<L, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut summary = f.debug_struct("Simulator");
        summary.field("now", &self.now()).field("calls", &self.calls).field("census", &self.census());
        summary.finish_non_exhaustive()
    }
}
