//! Element types, and tensors in a device's memory.

use std::mem::MaybeUninit;

use anabranch::{DType, Device, DeviceTensor, Element, Tensor, TensorType};

use super::device::anb_device;
use super::failure::{Failure, guard};
use super::registry::{find, insert, remove};
use crate::boundary::{Out, slice};
use crate::status::*;

/// Elements of type `float`. Types have ONNX's numbers.
pub const ANB_TYPE_FLOAT32: u32 = 1;
/// Elements of type `int32_t`.
pub const ANB_TYPE_INT32: u32 = 6;
/// Elements of type `int64_t`.
pub const ANB_TYPE_INT64: u32 = 7;
/// Elements of type `bool`, each a byte that is 0 or 1.
pub const ANB_TYPE_BOOL: u32 = 9;

const TYPES: [(u32, DType); 4] = [
    (ANB_TYPE_FLOAT32, DType::F32),
    (ANB_TYPE_INT32, DType::I32),
    (ANB_TYPE_INT64, DType::I64),
    (ANB_TYPE_BOOL, DType::Bool),
];

/// Evaluates `$body` with `$element` as the Rust type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        match $dtype {
            anabranch::DType::F32 => {
                type $element = f32;
                $body
            }
            anabranch::DType::I32 => {
                type $element = i32;
                $body
            }
            anabranch::DType::I64 => {
                type $element = i64;
                $body
            }
            anabranch::DType::Bool => {
                type $element = bool;
                $body
            }
            _ => return Err(ANB_UNSUPPORTED.into()),
        }
    };
}

pub(super) use with_element;

/// Elements in row-major order, in a device's memory.
#[repr(transparent)]
pub struct anb_tensor(pub(super) u64);

pub(super) fn number_of(dtype: DType) -> Outcome<u32> {
    TYPES.iter().find(|&&(_, known)| known == dtype).map(|&(number, _)| number).ok_or(ANB_UNSUPPORTED)
}

pub(super) fn check_size(ty: &TensorType, bytes: usize) -> Result<(), Failure> {
    let needed = ty.bytes();
    let wrong = || Failure::invalid(format_args!("{ty} takes {needed} bytes, not {bytes}"));
    if bytes == needed { Ok(()) } else { Err(wrong()) }
}

pub(super) fn not_a_bool() -> Failure {
    Failure::invalid("a bool is neither 0 nor 1")
}

pub(super) fn tensor_from(ty: &TensorType, bytes: &[u8]) -> Result<Tensor, Failure> {
    fn read<T: Element + bytemuck::CheckedBitPattern>(bytes: &[u8]) -> Result<Vec<T>, Failure> {
        let elements = bytes.chunks(size_of::<T>()).map(bytemuck::checked::try_pod_read_unaligned);
        elements.collect::<Result<_, _>>().map_err(|_| not_a_bool())
    }
    check_size(ty, bytes.len())?;
    with_element!(ty.dtype(), T => Ok(Tensor::new(ty.shape(), read::<T>(bytes)?)?))
}

pub(super) fn copy_from_tensor(tensor: &Tensor, target: &mut [MaybeUninit<u8>]) -> Result<(), Failure> {
    check_size(tensor.ty(), target.len())?;
    target
        .write_copy_of_slice(with_element!(tensor.dtype(), T => bytemuck::cast_slice(tensor.values::<T>()?)));
    Ok(())
}

/// Makes a tensor of zeros, with elements of an `ANB_TYPE_` and `rank` dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anb_tensor_new(
    device: anb_device,
    element_type: u32,
    shape: *const usize,
    rank: usize,
    tensor: *mut anb_tensor,
) -> anb_status {
    guard(|| {
        // SAFETY: the caller keeps the conventions.
        let (shape, out) = unsafe { (slice(shape, rank)?, Out::new(tensor)?) };
        let unknown = || Failure::invalid(format_args!("{element_type} is no ANB_TYPE_"));
        let &(_, dtype) = TYPES.iter().find(|&&(number, _)| number == element_type).ok_or_else(unknown)?;
        out.give(anb_tensor(insert(find::<Device>(device.0)?.allocate(&TensorType::new(dtype, shape)?)?)))
    })
}

/// Gives up the handle. Work that is queued keeps the tensor.
#[unsafe(no_mangle)]
pub extern "C" fn anb_tensor_free(tensor: anb_tensor) -> anb_status {
    guard(|| remove::<DeviceTensor>(tensor.0))
}
