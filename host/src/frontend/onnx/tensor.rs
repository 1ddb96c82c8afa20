//! Reads a tensor's elements from wherever an ONNX file keeps them.

use std::fs::File;
use std::io::Read;

use super::external::Folder;
use super::proto;
use super::stream::Blocks;
use crate::error::{Context, Error, Result, ensure, invalid};
use crate::tensor::{DType, Tensor, TensorType};

const _: () = assert!(cfg!(target_endian = "little"), "raw ONNX data is copied as it is");

const EXTERNAL: i32 = 1;

/// Where elements are, other than in the message itself.
#[derive(Default)]
pub(super) struct Stores<'a> {
    pub folder: Option<Folder<'a>>,
    pub blocks: Blocks,
}

pub(super) fn shape(tensor: &proto::Tensor) -> Result<Vec<usize>> {
    let length =
        |&dim| usize::try_from(dim).map_err(|_| invalid!("the shape has a negative dimension, {dim}"));
    tensor.dims.iter().map(length).collect()
}

pub(super) fn is_external(tensor: &proto::Tensor) -> bool {
    tensor.data_location() == EXTERNAL
}

pub(super) fn import(tensor: &proto::Tensor, stores: &mut Stores<'_>) -> Result<Tensor> {
    let shape = shape(tensor)?;
    let ty = TensorType::new(DType::from_onnx(tensor.data_type().into())?, shape)?;
    if is_external(tensor) {
        return read_external(tensor, &ty, stores, read_raw);
    }
    match (&tensor.raw_data, ty.dtype()) {
        (Some(raw), _) => {
            ensure!(raw.len() == ty.bytes(), "{ty} takes {} bytes, not {}", ty.bytes(), raw.len());
            let floats = stores.blocks.find(raw).filter(|_| ty.dtype() == DType::F32);
            floats.map_or_else(|| read_raw(&ty, &raw[..]), |floats| floats.reshaped(ty.shape()))
        }
        (None, DType::F32) => Tensor::new(ty.shape(), tensor.float_data.clone()),
        (None, DType::I64) => Tensor::new(ty.shape(), tensor.int64_data.clone()),
        (None, DType::I32) => Tensor::new(ty.shape(), tensor.int32_data.clone()),
        (None, DType::Bool) => {
            Tensor::new(ty.shape(), tensor.int32_data.iter().map(|&value| value != 0).collect())
        }
    }
}

fn external_field<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key() == key).map(|entry| entry.value())
}

/// Lets `read` take a tensor of `ty` from where the external data of `tensor` starts.
pub(super) fn read_external(
    tensor: &proto::Tensor,
    ty: &TensorType,
    stores: &mut Stores<'_>,
    read: impl FnOnce(&TensorType, File) -> Result<Tensor>,
) -> Result<Tensor> {
    let location =
        external_field(tensor, "location").ok_or_else(|| invalid!("its external data has no location"))?;
    let number = |key, default: u64| {
        external_field(tensor, key).map_or(Ok(default), |text| {
            text.parse().map_err(|_| invalid!("the {key} {text:?} is not a number"))
        })
    };
    let attempt = || {
        let folder = stores
            .folder
            .as_mut()
            .ok_or_else(|| invalid!("a model with external data must be loaded from its file"))?;
        let (offset, length) = (number("offset", 0)?, number("length", ty.bytes() as u64)?);
        ensure!(length == ty.bytes() as u64, "{ty} takes {} bytes, not {length}", ty.bytes());
        folder.tensor(location, offset, ty, read)
    };
    attempt().context(|| format!("external data {location:?}"))
}

pub(super) fn read_bytes(ty: &TensorType, mut source: impl Read) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(ty)?;
    source.read_exact(tensor.bytes_mut()).map_err(Error::io)?;
    Ok(tensor)
}

fn read_raw(ty: &TensorType, source: impl Read) -> Result<Tensor> {
    let mut tensor = read_bytes(ty, source)?;
    if ty.dtype() == DType::Bool {
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(tensor)
}
