//! What users' own kernels declare that they use.

use std::ops::Range;

use anabranch_core::{BufferId, Region};

use crate::tensor::{DType, ViewType};

/// A buffer of a [`KernelGraphBuilder`](super::KernelGraphBuilder), or some of its elements.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub(super) builder: u64,
    pub(super) buffer: BufferId,
    pub(super) dtype: DType,
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) stride: usize,
    pub(super) count: usize,
}

impl Operand {
    /// These elements of the buffer, by their row-major numbers.
    #[must_use]
    pub fn range(self, elements: Range<usize>) -> Self {
        self.rows(elements, 0, 1)
    }

    /// `count` rows of the buffer, such as a matrix's columns: `first`, and each next one `stride` elements on.
    #[must_use]
    pub fn rows(self, first: Range<usize>, stride: usize, count: usize) -> Self {
        Self { start: first.start, len: first.len(), stride, count, ..self }
    }

    pub(super) fn region(self) -> Region {
        let bytes = |elements: usize| (elements as u64).saturating_mul(self.dtype.bytes() as u64);
        Region::strided(bytes(self.start), bytes(self.len), bytes(self.stride), self.count as u64)
    }

    pub(super) fn view_type(self) -> ViewType {
        ViewType { dtype: self.dtype, rows: self.count }
    }
}
