//! The accessors that `anabranch plan` writes, on a graph with awkward names and accesses.

use anabranch_core::{ArenasError, PlanFileError};
use anabranch_micro::lease::{Lease, LeaseError, LoadError};

use crate::support::*;

#[allow(dead_code, reason = "it has every id and size")]
#[path = "plans/corners.rs"]
#[rustfmt::skip]
mod ids;

#[allow(dead_code, reason = "it has every id and size")]
#[path = "plans/regions.rs"]
#[rustfmt::skip]
mod regions;

use ids::kernels::{Kernel, Next, Shift};

const RESULT: anabranch_core::BufferId =
    ids::BUFFER_A_RESULT_WHOSE_NAME_GOES_ON_AND_ON_FAR_LONGER_THAN_ANYONE_WOULD_TYPE;

const PLAN: &[u8] = include_bytes!("plans/corners.plan");

type Memory = anabranch_micro::memory_for!(ids);

fn start(lease: Lease<'_>) -> Result<(), LeaseError> {
    match Kernel::new(lease)? {
        Kernel::Next(Next { lease, .. }) if lease.step() == 3 => lease.end_data(),
        Kernel::Next(Next { mut batch, lease }) => *batch = [lease.step() as u8 + 1; 8],
        Kernel::Weave1_2(mut weave) => {
            weave.woven.rows_mut().for_each(|row| row[0] = weave.batch[7] * weave.access_2_gains[1]);
        }
        Kernel::Weave2_2(mut weave) => {
            weave.woven.rows_mut().zip(*weave.in_0_).for_each(|(row, byte)| row.fill(byte));
        }
        Kernel::Shift(mut shift) => {
            let later = shift.history_0_()?;
            assert!(matches!(shift.history_1_(), Err(LeaseError::AlreadyLent { .. })));
            let bytes = *later;
            drop(later);
            *shift.history_1_()? = bytes;
        }
        Kernel::Self_5_(mut count) => count.lease_0_[0] += 1,
        Kernel::Result(mut result) => *result.a_result_whose_name_goes_on_and_on_far_l = *result.woven,
        Kernel::Kernel_7_(_) => (),
    }
    Ok(())
}

#[test]
fn each_accessor_reaches_the_bytes_that_its_name_declared() {
    let mut memory = Memory::new();
    let mut run = memory.load(PLAN).unwrap();
    run.bind_read_only(ids::BUFFER_2_GAINS, &[0, 10]).unwrap();
    run.buffer_mut(ids::BUFFER_IN).unwrap().copy_from_slice(&[5, 6, 7, 8]);
    run.buffer_mut(ids::BUFFER_HISTORY).unwrap().copy_from_slice(&[1, 2, 3, 4, 5, 6]);
    assert_eq!(block_on(run.launch(100, start)), Ok(3));
    assert_eq!(run.buffer(RESULT).unwrap(), [30, 5, 30, 6, 30, 7, 30, 8]);
    assert_eq!(run.buffer(ids::BUFFER_HISTORY).unwrap(), [5, 6, 5, 6, 5, 6]);
    assert_eq!(run.buffer(ids::BUFFER_LEASE).unwrap(), [3]);
    assert_eq!(memory.load(PLAN).unwrap().buffer(ids::BUFFER_LEASE).unwrap(), [0]);
}

#[test]
fn accessors_refuse_the_lease_of_another_kernel() {
    let mut memory = Memory::new();
    let lease = next_lease(&mut memory.load(PLAN).unwrap(), ids::KERNEL_NEXT);
    assert_eq!(Shift::new(lease).err(), Some(LeaseError::WrongKernel(ids::KERNEL_NEXT)));
}

#[test]
fn each_buffer_is_lent_in_its_own_region() {
    let (mut memory, plan) =
        (<anabranch_micro::memory_for!(regions)>::new(), include_bytes!("plans/regions.plan"));
    assert_eq!(Memory::new().load(plan).err(), Some(LoadError::File(PlanFileError::WrongPlan)));
    assert!(matches!(memory.load(plan), Err(LoadError::File(_))));
    let too_few = memory.load_in_regions(plan, [leak(9000)]).err();
    assert!(matches!(too_few, Some(LoadError::Memory(LeaseError::Regions(ArenasError::Count { .. })))));

    let sizes = [regions::ARENA_BYTES_TCM, regions::ARENA_BYTES_DMA, regions::ARENA_BYTES_EXTERNAL];
    let arenas = sizes.map(|bytes| leak(bytes + regions::ALIGNMENT - 1));
    let [tcm, dma, external] = arenas.each_ref().map(|arena| arena.as_ptr_range());
    let mut lent = Vec::new();
    let mut run = memory.load_in_regions(plan, arenas).unwrap();
    let launch = run.launch(1, |mut lease| {
        lent.push(lease.write(lease.accesses().len() - 1)?.as_ptr_range());
        Ok::<_, LeaseError>(())
    });
    assert_eq!(block_on(launch), Ok(1));
    for (bytes, region) in lent.iter().zip([dma, tcm, external]) {
        assert!(region.start <= bytes.start && bytes.end <= region.end);
    }
    assert!(lent.iter().all(|bytes| bytes.start.addr() % regions::ALIGNMENT == 0));
}
