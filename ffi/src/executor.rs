//! Binding a verified plan to memory, and running it.

use core::ffi::c_void;
use core::ops::Range;
use core::task::Poll;

use anabranch_core::{Buffer, BufferId, BufferKind, KernelId, Verified};

use crate::boundary::{
    ANB_ALIGNMENT, Exclusive, Lender, Object, Out, Shared, anb_memory, are_apart, check, guard, reference,
};
use crate::driver::{Callbacks, anb_driver, anb_operand};
use crate::form::Run;
use crate::plan::anb_plan;
use crate::status::*;

/// Replays a verified plan on a driver, without ever blocking.
pub struct anb_executor {
    executor: &'static mut dyn Run,
    plan: Shared<anb_plan>,
    driver: anb_driver,
    /// Where each buffer starts; null until it is bound.
    homes: &'static mut [*mut u8],
    operands: &'static mut [anb_operand],
    /// The step that each stream is in.
    steps: &'static mut [u32],
    is_running: bool,
    /// Whether the latest run was cut short, and so lost the parameters that it writes.
    is_half_updated: bool,
}

impl anb_executor {
    /// Unbinds each parameter that a kernel writes, since the run has stopped somewhere among its updates.
    fn cut_short(&mut self) -> Outcome {
        let graph = self.plan.verified()?.graph();
        let accesses =
            (0..graph.kernels().len() as u32).flat_map(|kernel| graph.accesses(KernelId::new(kernel)));
        for buffer in accesses.filter(|access| access.is_write()).map(|write| write.buffer().index()) {
            if graph.buffers().get(buffer).is_some_and(|entry| entry.kind() == BufferKind::Parameter)
                && let Some(home) = self.homes.get_mut(buffer)
            {
                (*home, self.is_half_updated) = (core::ptr::null_mut(), true);
            }
        }
        self.is_running = false;
        Ok(())
    }
}

impl Object for anb_executor {
    const TAG: [u8; 4] = *b"exec";
}

/// Takes from `lender` the arena that has these of the plan's `offsets`, and gives the features there their `homes`.
/// Memory that only asks for the size is told what suffices at any address.
pub(crate) fn claim_arena(
    verified: &Verified<'_>,
    offsets: Range<u64>,
    lender: &mut Lender,
    homes: &mut [*mut u8],
) -> Outcome {
    let (graph, size) = (verified.graph(), |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX));
    let (bytes, mask) = (size(offsets.end - offsets.start), size(graph.alignment() - 1));
    let padding = match lender.span().start {
        _ if bytes == 0 => 0,
        0 => mask.saturating_sub(ANB_ALIGNMENT - 1),
        start => start.wrapping_neg() & mask,
    };
    let start = lender.bytes(bytes.saturating_add(padding)).as_mut_ptr().wrapping_add(padding);
    for ((home, buffer), offset) in homes.iter_mut().zip(graph.buffers()).zip(verified.plan().offsets()) {
        if buffer.kind() == BufferKind::Feature && buffer.bytes() == 0 {
            *home = start;
        } else if buffer.kind() == BufferKind::Feature && offsets.contains(offset) {
            *home = start.wrapping_add((offset - offsets.start) as usize);
        }
    }
    lender.check()
}

fn span(home: *mut u8, buffer: &Buffer) -> Range<usize> {
    home.addr()..home.addr().saturating_add(buffer.bytes() as usize)
}

fn is_read_only(buffer: &Buffer) -> bool {
    matches!(buffer.kind(), BufferKind::Input | BufferKind::Constant)
}

/// Makes an executor for a verified plan, with a copy of `driver`. The feature buffers lie in `arena`, from its first
/// address that has the graph's alignment. On bare metal, a plan of over 16 streams is `ANB_UNSUPPORTED`. A plan
/// with several memory regions is `ANB_INVALID`; see `anb_executor_new_in_regions`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_new(
    plan: *const anb_plan,
    driver: *const anb_driver,
    memory: *mut anb_memory,
    arena: *mut anb_memory,
    executor: *mut *mut anb_executor,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (source, (lender, mut arena)) = unsafe { (Shared::new(plan)?, Lender::pair(memory, arena)?) };
        require(!arena.span().contains(&plan.addr()) && source.region_count() <= 1, ANB_INVALID)?;
        // SAFETY: the caller keeps the conventions.
        unsafe {
            create(plan, driver, lender, executor, |verified, homes| {
                claim_arena(verified, 0..verified.plan().arena_bytes(), &mut arena, homes)
            })
        }
    })
}

/// Makes an executor whose features get their homes from `claim_arenas`. The contract is the conventions.
pub(crate) unsafe fn create(
    plan: *const anb_plan,
    driver: *const anb_driver,
    mut lender: Lender,
    executor: *mut *mut anb_executor,
    claim_arenas: impl FnOnce(&Verified<'_>, &mut [*mut u8]) -> Outcome,
) -> Outcome {
    // SAFETY: the contract is the same.
    let (source, driver, out) = unsafe { (Shared::new(plan)?, *reference(driver)?, Out::new(executor)?) };
    require(!lender.span().contains(&plan.addr()), ANB_INVALID)?;
    require(driver.launch.is_some(), ANB_NULL)?;
    let verified = source.verified()?;
    let graph = verified.graph();
    let widest =
        (0..graph.kernels().len() as u32).map(|kernel| graph.accesses(KernelId::new(kernel)).len()).max();
    let vacancy = lender.object();
    let homes = lender.table(graph.buffers().len(), core::ptr::null_mut);
    let operands = lender.table(widest.unwrap_or(0), anb_operand::default);
    let steps = lender.table(verified.plan().streams(), || 0);
    let executor = (source.form.start)(verified, &mut lender);
    let executor = claim_arenas(verified, homes).and(executor)?;
    out.give(vacancy.fill(anb_executor {
        executor,
        plan: source,
        driver,
        homes,
        operands,
        steps,
        is_running: false,
        is_half_updated: false,
    })?)
}

/// Where a feature buffer lies: `count` copies, `stride` bytes apart, of which step s uses copy s modulo `count`. Only a
/// pipelined plan has more than one. It is for setting up a circular DMA, since each launch is told its own copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_locate(
    executor: *const anb_executor,
    buffer: u32,
    copies: *mut anb_operand,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (executor, out) = unsafe { (Shared::new(executor)?, Out::new(copies)?) };
        let (verified, buffer) = (executor.plan.verified()?, BufferId::new(buffer));
        require(verified.offset(buffer, 0).is_some(), ANB_INVALID)?;
        let stride = (executor.plan.form.distance_to_copy)(verified, buffer, 1);
        let bytes = verified.graph().ring_bytes(buffer, 1) as usize;
        let (data, count) =
            (executor.homes.get(buffer.index()).ok_or(ANB_INVALID)?.cast(), verified.plan().copies(buffer));
        out.give(anb_operand { data, bytes, stride: stride.max(bytes), count: count as usize })
    })
}

/// Gives a buffer that is no feature its memory, of at least its size, for the runs that follow. It may overlap
/// another buffer only if both are inputs or constants. Null unbinds it, as is needed to swap two.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_bind(
    executor: *mut anb_executor,
    buffer: u32,
    data: *mut c_void,
    bytes: usize,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let mut executor = unsafe { Exclusive::new(executor)? };
        let (buffers, data) = (executor.plan.verified()?.graph().buffers(), data.cast::<u8>());
        let entry = buffers
            .get(buffer as usize)
            .filter(|entry| entry.kind() != BufferKind::Feature)
            .ok_or(ANB_INVALID)?;
        require(!executor.is_running, ANB_BUSY)?;
        if !data.is_null() || bytes > 0 {
            check(data, bytes)?;
            let mut others =
                buffers.iter().zip(&*executor.homes).zip(0..).filter(|&(_, number)| number != buffer);
            let is_clear = |((other, &home), _): ((&Buffer, &*mut u8), u32)| {
                home.is_null()
                    || (is_read_only(entry) && is_read_only(other))
                    || are_apart(&span(data, entry), &span(home, other))
            };
            require(entry.bytes() <= bytes as u64 && others.all(is_clear), ANB_INVALID)?;
        }
        executor.homes.get_mut(buffer as usize).map(|home| *home = data).ok_or(ANB_INVALID)
    })
}

/// Sets the most steps that each later run of a loop takes; at first 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_set_steps(executor: *mut anb_executor, steps: u32) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let mut executor = unsafe { Exclusive::new(executor)? };
        executor.executor.set_steps(steps);
        Ok(())
    })
}

/// Issues every command that can go now. On `ANB_PENDING`, call it again once a kernel may have finished. After
/// `ANB_OK` or `ANB_FAILED` the next call starts a new run. After a failure, let the other streams come to rest first.
/// Then set each parameter that a kernel writes and bind it again; until then, this is `ANB_HALF_UPDATED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_poll(executor: *mut anb_executor) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let mut own = unsafe { Exclusive::new(executor)? };
        let anb_executor { executor, plan, driver, homes, operands, steps, is_running, is_half_updated } =
            &mut *own;
        let verified = plan.verified()?;
        let is_bound = |(home, buffer): (&*mut u8, &Buffer)| !home.is_null() || buffer.bytes() == 0;
        let refusal = if *is_half_updated { ANB_HALF_UPDATED } else { ANB_UNBOUND };
        require(*is_running || homes.iter().zip(verified.graph().buffers()).all(is_bound), refusal)?;
        let progress =
            executor.poll(&mut Callbacks { table: driver, plan, verified, homes, operands, steps });
        (*is_running, *is_half_updated) = (progress.is_pending(), false);
        match progress {
            Poll::Pending => Err(ANB_PENDING),
            Poll::Ready(Ok(())) => Ok(()),
            Poll::Ready(Err(failure)) => own.cut_short().and(Err(failure)),
        }
    })
}

/// How many steps the run that has just succeeded took; fewer than were asked for if the data ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_steps_run(
    executor: *const anb_executor,
    steps: *mut u32,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (executor, out) = unsafe { (Shared::new(executor)?, Out::new(steps)?) };
        out.give(executor.executor.steps_run())
    })
}

/// Abandons the run in progress, if there is one. Its parameters are then half updated, as after a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_restart(executor: *mut anb_executor) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let mut executor = unsafe { Exclusive::new(executor)? };
        executor.executor.restart();
        if executor.is_running { executor.cut_short() } else { Ok(()) }
    })
}

/// Ends the executor's use of its memory, its arena and its plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_executor_free(executor: *mut anb_executor) -> anb_status {
    // SAFETY: the caller keeps the conventions.
    guard(|| unsafe { Exclusive::new(executor) }.map(Exclusive::free))
}
