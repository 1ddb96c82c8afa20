//! Where a tensor's elements lie in memory. Transposing, slicing and broadcasting only change this.

use std::cmp::Reverse;
use std::ops::Range;

use super::{PerAxis, Shape};

/// The indices `start`, `start + step`, … along one axis, `len` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub start: usize,
    pub step: isize,
    pub len: usize,
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, step: 1, len: range.len() }
    }
}

/// Element `[i, j, …]` is at `offset + i * strides[0] + j * strides[1] + …`, counted in elements.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub offset: usize,
    pub shape: Shape,
    pub strides: PerAxis<isize>,
}

/// `from_slice` is one copy, where a derived `clone` would push each item.
impl Clone for Layout {
    fn clone(&self) -> Self {
        self.outer(self.shape.len())
    }
}

/// The permutation that undoes `order`.
pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides = PerAxis::from_elem(1, shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { offset: 0, shape: Shape::from_slice(shape), strides }
    }

    /// With no gaps, and the axes lying in `order`, outermost first.
    pub fn dense_in(shape: &[usize], order: &[usize]) -> Self {
        let mut strides = PerAxis::from_elem(0, shape.len());
        let mut stride = 1;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis] as isize;
        }
        Self { offset: 0, shape: Shape::from_slice(shape), strides }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        Self {
            offset: self.offset,
            shape: order.iter().map(|&axis| self.shape[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
        }
    }

    /// Only the first `rank` axes.
    pub fn outer(&self, rank: usize) -> Self {
        Self {
            offset: self.offset,
            shape: Shape::from_slice(&self.shape[..rank]),
            strides: PerAxis::from_slice(&self.strides[..rank]),
        }
    }

    pub fn sliced(mut self, axis: usize, span: Span) -> Self {
        if span.len > 0 {
            self.offset = self.offset.wrapping_add_signed(span.start as isize * self.strides[axis]);
        }
        self.shape[axis] = span.len;
        self.strides[axis] *= span.step;
        self
    }

    /// Repeated to `shape` by NumPy's rules, which the shapes must meet.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let own =
            self.shape.iter().zip(&self.strides).map(|(&dim, &stride)| if dim == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, shape.len() - self.shape.len()).chain(own).collect();
        Self { offset: self.offset, shape: Shape::from_slice(shape), strides }
    }

    /// The same elements under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut reshaped = Self { offset: self.offset, ..Self::dense(shape) };
        if self.elements() == 0 {
            return Some(reshaped);
        }
        let mut runs = self.runs().into_iter();
        let (mut left, mut stride) = (1, 1);
        for (&dim, new_stride) in shape.iter().zip(&mut reshaped.strides).rev() {
            if left == 1 && dim > 1 {
                (left, stride) = runs.next()?;
            }
            if left % dim != 0 {
                return None;
            }
            *new_stride = stride;
            (left, stride) = (left / dim, stride * dim as isize);
        }
        Some(reshaped)
    }

    /// The length and stride of each run of axes that can be merged into one, innermost first.
    pub fn runs(&self) -> PerAxis<(usize, isize)> {
        let mut runs = PerAxis::<(usize, isize)>::new();
        for (&dim, &stride) in self.shape.iter().zip(&self.strides).rev().filter(|(dim, _)| **dim != 1) {
            match runs.last_mut() {
                Some((len, inner)) if *len as isize * *inner == stride => *len *= dim,
                _ => runs.push((dim, stride)),
            }
        }
        runs
    }

    pub fn is_dense(&self) -> bool {
        matches!(self.runs()[..], [] | [(_, 1)])
    }

    /// The axes as they lie in memory, outermost first. Those of length 1 or stride 0 keep their places.
    pub fn order(&self) -> PerAxis<usize> {
        let moves = |axis: &usize| self.shape[*axis] > 1 && self.strides[*axis] != 0;
        let mut moving: PerAxis<_> = (0..self.shape.len()).filter(moves).collect();
        moving.sort_by_key(|&axis| Reverse(self.strides[axis].abs()));
        let mut moving = moving.into_iter();
        (0..self.shape.len())
            .map(|axis| if moves(&axis) { moving.next().unwrap_or(axis) } else { axis })
            .collect()
    }

    /// Where the element with this row-major number lies.
    pub fn position(&self, mut number: usize) -> usize {
        let mut position = self.offset;
        for (&dim, &stride) in self.shape.iter().zip(&self.strides).rev() {
            position = position.wrapping_add_signed((number % dim) as isize * stride);
            number /= dim;
        }
        position
    }

    /// A range of memory that holds the elements with these row-major numbers, of which there must be some.
    pub fn extent_of(&self, numbers: Range<usize>) -> Range<usize> {
        let (mut low, mut high) = (self.offset as isize, self.offset as isize);
        let (mut inner, mut has_diverged) = (self.elements(), false);
        for (&dim, &stride) in self.shape.iter().zip(&self.strides) {
            inner /= dim;
            let (first, last) = if has_diverged {
                (0, dim - 1)
            } else {
                (numbers.start / inner % dim, (numbers.end - 1) / inner % dim)
            };
            has_diverged |= first != last;
            let ends = [first as isize * stride, last as isize * stride];
            (low, high) = (low + ends[0].min(ends[1]), high + ends[0].max(ends[1]));
        }
        low as usize..high as usize + 1
    }

    /// The range of memory that holds every element.
    pub fn extent(&self) -> Range<usize> {
        match self.elements() {
            0 => 0..0,
            elements => self.extent_of(0..elements),
        }
    }

    /// The same layout, for memory that starts `start` elements later. The offset may wrap below zero.
    pub fn rebased(&self, start: usize) -> Self {
        Self { offset: self.offset.wrapping_sub(start), ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reshapes_and_extents_agree_with_positions() {
        let (mut rng, mut views) = (fastrand::Rng::with_seed(3), 0);
        for _ in 0..5000 {
            let mut order = [0, 1, 2, 3];
            rng.shuffle(&mut order);
            let mut layout = Layout::dense_in(&order.map(|_| rng.choice([1, 2, 4, 6]).unwrap()), &order);
            let (axis, step) = (rng.usize(..4), rng.choice([1, 2, -1]).unwrap());
            let dim = layout.shape[axis];
            let len = layout.shape[axis].div_ceil(isize::unsigned_abs(step));
            layout = layout.sliced(axis, Span { start: if step < 0 { dim - 1 } else { 0 }, step, len });
            let positions =
                |layout: &Layout| (0..layout.elements()).map(|n| layout.position(n)).collect::<Vec<_>>();
            let (expected, elements) = (positions(&layout), layout.elements());

            let first = rng.usize(..elements);
            let numbers = first..rng.usize(first + 1..=elements);
            let extent = layout.extent_of(numbers.clone());
            assert!(expected[numbers].iter().all(|position| extent.contains(position)));

            let divisors: Vec<_> = (1..=elements).filter(|d| elements % d == 0).collect();
            let outer = rng.choice(divisors).unwrap();
            if let Some(reshaped) = layout.reshaped(&[outer, 1, elements / outer]) {
                assert_eq!(positions(&reshaped), expected);
                views += 1;
            }
        }
        assert!(views > 500, "only {views} reshapes were views");
    }
}
