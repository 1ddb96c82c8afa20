//! The result of a copy from the device.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Event;
use crate::error::{Result, failure};
use crate::sync::{Mutex, lock};
use crate::tensor::Tensor;

/// A copy to the host that may still be on its way.
#[must_use = "the copy is lost unless it is waited for"]
pub struct Download {
    pub(super) done: Event,
    pub(super) tensor: Arc<Mutex<Option<Tensor>>>,
}

impl Download {
    /// Waits for the copy. After a timeout it can be waited for again.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<Tensor> {
        self.done.sync(timeout)?;
        lock(&self.tensor).clone().ok_or_else(|| failure!(Device, "the download did not run"))
    }

    /// The event that is reached with the copy, for streams that must not overwrite its source before then.
    pub fn event(&self) -> &Event {
        &self.done
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("event", &self.done).finish_non_exhaustive()
    }
}
