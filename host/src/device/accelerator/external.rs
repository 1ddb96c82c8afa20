//! Kernels that are not ours: calls that queue something on the driver's own stream.

use std::sync::Arc;

use super::{Accelerator, RawStream, Runtime};
use crate::device::backend::Raw;
use crate::device::work::{NativeLaunch, Work, WorkKind, WorkName};
use crate::device::{Device, DeviceTensor, Stream};
use crate::error::{BoxedError, Error, Result, catching_panics, unsupported};
use crate::lower::Closure;

/// An external kernel as part of a plan.
#[derive(Clone)]
pub(in crate::device) struct ExternalKernel {
    pub launch: NativeLaunch,
    /// The only device that it works on, if there is one.
    pub owner: Option<Arc<dyn Runtime>>,
    /// Why a graph cannot hold it, if one cannot.
    pub obstacle: Option<&'static str>,
}

impl ExternalKernel {
    pub fn into_closure(self) -> Closure {
        Closure::Native(Arc::new(self))
    }
}

/// Turns the errors and panics of the user's `call` into ours.
fn guarded(call: impl Fn(u64, &[u64]) -> Result<(), BoxedError> + Send + Sync + 'static) -> NativeLaunch {
    NativeLaunch::new(move |stream, addresses| {
        catching_panics(|| call(stream, addresses).map_err(Error::from_user))
    })
}

pub(crate) fn raw_closure(
    call: impl Fn(u64, &[u64]) -> Result<(), BoxedError> + Send + Sync + 'static,
) -> Closure {
    ExternalKernel { launch: guarded(call), owner: None, obstacle: None }.into_closure()
}

/// # Safety
///
/// As for [`NativeLaunch::call`].
pub(super) unsafe fn launch_in_context(
    runtime: &dyn Runtime,
    launch: &NativeLaunch,
    stream: RawStream,
    addresses: &[Raw],
) -> Result<()> {
    let mut outcome = Ok(());
    // SAFETY: the conditions are the same.
    runtime.enter(&mut || outcome = unsafe { launch.call(stream.0, addresses) }).and(outcome)
}

impl Accelerator {
    pub(in crate::device) fn of(device: &Device) -> Result<Option<&Self>> {
        Ok((&**device.backend()? as &dyn std::any::Any).downcast_ref())
    }
}

impl Stream {
    /// Lets `call` queue work of its own, such as another library's, in this stream's order. It is given the driver's
    /// stream, and the address of each tensor in `reads` and then `writes`. It runs once, on the stream's thread with
    /// the device's context current, and is dropped when its work is over. It cannot call Anabranch's device.
    ///
    /// # Safety
    ///
    /// The work reads only within `reads` and `writes`, and writes only within `writes`.
    #[track_caller]
    pub unsafe fn launch_raw(
        &self,
        name: &str,
        reads: &[&DeviceTensor],
        writes: &[&DeviceTensor],
        call: impl Fn(u64, &[u64]) -> Result<(), BoxedError> + Send + Sync + 'static,
    ) -> Result<()> {
        Accelerator::of(self.device())?
            .ok_or_else(|| unsupported!("{} has no driver's streams", self.device().name()))?;
        self.issue(
            WorkName::Kernel(name.into()),
            Work::new(reads, writes, WorkKind::Native { launch: guarded(call), is_instant: false }),
        )
    }
}
