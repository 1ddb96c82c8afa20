//! A run as a future, with its leases in other tasks, threads and DMA engines.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::thread;

use anabranch_micro::lease::{Lease, LeaseError, Mailbox, Mut, Ref};
use embedded_dma::{ReadBuffer, WriteBuffer};

use crate::support::*;

#[test]
fn engines_on_other_threads_lose_no_wake_up() {
    const STEPS: u32 = 2000;
    static ENGINES: [Mailbox<Lease<'static>>; 2] = [const { Mailbox::new() }; 2];
    let engine = async |stream: usize| {
        for step in 0..STEPS {
            let mut lease = ENGINES[stream].receive().await;
            if lease.kernel() == PRODUCE {
                *lease.write(0)?.cast()? = u64::from(step);
            } else {
                assert_eq!((lease.step(), *lease.read(0)?.cast::<u64>()?), (step, u64::from(step)));
            }
        }
        Ok::<_, LeaseError>(())
    };
    let mut run = run_of(hand_over());
    let launch = run.launch(STEPS, |lease| {
        assert!(ENGINES[lease.stream().index()].put(lease).is_none());
        Ok::<_, LeaseError>(())
    });
    thread::scope(|scope| {
        for stream in 0..2 {
            scope.spawn(move || block_on(engine(stream)).unwrap());
        }
        assert_eq!(scope.spawn(|| block_on(launch)).join().unwrap(), Ok(STEPS));
    });
}

#[test]
fn a_returned_lease_wakes_the_task_that_polled_last() {
    let (mut run, mailbox, alarms) = (run_of(hand_over()), Mailbox::new(), [Alarm::new(), Alarm::new()]);
    let mut launch = run.launch(1, |lease| {
        mailbox.put(lease);
        Ok::<_, LeaseError>(())
    });
    for alarm in &alarms {
        assert!(Pin::new(&mut launch).poll(&mut Context::from_waker(&alarm.clone().into())).is_pending());
    }
    assert_eq!(alarms.each_ref().map(|alarm| alarm.has_rung()), [false, false]);
    drop(mailbox.take());
    assert_eq!(alarms.each_ref().map(|alarm| alarm.has_rung()), [false, true]);
}

#[test]
fn a_launch_that_waits_for_an_earlier_one_is_woken() {
    let (mut run, alarm) = (run_of(hand_over()), Alarm::new());
    let earlier = next_lease(&mut run, PRODUCE);
    let mut launch = run.launch(1, |_| Ok::<_, LeaseError>(()));
    assert!(Pin::new(&mut launch).poll(&mut Context::from_waker(&alarm.clone().into())).is_pending());
    assert!(!alarm.has_rung());
    drop(earlier);
    assert!(alarm.has_rung());
}

#[test]
fn an_endless_loop_of_kernels_that_end_at_once_leaves_other_tasks_their_turns() {
    let (mut run, alarm) = (run_of(hand_over()), Alarm::new());
    let mut launch = run.launch(u32::MAX, |_| Ok::<_, LeaseError>(()));
    let waker = Waker::from(alarm.clone());
    for _ in 0..10 {
        assert_eq!(Pin::new(&mut launch).poll(&mut Context::from_waker(&waker)), Poll::Pending);
        assert!(alarm.has_rung());
    }
}

#[test]
fn views_are_buffers_for_a_dma_engine() {
    /// As a HAL takes them, to give them back when the transfer is over.
    fn transfer<W, R: ReadBuffer<Word = W> + Send, T: WriteBuffer<Word = W> + Send>(
        from: R,
        to: T,
    ) -> (R, T) {
        (from, to)
    }
    let mut run = run_of(hand_over());
    drop(next_lease(&mut run, PRODUCE));
    let mut lease = next_lease(&mut run, CONSUME);
    let (from, to): (Ref<'_>, Mut<'_>) =
        transfer::<u8, _, _>(lease.read(0).unwrap(), lease.write(1).unwrap());
    let words =
        transfer::<i16, Ref<'_, [i16; 4]>, Mut<'_, [i16; 4]>>(from.cast().unwrap(), to.cast().unwrap());
    drop(lease);
    assert_waits(&mut run);
    drop(words);
    assert_eq!(poll(&mut run).0, Poll::Ready(Ok(1)));
}
