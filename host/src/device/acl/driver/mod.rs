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

pub(super) use api::Session;
pub(super) use card::Card;
use chip::Chip;
pub(super) use instance::{InstanceBuilder, ModelInstance};
pub(super) use offline::{LoadedOffline, OfflinePort};
