//! How a plan is verified and run. The call that makes a plan chooses, so that firmware links only the forms that it uses.

use core::task::Poll;

use anabranch_core::{BufferId, Executor, Flag, StreamSet, Verified, Verifier, VerifyError};

use crate::boundary::Lender;
use crate::driver::Callbacks;
use crate::plan::{Flaw, Proof, anb_plan};
use crate::status::*;

/// An executor passes through the stack, of which firmware has little.
const STREAMS: usize = if cfg!(target_os = "none") { 16 } else { StreamSet::LIMIT };

pub(crate) struct Form {
    /// Takes its scratch from the lender.
    pub verify: fn(&mut anb_plan, &mut Lender) -> Outcome,
    /// Puts an executor in the lender's memory.
    pub start: fn(&Verified<'static>, &mut Lender) -> Outcome<&'static mut dyn Run>,
    /// How far the copy of a buffer that a step uses lies from its first.
    pub distance_to_copy: fn(&Verified<'_>, BufferId, u32) -> usize,
}

/// Steps that follow each other whole, in one arena.
pub(crate) static PLAIN: Form =
    Form { verify: verify_plain, start: start::<false>, distance_to_copy: |_, _, _| 0 };

/// Any plan.
pub(crate) static EXTENDED: Form = Form { verify: verify_extended, start: start::<true>, distance_to_copy };

fn verify_plain(plan: &mut anb_plan, scratch: &mut Lender) -> Outcome {
    let verifier = Verifier::new(plan.graph(), plan.plan());
    let room = scratch.bytes(verifier.scratch_bytes());
    scratch.check()?;
    plan.proof = Proof::Found(verifier.verify(room).map_err(|error| refuse(plan, error))?);
    Ok(())
}

fn verify_extended(plan: &mut anb_plan, scratch: &mut Lender) -> Outcome {
    let verifier = Verifier::new(plan.graph(), plan.plan());
    let room = scratch.bytes(verifier.pipelined_scratch_bytes());
    scratch.check()?;
    let verified = verifier.verify_pipelined(room).map_err(|error| refuse(plan, error))?;
    if let Some((map, partition)) = plan.regions
        && let Err(fault) = verified.mapped(map, *partition)
    {
        plan.flaw = Some(Flaw::Placement(fault));
        return Err(ANB_UNSAFE_PLAN);
    }
    plan.proof = Proof::Found(verified);
    Ok(())
}

fn refuse(plan: &mut anb_plan, error: VerifyError) -> anb_status {
    let VerifyError::Unsafe(fault) = error else { return ANB_INTERNAL };
    plan.flaw = Some(Flaw::Unsafe(fault));
    ANB_UNSAFE_PLAN
}

fn distance_to_copy(verified: &Verified<'_>, buffer: BufferId, step: u32) -> usize {
    verified
        .offset(buffer, step)
        .zip(verified.offset(buffer, 0))
        .map_or(0, |(copy, first)| (copy - first) as usize)
}

fn start<const PIPELINED: bool>(
    verified: &Verified<'static>,
    lender: &mut Lender,
) -> Outcome<&'static mut dyn Run> {
    let room = lender.room::<Executor<'static, STREAMS, PIPELINED>>(1);
    let flags = lender.table(verified.plan().events(), Flag::new);
    lender.check()?;
    let executor = Executor::sized(*verified, flags).map_err(|_| ANB_UNSUPPORTED)?;
    Ok(room.first_mut().ok_or(ANB_INTERNAL)?.write(executor))
}

/// The core's executor, of either form.
pub(crate) trait Run {
    fn poll(&mut self, driver: &mut Callbacks<'_>) -> Poll<Outcome>;
    fn set_steps(&mut self, steps: u32);
    fn steps_run(&self) -> u32;
    fn restart(&mut self);
}

impl<const PIPELINED: bool> Run for Executor<'static, STREAMS, PIPELINED> {
    fn poll(&mut self, driver: &mut Callbacks<'_>) -> Poll<Outcome> {
        self.poll(driver)
    }

    fn set_steps(&mut self, steps: u32) {
        self.set_steps(steps);
    }

    fn steps_run(&self) -> u32 {
        self.controls().limit()
    }

    fn restart(&mut self) {
        self.restart();
    }
}
