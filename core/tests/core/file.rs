//! The `.plan` format.

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;

/// Every release must read this file. Never write it again.
pub const VERSION_1: &[u8] = include_bytes!("../version-1.plan");

fn written(graph: Graph<'_>, plan: Plan<'_>, names: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    PlanFile::write(graph, plan, names, |piece| bytes.extend(piece)).unwrap();
    bytes
}

/// Makes the checksum match again.
pub fn reseal(bytes: &mut [u8]) {
    let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&bytes[16..]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
}

fn streams(plan: Plan<'_>) -> Vec<Vec<Action>> {
    (0..plan.streams() as u32).map(|stream| plan.actions(StreamId::new(stream)).collect()).collect()
}

#[test]
fn version_1_means_what_it_always_did() {
    let (file, mut storage) = (PlanFile::new(VERSION_1).unwrap(), dirty(55));
    let (graph, plan) = (file.graph(), file.plan(&mut storage).unwrap());
    let (feature, parameter) =
        (Buffer::new(BufferKind::Feature, 64), |n| Buffer::new(BufferKind::Parameter, n));
    assert_eq!(graph.buffers(), [feature, feature, parameter(6), parameter(12), feature]);
    let kernels = [
        Kernel::new(200, on(1), 0..1).with_role(KernelRole::Fetch),
        Kernel::new(1, on(0), 1..3).with_role(KernelRole::Take),
        Kernel::new(300, on(0), 3..7),
        Kernel::new(100, on(0), 7..10),
    ];
    assert_eq!(graph.kernels(), kernels);
    let (k, all) = (|number| launch(KernelId::new(number)), Region::new(0, 64));
    let take = [Access::read(BufferId::new(4), all), Access::write(BufferId::new(0), all)];
    assert_eq!(graph.accesses(KernelId::new(1)), take);

    use Action::{Activate, EndOfSequence, Increment, Switch, WaitCarried};
    let compute = vec![wait(0), Switch, k(1), record(1), k(2), k(3), Increment, Activate];
    let fetch =
        vec![WaitCarried(EventId::new(1)), Switch, k(0), EndOfSequence, record(0), Increment, Activate];
    assert_eq!(streams(plan), [compute, fetch]);
    assert_eq!((graph.alignment(), plan.arena_bytes(), plan.offsets()), (4, 192, &[0, 64, 0, 0, 128][..]));
    assert!(file.names().starts_with(b"\x07\0\0\0samples\x06\0\0\0smooth"));
    assert_eq!(written(graph, plan, file.names()), VERSION_1);
}

#[test]
fn plans_come_back_unchanged_from_any_address_with_anything_after_them() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let owned = OwnedGraph::random(&mut rng, seed as usize % 30, 3);
        let planner = Planner::new(owned.graph(), 3).unwrap();
        let planned = OwnedPlan::made_by(if rng.bool() { planner.sunk() } else { planner });
        let skip = rng.usize(..8);
        let flash = [dirty(skip), planned.with_plan(|plan| written(owned.graph(), plan, b"names")), dirty(9)]
            .concat();

        let file = PlanFile::new(&flash[skip..]).unwrap();
        let mut storage = dirty(file.storage_bytes() + 1);
        let refusal = file.plan(&mut storage[2..]).unwrap_err();
        assert!(
            matches!(refusal, PlanFileError::Storage(error) if error.needed == file.storage_bytes() as u64)
        );
        let (graph, plan) = (file.graph(), file.plan(&mut storage[1..]).unwrap());
        assert!(flash.as_ptr_range().contains(&graph.buffers().as_ptr().cast()), "it is read in place");
        assert_eq!((graph.buffers(), graph.kernels()), (&*owned.buffers, &*owned.kernels));
        let accesses =
            (0..owned.kernels.len() as u32).flat_map(|kernel| graph.accesses(KernelId::new(kernel)));
        assert!(accesses.eq(&owned.accesses));
        assert_eq!((graph.wait_cost(), file.names()), (owned.wait_cost, &b"names"[..]));
        assert_eq!((streams(plan), plan.offsets()), (planned.streams, &*planned.offsets));
    }
}

#[test]
fn every_cut_and_every_flipped_bit_is_refused() {
    for len in 0..VERSION_1.len() {
        let expected = if len < 8 { PlanFileError::NotAPlan } else { PlanFileError::Truncated };
        assert_eq!(PlanFile::new(&VERSION_1[..len]).unwrap_err(), expected);
    }
    for bit in 0..VERSION_1.len() * 8 {
        let mut bytes = VERSION_1.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        match (bit / 8, PlanFile::new(&bytes).unwrap_err()) {
            (0..8, PlanFileError::NotAPlan)
            | (8..12, PlanFileError::Version(_) | PlanFileError::Extended) => (),
            (12.., PlanFileError::Checksum) | (40..64, PlanFileError::Truncated) => (),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn only_the_file_with_the_expected_checksum_matches() {
    let file = PlanFile::new(VERSION_1).unwrap();
    assert_eq!(PlanFile::matching(VERSION_1, file.checksum()).unwrap().names(), file.names());
    let renamed = written(file.graph(), file.plan(&mut dirty(55)).unwrap(), b"other names");
    assert_eq!(PlanFile::matching(&renamed, file.checksum()).unwrap_err(), PlanFileError::WrongPlan);
}

#[test]
fn entries_that_no_constructor_makes_are_refused() {
    let (kind, role, access) = (64 + 8, 64 + 5 * 9 + 24, 64 + 5 * 9 + 4 * 25);
    let (stride, count, is_write) = (access + 16, access + 24, access + 36);
    for (at, value) in [(kind, 5), (role, 3), (stride, 0), (count, 0), (count, 2), (is_write, 2)] {
        let mut bytes = VERSION_1.to_vec();
        bytes[at] = value;
        reseal(&mut bytes);
        assert_eq!(
            PlanFile::new(&bytes).unwrap_err(),
            PlanFileError::Graph(GraphError::InvalidEntry),
            "{at}"
        );
    }
}

pub struct Launches(pub usize);

impl Driver for Launches {
    type Error = ();

    fn launch(&mut self, _: StreamId, _: KernelId) -> Result<(), ()> {
        self.0 += 1;
        Ok(())
    }
}

/// The checksum is no defence against a wrong writer, so the verifier must be.
#[test]
fn a_file_that_is_wrong_under_a_right_checksum_is_refused_or_runs_to_its_end() {
    let (mut rng, mut outcomes) = (Rng::with_seed(6), [0; 3]);
    for _ in 0..20_000 {
        let mut bytes = VERSION_1.to_vec();
        for _ in 0..rng.usize(1..4) {
            bytes[rng.usize(16..VERSION_1.len())] =
                rng.choice([0, 1, 2, 3, 4, 0x10, 0x20, 0x40, 0x7f, 0xff]).unwrap();
        }
        reseal(&mut bytes);
        let mut storage = dirty(512);
        let parts = PlanFile::new(&bytes).and_then(|file| Ok((file.graph(), file.plan(&mut storage)?)));
        let verifier = parts.map(|(graph, plan)| Verifier::new(graph, plan));
        match verifier.map(|verifier| verifier.verify(&mut dirty(verifier.scratch_bytes()))) {
            Err(_) => outcomes[0] += 1,
            Ok(Err(VerifyError::Unsafe(_))) => outcomes[1] += 1,
            Ok(verified) => {
                let (mut flags, mut driver) = ([const { Flag::new() }; 256], Launches(0));
                let mut executor = Executor::<2>::sized(verified.unwrap(), &mut flags).unwrap();
                executor.set_steps(3);
                assert_eq!((executor.poll(&mut driver), driver.0), (Ok(()).into(), 12));
                outcomes[2] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
}

#[test]
fn an_executor_that_is_too_small_says_how_many_streams_it_needs() {
    let (file, mut storage) = (PlanFile::new(VERSION_1).unwrap(), dirty(55));
    let verified = Verifier::new(file.graph(), file.plan(&mut storage).unwrap()).verify(&mut dirty(1024));
    let refusal = Executor::<1>::sized(verified.unwrap(), &mut [Flag::new(), Flag::new()]).unwrap_err();
    assert_eq!((refusal.needed, refusal.available), (2, 1));
}
