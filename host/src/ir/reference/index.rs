//! Joining, gathering, interpolating and scattering.

use bytemuck::Pod;

use super::Task;
use super::scalar::Scalar;
use crate::error::Result;
use crate::ir::{Binary, Real, bad_value};
use crate::tensor::DType;

/// A primitive's second input.
#[derive(Clone, Copy)]
pub(super) enum Indices<'a> {
    Int32(&'a [i32]),
    Int64(&'a [i64]),
}

impl<'a> Indices<'a> {
    pub fn of(task: Task<'a>) -> Self {
        match task.types[1].dtype() {
            DType::I64 => Self::Int64(task.input(1)),
            _ => Self::Int32(task.input(1)),
        }
    }

    /// Element `at`, as a place along an axis of length `dim`. Negative ones count from the end.
    #[inline(always)]
    pub fn place(self, at: usize, dim: usize) -> Result<usize> {
        let index = match self {
            Self::Int32(indices) => indices[at].into(),
            Self::Int64(indices) => indices[at],
        };
        let place = if index < 0 { index + dim as i64 } else { index };
        if place as u64 >= dim as u64 {
            return Err(bad_value::index(index, dim as i64));
        }
        Ok(place as usize)
    }
}

/// Treats the output as blocks of `len` elements, and passes each block's number, how many of its elements
/// come before `out` does, and its part of `out`.
pub(super) fn for_each_block<T>(
    task: Task<'_>,
    len: usize,
    out: &mut [T],
    mut visit: impl FnMut(usize, usize, &mut [T]) -> Result<()>,
) -> Result<()> {
    let (block, skipped) = (task.first / len, task.first % len);
    let (head, rest) = out.split_at_mut((len - skipped).min(out.len()));
    visit(block, skipped, head)?;
    rest.chunks_mut(len).zip(block + 1..).try_for_each(|(part, block)| visit(block, 0, part))
}

pub(super) fn concat<T: Pod>(task: Task<'_>, axis: usize, out: &mut [T]) {
    let inner = task.output.stride(axis);
    let (row_len, end) = (task.output.shape()[axis] * inner, task.first + out.len());
    for row in task.first / row_len..end.div_ceil(row_len) {
        let mut start = row * row_len;
        for input in 0..task.inputs.len() {
            let len = task.shape(input)[axis] * inner;
            let (from, to) = (start.max(task.first), (start + len).min(end));
            if from < to {
                out[from - task.first..to - task.first]
                    .copy_from_slice(&task.input(input)[row * len + from - start..][..to - from]);
            }
            start += len;
        }
    }
}

/// For an output that replaces `axis` of the data by `picks` entries: passes each part of `out` with its
/// pick, and the data that lines up with the part.
#[inline(always)]
fn for_each_pick<'a, T: Pod>(
    task: Task<'a>,
    (axis, picks): (usize, usize),
    out: &mut [T],
    visit: impl Fn(&mut [T], usize, AxisData<'a, T>) -> Result<()>,
) -> Result<()> {
    let (data, dim, inner) = (task.input::<T>(0), task.shape(0)[axis], task.types[0].stride(axis));
    let indices = Indices::of(task);
    let (mut outer, mut pick) = (task.first / inner / picks, task.first / inner % picks);
    for_each_block(task, inner, out, |_, skipped, part| {
        let data = data.get(outer * dim * inner + skipped..).unwrap_or_default();
        visit(part, pick, AxisData { data, indices, dim, inner })?;
        (outer, pick) = if pick + 1 == picks { (outer + 1, 0) } else { (outer, pick + 1) };
        Ok(())
    })
}

/// Data along one axis.
struct AxisData<'a, T> {
    data: &'a [T],
    indices: Indices<'a>,
    dim: usize,
    inner: usize,
}

impl<'a, T> AxisData<'a, T> {
    /// The data from the place that element `at` of the indices names.
    #[inline(always)]
    fn pick(&self, at: usize) -> Result<&'a [T]> {
        Ok(&self.data[self.indices.place(at, self.dim)? * self.inner..])
    }
}

pub(super) fn gather<T: Pod>(task: Task<'_>, axis: usize, out: &mut [T]) -> Result<()> {
    if task.types[0].stride(axis) == 1 {
        return gather_from_rows(task, task.shape(0)[axis], out);
    }
    for_each_pick(task, (axis, task.types[1].elements()), out, |part, pick, data| {
        part.copy_from_slice(&data.pick(pick)?[..part.len()]);
        Ok(())
    })
}

/// Picks single elements from each row of `len`.
fn gather_from_rows<T: Pod>(task: Task<'_>, len: usize, out: &mut [T]) -> Result<()> {
    let (data, indices) = (task.input::<T>(0), Indices::of(task));
    for_each_block(task, task.types[1].elements(), out, |row, skipped, part| {
        let row = &data[row * len..][..len];
        for (element, pick) in part.iter_mut().zip(skipped..) {
            *element = row[indices.place(pick, len)?];
        }
        Ok(())
    })
}

pub(super) fn interpolate<T: Real>(task: Task<'_>, axis: usize, out: &mut [T]) -> Result<()> {
    let (weights, taps) = (task.input::<T>(2), task.shape(1)[1]);
    out.fill(0.0.into());
    for_each_pick(task, (axis, task.shape(1)[0]), out, |part, pick, data| {
        for (at, &weight) in (pick * taps..).zip(&weights[pick * taps..][..taps]) {
            part.iter_mut().zip(data.pick(at)?).for_each(|(sum, &value)| *sum = *sum + weight * value);
        }
        Ok(())
    })
}

pub(super) fn gather_elements<T: Pod>(task: Task<'_>, axis: usize, out: &mut [T]) -> Result<()> {
    let (data, indices, ty) = (task.input::<T>(0), Indices::of(task), &task.types[0]);
    let (last, dim, stride) = (ty.rank() - 1, ty.shape()[axis], ty.stride(axis));
    let (row_len, column_stride) = (task.shape(1)[last], usize::from(axis != last));
    for_each_block(task, row_len, out, |row, skipped, part| {
        let (mut rest, mut start, mut outer_stride) = (row, 0, ty.shape()[last]);
        for outer in (0..last).rev() {
            start += if outer == axis { 0 } else { rest % task.shape(1)[outer] * outer_stride };
            rest /= task.shape(1)[outer];
            outer_stride *= ty.shape()[outer];
        }
        for (element, column) in part.iter_mut().zip(skipped..) {
            let place = indices.place(row * row_len + column, dim)?;
            *element = data[start + place * stride + column * column_stride];
        }
        Ok(())
    })
}

/// The axes of the data that a tuple of indices selects along, and the size of the block that it selects.
fn tuple_axes(task: Task<'_>, batch_dims: usize) -> (&[usize], usize) {
    let depth = task.shape(1)[task.types[1].rank() - 1];
    let (indexed, inner) = task.shape(0)[batch_dims..].split_at(depth);
    (indexed, inner.iter().product())
}

/// The block that tuple number `tuple` selects in batch `batch`.
#[inline(always)]
fn selected_block(indices: Indices<'_>, indexed: &[usize], batch: usize, tuple: usize) -> Result<usize> {
    let mut places = indexed.iter().zip(tuple * indexed.len()..);
    places.try_fold(batch, |block, (&dim, at)| Ok(block * dim + indices.place(at, dim)?))
}

pub(super) fn gather_nd<T: Pod>(task: Task<'_>, batch_dims: usize, out: &mut [T]) -> Result<()> {
    let (indexed, inner) = tuple_axes(task, batch_dims);
    let tuples_per_batch: usize = task.shape(1)[batch_dims..task.types[1].rank() - 1].iter().product();
    let indices = Indices::of(task);
    for_each_block(task, inner, out, |tuple, skipped, part| {
        let source = selected_block(indices, indexed, tuple / tuples_per_batch, tuple)? * inner + skipped;
        part.copy_from_slice(&task.input(0)[source..][..part.len()]);
        Ok(())
    })
}

pub(super) fn scatter_nd<T: Pod>(task: Task<'_>, out: &mut [T], merge: impl Fn(T, T) -> T) -> Result<()> {
    let (indexed, inner) = tuple_axes(task, 0);
    out.copy_from_slice(task.input(0));
    let (indices, updates) = (Indices::of(task), task.input::<T>(2));
    if let ([_], 1) = (indexed, inner) {
        // Scattering single elements needs none of the inner loops.
        for (at, &update) in updates.iter().enumerate() {
            let element = &mut out[indices.place(at, out.len())?];
            *element = merge(*element, update);
        }
        return Ok(());
    }
    for (tuple, updates) in updates.chunks(inner).enumerate() {
        let block = &mut out[selected_block(indices, indexed, 0, tuple)? * inner..];
        block.iter_mut().zip(updates).for_each(|(element, &update)| *element = merge(*element, update));
    }
    Ok(())
}

/// How a scatter with this reduction combines an element with its update.
pub(super) fn merger<T: Scalar>(merge: Binary) -> impl Fn(T, T) -> T {
    move |element, update| match merge {
        Binary::Add => element.add(update),
        Binary::Mul => element.mul(update),
        Binary::Max => element.larger(update),
        _ => element.smaller(update),
    }
}
