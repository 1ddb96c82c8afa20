//! Where a value lies, and the accesses that kernels declare to it.

use std::ops::Range;

use anabranch_core::{Access, BufferId, Region};

use crate::tensor::{DType, Layout, PerAxis, RANK_LIMIT};

/// An order lists the axes as they lie in memory, outermost first.
pub fn row_major(rank: usize) -> &'static [usize] {
    const AXES: [usize; RANK_LIMIT] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11];
    &AXES[..rank]
}

/// `order` with `axis` moved to the inside.
pub fn ending_in(axis: usize, order: &[usize]) -> PerAxis<usize> {
    order.iter().copied().filter(|&other| other != axis).chain([axis]).collect()
}

pub fn channels_last(rank: usize) -> PerAxis<usize> {
    ending_in(1, row_major(rank))
}

pub fn region(positions: Range<usize>, dtype: DType) -> Region {
    let bits = dtype.element().bits as u64;
    let start = positions.start as u64 * bits / 8;
    Region::new(start, (positions.end as u64 * bits).div_ceil(8) - start)
}

/// A read of the floats at these positions.
pub fn read_floats(buffer: BufferId, positions: Range<usize>) -> Access {
    Access::read(buffer, region(positions, DType::F32))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BufferView {
    pub buffer: BufferId,
    pub dtype: DType,
    pub layout: Layout,
}

impl BufferView {
    pub fn with(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    #[inline]
    pub fn transposed(mut self, order: &[usize]) -> Self {
        if !order.is_sorted() {
            self.layout = self.layout.transposed(order);
        }
        self
    }

    /// [`Layout::order`], with no sorting where that is row-major.
    pub fn order(&self) -> PerAxis<usize> {
        let moving =
            self.shape().iter().zip(&self.layout.strides).filter(|&(&len, &stride)| len > 1 && stride != 0);
        let is_row_major = moving.is_sorted_by(|(_, outer), (_, inner)| outer.abs() >= inner.abs());
        if is_row_major { PerAxis::from_slice(row_major(self.rank())) } else { self.layout.order() }
    }

    /// The same memory, which has no gaps, as a row-major tensor of `shape`.
    pub fn reinterpreted(&self, shape: &[usize]) -> Self {
        self.with(Layout { offset: self.layout.offset, ..Layout::dense(shape) })
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.layout.elements()
    }

    /// Whether `axis` has adjacent elements, and no axis runs backwards.
    pub fn is_contiguous_along(&self, axis: usize) -> bool {
        (self.layout.shape[axis] == 1 || self.layout.strides[axis] == 1)
            && self.layout.strides.iter().all(|&stride| stride >= 0)
    }

    /// Whether it has no gaps, and its axes lie in `order`.
    pub fn is_dense_in(&self, order: &[usize]) -> bool {
        let (shape, strides, mut inner) = (self.shape(), &self.layout.strides[..], 1);
        let is_next = |&axis: &usize| {
            let is_next = shape[axis] == 1 || strides[axis] == inner as isize;
            inner *= shape[axis];
            is_next
        };
        order.iter().rev().all(is_next) || shape.contains(&0)
    }

    /// The elements as a matrix whose columns are the last axis of `order`, if strides can express that.
    pub fn as_matrix(&self, order: &[usize]) -> Option<Matrix> {
        let (shape, strides) = (&self.layout.shape[..], &self.layout.strides[..]);
        let (columns, column_stride) = match order.last() {
            Some(&axis) if shape[axis] > 1 => (shape[axis], usize::try_from(strides[axis]).ok()?),
            _ => (1, 1),
        };
        let (mut rows, mut row_stride) = (1, columns * column_stride);
        for &axis in order.iter().rev().skip(1).filter(|&&axis| shape[axis] > 1) {
            let stride = usize::try_from(strides[axis]).ok()?;
            if rows == 1 {
                row_stride = stride;
            } else if stride != rows * row_stride {
                return None;
            }
            rows *= shape[axis];
        }
        let (buffer, offset) = (self.buffer, self.layout.offset);
        Some(Matrix { buffer, offset, rows, columns, strides: [row_stride, column_stride] })
    }

    /// The same, if the elements of each row are adjacent.
    pub fn as_rows(&self, order: &[usize]) -> Option<Matrix> {
        self.as_matrix(order).filter(|matrix| matrix.strides[1] == 1)
    }

    /// A read of these positions in the buffer.
    pub fn read(&self, positions: Range<usize>) -> Access {
        Access::read(self.buffer, region(positions, self.dtype))
    }

    pub fn read_all(&self) -> Access {
        self.read(self.layout.extent())
    }

    /// A read of these positions, counted from the first element. With no gaps, they number the elements as they lie.
    pub fn read_dense(&self, elements: Range<usize>) -> Access {
        self.read(self.layout.offset + elements.start..self.layout.offset + elements.end)
    }

    /// A write of the same.
    pub fn write_dense(&self, elements: Range<usize>) -> Access {
        Access::write(self.buffer, self.read_dense(elements).region())
    }
}

/// A view with two axes, neither of which is empty or runs backwards. Its accesses are of floats.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Matrix {
    pub buffer: BufferId,
    pub offset: usize,
    pub rows: usize,
    pub columns: usize,
    pub strides: [usize; 2],
}

impl Matrix {
    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, strides: [self.strides[1], self.strides[0]], ..self }
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let offset = self.offset + rows.start * self.strides[0] + columns.start * self.strides[1];
        Self { offset, rows: rows.len(), columns: columns.len(), ..self }
    }

    /// A read from its first element to its last.
    pub fn read(self) -> Access {
        let last = self.offset + (self.rows - 1) * self.strides[0] + (self.columns - 1) * self.strides[1];
        read_floats(self.buffer, self.offset..last + 1)
    }

    /// A write of exactly its rows, whose elements are adjacent.
    pub fn write(self) -> Access {
        self.write_as(DType::F32)
    }

    /// The same, where its elements are of another type.
    pub fn write_as(self, dtype: DType) -> Access {
        let [start, len, stride] =
            [self.offset, self.columns, self.strides[0]].map(|elements| (elements * dtype.bytes()) as u64);
        Access::write(self.buffer, Region::strided(start, len, stride, self.rows as u64))
    }
}
