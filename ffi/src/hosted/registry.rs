//! The objects that C holds. A pointer to freed memory cannot be checked, but a handle with a generation can.

use std::any::Any;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use super::Failure;
use crate::status::*;

type Objects = SlotMap<DefaultKey, Arc<dyn Any + Send + Sync>>;

fn objects() -> MutexGuard<'static, Objects> {
    static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
    OBJECTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn insert(object: impl Any + Send + Sync) -> u64 {
    objects().insert(Arc::new(object)).data().as_ffi()
}

/// The object lives until the call that found it ends, even if another thread frees it.
pub(super) fn find<T: Any + Send + Sync>(handle: u64) -> Result<Arc<T>, Failure> {
    let key = Some(KeyData::from_ffi(handle)).filter(|key| key.as_ffi() == handle);
    let object = key.and_then(|key| objects().get(key.into()).cloned());
    Ok(object.and_then(|object| object.downcast().ok()).ok_or(ANB_STALE)?)
}

pub(super) fn remove<T: Any + Send + Sync>(handle: u64) -> Result<(), Failure> {
    // This reference is the last to go, with the registry unlocked: dropping a stream waits for its work.
    let _object = find::<T>(handle)?;
    let was_there = objects().remove(KeyData::from_ffi(handle).into()).is_some();
    Ok(require(was_there, ANB_STALE)?)
}
