//! Tensor arrays.

use anabranch::*;
use fastrand::Rng;

use crate::support::*;

on_every_device!(
    an_array_is_written_read_and_gathered,
    stacks_have_the_length_or_the_fixed_size,
    an_array_refuses_other_types_and_shapes,
    a_gap_after_a_clear_is_zeros,
    a_write_past_the_size_changes_nothing,
    a_stack_has_no_hidden_bound,
    an_array_orders_its_streams,
    a_failed_write_spoils_reads_until_a_clear,
    containers_are_found_by_handles_that_never_repeat,
    a_closed_array_refuses_everything,
    an_array_on_many_streams_agrees_with_a_vector,
);

fn filled(stream: &Stream, size: Option<usize>, writes: &[(usize, i32)]) -> Result<TensorArray> {
    let (device, ty) = (stream.device(), int_type());
    let array = size
        .map_or_else(|| TensorArray::growable(device, &ty), |size| TensorArray::fixed(device, &ty, size))?;
    writes.iter().try_for_each(|&(index, value)| array.write(stream, index, &int(device, value)?))?;
    Ok(array)
}

fn an_array_is_written_read_and_gathered(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    let array = filled(&stream, None, &[(0, 7), (3, 4), (0, 1)])?;
    assert_eq!((array.len()?, ints(&stream, &array.stack(&stream)?)?), (4, vec![1, 0, 0, 4]));
    for (index, value) in [(3, 4), (3, 4), (1, 0)] {
        let copy = array.read(&stream, index)?;
        assert_eq!(ints(&stream, &copy)?, [value]);
        append(&stream, &copy, 9)?;
    }
    assert_eq!(ints(&stream, &array.gather(&stream, &[3, 1, 0, 3])?)?, [4, 0, 1, 4]);
    assert_fails(array.read(&stream, 4), ErrorKind::Invalid, "index 4 is outside an array of length 4");
    assert_fails(array.gather(&stream, &[0, 9]), ErrorKind::Invalid, "index 9");
    Ok(())
}

fn stacks_have_the_length_or_the_fixed_size(device: &Device) -> Result<()> {
    let (stream, row) = (device.create_stream()?, device.upload(&Tensor::new([2], vec![1, 2])?)?);
    assert_eq!(TensorArray::growable(device, row.ty())?.stack(&stream)?.ty().shape(), [0, 2]);
    let fixed = TensorArray::fixed(device, row.ty(), 3)?;
    fixed.write(&stream, 1, &row)?;
    assert_eq!(
        (fixed.len()?, stream.read(&fixed.stack(&stream)?)?),
        (2, Tensor::new([3, 2], vec![0, 0, 1, 2, 0, 0])?)
    );
    Ok(())
}

fn an_array_refuses_other_types_and_shapes(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    let array = filled(&stream, None, &[])?;
    for other in [Tensor::scalar(1f32), Tensor::new([1], vec![1])?] {
        assert_fails(
            array.write(&stream, 0, &device.upload(&other)?),
            ErrorKind::Invalid,
            "the array holds int32 []",
        );
    }
    assert!(array.is_empty()?);
    Ok(())
}

fn a_gap_after_a_clear_is_zeros(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    let array = filled(&stream, None, &[(0, 1), (1, 2), (2, 3)])?;
    array.clear()?;
    assert_fails(array.read(&stream, 0), ErrorKind::Invalid, "length 0");
    array.write(&stream, 2, &int(device, 9)?).and(array.write(&stream, 3, &int(device, 5)?))?;
    assert_eq!(ints(&stream, &array.stack(&stream)?)?, [0, 0, 9, 5]);
    array.close()
}

fn a_write_past_the_size_changes_nothing(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    for (size, index, words) in
        [(Some(0), 0, "1 needed, 0"), (Some(2), 2, "3 needed, 2"), (None, usize::MAX, "16777216 available")]
    {
        let array = filled(&stream, size, &[])?;
        assert_fails(array.write(&stream, index, &int(device, 1)?), ErrorKind::Invalid, words);
        assert!(array.is_empty()?);
    }
    assert_fails(
        TensorArray::fixed(device, &int_type(), usize::MAX),
        ErrorKind::Invalid,
        "16777216 available",
    );
    Ok(())
}

fn a_stack_has_no_hidden_bound(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    let stacked = ints(&stream, &filled(&stream, None, &[(20_000, 5)])?.stack(&stream)?)?;
    assert_eq!((stacked.len(), stacked[20_000], stacked.iter().sum::<i32>()), (20_001, 5, 5));
    Ok(())
}

fn an_array_orders_its_streams(device: &Device) -> Result<()> {
    let [writer, reader, rewriter] =
        [device.create_stream()?, device.create_stream()?, device.create_stream()?];
    let gate = Gate::on(&writer)?;
    let array = filled(&writer, None, &[(1, 7)])?;
    let stacked = array.stack(&reader)?;
    array.clear().and(array.write(&rewriter, 1, &int(device, 8)?))?;
    assert!(reader.sync(BRIEF).is_err() && !rewriter.is_done()?);
    gate.open()?;
    assert_eq!([ints(&reader, &stacked)?, ints(&writer, &array.stack(&writer)?)?], [[0, 7], [0, 8]]);
    Ok(())
}

fn a_failed_write_spoils_reads_until_a_clear(device: &Device) -> Result<()> {
    let (failing, reader) = (device.create_stream()?, device.create_stream()?);
    fail(&failing, "overflow")?;
    let array = filled(&failing, None, &[(0, 1)])?;
    assert_fails(reader.read(&array.read(&reader, 0)?), ErrorKind::Kernel, "overflow");
    reader.recover()?;
    array.clear().and(array.write(&reader, 0, &int(device, 2)?))?;
    assert_eq!(ints(&reader, &array.stack(&reader)?)?, [2]);
    Ok(())
}

fn containers_are_found_by_handles_that_never_repeat(device: &Device) -> Result<()> {
    let create = |size: usize| {
        let rounds = (0..20).map(|_| {
            let queue = TensorQueue::new(device, &[int_type()], size)?;
            let array = TensorArray::growable(device, &TensorType::new(DType::I32, [size])?)?;
            assert_eq!(TensorQueue::find(device, queue.id())?.capacity(), size);
            assert_eq!(TensorArray::find(device, array.id())?.element().shape(), [size]);
            assert_fails(TensorArray::find(device, queue.id().cast()), ErrorKind::Closed, "never existed");
            queue.close()?;
            assert_fails(TensorQueue::find(device, queue.id()), ErrorKind::Closed, "has been closed");
            Ok([queue.id().to_bits(), array.id().to_bits()])
        });
        rounds.collect::<Result<Vec<_>>>().unwrap().concat()
    };
    let handles = std::thread::scope(|scope| {
        [1, 2, 3].map(|size| scope.spawn(move || create(size))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(handles.concat().into_iter().collect::<std::collections::HashSet<_>>().len(), 120);
    assert_fails(
        TensorArray::find(device, Handle::from_bits(handles[0][1])),
        ErrorKind::Closed,
        "has been closed",
    );
    Ok(())
}

fn a_closed_array_refuses_everything(device: &Device) -> Result<()> {
    let stream = device.create_stream()?;
    let gate = Gate::on(&stream)?;
    let array = filled(&stream, None, &[(0, 1)])?;
    let still_on_its_way = array.read(&stream, 0)?;
    array.clone().close()?;
    for outcome in [
        array.close(),
        array.clear(),
        array.len().map(drop),
        array.stack(&stream).map(drop),
        array.write(&stream, 0, &int(device, 1)?),
        TensorArray::find(device, array.id()).map(drop),
    ] {
        assert_fails(outcome, ErrorKind::Closed, "closed");
    }
    gate.open()?;
    assert_eq!((ints(&stream, &still_on_its_way)?, device.live_events()), (vec![1], 0));
    Ok(())
}

fn an_array_on_many_streams_agrees_with_a_vector(device: &Device) -> Result<()> {
    let streams = [device.create_stream()?, device.create_stream()?, device.create_stream()?];
    let (array, mut model, mut expected) = (filled(&streams[0], None, &[])?, Vec::new(), Vec::new());
    let mut rng = Rng::with_seed(1);
    for value in 1..300 {
        let (stream, index) = (&streams[rng.usize(..3)], rng.usize(..6));
        match rng.u8(..12) {
            0 => array.clear().map(|()| model.clear())?,
            1..4 => expected.push((stream.download(&array.stack(stream)?)?, model.clone())),
            4..7 if index < model.len() => {
                expected.push((stream.download(&array.read(stream, index)?)?, vec![model[index]]))
            }
            _ => {
                array.write(stream, index, &int(device, value)?)?;
                model.resize(model.len().max(index + 1), 0);
                model[index] = value;
            }
        }
    }
    expected.into_iter().try_for_each(|(download, values)| {
        download.wait(None).map(|got| assert_eq!(got.values::<i32>().unwrap(), values))
    })
}
