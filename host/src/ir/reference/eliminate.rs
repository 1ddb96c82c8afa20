//! Gauss-Jordan elimination with partial pivoting.

use bytemuck::Pod;
use num_traits::Float;

use super::Task;

pub(super) fn run<T: Float + Pod>(task: Task<'_>, out: &mut [T]) {
    out.copy_from_slice(&task.input(0)[task.first..][..out.len()]);
    out.chunks_exact_mut(task.output.stride(0)).for_each(|matrix| eliminate(matrix, task.shape(0)[2]));
}

fn eliminate<T: Float>(matrix: &mut [T], width: usize) {
    let height = matrix.len() / width;
    for step in 0..height {
        let size = |row: usize| matrix[row * width + step].abs();
        let best = (step..height).fold(step, |best, row| if size(row) > size(best) { row } else { best });
        let (above, rest) = matrix.split_at_mut(step * width);
        let (pivot, below) = rest.split_at_mut(width);
        if best != step {
            pivot.swap_with_slice(&mut below[(best - step - 1) * width..][..width]);
            // A swap negates the determinant, and this restores it.
            pivot.iter_mut().for_each(|value| *value = -*value);
        }
        if pivot[step].is_zero() {
            continue;
        }
        let above = if width > height { above } else { &mut [] };
        for row in above.chunks_exact_mut(width).chain(below.chunks_exact_mut(width)) {
            let factor = std::mem::replace(&mut row[step], T::zero()) / pivot[step];
            row.iter_mut()
                .zip(&*pivot)
                .skip(step + 1)
                .for_each(|(value, &term)| *value = *value - factor * term);
        }
    }
}
