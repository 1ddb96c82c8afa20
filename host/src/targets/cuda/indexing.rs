//! Joining, gathering, interpolating and scattering.

use super::emit::{Emitter, arguments};
use super::lazy::{BufferView, LazyTensor};
use super::source::{binary_name, type_name};
use crate::ir::Binary;

fn product(dims: &[usize]) -> usize {
    dims.iter().product()
}

/// The lengths of the axes that a tuple of indices selects along, and the size of the block that it selects.
fn tuple_axes(data: &LazyTensor, indices: &LazyTensor, batch_dims: usize) -> (Vec<String>, usize) {
    let (indexed, inner) = data.shape[batch_dims..].split_at(indices.shape[indices.shape.len() - 1]);
    (indexed.iter().map(usize::to_string).collect(), product(inner))
}

impl Emitter<'_> {
    /// Each part has a kernel of its own, which can follow its producer on the same stream.
    pub fn concat(&mut self, axis: usize, parts: &[LazyTensor], out: &BufferView) {
        let mut start = 0;
        for part in parts.iter().filter(|part| part.elements() > 0) {
            let end = start + part.shape[axis];
            self.store(part, &out.with_layout(out.layout.clone().sliced(axis, (start..end).into())));
            start = end;
        }
    }

    pub fn gather(&mut self, axis: usize, inputs: &[LazyTensor], out: &BufferView) {
        let (data, indices) = (&inputs[0], &inputs[1]);
        let sizes = arguments![data.shape[axis], indices.elements(), product(&data.shape[axis + 1..]), false];
        self.per_element("gather", &sizes, &[data, indices], out);
    }

    pub fn gather_elements(&mut self, axis: usize, inputs: &[LazyTensor], out: &BufferView) {
        let (indices, shape) = (&inputs[1], &inputs[1].shape);
        let mut data = inputs[0].clone();
        for other in (0..shape.len()).filter(|&other| other != axis) {
            data = data.truncated(other, shape[other]);
        }
        let sizes = arguments![data.shape[axis], shape[axis], product(&shape[axis + 1..]), true];
        self.per_element("gather", &sizes, &[&data, indices], out);
    }

    pub fn interpolate(&mut self, axis: usize, inputs: &[LazyTensor], out: &BufferView) {
        let (data, taps) = (self.rereadable(&inputs[0]), &inputs[1].shape);
        let sizes = arguments![data.shape[axis], taps[0], product(&data.shape[axis + 1..]), taps[1]];
        self.per_element("interpolate", &sizes, &[&data, &inputs[1], &inputs[2]], out);
    }

    pub fn gather_nd(&mut self, batch_dims: usize, inputs: &[LazyTensor], out: &BufferView) {
        let (data, indices) = (&inputs[0], &inputs[1]);
        let (lengths, inner) = tuple_axes(data, indices, batch_dims);
        let per_batch = product(&indices.shape[batch_dims..indices.shape.len() - 1]);
        let sizes = [&arguments![inner, per_batch][..], &lengths].concat();
        self.per_element("gather_nd", &sizes, &[data, indices], out);
    }

    pub fn scatter_nd(&mut self, merge: Option<Binary>, inputs: &[LazyTensor], out: &BufferView) {
        let (data, indices, updates) = (&inputs[0], &inputs[1], &inputs[2]);
        self.store(data, out);
        let (lengths, inner) = tuple_axes(data, indices, 0);
        let ty = type_name(data.dtype);
        let merge = format!("{}<{ty}>", merge.map_or("second", binary_name));
        let sizes = [&arguments![ty, merge, inner, updates.elements() / inner][..], &lengths].concat();
        self.generate(&format!("scatter_nd<{}>", sizes.join(", ")), inner, &[indices, updates], out);
    }
}
