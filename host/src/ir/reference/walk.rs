//! Visits the elements of up to three equally shaped layouts together.

use smallvec::SmallVec;

use crate::tensor::{Layout, RANK_LIMIT};

/// One axis: its length, and each operand's stride.
type Axis = (usize, [isize; 3]);

/// Axes that are evenly spaced in every operand are merged, so that the innermost runs are long.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    starts: [usize; 3],
    /// Innermost first; there are at least two.
    axes: SmallVec<[Axis; 3]>,
}

fn advance(positions: [usize; 3], strides: [isize; 3], count: isize) -> [usize; 3] {
    std::array::from_fn(|operand| positions[operand].wrapping_add_signed(count * strides[operand]))
}

impl Walk {
    pub fn new(layouts: &[&Layout]) -> Self {
        let mut axes = SmallVec::<[Axis; 3]>::new();
        for (axis, &dim) in layouts[0].shape.iter().enumerate().rev().filter(|(_, dim)| **dim != 1) {
            let strides =
                std::array::from_fn(|operand| layouts.get(operand).map_or(0, |layout| layout.strides[axis]));
            match axes.last_mut() {
                Some((len, inner)) if inner.map(|stride| stride * *len as isize) == strides => *len *= dim,
                _ => axes.push((dim, strides)),
            }
        }
        axes.resize(axes.len().max(2), (1, [0; 3]));
        Self {
            starts: std::array::from_fn(|operand| layouts.get(operand).map_or(0, |layout| layout.offset)),
            axes,
        }
    }

    /// Each operand's stride within a run.
    pub fn strides(&self) -> [isize; 3] {
        self.axes[0].1
    }

    /// Cuts `out`, which holds the elements from number `first` on, into runs along the innermost axis,
    /// and passes each with the operands' positions at its start.
    #[inline(always)]
    pub fn for_each_run<T>(
        &self,
        mut out: &mut [T],
        first: usize,
        mut visit: impl FnMut(&mut [T], [usize; 3]),
    ) {
        if out.is_empty() {
            return;
        }
        let mut index = [0; RANK_LIMIT];
        let mut positions = self.starts;
        let mut rest = first;
        for (index, &(len, strides)) in index.iter_mut().zip(&self.axes) {
            (*index, rest) = (rest % len, rest / len);
            positions = advance(positions, strides, *index as isize);
        }
        let ((run_len, run_strides), (rows, row_strides)) = (self.axes[0], self.axes[1]);
        let (mut skipped, mut row) = (index[0], index[1]);
        positions = advance(positions, run_strides, -(skipped as isize));
        while !out.is_empty() {
            let run;
            (run, out) = out.split_at_mut((run_len - skipped).min(out.len()));
            visit(run, advance(positions, run_strides, skipped as isize));
            (skipped, row, positions) = (0, row + 1, advance(positions, row_strides, 1));
            if row == rows {
                (row, positions) = (0, advance(positions, row_strides, -(rows as isize)));
                for (index, &(len, strides)) in index.iter_mut().zip(&self.axes).skip(2) {
                    *index = (*index + 1) % len;
                    positions = advance(positions, strides, if *index == 0 { 1 - len as isize } else { 1 });
                    if *index != 0 {
                        break;
                    }
                }
            }
        }
    }

    /// `out[i] = f(a[i])`. Unit strides get a loop of their own, which the compiler vectorises.
    #[inline(always)]
    pub fn map<A: Copy, T: Copy>(&self, a: &[A], out: &mut [T], first: usize, f: impl Fn(A) -> T) {
        match self.strides()[0] {
            1 => self.for_each_run(
                out,
                first,
                #[inline(always)]
                |run, [at, ..]| {
                    run.iter_mut().zip(&a[at..]).for_each(|(out, &a)| *out = f(a));
                },
            ),
            0 => self.for_each_run(out, first, |run, [at, ..]| run.fill(f(a[at]))),
            stride @ 2.. => self.for_each_run(
                out,
                first,
                #[inline(always)]
                |run, [at, ..]| {
                    // Whole chunks need no checks of their bounds, and the last element may have none.
                    let (last, others) = run.split_last_mut().expect("no run is empty");
                    let chunks = a[at..].chunks_exact(stride as usize);
                    others.iter_mut().zip(chunks).for_each(|(out, chunk)| *out = f(chunk[0]));
                    *last = f(a[at + others.len() * stride as usize]);
                },
            ),
            stride => self.for_each_run(
                out,
                first,
                #[inline(always)]
                |run, [at, ..]| {
                    run.iter_mut()
                        .zip(0..)
                        .for_each(|(out, i)| *out = f(a[at.wrapping_add_signed(i * stride)]));
                },
            ),
        }
    }

    /// `out[i] = f(a[i], b[i])`.
    #[inline(always)]
    pub fn zip<A: Copy, B: Copy, T>(
        &self,
        (a, b): (&[A], &[B]),
        out: &mut [T],
        first: usize,
        f: impl Fn(A, B) -> T,
    ) {
        let [a_stride, b_stride, _] = self.strides();
        self.for_each_run(
            out,
            first,
            #[inline(always)]
            |run, [a_at, b_at, _]| match (a_stride, b_stride) {
                (1, 1) => {
                    run.iter_mut().zip(&a[a_at..]).zip(&b[b_at..]).for_each(|((out, &a), &b)| *out = f(a, b))
                }
                (1, 0) => {
                    let b = b[b_at];
                    run.iter_mut().zip(&a[a_at..]).for_each(|(out, &a)| *out = f(a, b));
                }
                (0, 1) => {
                    let a = a[a_at];
                    run.iter_mut().zip(&b[b_at..]).for_each(|(out, &b)| *out = f(a, b));
                }
                _ => run.iter_mut().zip(0..).for_each(|(out, i)| {
                    *out = f(
                        a[a_at.wrapping_add_signed(i * a_stride)],
                        b[b_at.wrapping_add_signed(i * b_stride)],
                    );
                }),
            },
        );
    }
}
