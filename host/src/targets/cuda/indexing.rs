//! Joining, gathering, interpolating and scattering.

use super::emit::{Emitter, parameters};
use super::lazy::{Lazy, Place};
use super::source::{binary_name, type_name};
use crate::ir::Binary;

fn product(dims: &[usize]) -> usize {
    dims.iter().product()
}

/// The lengths of the axes that a tuple of indices selects along, and the size of the block that it selects.
fn tuple_axes(data: &Lazy<'_>, indices: &Lazy<'_>, batch_dims: usize) -> (Vec<String>, usize) {
    let (indexed, inner) = data.shape[batch_dims..].split_at(indices.shape[indices.shape.len() - 1]);
    (indexed.iter().map(usize::to_string).collect(), product(inner))
}

impl Emitter<'_> {
    /// Each part has a kernel of its own, which can follow its producer on the same stream.
    pub fn concat(&mut self, name: &str, axis: usize, parts: &[Lazy<'_>], target: &Place) {
        let mut start = 0;
        for part in parts.iter().filter(|part| part.elements() > 0) {
            let end = start + part.shape[axis];
            self.store(
                name,
                part,
                &Place { layout: target.layout.clone().sliced(axis, (start..end).into()), ..*target },
            );
            start = end;
        }
    }

    pub fn gather(&mut self, name: &str, axis: usize, inputs: &[Lazy<'_>], target: &Place) {
        let (data, indices) = (&inputs[0], &inputs[1]);
        let sizes =
            parameters![data.shape[axis], indices.elements(), product(&data.shape[axis + 1..]), false];
        self.each(name, "gather", &sizes, &[data, indices], target);
    }

    pub fn gather_elements(&mut self, name: &str, axis: usize, inputs: &[Lazy<'_>], target: &Place) {
        let (indices, shape) = (&inputs[1], &inputs[1].shape);
        let others = (0..shape.len()).filter(|&other| other != axis);
        let data = others.fold(inputs[0].clone(), |data, other| data.shortened(other, shape[other]));
        let sizes = parameters![data.shape[axis], shape[axis], product(&shape[axis + 1..]), true];
        self.each(name, "gather", &sizes, &[&data, indices], target);
    }

    pub fn interpolate(&mut self, name: &str, axis: usize, inputs: &[Lazy<'_>], target: &Place) {
        let (data, taps) = (self.cheap(&inputs[0]), &inputs[1].shape);
        let sizes = parameters![data.shape[axis], taps[0], product(&data.shape[axis + 1..]), taps[1]];
        self.each(name, "interpolate", &sizes, &[&data, &inputs[1], &inputs[2]], target);
    }

    pub fn gather_nd(&mut self, name: &str, batch_dims: usize, inputs: &[Lazy<'_>], target: &Place) {
        let (data, indices) = (&inputs[0], &inputs[1]);
        let (lengths, inner) = tuple_axes(data, indices, batch_dims);
        let per_batch = product(&indices.shape[batch_dims..indices.shape.len() - 1]);
        self.each(
            name,
            "gather_nd",
            &[&parameters![inner, per_batch][..], &lengths].concat(),
            &[data, indices],
            target,
        );
    }

    pub fn scatter_nd(&mut self, name: &str, merge: Option<Binary>, inputs: &[Lazy<'_>], target: &Place) {
        let (data, indices, updates) = (&inputs[0], &inputs[1], &inputs[2]);
        self.store(name, data, target);
        let ((lengths, inner), ty) = (tuple_axes(data, indices, 0), type_name(data.dtype));
        let merge = format!("{}<{ty}>", merge.map_or("second", binary_name));
        let sizes = [&parameters![ty, merge, inner, updates.elements() / inner][..], &lengths].concat();
        self.generate(name, &format!("scatter_nd<{}>", sizes.join(", ")), inner, &[indices, updates], target);
    }
}
