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
use crate::targets::acl::Arithmetic;

static INFO: Mutex<InfoCache<Heap>> = Mutex::new(InfoCache::new());

pub(in crate::device) struct Card {
    pub context: Context,
    pub info: DeviceInfo,
    pub chip: Chip,
    /// CANN's, such as `8.5.0`. Older ones do not tell.
    release: Option<String>,
}

impl Card {
    pub fn open(ordinal: u32) -> Result<Self> {
        let context = Context::new(ordinal)?;
        let info = unpoisoned(INFO.lock()).get_or_query(ordinal, || query(&context))?;
        Ok(Self { chip: Chip::named(info.name()), release: release(&context), context, info })
    }

    pub fn description(&self) -> Result<String> {
        let mut bytes = 0;
        // SAFETY: the pointers are to locals.
        unsafe { acl!(self.context, aclrtGetMemInfo(ACL_HBM_MEM, &mut 0, &mut bytes)) }?;
        let software = match &self.release {
            Some(release) => format!(", CANN {release}"),
            None => api_version(&self.context).map_or(String::new(), |version| format!(", ACL {version}")),
        };
        Ok(format!("{}, {} MiB{software}", self.info.name(), bytes >> 20))
    }

    /// Before 8.5, only a repeatable executor can be destroyed, and some refuse to be repeatable.
    pub(super) fn destroys_any_executor(&self) -> bool {
        let numbers = self.release.iter().flat_map(|release| release.split('.'));
        numbers.map_while(|number| number.parse::<u32>().ok()).ge([8, 5])
    }

    /// How it computes now. Another library may have asked a newer chip to saturate.
    pub fn arithmetic(&self) -> Arithmetic {
        let own = self.chip.arithmetic;
        let mut mode = ACL_RT_OVERFLOW_MODE_INFNAN;
        if let Some(overflow) = self.context.api.overflow.as_ref().filter(|_| !own.saturates) {
            // SAFETY: the pointer is to a local. A chip that has no modes fails, and leaves it.
            _ = unsafe { acl!(self.context, overflow => aclrtGetDeviceSatMode(&mut mode)) };
        }
        Arithmetic { saturates: own.saturates || mode == ACL_RT_OVERFLOW_MODE_SATURATION, ..own }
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
        context.in_context(|| Ok(owned((context.api.core.aclrtGetSocName)())))?
    };
    Ok(DeviceInfo::new(&name, cores as u32, 1))
}

fn release(context: &Context) -> Option<String> {
    let functions = context.api.release.as_ref()?;
    let (mut package, mut text) = (b"runtime\0".map(Char), [Char(0); ACL_PKG_VERSION_MAX_SIZE + 1]);
    // SAFETY: the name ends in a zero, and the text has room for the longest version and a zero.
    unsafe {
        acl!(context, functions => aclsysGetVersionStr(package.as_mut_ptr(), text.as_mut_ptr())).ok()?;
        Some(owned(text.as_ptr()))
    }
}

fn api_version(context: &Context) -> Option<String> {
    let (functions, [mut major, mut minor, mut patch]) = (context.api.version.as_ref()?, [0; 3]);
    // SAFETY: the pointers are to locals.
    unsafe { acl!(context, functions => aclrtGetVersion(&mut major, &mut minor, &mut patch)) }.ok()?;
    Some(format!("{major}.{minor}.{patch}"))
}
