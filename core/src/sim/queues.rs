//! The work that is queued on each stream, and the waits that hold it.

use super::clock::{Clock, Stamp};
use super::races::Uses;
use super::terms::{Event, Goal, SimError, Stream, Turn};
use crate::ids::StreamSet;
use crate::list::Storage;
use crate::resources::{Handle, HandleTable, StaleHandle};
use crate::storage::CapacityError;

type Link<L> = Option<Handle<Operation<L>>>;

enum Kind<L> {
    Launch {
        cost: u64,
        uses: Uses<L>,
    },
    Record {
        event: Handle<EventState<L>>,
        waiters: Link<L>,
    },
    /// A wait that is still held, by `record` or for want of one.
    Blocked {
        record: Link<L>,
        next_waiter: Link<L>,
    },
    /// A wait whose record has run.
    Released,
}

struct Operation<L> {
    label: L,
    stream: Handle<Lane<L>>,
    stamp: Stamp,
    /// What it follows besides its stream: the host as it issued it, and a wait's record.
    after: Clock,
    kind: Kind<L>,
    next: Link<L>,
}

struct Lane<L> {
    clock: Clock,
    head: Link<L>,
    tail: Link<L>,
}

struct EventState<L> {
    /// The moment of the latest record, once that has run.
    reached: Option<Clock>,
    /// The latest record, until it runs.
    queued: Link<L>,
    /// The waits that came before any record.
    early_waiters: Link<L>,
}

pub(super) struct Queues<L, S: Storage> {
    lanes: HandleTable<Lane<L>, S>,
    events: HandleTable<EventState<L>, S>,
    operations: HandleTable<Operation<L>, S>,
}

/// An operation that has just run.
pub(super) struct Ran<L> {
    pub turn: Turn<L>,
    pub clock: Clock,
    pub uses: Uses<L>,
}

impl<L: Clone, S: Storage> Queues<L, S> {
    pub const fn new() -> Self {
        Self {
            lanes: HandleTable::with_limit("streams", StreamSet::LIMIT),
            events: HandleTable::new("events"),
            operations: HandleTable::new("queued operations"),
        }
    }

    pub fn streams(&self) -> usize {
        self.lanes.len()
    }

    pub fn events(&self) -> usize {
        self.events.len()
    }

    pub fn add_stream(&mut self) -> Result<Handle<Stream>, CapacityError> {
        Ok(self.lanes.insert(Lane { clock: Clock::START, head: None, tail: None })?.cast())
    }

    pub fn remove_stream(&mut self, stream: Handle<Stream>) -> Result<(), StaleHandle> {
        self.lanes.remove(stream.cast()).map(drop)
    }

    pub fn add_event(&mut self) -> Result<Handle<Event>, CapacityError> {
        Ok(self.events.insert(EventState { reached: None, queued: None, early_waiters: None })?.cast())
    }

    pub fn remove_event(&mut self, event: Handle<Event>) -> Result<(), StaleHandle> {
        self.events.remove(event.cast()).map(drop)
    }

    /// The stamp of the next operation on `stream`, for which there is room.
    pub fn next_stamp(&self, stream: Handle<Stream>) -> Result<Stamp, SimError<L>> {
        self.lanes.get(stream.cast())?;
        self.operations.check_room(1)?;
        Ok(Stamp { lane: stream.index(), number: self.operations.insertions() + 1 })
    }

    pub fn launch(
        &mut self,
        stream: Handle<Stream>,
        label: L,
        host: &Clock,
        cost: u64,
        uses: Uses<L>,
    ) -> Result<(), SimError<L>> {
        self.append(stream, label, *host, Kind::Launch { cost, uses }).map(drop)
    }

    pub fn record(
        &mut self,
        stream: Handle<Stream>,
        label: L,
        host: &Clock,
        event: Handle<Event>,
    ) -> Result<(), SimError<L>> {
        let event = event.cast();
        let mut waiters = self.events.get(event)?.early_waiters;
        let queued = Some(self.append(stream, label, *host, Kind::Record { event, waiters })?);
        *self.events.get_mut(event)? = EventState { reached: None, queued, early_waiters: None };
        while let Some(Kind::Blocked { record, next_waiter }) = self.kind_mut(waiters) {
            (*record, waiters) = (queued, *next_waiter);
        }
        Ok(())
    }

    pub fn wait(
        &mut self,
        stream: Handle<Stream>,
        label: L,
        host: &Clock,
        event: Handle<Event>,
    ) -> Result<(), SimError<L>> {
        let &EventState { reached, queued: record, .. } = self.events.get(event.cast())?;
        if let Some(mut after) = reached {
            after.catch_up(host);
            return self.append(stream, label, after, Kind::Released).map(drop);
        }
        let wait = self.append(stream, label, *host, Kind::Blocked { record, next_waiter: None })?;
        let next_waiter = match self.kind_mut(record) {
            Some(Kind::Record { waiters, .. }) => waiters.replace(wait),
            _ => self.events.get_mut(event.cast())?.early_waiters.replace(wait),
        };
        self.operations.get_mut(wait)?.kind = Kind::Blocked { record, next_waiter };
        Ok(())
    }

    fn append(
        &mut self,
        stream: Handle<Stream>,
        label: L,
        after: Clock,
        kind: Kind<L>,
    ) -> Result<Handle<Operation<L>>, SimError<L>> {
        let stamp = self.next_stamp(stream)?;
        let operation = Operation { label, stream: stream.cast(), stamp, after, kind, next: None };
        let added = self.operations.insert(operation).map_err(CapacityError::from)?;
        let lane = self.lanes.get_mut(stream.cast())?;
        match lane.tail.replace(added).filter(|_| lane.head.is_some()) {
            Some(last) => self.operations.get_mut(last)?.next = Some(added),
            None => lane.head = Some(added),
        }
        Ok(added)
    }

    fn operation(&self, link: Link<L>) -> Option<&Operation<L>> {
        self.operations.get(link?).ok()
    }

    fn kind_mut(&mut self, link: Link<L>) -> Option<&mut Kind<L>> {
        self.operations.get_mut(link?).ok().map(|operation| &mut operation.kind)
    }

    fn heads(&self) -> impl Iterator<Item = (&Lane<L>, &Operation<L>)> {
        self.lanes.iter().filter_map(|(_, lane)| Some((lane, self.operation(lane.head)?)))
    }

    /// A stream that is at a record, or at a wait that has been released. Their order makes no difference.
    pub fn at_signal(&self) -> Option<Handle<Stream>> {
        let mut heads = self.heads().map(|(_, head)| head);
        heads
            .find(|head| matches!(head.kind, Kind::Record { .. } | Kind::Released))
            .map(|head| head.stream.cast())
    }

    /// The streams that are at a launch which would end by `deadline`.
    pub fn at_launch(&self, deadline: u64) -> impl Iterator<Item = Handle<Stream>> {
        self.heads().filter_map(move |(lane, head)| {
            let Kind::Launch { cost, .. } = head.kind else { return None };
            let finish = lane.clock.time.max(head.after.time).saturating_add(cost);
            (finish <= deadline).then_some(head.stream.cast())
        })
    }

    /// Runs the first operation of `stream`, which nothing holds.
    pub fn run_head(&mut self, stream: Handle<Stream>) -> Result<Ran<L>, StaleHandle> {
        let lane = self.lanes.get_mut(stream.cast())?;
        let head = lane.head.ok_or(StaleHandle)?;
        let Operation { label, stamp, after, kind, next, .. } = self.operations.remove(head)?;
        let (cost, uses) = if let Kind::Launch { cost, uses } = kind { (cost, uses) } else { (0, None) };
        lane.head = next;
        lane.clock.catch_up(&after);
        lane.clock.note(stamp);
        let start = lane.clock.time;
        lane.clock.time = start.saturating_add(cost);
        let clock = lane.clock;
        if let Kind::Record { event, waiters } = kind {
            self.release(waiters, &clock)?;
            if let Some(event) = self.events.get_mut(event).ok().filter(|event| event.queued == Some(head)) {
                (event.reached, event.queued) = (Some(clock), None);
            }
        }
        Ok(Ran { turn: Turn { label, stream, start, finish: clock.time }, clock, uses })
    }

    fn release(&mut self, mut waiters: Link<L>, clock: &Clock) -> Result<(), StaleHandle> {
        while let Some(waiter) = waiters.take() {
            let waiter = self.operations.get_mut(waiter)?;
            waiter.after.catch_up(clock);
            if let Kind::Blocked { next_waiter, .. } = core::mem::replace(&mut waiter.kind, Kind::Released) {
                waiters = next_waiter;
            }
        }
        Ok(())
    }

    /// The moment at which `goal` was reached, if it has been.
    pub fn reached(&self, goal: Goal) -> Result<Option<&Clock>, StaleHandle> {
        match goal {
            Goal::Stream(stream) => {
                self.lanes.get(stream.cast()).map(|lane| lane.head.is_none().then_some(&lane.clock))
            }
            Goal::Event(event) => self.events.get(event.cast()).map(|event| event.reached.as_ref()),
        }
    }

    /// Why `goal` cannot be reached without more from the host, if that is so.
    pub fn obstacle(&self, goal: Goal) -> Option<SimError<L>> {
        let head = |stream| self.operation(self.lanes.get(stream).ok()?.head);
        let mut wait = match goal {
            Goal::Stream(stream) => head(stream.cast())?,
            Goal::Event(event) => match self.operation(self.events.get(event.cast()).ok()?.queued) {
                Some(record) => head(record.stream)?,
                None => return Some(SimError::Unrecorded),
            },
        };
        // After a hop for each stream, the chain of waits has ended or is going round.
        let mut cycle = None;
        for _ in 0..=self.lanes.len() {
            let Kind::Blocked { record, .. } = wait.kind else { return None };
            let Some(record) = self.operation(record) else {
                return Some(SimError::NeverRecorded { wait: wait.label.clone() });
            };
            let blocker = head(record.stream)?;
            cycle = Some([wait, record, blocker]);
            wait = blocker;
        }
        let [wait, record, blocker] = cycle?.map(|operation| operation.label.clone());
        Some(SimError::Deadlock { wait, record, blocker })
    }
}
