//! The core's driver, made of the caller's callbacks.

use core::ffi::c_void;
use core::task::Poll;

use anabranch_core::{Driver, EventId, KernelId, KernelRole, StreamId, Verified};

use crate::graph::{ANB_ROLE_FETCH, ANB_ROLE_STEP, ANB_ROLE_TAKE};
use crate::plan::anb_plan;
use crate::status::*;

/// The memory of one of a kernel's accesses. The proof covers these bytes and no others.
#[derive(Default)]
#[repr(C)]
pub struct anb_operand {
    /// The first byte. It stays valid until the kernel has finished.
    pub data: *mut c_void,
    /// The length of each row.
    pub bytes: usize,
    /// The distance between the starts of rows.
    pub stride: usize,
    /// The number of rows.
    pub count: usize,
}

/// A kernel to start. This and its `operands` are valid only during the callback.
#[repr(C)]
pub struct anb_launch {
    /// The stream that runs it.
    pub stream: u32,
    /// The number that it was added with, or that the ids of its file give it.
    pub kernel: u32,
    /// Its `ANB_ROLE_`.
    pub role: u32,
    /// One for each access, in their order. In a graph from JSON, the reads come first.
    pub operands: *const anb_operand,
    /// How many there are.
    pub operand_count: usize,
    /// The step of the loop that it belongs to, from 0. Where a buffer rotates, the operands are this step's copy.
    pub step: u32,
}

/// Whatever runs kernels. No callback may block on another stream, and all but `launch` may be null. Each returns
/// `ANB_OK`, or anything else for a failure, which ends the run.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct anb_driver {
    /// The first argument of every callback.
    pub context: *mut c_void,
    /// Starts a kernel, and may also run it to its end.
    pub launch: Option<unsafe extern "C" fn(context: *mut c_void, launch: *const anb_launch) -> u32>,
    /// Returns `ANB_PENDING` while the stream's kernel is still running.
    pub poll: Option<unsafe extern "C" fn(context: *mut c_void, stream: u32) -> u32>,
    /// Returns `ANB_ENDED` if the fetch that the stream has just run found no batch.
    pub has_ended: Option<unsafe extern "C" fn(context: *mut c_void, stream: u32) -> u32>,
    /// Says that the stream enters this step of a loop. In a pipelined plan, it may go back to an earlier one.
    pub begin_step: Option<unsafe extern "C" fn(context: *mut c_void, stream: u32, step: u32) -> u32>,
    /// For engines with queues and events of their own: queues a record. It comes before its wait. In a pipelined plan,
    /// a record may have any number of waits, which must not consume it.
    pub record: Option<unsafe extern "C" fn(context: *mut c_void, stream: u32, event: u32) -> u32>,
    /// Queues the wait.
    pub wait: Option<unsafe extern "C" fn(context: *mut c_void, stream: u32, event: u32) -> u32>,
}

pub(crate) struct Callbacks<'a> {
    pub table: &'a anb_driver,
    pub plan: &'a anb_plan,
    pub verified: &'a Verified<'a>,
    /// Where each buffer starts.
    pub homes: &'a [*mut u8],
    /// Room for the operands of any kernel.
    pub operands: &'a mut [anb_operand],
    /// The step that each stream is in.
    pub steps: &'a mut [u32],
}

type Question = Option<unsafe extern "C" fn(*mut c_void, u32) -> u32>;
type Notice = Option<unsafe extern "C" fn(*mut c_void, u32, u32) -> u32>;

fn succeeded(answer: u32) -> Outcome {
    require(answer == ANB_OK as u32, ANB_FAILED)
}

impl Callbacks<'_> {
    /// Whether the answer is `yes`.
    fn ask(&self, callback: Question, stream: StreamId, yes: anb_status) -> Outcome<bool> {
        // SAFETY: by the conventions, a callback is valid and returns.
        match callback.map(|callback| unsafe { callback(self.table.context, stream.index() as u32) }) {
            Some(answer) if answer == yes as u32 => Ok(true),
            answer => answer.map_or(Ok(()), succeeded).map(|()| false),
        }
    }

    fn tell(&self, callback: Notice, stream: StreamId, number: u32) -> Outcome {
        let Some(callback) = callback else { return Ok(()) };
        // SAFETY: as in `ask`.
        succeeded(unsafe { callback(self.table.context, stream.index() as u32, number) })
    }
}

impl Driver for Callbacks<'_> {
    type Error = anb_status;

    fn launch(&mut self, stream: StreamId, kernel: KernelId) -> Outcome {
        let (graph, step) = (self.verified.graph(), *self.steps.get(stream.index()).ok_or(ANB_INTERNAL)?);
        let accesses = graph.accesses(kernel);
        for (operand, access) in self.operands.iter_mut().zip(accesses) {
            let (home, region) =
                (self.homes.get(access.buffer().index()).ok_or(ANB_INTERNAL)?, access.region());
            let copy = (self.plan.form.distance_to_copy)(self.verified, access.buffer(), step);
            *operand = anb_operand {
                data: home.wrapping_add(copy + region.start() as usize).cast(),
                bytes: region.bytes() as usize,
                stride: region.stride() as usize,
                count: region.count() as usize,
            };
        }
        let launch = anb_launch {
            stream: stream.index() as u32,
            kernel: self.plan.number_of(kernel),
            role: match graph.kernels().get(kernel.index()).map(|kernel| kernel.role()) {
                Some(KernelRole::Fetch) => ANB_ROLE_FETCH,
                Some(KernelRole::Take) => ANB_ROLE_TAKE,
                _ => ANB_ROLE_STEP,
            },
            operands: self.operands.as_ptr(),
            operand_count: accesses.len(),
            step,
        };
        // SAFETY: as in `ask`.
        succeeded(unsafe { self.table.launch.ok_or(ANB_NULL)?(self.table.context, &launch) })
    }

    fn poll(&mut self, stream: StreamId) -> Poll<Outcome> {
        match self.ask(self.table.poll, stream, ANB_PENDING) {
            Ok(true) => Poll::Pending,
            answer => Poll::Ready(answer.map(drop)),
        }
    }

    fn has_ended(&mut self, stream: StreamId) -> Outcome<bool> {
        self.ask(self.table.has_ended, stream, ANB_ENDED)
    }

    fn begin_step(&mut self, stream: StreamId, step: u32) -> Outcome {
        *self.steps.get_mut(stream.index()).ok_or(ANB_INTERNAL)? = step;
        self.tell(self.table.begin_step, stream, step)
    }

    fn record(&mut self, stream: StreamId, event: EventId) -> Outcome {
        self.tell(self.table.record, stream, event.index() as u32)
    }

    fn wait(&mut self, stream: StreamId, event: EventId) -> Outcome {
        self.tell(self.table.wait, stream, event.index() as u32)
    }
}
