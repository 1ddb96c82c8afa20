use super::*;

fn ty(dtype: DType, shape: &[usize]) -> TensorType {
    TensorType::new(dtype, shape).unwrap()
}

#[test]
fn a_vec_is_taken_with_no_copy_and_shared_until_written() {
    let values = vec![1f32, 2., 3.];
    let start = values.as_ptr();
    let mut first = Tensor::vector(values).unwrap();
    assert_eq!(first.values_mut::<f32>().unwrap().as_ptr(), start);

    let mut second = first.reshaped(&[3, 1]).unwrap();
    assert_eq!(second.storage_id(), first.storage_id());
    second.values_mut::<f32>().unwrap()[0] = 9.;
    assert_ne!(second.storage_id(), first.storage_id());
    assert_eq!((first.to_f64(), second.to_f64()), (vec![1., 2., 3.], vec![9., 2., 3.]));
}

#[test]
fn borrowed_bytes_are_copied_only_if_written_misaligned_or_not_bools() {
    let mut block = AlignedBytes::zeroed(16).unwrap();
    block.bytes_mut().copy_from_slice(bytemuck::cast_slice(&[1i32, 2, 0x300, 0]));
    let block = Bytes::from_owner(block);
    let borrow = |dtype, len, start: usize| {
        let ty = ty(dtype, &[len]);
        let tensor = Tensor::from_owner(&ty, block.slice(start..start + ty.bytes())).unwrap();
        (tensor.bytes().as_ptr() == block[start..].as_ptr(), tensor.to_f64())
    };
    assert_eq!(borrow(DType::I32, 2, 4), (true, vec![2., 768.]));
    assert_eq!(borrow(DType::I32, 1, 9), (false, vec![3.]));
    assert_eq!(borrow(DType::Bool, 2, 0), (true, vec![1., 0.]));
    assert_eq!(borrow(DType::Bool, 2, 3), (false, vec![0., 1.]));

    let mut tensor = Tensor::from_owner(&ty(DType::I32, &[4]), block.clone()).unwrap();
    tensor.values_mut::<i32>().unwrap()[0] = 7;
    assert_eq!((tensor.to_f64(), block[0]), (vec![7., 2., 768., 0.], 1));
    let error = Tensor::from_owner(&ty(DType::I32, &[3]), block).unwrap_err();
    assert_eq!(error.to_string(), "int32 [3] takes 12 bytes, not 16");
}

#[test]
fn zeros_past_a_few_elements_start_at_a_cache_line() {
    for len in [13, 16, 17, 1000, 1 << 20] {
        let tensor = Tensor::zeros(&ty(DType::F32, &[len])).unwrap();
        assert_eq!((tensor.bytes().as_ptr().addr() % ALIGNMENT, tensor.bytes().len()), (0, 4 * len));
    }
}

#[test]
fn reuse_keeps_the_allocation_unless_it_is_shared_or_too_small() {
    let mut tensor = Tensor::from_fn([100], |at| at as i32).unwrap();
    let id = tensor.storage_id();
    for ty in [ty(DType::I32, &[3]), ty(DType::I64, &[5, 10]), ty(DType::Bool, &[400])] {
        tensor.reuse_for(&ty).unwrap();
        assert_eq!((tensor.ty(), tensor.bytes().len(), tensor.storage_id()), (&ty, ty.bytes(), id));
    }
    assert!(tensor.values::<bool>().is_ok());

    let clone = tensor.clone();
    tensor.reuse_for(&ty(DType::F32, &[20])).unwrap();
    assert_eq!((tensor.storage_id().bytes, clone.storage_id().bytes), (80, 400));
    tensor.reuse_for(&ty(DType::F32, &[21])).unwrap();
    assert_eq!(tensor.values::<f32>().unwrap().len(), 21);
}

#[test]
fn floats_are_compared_and_printed_as_numbers() {
    assert_eq!(Tensor::scalar(0f32), Tensor::scalar(-0f32));
    assert_ne!(Tensor::scalar(f32::NAN), Tensor::scalar(f32::NAN));
    assert_ne!(Tensor::scalar(i64::MAX), Tensor::scalar(i64::MAX - 1));
    assert_eq!(
        format!("{:?}", Tensor::vector(vec![0.1f32, 2.]).unwrap()),
        "Tensor(float32 [2] = [0.1, 2.0])"
    );
}

#[test]
fn a_numpy_file_of_several_blocks_is_read_in_either_order_of_bytes_and_axes() {
    use npyz::{Order, WriterBuilder};

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npy");
    let load = |descr: &str, order, values: &[u64]| {
        let dtype = npyz::DType::Plain(descr.parse().unwrap());
        let options = npyz::WriteOptions::new().dtype(dtype).shape(&[3, 7000]).order(order);
        let mut bytes = Vec::new();
        let mut writer = options.writer(&mut bytes).begin_nd().unwrap();
        writer.extend(values.iter().copied()).unwrap();
        writer.finish().unwrap();
        std::fs::write(&path, bytes).unwrap();
        Tensor::load(&path)
    };
    let mut values: Vec<u64> = (0..21_000).collect();
    assert_eq!(load(">u8", Order::C, &values).unwrap(), Tensor::from_fn([3, 7000], |at| at as u64).unwrap());
    let transposed = Tensor::from_fn([3, 7000], |at| (at % 7000 * 3 + at / 7000) as u64).unwrap();
    assert_eq!(load("<u8", Order::Fortran, &values).unwrap(), transposed);
    values[20_000] = 1 << 63;
    assert_eq!(load("<u8", Order::C, &values).unwrap().values::<u64>().unwrap(), values);
    let archive = folder.path().join("a.npz");
    Tensors::from([("a", Tensor::load(&path).unwrap())]).save(&archive).unwrap();
    let message = read_archive(&archive, |_| true, |_| DType::I64).unwrap_err().to_string();
    assert!(message.ends_with("value 20000, 9223372036854775808, does not fit int64"), "{message}");
}
