//! Finds a device's arrays and queues by their handles.

use std::any::Any;
use std::sync::{Arc, Weak};

use anabranch_core::Handle;

use crate::device::Device;
use crate::error::{Result, failure};

type Container = Weak<dyn Any + Send + Sync>;

/// A container's place in its device's table, which it leaves when it is closed or dropped.
pub(super) struct Registration {
    pub device: Device,
    handle: Handle<Container>,
}

impl Registration {
    /// Registers what `make` makes of the registration.
    pub fn add<T: Any + Send + Sync>(device: &Device, make: impl FnOnce(Self) -> T) -> Result<Arc<T>> {
        let added = device.tables().containers.insert(Weak::<()>::new());
        let handle = added.map_err(|full| failure!(Device, "{full}"))?;
        let container = Arc::new(make(Self { device: device.clone(), handle }));
        if let Ok(entry) = device.tables().containers.get_mut(handle) {
            *entry = Arc::downgrade(&container) as _;
        }
        Ok(container)
    }

    pub fn find<T: Any + Send + Sync, U>(device: &Device, what: &str, handle: Handle<U>) -> Result<Arc<T>> {
        let entry = device.tables().containers.get(handle.cast()).cloned();
        let found = entry.ok().and_then(|entry| entry.upgrade()?.downcast().ok());
        found.ok_or_else(|| failure!(Closed, "{what} {handle} has been closed, or never existed"))
    }

    pub fn id<T>(&self) -> Handle<T> {
        self.handle.cast()
    }

    pub fn remove(&self) {
        _ = self.device.tables().containers.remove(self.handle);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.remove();
    }
}
