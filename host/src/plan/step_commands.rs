//! A plan's commands in one order that they can run in.

use std::task::Poll;

use anabranch_core::{Action, Command, Driver, EventId, Executor, Flag, KernelId, StreamId};
use indexmap::IndexSet;

use super::{Plan, Tables};

fn renumbered(action: Action, number: impl FnOnce(EventId) -> EventId) -> Action {
    match action {
        Action::Record(event) => Action::Record(number(event)),
        Action::Wait(event) => Action::Wait(number(event)),
        Action::WaitCarried(event) => Action::WaitCarried(number(event)),
        other => other,
    }
}

impl Plan {
    /// One step's launches, records and waits, with each record before its wait. No record is left without one.
    pub(crate) fn step_commands(&self) -> Vec<(StreamId, Action)> {
        if self.events() <= self.waits() {
            return self.replayed();
        }
        // A file may number its events sparsely, and replaying takes a flag for each number.
        let plan = self.verified().plan();
        let actions = (0..plan.streams() as u32).flat_map(|stream| plan.actions(StreamId::new(stream)));
        let mut events = IndexSet::new();
        let mut dense = |event| EventId::new(events.insert_full(event).0 as u32);
        let commands = actions.map(|action| Command::new(renumbered(action, &mut dense))).collect();
        let tables = Tables { commands, ..Tables::copy_of(plan) }.with_partition(self.partition().copied());
        let dense_plan = Self::from_tables(self.graph().clone(), tables);
        let commands = dense_plan.expect("only the events' numbers differ").replayed().into_iter();
        commands.map(|(stream, action)| (stream, renumbered(action, |event| events[event.index()]))).collect()
    }

    /// Runs one step on the core's executor, and lists what that asks of its driver.
    fn replayed(&self) -> Vec<(StreamId, Action)> {
        struct CommandLog(Vec<(StreamId, Action)>);
        impl Driver for CommandLog {
            type Error = std::convert::Infallible;

            fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Result<(), Self::Error> {
                self.0.push((stream, Action::Launch(kernel)));
                Ok(())
            }

            fn record(&mut self, stream: StreamId, event: EventId) -> Result<(), Self::Error> {
                self.0.push((stream, Action::Record(event)));
                Ok(())
            }

            fn wait(&mut self, stream: StreamId, event: EventId) -> Result<(), Self::Error> {
                self.0.push((stream, Action::Wait(event)));
                Ok(())
            }
        }
        let (mut flags, mut log): (Vec<_>, _) =
            ((0..self.events()).map(|_| Flag::new()).collect(), CommandLog(Vec::new()));
        let mut executor =
            Executor::new(self.verified(), &mut flags).expect("there is a flag for each event");
        assert_eq!(executor.poll(&mut log), Poll::Ready(Ok(())), "a proved plan cannot block");

        // A loop's last records are for the next step, which follows this one whole.
        let mut is_awaited = vec![false; self.events()];
        log.0.reverse();
        log.0.retain(|(_, action)| match action {
            Action::Wait(event) => !std::mem::replace(&mut is_awaited[event.index()], true),
            Action::Record(event) => std::mem::take(&mut is_awaited[event.index()]),
            _ => true,
        });
        log.0.reverse();
        log.0
    }
}
