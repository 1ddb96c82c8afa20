//! The two phases of an operator's call: the first makes an executor on the host, and the second queues it.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use super::Card;
use super::api::NEEDS_KERNELS;
use super::arguments::CallDescriptors;
use super::operators::first_phase;
use super::table::*;
use crate::device::accelerator::{Allocation, Runtime, Stream, from_raw};
use crate::device::backend::Raw;
use crate::device::library::Symbol;
use crate::error::{Result, failure, unsupported};
use crate::targets::acl::{ALIGNMENT, Call, padded};

/// The first phase never looks at memory, so sizes are asked for before there is an arena.
const FAKE_ADDRESS: Raw = 1 << 40;

/// What a first phase answers when it cannot do this call, though it may do others.
const REFUSALS: [Status; 3] = [ACLNN_ERR_PARAM_INVALID, ACLNN_ERR_INNER, ACLNN_ERR_INNER_TILING_ERROR];

/// What a first phase has made. It is destroyed unless it is queued.
struct Executor<'a> {
    raw: *mut aclOpExecutor,
    workspace_bytes: u64,
    name: &'static str,
    card: &'a Card,
    functions: &'a Executors,
}

/// Every operator that we use is in every release, so one that is missing is the installation's fault.
fn symbol(card: &Card, name: &str) -> Result<Symbol> {
    card.context.api.libraries.symbol(name).map_err(|cause| failure!(Device, "{cause}{NEEDS_KERNELS}"))
}

impl Card {
    /// This also has the driver check the arguments. An operator that it refuses is unsupported.
    pub fn workspace_bytes(self: &Arc<Self>, call: &Call) -> Result<u64> {
        if !self.destroys_any_executor() {
            return self.workspace_bytes_by_running(call);
        }
        // Operators compare addresses, so each buffer has its own.
        let tensors = call.tensors();
        let address_of = |buffer| {
            FAKE_ADDRESS * (1 + tensors.iter().take_while(|desc| desc.buffer != buffer).count() as u64)
        };
        self.with_executor(call, &address_of, |executor| Ok(executor.workspace_bytes))
    }

    /// # Safety
    ///
    /// The stream is the card's. Each buffer's padded storage, and the workspace, are [lent](Stream#lending-memory).
    pub unsafe fn queue_call(
        &self,
        call: &Call,
        stream: &Stream,
        address_of: &dyn Fn(usize) -> Raw,
        workspace: Range<Raw>,
    ) -> Result<()> {
        self.with_executor(call, address_of, |executor| {
            let (name, needed, planned) =
                (call.name(), executor.workspace_bytes, workspace.end - workspace.start);
            if needed > planned {
                return Err(failure!(
                    Device,
                    "{name} asks for a workspace of {needed} bytes, having asked for {planned}"
                ));
            }
            // SAFETY: see above.
            unsafe { executor.queue(stream, workspace.start) }
        })
    }

    /// Runs the operator on zeros and gives the size of its workspace. That is the one sure way to be rid of an
    /// executor before release 8.5.
    fn workspace_bytes_by_running(self: &Arc<Self>, call: &Call) -> Result<u64> {
        let runtime = Arc::clone(self) as Arc<dyn Runtime>;
        let (mut offsets, mut bytes) = (HashMap::new(), 0);
        for desc in call.tensors() {
            offsets.entry(desc.buffer).or_insert_with(|| {
                let start = bytes;
                bytes += padded(desc.storage_bytes()).next_multiple_of(ALIGNMENT);
                start
            });
        }
        let (operands, stream) = (Allocation::new(&runtime, bytes as usize)?, Stream::new(&runtime)?);
        self.with_executor(call, &|buffer| operands.address + offsets[&buffer], |executor| {
            let workspace_bytes = executor.workspace_bytes;
            let workspace = Allocation::new(&runtime, workspace_bytes as usize)?;
            // SAFETY: the memory is this call's own, and is kept until the stream is idle.
            stream.sync_then(unsafe {
                stream
                    .fill(operands.address, 0, bytes as usize)
                    .and_then(|()| executor.queue(&stream, workspace.address))
            })?;
            Ok(workspace_bytes)
        })
    }

    /// Calls the first phase, and hands over its executor while the descriptors last and the context is current.
    fn with_executor<T>(
        &self,
        call: &Call,
        address_of: &dyn Fn(usize) -> Raw,
        then: impl FnOnce(Executor<'_>) -> Result<T>,
    ) -> Result<T> {
        let (constructors, functions) = self.context.api.operators.as_ref().map_err(Clone::clone)?;
        let name = format!("{}GetWorkspaceSize", call.name());
        let entry_point = symbol(self, &name)?;
        self.context.in_context(|| {
            let mut descriptors = CallDescriptors::new(constructors, address_of);
            // SAFETY: the symbol has this operator's name, and `then` cannot keep the executor.
            let (status, workspace_bytes, raw) = unsafe { first_phase(call, entry_point, &mut descriptors) }?;
            match self.context.check(&name, status) {
                Ok(()) => then(Executor { raw, workspace_bytes, name: call.name(), card: self, functions }),
                Err(cause) if REFUSALS.contains(&status) => Err(unsupported!("{cause}")),
                Err(cause) => Err(cause),
            }
        })
    }
}

impl Executor<'_> {
    /// # Safety
    ///
    /// As for [`Card::queue_call`].
    unsafe fn queue(self, stream: &Stream, workspace: Raw) -> Result<()> {
        let second_phase = symbol(self.card, self.name)?;
        // The second phase consumes it, even in failing.
        let Self { raw, workspace_bytes, name, card, .. } = *ManuallyDrop::new(self);
        let start = if workspace_bytes == 0 { null_mut() } else { from_raw(workspace) };
        // SAFETY: the executor is fresh and the stream alive, and the caller vouches for the memory.
        let status = unsafe { second_phase.cast::<Execute>()(start, workspace_bytes, raw, stream.raw.ptr()) };
        card.context.check(name, status)
    }
}

impl Drop for Executor<'_> {
    fn drop(&mut self) {
        // The manual destroys only repeatable executors, so that is tried first.
        // SAFETY: the executor is fresh.
        let repeats = unsafe { (self.functions.aclSetAclOpExecutorRepeatable)(self.raw) } == 0;
        if repeats || self.card.destroys_any_executor() {
            // SAFETY: this is its last use.
            unsafe { (self.functions.aclDestroyAclOpExecutor)(self.raw) };
        }
        self.card.context.api.take_error_text();
    }
}
