//! The bookkeeping of a runtime: counters, handles, streams, and what is known of a device.

mod counters;
mod device_info;
mod handle;
#[cfg(any(target_has_atomic = "8", feature = "portable-atomic"))]
mod lock;
mod streams;
mod table;

pub use counters::{Counter, Counters};
pub use device_info::{Capability, DeviceInfo, InfoCache};
pub use handle::{Handle, StaleHandle};
#[cfg(any(target_has_atomic = "8", feature = "portable-atomic"))]
pub use lock::{Busy, SpinLock};
pub use streams::{StreamRole, StreamSelection, StreamTable};
pub use table::{HandleTable, TableFull, TableSlot};
