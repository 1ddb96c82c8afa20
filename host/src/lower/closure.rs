//! Kernels that are code and not data: users' own, and those that use their arrays and queues.

use std::any::Any;
use std::sync::Arc;

use super::Operands;
use crate::error::Result;

/// Takes a view for each of its kernel's accesses, no write among which overlaps another access.
pub(crate) type HostFn = dyn Fn(&mut Operands<'_>) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Closure {
    /// Runs on the host.
    Host(Arc<HostFn>),
    /// The same, but it uses an array or a queue, and so may wait for the host or for other streams.
    Blocking(Arc<HostFn>),
    /// Stands for the code that counts draws of random numbers, which each executable links for itself.
    DrawCounter,
    /// Queues work on an accelerator, whose back end knows the type.
    Native(Arc<dyn Any + Send + Sync>),
}

impl Closure {
    pub fn host(code: impl Fn(&mut Operands<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::Host(Arc::new(code))
    }

    pub fn blocking(code: impl Fn(&mut Operands<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::Blocking(Arc::new(code))
    }

    /// The code, if the host runs it.
    #[inline]
    pub fn on_host(&self) -> Option<&HostFn> {
        match self {
            Self::Host(code) | Self::Blocking(code) => Some(&**code),
            Self::DrawCounter | Self::Native(_) => None,
        }
    }
}
