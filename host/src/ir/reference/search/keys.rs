//! Unsigned integers that sort as elements do. The two zeros are equal, and so are all NaNs, which are the largest.

use super::Task;
use crate::tensor::{DType, Number};

/// The keys of an input of any type.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    dtype: DType,
    bytes: &'a [u8],
}

impl<'a> Keys<'a> {
    /// Those of the task's first input.
    pub fn of(task: Task<'a>) -> Self {
        Self { dtype: task.types[0].dtype(), bytes: task.inputs[0] }
    }

    #[inline]
    pub fn at(self, position: usize) -> u64 {
        const SIGN: u64 = 1 << 63;
        match self.dtype.get(self.bytes, position) {
            Number::Unsigned(value) => value,
            Number::Signed(value) => value as u64 ^ SIGN,
            Number::Float(value) if value.is_nan() => u64::MAX,
            Number::Float(value) if value < 0.0 => !value.to_bits(),
            Number::Float(value) => value.to_bits() | SIGN,
        }
    }
}

/// A float32's key above its position, so that sorting needs no look-up. The best has the least.
#[inline(always)]
pub(super) fn packed(value: f32, position: usize, largest: bool) -> u64 {
    let key = match value {
        _ if value.is_nan() => u32::MAX,
        ..0.0 => !value.to_bits(),
        _ => value.to_bits() | 1 << 31,
    };
    u64::from(if largest { !key } else { key }) << 32 | position as u64
}

/// The position in what is [`packed`].
#[inline(always)]
pub(super) fn position_of(packed: u64) -> usize {
    packed as u32 as usize
}
