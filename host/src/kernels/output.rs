//! The region that a kernel writes.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

/// Equal rows at equal distances, borrowed exclusively. The gaps may be another thread's, which is why this
/// is not a slice.
pub(crate) struct Rows<'a, T> {
    start: *mut T,
    len: usize,
    stride: usize,
    count: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a> Rows<'a, u8> {
    /// # Safety
    ///
    /// For `'a`, the `len` bytes at `start + row * stride` must be initialised and used by nothing else,
    /// for each `row` below `count`.
    pub unsafe fn from_raw(start: *mut u8, len: usize, stride: usize, count: usize) -> Self {
        Self { start, len, stride, count, borrow: PhantomData }
    }

    /// The elements of a region that has no gaps.
    #[inline(always)]
    pub fn into_slice<T: Pod>(self) -> &'a mut [T] {
        assert_eq!(self.count, 1);
        // SAFETY: this is the one row that `from_raw` was given.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(self.start, self.len) })
    }

    /// The same bytes as rows of `len` elements. A declaration merges rows that touch; this parts them again.
    #[inline(always)]
    pub fn of<T: Pod>(self, len: usize) -> Rows<'a, T> {
        let (start, bytes) = (self.start.cast::<T>(), len * size_of::<T>());
        let (stride, count) =
            if self.count == 1 { (bytes, self.len / bytes) } else { (self.stride, self.count) };
        assert!(start.is_aligned() && stride % size_of::<T>() == 0 && bytes * count == self.len * self.count);
        Rows { start, len, stride: stride / size_of::<T>(), count, borrow: PhantomData }
    }
}

impl<T> Rows<'_, T> {
    /// The same rows, for a shorter time.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Rows<'_, T> {
        Rows { borrow: PhantomData, ..*self }
    }

    /// The start of the first of these rows, and the stride to the others. They may be written until `self` is next used.
    #[inline(always)]
    pub fn raw(&mut self, rows: Range<usize>) -> (*mut T, usize) {
        assert!(rows.end <= self.count);
        (self.start.wrapping_add(rows.start * self.stride), self.stride)
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn row_len(&self) -> usize {
        self.len
    }

    /// The elements of these rows, if there are no gaps between them.
    #[inline(always)]
    pub fn joined(&mut self, rows: Range<usize>) -> Option<&mut [T]> {
        assert!(rows.start < rows.end && rows.end <= self.count);
        // SAFETY: as for `row`, of rows that touch.
        (self.stride == self.len).then(|| unsafe {
            std::slice::from_raw_parts_mut(self.start.add(rows.start * self.len), rows.len() * self.len)
        })
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.count);
        // SAFETY: the row lies within the bytes that `from_raw` was given, `of` checked its alignment and
        // that `T` takes any bits, and `&mut self` lends one row at a time.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(row * self.stride), self.len) }
    }
}
