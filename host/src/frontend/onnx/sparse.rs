//! Fills in the zeros of sparse tensors.

use super::external::ExternalDataDir;
use super::{proto, tensor};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::limits::SPARSE_BYTES;
use crate::tensor::{Tensor, TensorType};

/// `filled_bytes` counts those of all of a model's sparse tensors, which a small file may make large.
pub(super) fn import(
    sparse: &proto::SparseTensor,
    external: &mut ExternalDataDir<'_>,
    filled_bytes: &mut u64,
) -> Result<Tensor> {
    let values = tensor::import(&sparse.values, external)?;
    if values.dtype().is_packed() {
        return Err(unsupported!("a sparse tensor of {} is not supported", values.dtype()));
    }
    let shape = tensor::shape(&proto::Tensor { dims: sparse.dims.clone(), ..Default::default() })?;
    let ty = TensorType::new(values.dtype(), shape)?;
    *filled_bytes += ty.bytes() as u64;
    ensure!(
        *filled_bytes <= SPARSE_BYTES,
        "the sparse tensors are past the limit of {SPARSE_BYTES} bytes, with their zeros"
    );
    let mut dense = Tensor::zeros(&ty)?;
    let count = values.ty().elements();
    if count == 0 {
        return Ok(dense);
    }
    // An index is either a row-major number, or a coordinate for each axis.
    let indices = tensor::import(&sparse.indices, external)?;
    let lengths = match *indices.shape() {
        [listed] if listed == count => &[ty.elements()],
        [listed, rank] if listed == count && rank == ty.rank() && rank > 0 => ty.shape(),
        _ => return Err(invalid!("indices of {:?} do not place {count} values in {ty}", indices.shape())),
    };
    let (width, target) = (ty.dtype().bytes(), dense.bytes_mut());
    for (index, value) in indices.integers()?.chunks(lengths.len()).zip(values.bytes().chunks(width)) {
        let at = position(index, lengths)
            .ok_or_else(|| invalid!("the index {index:?} is out of range for {ty}"))?;
        target[at * width..][..width].copy_from_slice(value);
    }
    Ok(dense)
}

fn position(index: &[i64], lengths: &[usize]) -> Option<usize> {
    index.iter().zip(lengths).try_fold(0, |outer, (&at, &len)| {
        Some(outer * len + usize::try_from(at).ok().filter(|&at| at < len)?)
    })
}
