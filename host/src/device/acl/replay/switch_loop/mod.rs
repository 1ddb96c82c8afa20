//! A loop of stream switch and activate, which runs the steps of a range of slots with no call from the host.
//!
//! ```text
//! head     if slot < end, switch to stream 0; the end of the model
//! stream 0 fixed batch = batches[slot]; activate the others; its part of the step; wait for the others;
//!          results[slot] = fixed results; slot += 1; activate the head
//! others   their part of the step; record
//! ```

mod counter;
mod stream_chain;

use std::sync::Arc;

use anabranch_core::Action;
pub(super) use counter::SlotCounter;
use stream_chain::StreamChain;

use super::slots::FixedSlots;
use crate::device::accelerator::Feed;
use crate::device::acl::driver::{Card, InstanceBuilder, ModelInstance};
use crate::error::Result;

pub(super) fn build(
    card: &Arc<Card>,
    feed: &Feed,
    slots: &FixedSlots,
    counter: &SlotCounter,
) -> Result<ModelInstance> {
    ModelInstance::build(card, |builder| {
        let head = builder.stream(true)?;
        let mut first = StreamChain::new(builder)?;
        builder.switch_if_less(&head, counter.addresses(), &first.start)?;
        // SAFETY: a stream that is bound to a model only stores its work.
        unsafe { counter.queue(card, &*first.stream_for(builder, 1)?, &counter.before) }?;
        let last = queue_step(builder, feed, slots, first)?.stream_for(builder, 4)?;
        // SAFETY: likewise.
        unsafe { counter.queue(card, &last, &counter.after) }?;
        builder.activate(&last, &head).map(|()| head)
    })
}

/// Forks the plan's other streams from `first`, and joins them there again.
fn queue_step(
    builder: &mut InstanceBuilder<'_>,
    feed: &Feed,
    slots: &FixedSlots,
    first: StreamChain,
) -> Result<StreamChain> {
    let (plan, mut chains) = (&feed.dispatcher.plan, vec![first]);
    for _ in 1..plan.streams() {
        let (other, origin) = (StreamChain::new(builder)?, chains[0].stream_for(builder, 1)?);
        builder.activate(&origin, &other.start)?;
        chains.push(other);
    }
    let events = (0..plan.events()).map(|_| builder.event()).collect::<Result<Vec<_>>>()?;
    for (stream, action) in plan.step_commands() {
        // A kernel of the feed's is a copy for each of its accesses.
        let operations = match action {
            Action::Launch(kernel) if feed.dispatcher.linked.is_blocking(kernel) => {
                feed.dispatcher.accesses(kernel).len()
            }
            _ => 1,
        };
        let target = chains[stream.index()].stream_for(builder, operations)?;
        match action {
            // SAFETY: a stream that is bound to a model only stores its work.
            Action::Launch(kernel) => unsafe { slots.issue(feed, &target, stream, kernel) }?,
            Action::Record(event) => target.record(&events[event.index()])?,
            Action::Wait(event) => builder.wait_and_reset(&target, &events[event.index()])?,
            _ => (),
        }
    }
    let mut first = chains.remove(0);
    for mut other in chains {
        let (end, joining) = (builder.event()?, first.stream_for(builder, 1)?);
        other.stream_for(builder, 1)?.record(&end)?;
        builder.wait_and_reset(&joining, &end)?;
    }
    Ok(first)
}
