//! Huawei's ACL, loaded at run time. Every call of it is made here.

#[cfg(test)]
mod abi;
mod api;
mod arguments;
mod card;
mod chip;
mod context;
mod declare;
mod instance;
mod loading;
mod offline;
mod operators;
mod phases;
mod runtime;
mod table;

pub(crate) use api::Session;
pub(crate) use arguments::{Place, Scalar};
pub(crate) use card::Card;
use chip::Chip;
pub(crate) use instance::{Builder, Instance};
pub(crate) use offline::{Offline, Port};
pub(crate) use operators::{ALLOW_DOWN_PRECISION, Call, KEEP_DTYPE};
pub(crate) use phases::Workspace;
pub(crate) use table::{
    ACL_BOOL, ACL_DOUBLE, ACL_FLOAT, ACL_FORMAT_NCHW, ACL_INT32, ACL_INT64, aclDataType as Element,
};

/// Of every tensor and copy.
pub(crate) const ALIGNMENT: u64 = 64;

/// What `aclrtMalloc` reserves for so many bytes, and so what operators take themselves to own.
pub(crate) fn padded(bytes: u64) -> u64 {
    bytes.next_multiple_of(32).saturating_add(32)
}
