//! A device's streams together: lookups, roles, waiting for several, the budget, and the device's properties.

use anabranch::*;
use anabranch_tests::digits;

use crate::support::*;

on_every_device!(
    streams_are_found_by_id_and_by_handle,
    devices_share_nothing,
    lookups_and_syncs_are_safe_while_streams_come_and_go,
    syncs_wait_for_just_the_streams_that_they_select,
    a_sync_of_several_goes_on_after_a_failure,
    selective_syncs_succeed_after_a_destroy,
    roles_keep_their_streams_alive,
    ids_and_roles_never_go_stale,
    the_multi_stream_switch_steers_a_single_kernel,
    streams_run_out_with_the_need_and_the_limit,
    loaded_plans_share_the_budget_and_fold_to_fit_it,
    device_info_is_steady_and_gates_capabilities,
);

fn streams_are_found_by_id_and_by_handle(device: &Device) -> Result<()> {
    let [first, second, third] = [device.create_stream()?, device.create_stream()?, device.create_stream()?];
    let (id, handle) = (second.id(), second.native_handle()?);
    assert_eq!(
        [device.stream(id)?, device.stream_with_native_handle(handle)?],
        [second.clone(), second.clone()]
    );
    drop(second);
    assert_eq!(device.stream_ids(), [first.id(), third.id()]);
    assert_fails(device.stream(id), ErrorKind::Closed, "stream 1");
    assert_fails(device.stream(Handle::from_bits(u64::MAX)), ErrorKind::Closed, "never existed");
    [handle, 0].into_iter().for_each(|handle| {
        assert_fails(device.stream_with_native_handle(handle), ErrorKind::Invalid, "no stream")
    });
    Ok(())
}

fn devices_share_nothing(device: &Device) -> Result<()> {
    let (stream, other) = (device.create_stream()?, Device::open(&device.name())?);
    assert!(other.stream_ids().is_empty() && other != *device && device.clone() == *device);
    let queue = TensorQueue::new(&other, &[int_type()], 1)?;
    for outcome in [
        stream.record(&other.create_event()?),
        append(&stream, &int(&other, 0)?, 1),
        other.set_current_stream(&stream),
        other.sync_all_but(&[&stream], None),
        queue.put(&stream, &[&int(device, 0)?], None),
        TensorArray::growable(&other, &int_type())?.stack(&stream).map(drop),
    ] {
        assert_fails(outcome, ErrorKind::Invalid, "belongs to another device");
    }
    Ok(())
}

fn lookups_and_syncs_are_safe_while_streams_come_and_go(device: &Device) -> Result<()> {
    let churn = || {
        (0..30).try_for_each(|round| {
            let (stream, _event, x) = (device.create_stream()?, device.create_event()?, int(device, round)?);
            append(&stream, &x, 1)?;
            device
                .stream_ids()
                .into_iter()
                .filter_map(|id| device.stream(id).ok())
                .try_for_each(|other| other.sync(None))?;
            device.sync_all(None)?;
            assert_eq!(ints(&stream, &x)?, [round * 10 + 1]);
            Ok::<_, Error>(())
        })
    };
    std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(churn)).into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!((device.stream_ids().len(), device.live_events()), (0, 0));
    Ok(())
}

fn syncs_wait_for_just_the_streams_that_they_select(device: &Device) -> Result<()> {
    let (default, other, x) = (device.default_stream()?, device.create_stream()?, int(device, 0)?);
    let gate = Gate::on(&default)?;
    other.pause(BRIEF).and(append(&other, &x, 1))?;
    device.sync_all_but_default(None)?;
    assert_eq!(x.read()?, Tensor::scalar(1));
    device.sync_all_but(&[&default], None)?;
    assert_fails(device.sync_all_but(&[&other], BRIEF), ErrorKind::Timeout, "stream 0");
    assert_fails(device.sync_all(BRIEF), ErrorKind::Timeout, "stream 0");
    gate.open().and(device.sync_all(None))
}

fn a_sync_of_several_goes_on_after_a_failure(device: &Device) -> Result<()> {
    let (failing, slow, x) = (device.create_stream()?, device.create_stream()?, int(device, 0)?);
    fail(&failing, "overflow")?;
    slow.pause(BRIEF).and(append(&slow, &x, 1))?;
    assert_fails(device.sync_all(None), ErrorKind::Kernel, "overflow");
    assert_eq!(x.read()?, Tensor::scalar(1));
    Ok(())
}

fn selective_syncs_succeed_after_a_destroy(device: &Device) -> Result<()> {
    let (_default, destroyed, kept) =
        (device.default_stream()?, device.create_stream()?, device.create_stream()?);
    destroyed.clone().destroy()?;
    device
        .sync_all_but_default(None)
        .and(device.sync_all_but(&[&kept], None))
        .and(device.sync_all_but(&[&destroyed], None))
}

fn roles_keep_their_streams_alive(device: &Device) -> Result<()> {
    let (default, copy) = (device.default_stream()?.id(), device.copy_stream()?.id());
    assert_eq!((device.stream_ids(), device.current_stream()?.id()), (vec![default, copy], default));
    device.set_current_stream(&device.create_stream()?)?;
    device.set_copy_stream(&device.current_stream()?)?;
    let current = device.current_stream()?.id();
    assert_eq!((device.stream_ids(), device.copy_stream()?.id()), (vec![default, current], current));
    assert_eq!(device.default_stream()?.id(), default);
    Ok(())
}

fn ids_and_roles_never_go_stale(device: &Device) -> Result<()> {
    let old = [device.default_stream()?, device.copy_stream()?, device.create_stream()?];
    device.set_current_stream(&old[2])?;
    fail(&old[0], "overflow")?;
    assert_fails(device.destroy_all_streams(), ErrorKind::Kernel, "overflow");
    assert_eq!(device.stream_ids(), []);
    assert_fails(device.set_current_stream(&old[2]), ErrorKind::Closed, "destroyed");
    for new in [device.current_stream()?, device.copy_stream()?, device.create_stream()?] {
        assert!(!old.contains(&new));
        new.sync(None)?;
    }
    assert_eq!(device.current_stream()?, device.default_stream()?);
    old.iter().for_each(|stream| assert_fails(device.stream(stream.id()), ErrorKind::Closed, "destroyed"));
    Ok(())
}

fn the_multi_stream_switch_steers_a_single_kernel(device: &Device) -> Result<()> {
    let streams = [device.default_stream()?, device.create_stream()?];
    device.set_current_stream(&streams[1])?;
    for is_on in [false, true] {
        assert!(!device.is_multi_stream());
        device.set_multi_stream(is_on);
        device.launch("marker", [], [], |[], []| Err("here".into()))?;
        assert_eq!([streams[0].recover()?.is_some(), streams[1].recover()?.is_some()], [!is_on, is_on]);
    }
    assert!(device.is_multi_stream());
    Ok(())
}

fn streams_run_out_with_the_need_and_the_limit(device: &Device) -> Result<()> {
    device.set_stream_limit(2)?;
    let (first, second) = (device.create_stream()?, device.create_stream()?);
    assert_fails(device.create_stream(), ErrorKind::Device, "streams: 3 needed, 2 available");
    assert_fails(device.set_stream_limit(1), ErrorKind::Invalid, "2 needed");
    assert_fails(device.set_stream_limit(usize::MAX), ErrorKind::Invalid, "the limit cannot be");
    assert!(first.native_handle()? != second.native_handle()? && device.stream_ids().len() == 2);
    drop(first);
    device.create_stream().map(drop)
}

fn loaded_plans_share_the_budget_and_fold_to_fit_it(device: &Device) -> Result<()> {
    let (model, images, labels) = digits(1);
    let options = CompileOptions::new().device(device.clone()).inputs(&images).streams(3);
    device.set_stream_limit(5)?;
    let mut plans = [model.compile(&options)?, model.compile(&options)?];
    assert_eq!((plans[0].plan().streams(), plans[1].plan().streams()), (3, 2));
    assert_eq!((device.busy_streams(), device.available_streams()), (5, 0));
    assert_fails(model.compile(&options), ErrorKind::Device, "6 needed, 5 available");
    assert_fails(device.stream(device.stream_ids()[0])?.destroy(), ErrorKind::Busy, "loaded plan");

    device.destroy_all_streams().and(device.destroy_all_events())?;
    for plan in &mut plans {
        assert_eq!(plan.run(&images)?.get("digit").unwrap().values::<i64>()?, labels);
    }
    drop(plans);
    assert_eq!((device.busy_streams(), device.stream_ids().len(), device.live_events()), (0, 0, 0));
    Ok(())
}

fn device_info_is_steady_and_gates_capabilities(device: &Device) -> Result<()> {
    let info = device.info()?;
    assert!(
        !info.name().is_empty()
            && info == device.info()?
            && info.blocks_for(u64::MAX) == info.multiprocessors()
    );
    device.require_capability(info.capability())?;
    let future = Capability::new(99, 0);
    assert!(device.checks_capability());
    assert_fails(device.require_capability(future), ErrorKind::Unsupported, "99.0 is needed");
    device.set_capability_checks(false);
    device.require_capability(future)
}
