//! Reductions along an axis, along rows and over windows. Floats are summed as `f64`.

use super::scalar::{Scalar, with_real, with_scalar};
use super::{Task, typed_mut};
use crate::ir::{Pooling, Real, Reduction, RowOp, Window};

pub(super) fn sum<T: Scalar>(terms: impl Iterator<Item = T>) -> T {
    if T::IS_FLOAT {
        T::from_f64(terms.fold(0.0, |sum, term| sum + term.to_f64()))
    } else {
        terms.fold(T::ZERO, T::add)
    }
}

/// A mean of integers is exact, and rounded towards zero.
fn mean<T: Scalar>(terms: impl ExactSizeIterator<Item = T>) -> T {
    let count = terms.len() as i64;
    if T::IS_FLOAT {
        return sum(terms).div(T::from_i64(count));
    }
    let total: i128 = terms.map(T::to_i128).sum();
    T::from_i64((total / i128::from(count.max(1))) as i64)
}

pub(super) fn reduce<T: Scalar>(task: Task<'_>, reduction: Reduction, axis: usize, out: &mut [u8]) {
    let x = task.input::<T>(0);
    let dim = task.shape(0)[axis];
    let inner = task.types[0].stride(axis);
    let along_axis = |number: usize| {
        let start = number / inner * dim * inner + number % inner;
        (0..dim).map(move |place| x[start + place * inner])
    };
    match reduction {
        Reduction::Sum => task.fill(typed_mut(out), |number| sum(along_axis(number))),
        Reduction::Mean => task.fill(typed_mut(out), |number| mean(along_axis(number))),
        Reduction::Product => task.fill(typed_mut(out), |number| along_axis(number).fold(T::ONE, T::mul)),
        Reduction::Max => task.fill(typed_mut(out), |number| along_axis(number).fold(T::LOWEST, T::larger)),
        Reduction::Min => task.fill(typed_mut(out), |number| along_axis(number).fold(T::HIGHEST, T::smaller)),
        Reduction::Index { largest, last } => task.fill(typed_mut(out), |number| {
            let beats = |a: T, b: T| (a.is_nan() && !b.is_nan()) || if largest { a > b } else { a < b };
            let best = along_axis(number).zip(0i64..).reduce(|best, next| {
                if beats(next.0, best.0) || (last && !beats(best.0, next.0)) { next } else { best }
            });
            best.map_or(0, |(_, index)| index)
        }),
    }
}

fn for_each_row<T: Scalar>(task: Task<'_>, out: &mut [u8], compute: impl Fn(&[T], &mut [T])) {
    let len = task.output.shape()[task.output.rank() - 1];
    let rows = task.input(0)[task.first..].chunks(len).zip(typed_mut(out).chunks_mut(len));
    rows.for_each(|(row, out)| compute(row, out));
}

pub(super) fn rows(task: Task<'_>, op: RowOp, out: &mut [u8]) {
    match op {
        RowOp::Softmax | RowOp::LogSoftmax => with_real!(task.output.dtype(), T => {
            for_each_row::<T>(task, out, |row, out| softmax(row, out, op == RowOp::LogSoftmax));
        }),
        RowOp::Normalize { epsilon } => with_real!(task.output.dtype(), T => {
            for_each_row::<T>(task, out, |row, out| normalize(task, row, out, epsilon));
        }),
        RowOp::CumSum { exclusive, reverse } => with_scalar!(task.output.dtype(), T => {
            for_each_row(task, out, |row, out| accumulate(row, out, T::ZERO, T::add, exclusive, reverse));
        }),
        RowOp::CumProd { exclusive, reverse } => with_scalar!(task.output.dtype(), T => {
            for_each_row(task, out, |row, out| accumulate(row, out, T::ONE, T::mul, exclusive, reverse));
        }),
    }
}

fn softmax<T: Scalar + Real>(row: &[T], out: &mut [T], is_logarithm: bool) {
    let max = row.iter().copied().fold(T::LOWEST, T::larger);
    let total = sum(row.iter().map(|&x| (x - max).exp()));
    for (out, &x) in out.iter_mut().zip(row) {
        *out = if is_logarithm { x - max - total.ln() } else { (x - max).exp() / total };
    }
}

fn normalize<T: Scalar + Real>(task: Task<'_>, row: &[T], out: &mut [T], epsilon: f32) {
    let centre = mean(row.iter().copied());
    let deviation = (mean(row.iter().map(|&x| (x - centre) * (x - centre))) + epsilon.into()).sqrt();
    let parameter =
        |input, at, absent| if input < task.inputs.len() { task.input(input)[at] } else { absent };
    for (at, (out, &x)) in out.iter_mut().zip(row).enumerate() {
        *out = (x - centre) / deviation * parameter(1, at, T::ONE) + parameter(2, at, T::ZERO);
    }
}

fn accumulate<T: Copy>(
    row: &[T],
    out: &mut [T],
    mut total: T,
    combine: impl Fn(T, T) -> T,
    exclusive: bool,
    reverse: bool,
) {
    for count in 0..row.len() {
        let at = if reverse { row.len() - 1 - count } else { count };
        let next = combine(total, row[at]);
        out[at] = if exclusive { total } else { next };
        total = next;
    }
}

pub(super) fn pool<T: Scalar>(task: Task<'_>, pooling: Pooling, window: &Window, out: &mut [u8]) {
    let (x, inputs, outputs) = (task.input::<T>(0), window.inputs(), window.outputs());
    let sources = |number: usize| {
        (0..window.taps())
            .filter_map(move |tap| Some(number / outputs * inputs + window.source(number % outputs, tap)?))
    };
    match pooling {
        Pooling::Max => {
            task.fill(typed_mut(out), |number| sources(number).map(|at| x[at]).fold(T::LOWEST, T::larger))
        }
        Pooling::Average { count_padding } => task.fill(typed_mut(out), |number| {
            let divisor = T::from_i64(window.divisor(number % outputs, count_padding) as i64);
            sum(sources(number).map(|at| x[at])).div(divisor)
        }),
        Pooling::MaxIndex { column_major } => task.fill(typed_mut(out), |number| {
            // As in PyTorch, that is the first maximum, or the last NaN.
            let best = sources(number)
                .reduce(|best, next| if x[next] > x[best] || x[next].is_nan() { next } else { best });
            best.map_or(
                -1,
                |at| if column_major { at - at % inputs + column_major_number(window, at % inputs) } else { at } as i64,
            )
        }),
    }
}

/// The column-major number of the input whose row-major number is `place`.
fn column_major_number(window: &Window, place: usize) -> usize {
    let (mut number, mut rest) = (0, place);
    for axis in window.0.iter().rev() {
        number = number * axis.input + rest % axis.input;
        rest /= axis.input;
    }
    number
}
