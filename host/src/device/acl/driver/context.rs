//! A context of our own on one card. Stop-on-failure extends to a whole context, so we never share one.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::api::{Api, Session, call};
use super::table::*;
use crate::device::accelerator::{from_raw, to_raw};
use crate::device::backend::Raw;
use crate::error::{Error, Result, failure};

thread_local! {
    /// No call leaves a thread without a context, so one that had none keeps ours, which may be destroyed later.
    static LEFT_BEHIND: Cell<Handle> = const { Cell::new(null_mut()) };
}

/// Calls a function in a context. It is the core's unless a group is given.
macro_rules! acl {
    ($context:expr, $name:ident $arguments:tt) => {
        acl!($context, $context.api.core => $name $arguments)
    };
    ($context:expr, $group:expr => $name:ident $arguments:tt) => {
        $context.call(stringify!($name), || ($group.$name) $arguments)
    };
}

pub(super) use acl;

pub(in crate::device) struct Context {
    pub(super) api: &'static Api,
    pub ordinal: u32,
    handle: Raw,
    /// The first failure of queued work, which later calls report, since the driver's own errors then tell nothing.
    fault: OnceLock<Error>,
    _session: Session,
}

/// Whether a code tells of a failed task or failed hardware, after which streams that stop on failure run no more.
fn is_fault(status: Status) -> bool {
    matches!(
        status,
        ACL_ERROR_RT_LOST_HEARTBEAT
            | ACL_ERROR_RT_MODEL_EXECUTE
            | ACL_ERROR_RT_SYS_DMA..=ACL_ERROR_RT_AICPU_EXCEPTION
            | ACL_ERROR_RT_VECTOR_CORE_TIMEOUT..=ACL_ERROR_RT_VECTOR_CORE_TRAP_EXCEPTION
            | ACL_ERROR_RT_AICORE_TRAP_READ_OVERFLOW..=ACL_ERROR_RT_VECTOR_CORE_TRAP_WRITE_OVERFLOW
            | ACL_ERROR_RT_FFTS_PLUS_TIMEOUT..=ACL_ERROR_RT_FFTS_PLUS_TRAP_EXCEPTION
            | ACL_ERROR_RT_DEVICE_MEM_ERROR..=ACL_ERROR_RT_SUSPECT_REMOTE_ERROR
            | ACL_ERROR_RT_L3_PORT_ERROR..=ACL_ERROR_RT_CCU_EXCEPTION
    )
}

fn current_context(api: &Api) -> Handle {
    let mut context = null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { call!(api, aclrtGetCurrentContext(&mut context)) }.map_or(null_mut(), |()| context)
}

/// Gives the thread back whichever context was its own when it is dropped, in unwinding too.
struct SavedContext<'a> {
    api: &'a Api,
    before: Handle,
    left_behind: Handle,
}

impl<'a> SavedContext<'a> {
    fn new(api: &'a Api) -> Self {
        Self { api, before: current_context(api), left_behind: LEFT_BEHIND.replace(null_mut()) }
    }
}

impl Drop for SavedContext<'_> {
    fn drop(&mut self) {
        let Self { api, before, left_behind } = *self;
        let after = current_context(api);
        let is_own = !before.is_null() && before != left_behind;
        if is_own && after != before {
            // SAFETY: whoever selected it keeps it alive.
            _ = unsafe { call!(api, aclrtSetCurrentContext(before)) };
        }
        LEFT_BEHIND.set(if is_own { left_behind } else { after });
    }
}

impl Context {
    pub fn new(ordinal: u32) -> Result<Self> {
        let session = Session::start()?;
        let (api, devices, mut handle) = (session.0, session.devices()?, null_mut());
        if ordinal >= devices {
            return Err(failure!(Device, "the driver has {devices} card(s), numbered from 0"));
        }
        let _saved = SavedContext::new(api);
        // SAFETY: the pointer is to a local. Selecting a device is counted, so resetting it harms no other user.
        unsafe {
            call!(api, aclrtSetDevice(ordinal as i32))?;
            call!(api, aclrtCreateContext(&mut handle, ordinal as i32))
                .inspect_err(|_| _ = call!(api, aclrtResetDevice(ordinal as i32)))?;
        }
        Ok(Self { api, ordinal, handle: to_raw(handle), fault: OnceLock::new(), _session: session })
    }

    /// Runs `call` with this context current, and then gives the thread back its own.
    pub(super) fn in_context<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let saved = SavedContext::new(self.api);
        if to_raw(saved.before) != self.handle {
            // SAFETY: the context is alive.
            unsafe { call!(self.api, aclrtSetCurrentContext(from_raw(self.handle))) }?;
        }
        call()
    }

    pub(super) fn call(&self, name: &str, call: impl FnOnce() -> Status) -> Result<()> {
        self.in_context(|| self.check(name, call()))
    }

    pub(super) fn check(&self, name: &str, status: Status) -> Result<()> {
        self.api.check(name, status).map_err(|error| {
            if is_fault(status) {
                _ = self.fault.set(failure!(
                    Device,
                    "{error}; acl:{} has stopped, and must be opened again",
                    self.ordinal
                ));
            }
            self.fault.get().cloned().unwrap_or(error)
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made in it held it, and so is gone.
        _ = self.in_context(|| unsafe {
            let destroyed = call!(self.api, aclrtDestroyContext(from_raw(self.handle)));
            call!(self.api, aclrtResetDevice(self.ordinal as i32)).and(destroyed)
        });
    }
}
