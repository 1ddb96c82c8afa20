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
/// Elements of type `uint8_t`.
pub const ANB_TYPE_UINT8: u32 = 2;
/// Elements of type `int8_t`.
pub const ANB_TYPE_INT8: u32 = 3;
/// Elements of type `uint16_t`.
pub const ANB_TYPE_UINT16: u32 = 4;
/// Elements of type `int16_t`.
pub const ANB_TYPE_INT16: u32 = 5;
/// IEEE 754's 16-bit floats.
pub const ANB_TYPE_FLOAT16: u32 = 10;
/// Elements of type `double`.
pub const ANB_TYPE_FLOAT64: u32 = 11;
/// Elements of type `uint32_t`.
pub const ANB_TYPE_UINT32: u32 = 12;
/// Elements of type `uint64_t`.
pub const ANB_TYPE_UINT64: u32 = 13;
/// The upper 16 bits of each `float`.
pub const ANB_TYPE_BFLOAT16: u32 = 16;

pub(super) const TYPES: [(u32, DType); 13] = [
    (ANB_TYPE_FLOAT32, DType::F32),
    (ANB_TYPE_INT32, DType::I32),
    (ANB_TYPE_INT64, DType::I64),
    (ANB_TYPE_BOOL, DType::Bool),
    (ANB_TYPE_UINT8, DType::U8),
    (ANB_TYPE_INT8, DType::I8),
    (ANB_TYPE_UINT16, DType::U16),
    (ANB_TYPE_INT16, DType::I16),
    (ANB_TYPE_FLOAT16, DType::F16),
    (ANB_TYPE_FLOAT64, DType::F64),
    (ANB_TYPE_UINT32, DType::U32),
    (ANB_TYPE_UINT64, DType::U64),
    (ANB_TYPE_BFLOAT16, DType::BF16),
];

/// Evaluates `$body` with `$element` as the Rust type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        with_element!(
            $dtype, $element, $body,
            f32, i32, i64, bool, u8, i8, u16, i16, anabranch::half::f16, f64, u32, u64, anabranch::half::bf16
        )
    };
    ($dtype:expr, $element:ident, $body:expr, $($type:ty),*) => {
        match $dtype {
            $(<$type as anabranch::Element>::DTYPE => {
                type $element = $type;
                $body
            })*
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
