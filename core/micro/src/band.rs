//! What one call of a kernel works on.
//!
//! A tensor is rows of pixels of channels, and each row may lie anywhere. A call computes a band of the output's rows.

/// Where a byte lies: the number of a memory in the top bits, and an offset into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Place(pub u32);

impl Place {
    const OFFSET_BITS: u32 = 28;
    /// Offsets are below this.
    pub const OFFSET_LIMIT: u32 = 1 << Self::OFFSET_BITS;

    pub const fn new(memory: u32, offset: u32) -> Self {
        Self(memory << Self::OFFSET_BITS | offset)
    }

    /// Its address, given where each memory starts.
    ///
    /// # Safety
    /// `memories` has an entry for its memory, and the offset is inside that.
    #[inline(always)]
    pub unsafe fn address(self, memories: *const *mut u8) -> *mut u8 {
        let (memory, offset) = (self.0 >> Self::OFFSET_BITS, self.0 % Self::OFFSET_LIMIT);
        // SAFETY: The caller vouches for both.
        unsafe { memories.add(memory as usize).read().add(offset as usize) }
    }
}

/// Where each row of an input starts. Rows follow one another only by chance.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rows {
    pub memories: *const *mut u8,
    pub places: *const Place,
}

impl Rows {
    /// The start of row `y`, counted from the top of the whole tensor.
    ///
    /// # Safety
    /// The tensor has such a row.
    #[inline(always)]
    pub unsafe fn row<T>(self, y: usize) -> *const T {
        // SAFETY: There is a place for each row, in one of the memories.
        unsafe { self.places.add(y).read().address(self.memories).cast_const().cast() }
    }
}

/// One call of a kernel.
///
/// A band is *valid* for a kernel and its layer if all of this holds:
/// - `rows` is at least 1, and the band ends within the layer's output.
/// - `output` can be written for those rows, which follow one another.
/// - Each row of an input that those rows depend on can be read. No other byte need be there.
/// - `packed` holds what was packed for the kernel, and `scratch` has the bytes that it asked for.
/// - `packed` and `scratch` are aligned to 4, and so is each row whose size is a multiple of 4.
/// - Nothing that is written overlaps anything else, except that an elementwise layer's output may be exactly an input.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Band {
    /// The number of its first row in the whole output.
    pub first: usize,
    pub rows: usize,
    /// The start of its first row.
    pub output: *mut u8,
    pub inputs: [Rows; 2],
    pub packed: *const u8,
    /// It holds anything at the start of each call.
    pub scratch: *mut u8,
}
