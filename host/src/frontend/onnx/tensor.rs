//! Reads a tensor's elements from wherever an ONNX file keeps them.

use bytemuck::{NoUninit, bytes_of, cast_slice};

use super::external::ExternalDataDir;
use super::proto;
use crate::error::{Context, Result, ensure, invalid};
use crate::tensor::{Class, DType, Shape, Storage, Tensor, TensorType};

/// The `data_location` of a tensor whose elements are in another file.
const EXTERNAL: i32 = 1;

pub(super) fn import(tensor: &proto::Tensor, external: &mut ExternalDataDir<'_>) -> Result<Tensor> {
    let shape = shape(tensor)?;
    let ty = TensorType::new(DType::from_onnx(tensor.data_type().into())?, shape)?;
    Tensor::from_storage(&ty, elements(tensor, &ty, external)?)
}

pub(super) fn shape(tensor: &proto::Tensor) -> Result<Shape> {
    let length =
        |&dim| usize::try_from(dim).map_err(|_| invalid!("the shape has a negative dimension, {dim}"));
    tensor.dims.iter().map(length).collect()
}

/// Exactly the bytes that `ty` takes.
fn elements(tensor: &proto::Tensor, ty: &TensorType, external: &mut ExternalDataDir<'_>) -> Result<Storage> {
    let (element, len, width) = (ty.dtype().element(), ty.bytes(), ty.dtype().bytes());
    let check = |unit: &str, needed: usize, found: u64| {
        ensure!(found == needed as u64, "{ty} takes {needed} {unit}, not {found}");
        Ok(())
    };
    if tensor.data_location() == EXTERNAL {
        let location = external_field(tensor, "location")
            .ok_or_else(|| invalid!("its external data has no location"))?;
        let mut read = || {
            let offset = external_number(tensor, "offset")?.unwrap_or(0);
            check("bytes", len, external_number(tensor, "length")?.unwrap_or(len as u64))?;
            external.read(location, offset, len).map(Storage::Borrowed)
        };
        return read().context(|| format!("external data {location:?}"));
    }
    if let Some(raw) = &tensor.raw_data {
        check("bytes", len, raw.len() as u64)?;
        return Ok(Storage::Borrowed(raw.clone()));
    }
    let listed = match (element.class, element.bits) {
        (Class::Float, 32) => pack(&tensor.float_data, width),
        (Class::Float, 64) => pack(&tensor.double_data, width),
        (Class::Signed, 64) => pack(&tensor.int64_data, width),
        (Class::Unsigned, 32 | 64) => pack(&tensor.uint64_data, width),
        (Class::Bool, _) => pack(&Vec::from_iter(tensor.int32_data.iter().map(|&value| value != 0)), width),
        _ => pack(&tensor.int32_data, width),
    }?;
    // Two elements of 4 bits are listed as one value.
    check("values", len / width, (listed.bytes().len() / width) as u64)?;
    Ok(listed)
}

/// The lowest `width` bytes of each of `values`.
fn pack<T: NoUninit>(values: &[T], width: usize) -> Result<Storage> {
    if width == size_of::<T>() {
        return Storage::copy_of(cast_slice(values));
    }
    let mut storage = Storage::zeroed(values.len() * width)?;
    for (target, value) in storage.bytes_mut()?.chunks_exact_mut(width).zip(values) {
        target.copy_from_slice(&bytes_of(value)[..width]);
    }
    Ok(storage)
}

fn external_field<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key() == key).map(|entry| entry.value())
}

fn external_number(tensor: &proto::Tensor, key: &str) -> Result<Option<u64>> {
    let parse = |text: &str| text.parse().map_err(|_| invalid!("the {key} {text:?} is not a number"));
    external_field(tensor, key).map(parse).transpose()
}
