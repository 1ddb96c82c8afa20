//! A plan's commands in one order that they can run in.

use std::task::Poll;

use anabranch_core::{Action, Driver, EventId, Executor, Flag, KernelId, StreamId};

use super::Plan;

impl Plan {
    /// One step's launches, records and waits, with each record before its wait. No record is left without one.
    pub(crate) fn step_commands(&self) -> Vec<(StreamId, Action)> {
        struct Lister(Vec<(StreamId, Action)>);
        impl Driver for Lister {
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
        let (mut flags, mut lister): (Vec<_>, _) =
            ((0..self.events()).map(|_| Flag::new()).collect(), Lister(Vec::new()));
        let mut executor =
            Executor::new(self.verified(), &mut flags).expect("there is a flag for each event");
        assert_eq!(executor.poll(&mut lister), Poll::Ready(Ok(())), "a proved plan cannot block");

        // A loop's last records are for the next step, which follows this one whole.
        let mut is_awaited = vec![false; self.events()];
        lister.0.reverse();
        lister.0.retain(|(_, action)| match action {
            Action::Wait(event) => !std::mem::replace(&mut is_awaited[event.index()], true),
            Action::Record(event) => std::mem::take(&mut is_awaited[event.index()]),
            _ => true,
        });
        lister.0.reverse();
        lister.0
    }
}
