//! One card, and what the driver tells of it.

use std::sync::Mutex;

use anabranch_core::{DeviceInfo, InfoCache};

use super::Chip;
use super::api::owned;
use super::context::{Context, acl};
use super::table::*;
use crate::error::Result;
use crate::heap::Heap;
use crate::sync::unpoisoned;

static INFO: Mutex<InfoCache<Heap>> = Mutex::new(InfoCache::new());

pub(in crate::device) struct Card {
    pub context: Context,
    pub info: DeviceInfo,
    pub chip: Chip,
}

impl Card {
    pub fn open(ordinal: u32) -> Result<Self> {
        let context = Context::new(ordinal)?;
        let info = unpoisoned(INFO.lock()).get_or_query(ordinal, || query(&context))?;
        Ok(Self { chip: Chip::named(info.name()), context, info })
    }

    pub fn description(&self) -> Result<String> {
        let ([mut major, mut minor, mut patch], mut bytes) = ([0; 3], 0);
        // SAFETY: the pointers are to locals.
        unsafe {
            acl!(self.context, aclrtGetVersion(&mut major, &mut minor, &mut patch))?;
            acl!(self.context, aclrtGetMemInfo(ACL_HBM_MEM, &mut 0, &mut bytes))?;
        }
        Ok(format!("{}, {} MiB, ACL {major}.{minor}.{patch}", self.info.name(), bytes >> 20))
    }

    /// How many streams and events are left. A partition of a card has only a share of the chip's.
    pub fn available(&self) -> Result<[usize; 2]> {
        let (mut streams, mut events) = (self.chip.streams, self.chip.events);
        if let Some(pools) = &self.context.api.pools {
            // SAFETY: the pointers are to locals.
            unsafe {
                acl!(self.context, pools => aclrtGetStreamAvailableNum(&mut streams))?;
                acl!(self.context, pools => aclrtGetEventAvailNum(&mut events))?;
            }
        }
        Ok([streams as usize, events as usize])
    }

    /// Why it cannot run a loop by itself, if it cannot.
    pub fn lack_of_switch(&self) -> Option<String> {
        match &self.context.api.control {
            _ if !self.chip.switches => Some(format!("{} has no stream switch", self.info.name())),
            control => control.as_ref().err().map(|_| "this release of CANN has no stream switch".to_owned()),
        }
    }
}

/// A core runs one block at a time, and has no threads.
fn query(context: &Context) -> Result<DeviceInfo> {
    let mut cores = 0;
    // SAFETY: the pointer is to a local, and the name is null or a C string.
    let name = unsafe {
        acl!(context, aclGetDeviceCapability(context.ordinal, ACL_DEVICE_INFO_AI_CORE_NUM, &mut cores))?;
        context.bound(|| Ok(owned((context.api.core.aclrtGetSocName)())))?
    };
    Ok(DeviceInfo::new(&name, cores as u32, 1))
}
