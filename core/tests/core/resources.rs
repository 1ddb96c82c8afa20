//! Counters, tables and device info, against plain models where they have state.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use anabranch_core::*;
use fastrand::Rng;

use crate::fixtures::*;

#[test]
fn counters_apply_delete_and_reset() {
    let mut counters = Counters::new();
    assert_eq!(
        (counters.streams.current(), counters.streams.delete(), counters.events.delete()),
        (None, None, None)
    );
    assert_eq!([(); 2].map(|()| counters.streams.apply().unwrap()), [0, 1].map(StreamId::new));
    assert_eq!(counters.events.apply(), Ok(EventId::new(0)));
    assert_eq!((counters.streams.count(), counters.events.count()), (2, 1));
    assert_eq!(counters.streams.delete(), Some(StreamId::new(1)));
    assert_eq!(
        (counters.streams.current(), counters.streams.apply()),
        (Some(StreamId::new(0)), Ok(StreamId::new(1)))
    );

    let error = std::iter::repeat_with(|| counters.streams.apply()).find_map(Result::err).unwrap();
    assert_eq!((error.needed, error.available, counters.streams.count()), (65, 64, 64));
    counters.reset();
    assert_eq!((counters.streams.count(), counters.events.count()), (0, 0));
}

#[test]
fn a_plans_counters_match_its_streams_and_events() {
    for seed in 0..100 {
        let graph = OwnedGraph::random(&mut Rng::with_seed(seed), 30, 4);
        let planner = Planner::new(graph.graph(), 4).unwrap();
        let mut storage = dirty(planner.storage_bytes());
        let planned = planner.plan(&mut storage, &mut dirty(planner.scratch_bytes())).unwrap();
        let (counters, plan) = (planned.counters(), planned.plan());
        assert_eq!((counters.streams.count(), counters.events.count()), (plan.streams(), plan.events()));
    }
}

#[test]
fn threads_that_share_counters_get_different_numbers() {
    static COUNTERS: SpinLock<Counters> = SpinLock::new(Counters::new());
    let take = || (0..5_000).map(|_| COUNTERS.lock().events.apply().unwrap()).collect::<Vec<_>>();
    let numbers =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(take)).map(|thread| thread.join().unwrap()));
    assert_eq!(numbers.concat().into_iter().collect::<HashSet<_>>().len(), 20_000);
}

#[test]
fn a_handle_table_agrees_with_a_map() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let limit = rng.usize(..10);
        let mut table = HandleTable::<u32, Fixed<8>>::with_limit("numbers", limit);
        let (mut model, mut given) = (BTreeMap::new(), Vec::new());
        for value in 0..300 {
            let made_up = Handle::from_bits(rng.u64(..4) << 32 | rng.u64(..10));
            let handle = rng.choice(&given).copied().filter(|_| rng.u8(..8) > 0).unwrap_or(made_up);
            match rng.u8(..4) {
                0 | 1 => match table.insert(value) {
                    Ok(handle) => {
                        assert!(
                            !given.contains(&handle) && handle.to_bits() != 0 && model.len() < limit.min(8)
                        );
                        model.insert(handle, value);
                        given.push(handle);
                    }
                    Err(full) => {
                        assert_eq!((full.item, model.len()), (value, limit.min(8)));
                        assert_eq!(
                            (full.error.needed, full.error.available),
                            (model.len() as u64 + 1, model.len() as u64)
                        );
                    }
                },
                2 => assert_eq!(table.remove(handle).ok(), model.remove(&handle)),
                _ => assert_eq!(
                    table.get_mut(handle).ok().map(|old| *old += 1),
                    model.get_mut(&handle).map(|old| *old += 1)
                ),
            }
            assert_eq!(table.get(Handle::from_bits(handle.to_bits())).ok(), model.get(&handle));
            assert!(table.iter().eq(model.iter().map(|(&handle, value)| (handle, value))), "seed {seed}");
            assert_eq!((table.len(), table.insertions()), (model.len(), given.len() as u64));
        }
    }
}

#[test]
fn threads_that_share_a_table_never_share_an_entry() {
    static TABLE: SpinLock<HandleTable<usize, Fixed<4>>> = SpinLock::new(HandleTable::new("numbers"));
    let churn = |thread: usize| {
        for value in (thread..20_000).step_by(4) {
            let handle = TABLE.lock().insert(value).unwrap();
            assert_eq!(TABLE.lock().remove(handle), Ok(value));
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || churn(thread))));
    assert_eq!(TABLE.lock().insertions(), 20_000);
}

#[test]
fn a_stream_table_agrees_with_a_plain_model() {
    const ROLES: [StreamRole; 3] = [StreamRole::Default, StreamRole::Current, StreamRole::Copy];
    for seed in 0..200 {
        let (mut rng, mut table) = (Rng::with_seed(seed), StreamTable::<u32, Fixed<8>>::new(6));
        let (mut own, mut reserved, mut given) =
            (BTreeMap::new(), BTreeMap::new(), vec![Handle::from_bits(0)]);
        let (mut roles, mut busy, mut limit) = ([None; 3], 0, 6);
        for value in 0..300 {
            let (id, count) = (*rng.choice(&given).unwrap(), rng.usize(..4));
            let is_live = own.contains_key(&id) || reserved.contains_key(&id);
            match rng.u8(..8) {
                0 => {
                    let added = table.insert(value).ok();
                    assert_eq!(added.is_some(), own.len() + busy < limit);
                    own.extend(added.map(|id| (id, value)));
                    given.extend(added);
                }
                1 => {
                    let added = table.insert_reserved(value).ok();
                    assert_eq!(added.is_some(), reserved.len() < busy);
                    reserved.extend(added.map(|id| (id, value)));
                    given.extend(added);
                }
                2 | 3 => {
                    assert_eq!(table.remove(id).ok(), own.remove(&id).or(reserved.remove(&id)));
                    roles = roles.map(|holder| holder.filter(|&holder| holder != id));
                }
                4 => {
                    let role = rng.usize(..3);
                    assert_eq!(table.assign(ROLES[role], id).ok(), is_live.then(|| roles[role].replace(id)));
                }
                5 => {
                    let fits = own.len() + busy + count <= limit;
                    assert_eq!(table.reserve(count).is_ok(), fits);
                    busy += if fits { count } else { 0 };
                }
                6 => {
                    table.release(count);
                    busy = busy.saturating_sub(count).max(reserved.len());
                }
                _ => {
                    let wanted = rng.usize(..9);
                    let fits = (own.len() + busy..=6).contains(&wanted);
                    assert_eq!(table.set_limit(wanted).is_ok(), fits);
                    limit = if fits { wanted } else { limit };
                }
            }
            let all: BTreeMap<_, _> = own.iter().chain(&reserved).map(|(&id, value)| (id, value)).collect();
            let but = |left_out| all.clone().into_iter().filter(move |&(id, _)| Some(id) != left_out);
            assert!(
                table.iter(StreamSelection::All).eq(but(None))
                    && table.iter(StreamSelection::NotDefault).eq(but(roles[0]))
            );
            assert!(table.iter(StreamSelection::Except(&[id])).eq(but(Some(id))));
            assert_eq!(ROLES.map(|role| table.holder(role)), [roles[0], roles[1].or(roles[0]), roles[2]]);
            assert_eq!((table.busy(), table.available()), (busy, limit - busy - own.len()));
            assert_eq!(table.is_reserved(id), reserved.contains_key(&id));
        }
    }
}

/// The handler is called where an interrupt would strike: on the same thread, with the lock held.
#[test]
fn an_interrupt_finds_a_locked_table_busy_and_can_still_report_a_completion() {
    static QUEUE: SpinLock<TensorQueue<u8, [u8; 2]>> = SpinLock::new(TensorQueue::new([0; 2]));
    static DONE: Flag = Flag::new();
    let handler = || {
        DONE.raise();
        QUEUE.try_lock().map(|mut queue| *queue.try_put().unwrap() = 7)
    };

    let interrupted = QUEUE.lock();
    assert!(handler().is_err() && DONE.is_raised() && interrupted.is_empty());
    drop(interrupted);
    assert!(handler().is_ok());
    assert_eq!(QUEUE.lock().try_pop(), Ok(&7));
}

fn accelerator() -> DeviceInfo {
    DeviceInfo::new("accelerator", 132, 1024)
}

#[test]
fn device_info_keeps_its_properties() {
    let info = accelerator()
        .with_capability(Capability::new(8, 6))
        .with_shared_memory_bytes(49_152)
        .with_grid_limits([9, 8, 7]);
    assert_eq!((info.name(), info.multiprocessors(), info.threads_per_block()), ("accelerator", 132, 1024));
    assert_eq!((info.shared_memory_bytes(), info.grid_limits()), (49_152, [9, 8, 7]));
    assert_eq!(
        (info.capability().major(), info.capability().minor(), &*info.capability().to_string()),
        (8, 6, "8.6")
    );
    let named = [Capability::HALF_PRECISION, Capability::PASCAL, Capability::VOLTA, Capability::AMPERE];
    assert_eq!(named.map(|capability| capability.to_string()), ["5.3", "6.0", "7.0", "8.0"]);
    assert!(named.is_sorted() && Capability::new(8, 10) < Capability::new(9, 0));
    assert_eq!(DeviceInfo::new(&"€".repeat(30), 0, 0).name(), "€".repeat(21));
}

#[test]
fn launch_geometry_is_right_at_the_edges() {
    let info = accelerator();
    assert_eq!([0, 5, 1025, u64::MAX].map(|items| info.threads_for(items)), [0, 5, 1024, 1024]);
    assert_eq!(
        [0, 1, 1024, 1025, 1_000_000, u64::MAX].map(|items| info.blocks_for(items)),
        [0, 1, 1, 2, 132, 132]
    );
    assert_eq!(
        [0, 1, 256, 4096].map(|threads| info.blocks_of(1025, threads)),
        [None, Some(132), Some(5), Some(2)]
    );
    assert_eq!([0, 7, u64::MAX].map(|blocks| info.cap_blocks(blocks)), [0, 7, 132]);
    assert_eq!(DeviceInfo::new("", 0, 0).blocks_for(9), 1);
}

#[test]
fn threads_that_race_for_device_info_ask_once() {
    static CACHE: SpinLock<InfoCache<Fixed<2>>> = SpinLock::new(InfoCache::new());
    let queries = AtomicUsize::new(0);
    let ask = |device: u32| {
        let info = CACHE.lock().get_or_query(device, || {
            queries.fetch_add(1, Ordering::Relaxed);
            Ok::<_, ()>(DeviceInfo::new("", device + 1, 1))
        });
        assert_eq!(info.unwrap().multiprocessors(), device + 1);
    };
    std::thread::scope(|scope| (0..16).for_each(|thread| _ = scope.spawn(move || ask(thread % 2))));
    assert_eq!(queries.into_inner(), 2);
}

#[test]
fn a_failed_query_is_not_cached() {
    let mut cache = InfoCache::<Fixed<1>>::new();
    assert_eq!(cache.get_or_query(9, || Err("no such device")), Err("no such device"));
    assert_eq!(cache.get_or_query(9, || Ok::<_, ()>(accelerator())), Ok(accelerator()));
    assert_eq!(cache.get_or_query(9, || Err(())), Ok(accelerator()));
}
