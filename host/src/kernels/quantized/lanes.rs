//! Sixteen channels at a time, as arrays that the compiler keeps in vectors.

use bytemuck::Pod;

use crate::tensor::DType;

pub const LANES: usize = 16;

/// One sum for each channel.
pub type Sums = [i32; LANES];

/// Flipping a byte's top bit adds 128 to an int8 to make a uint8, and takes that off again.
pub const SIGN: u8 = 0x80;

/// What to flip in a byte of `dtype` to make it unsigned.
pub fn sign_of(dtype: DType) -> u8 {
    if dtype == DType::I8 { SIGN } else { 0 }
}

/// The value of a byte with this [sign](sign_of).
#[inline(always)]
pub fn level(byte: u8, sign: u8) -> i32 {
    i32::from(byte ^ sign) - i32::from(sign)
}

/// Unlike `array::from_fn`, this is always inlined, and so compiled for the caller's instruction set.
#[inline(always)]
pub fn each<T: Pod>(lane: impl Fn(usize) -> T) -> [T; LANES] {
    let mut lanes = [T::zeroed(); LANES];
    for (at, slot) in lanes.iter_mut().enumerate() {
        *slot = lane(at);
    }
    lanes
}

/// The first of `values`, with zeros for any that it lacks.
#[inline(always)]
pub fn load<T: Pod>(values: &[T]) -> [T; LANES] {
    if let Some(lanes) = values.first_chunk() {
        return *lanes;
    }
    let mut lanes = [T::zeroed(); LANES];
    lanes[..values.len()].copy_from_slice(values);
    lanes
}

/// The same from `channel` on, unless all channels share one value.
#[inline(always)]
pub fn load_parameters<T: Pod>(values: &[T], channel: usize) -> [T; LANES] {
    if let &[shared] = values { [shared; LANES] } else { load(&values[channel..]) }
}

/// Stores `width` of the lanes in a row of such elements, from `column` on.
#[inline(always)]
pub fn store<T: Pod>(lanes: [T; LANES], row: &mut [u8], column: usize, width: usize) {
    let (bytes, target) = (bytemuck::bytes_of(&lanes), &mut row[column * size_of::<T>()..]);
    if width == LANES {
        target[..bytes.len()].copy_from_slice(bytes);
    } else if width == LANES / 2 {
        target[..bytes.len() / 2].copy_from_slice(&bytes[..bytes.len() / 2]);
    } else {
        target[..width * size_of::<T>()].copy_from_slice(&bytes[..width * size_of::<T>()]);
    }
}

/// An image that goes on without end in padding, so that whole lanes can be read anywhere.
pub struct PaddedImage<'a> {
    bytes: &'a [u8],
    /// The last bytes of the image, and then padding.
    edge: [u8; 2 * LANES],
}

impl<'a> PaddedImage<'a> {
    pub const PADDING: usize = usize::MAX;

    pub fn new(bytes: &'a [u8], padding: u8) -> Self {
        let (mut edge, len) = ([padding; 2 * LANES], bytes.len().min(LANES));
        edge[LANES - len..LANES].copy_from_slice(&bytes[bytes.len() - len..]);
        Self { bytes, edge }
    }

    /// The same image with its positions counted from `start`, which is within it.
    #[inline(always)]
    pub fn skipping(&self, start: usize) -> Self {
        Self { bytes: &self.bytes[start..], edge: self.edge }
    }

    #[inline(always)]
    pub fn lanes(&self, position: usize) -> &[u8; LANES] {
        let is_inside = position < self.bytes.len().saturating_sub(LANES - 1);
        let start =
            if is_inside { self.bytes.as_ptr().wrapping_add(position) } else { self.edge_at(position) };
        // SAFETY: either `bytes` or `edge` has that many bytes from there on.
        unsafe { &*start.cast() }
    }

    #[cold]
    #[inline(always)]
    fn edge_at(&self, position: usize) -> *const u8 {
        self.edge[LANES - self.bytes.len().saturating_sub(position)..].as_ptr()
    }
}
