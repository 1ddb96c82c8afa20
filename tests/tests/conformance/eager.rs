//! Device tensors, copies, and kernels that are launched one by one.

use anabranch::*;

use crate::support::*;

on_every_device!(
    tensors_of_every_type_make_the_round_trip,
    a_kernel_reads_and_writes_several_tensors,
    mismatched_and_repeated_tensors_are_refused,
    the_host_cannot_refill_what_an_upload_has_yet_to_read,
    the_host_cannot_touch_or_free_what_queued_work_uses,
);

fn tensors_of_every_type_make_the_round_trip(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    for tensor in [
        Tensor::new([2, 2], vec![1.5f32, -2., 0., 4.])?,
        Tensor::new([3], vec![true, false, true])?,
        Tensor::scalar(i64::MIN),
        Tensor::new([2, 0], Vec::<i32>::new())?,
    ] {
        let (first, second) = (device.allocate(tensor.ty())?, device.allocate(tensor.ty())?);
        assert_eq!(first.read()?, Tensor::zeros(tensor.ty())?);
        stream.upload(&tensor, &first).and(stream.copy(&first, &second))?;
        assert_eq!(stream.download(&second)?.wait(None)?, tensor);
    }
    Ok(())
}

fn a_kernel_reads_and_writes_several_tensors(device: &Device) -> Result<()> {
    let (stream, x) = (device.create_stream()?, device.upload(&Tensor::new([2], vec![3f32, -1.])?)?);
    let (squares, signs) = (device.allocate(x.ty())?, device.allocate(&TensorType::new(DType::Bool, [2])?)?);
    stream.launch("both", [&x, &x], [&signs, &squares], |[a, b], [signs, squares]| {
        let (a, b, signs, squares) =
            (a.values::<f32>()?, b.values::<f32>()?, signs.values()?, squares.values()?);
        (0..2).for_each(|at| (signs[at], squares[at]) = (a[at] > 0., a[at] * b[at]));
        Ok(())
    })?;
    assert_eq!(stream.read(&squares)?.values::<f32>()?, [9., 1.]);
    assert_eq!(stream.read(&signs)?.values::<bool>()?, [true, false]);
    Ok(())
}

fn mismatched_and_repeated_tensors_are_refused(device: &Device) -> Result<()> {
    let (stream, x, float) = (device.create_stream()?, int(device, 1)?, Tensor::scalar(1f32));
    for outcome in [stream.upload(&float, &x), stream.copy(&device.upload(&float)?, &x), x.write(&float)] {
        assert_fails(outcome, ErrorKind::Invalid, "the source is float32 [], and the target is int32 []");
    }
    for outcome in [stream.copy(&x, &x.clone()), stream.launch("twice", [], [&x, &x], |[], [_, _]| Ok(()))] {
        assert_fails(outcome, ErrorKind::Invalid, "lists twice");
    }
    stream.launch("confused", [&x], [], |[x], []| Ok(x.values::<f32>().map(drop)?))?;
    assert_fails(stream.sync(None), ErrorKind::Invalid, "the tensor holds int32, not float32");
    Ok(())
}

fn the_host_cannot_refill_what_an_upload_has_yet_to_read(device: &Device) -> Result<()> {
    let mut refill = ModelBuilder::new(20)
        .weight("y", Tensor::scalar(2))
        .output("y")
        .build()?
        .compile(&CompileOptions::new())?;
    let (stream, mut source, target) = (device.create_stream()?, Tensor::scalar(1), int(device, 0)?);
    let gate = Gate::on(&stream)?;
    stream.upload(&source, &target)?;
    refill.run_into(&[], &mut [(&mut source).into()])?;
    gate.open()?;
    assert_eq!((stream.read(&target)?, source), (Tensor::scalar(1), Tensor::scalar(2)));
    Ok(())
}

fn the_host_cannot_touch_or_free_what_queued_work_uses(device: &Device) -> Result<()> {
    let (stream, source, target) = (device.create_stream()?, int(device, 1)?, int(device, 0)?);
    let gate = Gate::on(&stream)?;
    stream.copy(&source, &target)?;
    assert_fails(source.write(&Tensor::scalar(2)), ErrorKind::Busy, "queued work still uses");
    assert_fails(target.read(), ErrorKind::Busy, "queued work still uses");
    drop(source);
    let _would_take_its_place = int(device, 3)?;
    gate.open().and(stream.sync(None))?;
    assert_eq!(target.read()?, Tensor::scalar(1));
    target.write(&Tensor::scalar(4))?;
    assert_eq!(ints(&stream, &target)?, [4]);
    Ok(())
}
