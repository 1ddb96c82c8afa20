//! Reading a plan from a `.plan` file.

use core::ffi::c_void;

use anabranch_core::{ExtendedPlanFile, PlanFile};

use crate::boundary::{Lender, Out, anb_memory, are_apart, bytes_in, guard};
use crate::form::{EXTENDED, PLAIN};
use crate::plan::anb_plan;
use crate::status::*;

/// Reads the `.plan` file at `file`, which may have any address and be followed by other bytes. It is used in place,
/// and must not change until the plan is freed. A plan that is pipelined or has memory regions is `ANB_EXTENDED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_load(
    file: *const c_void,
    bytes: usize,
    memory: *mut anb_memory,
    plan: *mut *mut anb_plan,
) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    unsafe { load(file, bytes, memory, plan, |contents, lender| read_plain(contents, None, lender)) }
}

/// The same, but any file but the one with this `checksum` is `ANB_WRONG_PLAN`. The macro `NAME_PLAN_LOAD` among a
/// plan's ids calls this, since the numbers of another plan's kernels and buffers would mean other things.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_load_matching(
    file: *const c_void,
    bytes: usize,
    checksum: u32,
    memory: *mut anb_memory,
    plan: *mut *mut anb_plan,
) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    unsafe {
        load(file, bytes, memory, plan, |contents, lender| read_plain(contents, Some(checksum), lender))
    }
}

/// As `anb_plan_load`, but it also reads a plan that is pipelined or has memory regions, which takes more flash.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_load_extended(
    file: *const c_void,
    bytes: usize,
    memory: *mut anb_memory,
    plan: *mut *mut anb_plan,
) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    unsafe { load(file, bytes, memory, plan, |contents, lender| read_extended(contents, None, lender)) }
}

/// The same for `anb_plan_load_matching`. `NAME_PLAN_LOAD` calls this if its plan needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_plan_load_extended_matching(
    file: *const c_void,
    bytes: usize,
    checksum: u32,
    memory: *mut anb_memory,
    plan: *mut *mut anb_plan,
) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    unsafe {
        load(file, bytes, memory, plan, |contents, lender| read_extended(contents, Some(checksum), lender))
    }
}

/// # Safety
///
/// The arguments keep the conventions.
unsafe fn load(
    file: *const c_void,
    bytes: usize,
    memory: *mut anb_memory,
    plan: *mut *mut anb_plan,
    read: impl FnOnce(&'static [u8], &mut Lender) -> Outcome<anb_plan>,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (contents, mut lender, out) =
            unsafe { (bytes_in(file, bytes)?, Lender::new(memory)?, Out::new(plan)?) };
        require(are_apart(&lender.span(), &(file.addr()..file.addr() + bytes)), ANB_INVALID)?;
        let vacancy = lender.object();
        out.give(vacancy.fill(read(contents, &mut lender)?)?)
    })
}

fn read_plain(contents: &'static [u8], checksum: Option<u32>, lender: &mut Lender) -> Outcome<anb_plan> {
    let file = PlanFile::new(contents)?;
    require(checksum.is_none_or(|checksum| checksum == file.checksum()), ANB_WRONG_PLAN)?;
    let storage = lender.bytes(file.storage_bytes());
    lender.check()?;
    Ok(anb_plan { checksum: file.checksum(), ..anb_plan::new(file.graph(), file.plan(storage)?, &PLAIN) })
}

fn read_extended(contents: &'static [u8], checksum: Option<u32>, lender: &mut Lender) -> Outcome<anb_plan> {
    let file = ExtendedPlanFile::new(contents)?;
    require(checksum.is_none_or(|checksum| checksum == file.checksum()), ANB_WRONG_PLAN)?;
    let (storage, room) = (lender.bytes(file.storage_bytes()), lender.room(file.has_memories().into()));
    lender.check()?;
    let (plan, regions) = match room.first_mut() {
        Some(room) => {
            file.plan_in(storage).map(|(plan, map, arenas)| (plan, Some(&*room.write((map, arenas)))))?
        }
        None => (file.plan(storage)?, None),
    };
    Ok(anb_plan { checksum: file.checksum(), regions, ..anb_plan::new(file.graph(), plan, &EXTENDED) })
}
