//! What users' kernels are handed: the bytes that they declared, and nothing else.

use std::marker::PhantomData;

use super::{DType, Element, mend_bools};
use crate::error::{Result, ensure, invalid};

/// How a kernel sees the bytes of one access.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ViewType {
    pub dtype: DType,
    /// How many rows there are. A declaration merges rows that touch, and this separates them again.
    pub rows: usize,
}

impl ViewType {
    pub fn flat(dtype: DType) -> Self {
        Self { dtype, rows: 1 }
    }
}

/// Lends a running kernel's accesses, each once, in the order declared.
pub(crate) trait Lender<'a> {
    fn read(&mut self, view_type: ViewType) -> View<'a>;
    fn write(&mut self, view_type: ViewType) -> ViewMut<'a>;
}

/// Lends a kernel's reads and then its writes. `array::map` would not be inlined, and cost more than the launch.
#[inline(always)]
pub(crate) fn lend<'a, const R: usize, const W: usize>(
    lender: &mut impl Lender<'a>,
    (read_types, write_types): &([ViewType; R], [ViewType; W]),
) -> ([View<'a>; R], [ViewMut<'a>; W]) {
    let mut reads = [View(RawView::EMPTY, PhantomData); R];
    let mut writes = [const { ViewMut(RawView::EMPTY, PhantomData) }; W];
    for at in 0..R {
        reads[at] = lender.read(read_types[at]);
    }
    for at in 0..W {
        writes[at] = lender.write(write_types[at]);
    }
    (reads, writes)
}

/// Equal rows at equal distances. The gaps may be another thread's, which is why this is not a slice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RawView {
    dtype: DType,
    start: *mut u8,
    len: usize,
    stride: usize,
    count: usize,
}

impl RawView {
    const EMPTY: Self =
        Self { dtype: DType::F32, start: std::ptr::dangling_mut(), len: 0, stride: 0, count: 0 };

    #[inline]
    pub fn new(view_type: ViewType, start: *mut u8, [len, stride, count]: [usize; 3]) -> Self {
        let row = if view_type.rows <= 1 { len * view_type.rows } else { len / view_type.rows };
        let [len, stride, count] = if count == 1 { [row, row, view_type.rows] } else { [len, stride, count] };
        Self { dtype: view_type.dtype, start, len, stride, count }
    }

    fn contiguous(self) -> Result<Self> {
        ensure!(self.count <= 1 || self.stride == self.len, "the rows have gaps between them; use `rows`");
        Ok(Self { len: self.len * self.count, count: 1, ..self })
    }

    fn row_starts<T: Element>(self) -> Result<impl ExactSizeIterator<Item = *mut u8> + Clone> {
        ensure!(self.dtype == T::DTYPE, "the tensor holds {}, not {}", self.dtype, T::DTYPE);
        Ok((0..self.count).map(move |row| self.start.wrapping_add(row * self.stride)))
    }
}

/// Elements that a kernel reads.
#[derive(Clone, Copy, Debug)]
pub struct View<'a>(RawView, PhantomData<&'a [u8]>);

/// Elements that a kernel writes, and may read.
#[derive(Debug)]
pub struct ViewMut<'a>(RawView, PhantomData<&'a mut [u8]>);

impl<'a> View<'a> {
    /// # Safety
    ///
    /// For `'a`, the rows of `raw` must be initialised and written by nothing.
    pub(crate) unsafe fn from_raw(raw: RawView) -> Self {
        Self(raw, PhantomData)
    }

    pub(crate) fn from_slice(dtype: DType, bytes: &'a [u8]) -> Self {
        Self(RawView::new(ViewType::flat(dtype), bytes.as_ptr().cast_mut(), [bytes.len(), 0, 1]), PhantomData)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The elements in row-major order, if they are of type `T` and have no gaps between them.
    pub fn values<T: Element>(self) -> Result<&'a [T]> {
        Ok(Self(self.0.contiguous()?, PhantomData).rows()?.next().unwrap_or_default())
    }

    /// The rows of a [strided](crate::Operand::rows) operand; of any other, all the elements as one row.
    pub fn rows<T: Element>(self) -> Result<impl ExactSizeIterator<Item = &'a [T]>> {
        let rows = self
            .row_bytes::<T>()?
            .map(|row| if row.is_empty() { Ok(&[][..]) } else { bytemuck::checked::try_cast_slice(row) });
        rows.clone()
            .try_for_each(|row| row.map(drop))
            .map_err(|_| invalid!("it reads bools that nothing wrote"))?;
        Ok(rows.map(Result::unwrap_or_default))
    }

    fn row_bytes<T: Element>(self) -> Result<impl ExactSizeIterator<Item = &'a [u8]> + Clone> {
        // SAFETY: these are the rows that a constructor was given for `'a`.
        Ok(self
            .0
            .row_starts::<T>()?
            .map(move |start| unsafe { std::slice::from_raw_parts(start, self.0.len) }))
    }

    /// The bytes of a view that is one row.
    pub(crate) fn bytes(self) -> &'a [u8] {
        assert_eq!(self.0.count, 1);
        // SAFETY: this is the row that a constructor was given for `'a`.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.len) }
    }
}

impl<'a> ViewMut<'a> {
    /// # Safety
    ///
    /// For `'a`, the rows of `raw` must be initialised, apart, and used by nothing else.
    pub(crate) unsafe fn from_raw(raw: RawView) -> Self {
        Self(raw, PhantomData)
    }

    pub(crate) fn from_slice(dtype: DType, bytes: &'a mut [u8]) -> Self {
        Self(RawView::new(ViewType::flat(dtype), bytes.as_mut_ptr(), [bytes.len(), 0, 1]), PhantomData)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The elements in row-major order, if they are of type `T` and have no gaps between them.
    pub fn values<T: Element>(self) -> Result<&'a mut [T]> {
        Ok(Self(self.0.contiguous()?, PhantomData).rows()?.next().unwrap_or_default())
    }

    /// The rows of a [strided](crate::Operand::rows) operand; of any other, all the elements as one row.
    pub fn rows<T: Element>(self) -> Result<impl ExactSizeIterator<Item = &'a mut [T]>> {
        Ok(self.0.row_starts::<T>()?.map(move |start| {
            // SAFETY: these are the rows that a constructor was given for `'a`, and each is lent once.
            let row = unsafe { std::slice::from_raw_parts_mut(start, self.0.len) };
            mend_bools(T::DTYPE, row);
            if row.is_empty() { &mut [] } else { bytemuck::checked::cast_slice_mut(row) }
        }))
    }

    /// The bytes of a view that is one row. If they are bools, only 0 or 1 may be left in them.
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        assert_eq!(self.0.count, 1);
        // SAFETY: this is the row that a constructor was given, and it is borrowed as `self` is.
        unsafe { std::slice::from_raw_parts_mut(self.0.start, self.0.len) }
    }
}
