//! Pooling, and convolutions: a matrix product of the weights and the image's patches.

use super::COPY_LIMIT;
use super::emit::{Emitter, parameters};
use super::lazy::{Lazy, Place};
use super::source::window_type;
use crate::ir::{PatchOp, Pooling, Window};
use crate::tensor::{DType, Layout};

/// Groups with fewer channels than this are convolved directly.
const THIN: usize = 8;

/// Whether the image is its own patches.
fn is_pointwise(window: &Window) -> bool {
    window
        .0
        .iter()
        .all(|axis| (axis.kernel, axis.stride, axis.pad_before, axis.output) == (1, 1, 0, axis.input))
}

fn suits_a_product(groups: usize, depth: usize, width: usize, patches: [usize; 4]) -> bool {
    let elements = patches.into_iter().fold(1, usize::saturating_mul);
    (groups == 1 || depth.min(width) >= THIN) && (1..=COPY_LIMIT).contains(&elements)
}

/// The same dense elements under another shape.
fn seen_as(place: &Place, shape: &[usize]) -> Place {
    Place { layout: Layout::dense(shape), ..*place }
}

impl<'a> Emitter<'a> {
    pub fn pool(&mut self, name: &str, pooling: Pooling, window: &Window, x: &Lazy<'_>, target: &Place) {
        let (x, window) = (self.cheap(x), window_type(window));
        let (template, sizes) = match pooling {
            Pooling::Max => ("max_pool", window),
            Pooling::Average { count_padding } => ("average_pool", format!("{window}, {count_padding}")),
            Pooling::MaxIndex { column_major } => ("max_index", format!("{window}, {column_major}")),
        };
        self.each(name, template, &[sizes], &[&x], target);
    }

    pub fn tap(
        &mut self,
        name: &str,
        patch_op: PatchOp,
        window: &Window,
        inputs: &[Lazy<'_>],
        target: &Place,
    ) {
        // The operators' patches are `[batch, outputs, taps, channels]`, and the kernels' have channels second.
        const SWAP: [usize; 4] = [0, 3, 2, 1];
        let (x, window) = (self.cheap(&inputs[0]), [window_type(window)]);
        match patch_op {
            PatchOp::Im2Col => {
                self.each(
                    name,
                    "patches",
                    &window,
                    &[&x],
                    &Place { layout: target.layout.transposed(&SWAP), ..*target },
                );
            }
            PatchOp::Col2Im => self.each(name, "fold", &window, &[&x.transposed(&SWAP)], target),
            PatchOp::MaxPoolGrad => self.each(name, "unpool", &window, &[&x, &inputs[1], &inputs[2]], target),
        }
    }

    pub fn convolve(
        &mut self,
        name: &'a str,
        window: &Window,
        groups: usize,
        inputs: &[Lazy<'a>],
        target: &Place,
    ) {
        let (x, weights) = (&inputs[0], &inputs[1]);
        let (images, depth, width) = (x.shape[0], weights.shape[1], weights.shape[0] / groups);
        let (taps, outputs) = (window.taps(), window.outputs());
        if !suits_a_product(groups, depth, width, [images, x.shape[1], taps, outputs]) {
            let (x, weights) = (self.cheap(x), self.cheap(weights));
            let sizes = parameters![window_type(window), groups, depth, width];
            return self.each(name, "convolve", &sizes, &[&x, &weights], target);
        }
        let patches = self.patches(name, window, x);
        let patches = self.reshaped(&patches, &[images, groups, depth * taps, outputs]);
        let weights = self.reshaped(weights, &[groups, width, depth * taps]);
        self.multiply(name, &weights, &patches, &seen_as(target, &[images, groups, width, outputs]));
    }

    pub fn convolve_transposed(
        &mut self,
        name: &'a str,
        window: &Window,
        groups: usize,
        inputs: &[Lazy<'a>],
        target: &Place,
    ) {
        let (x, weights) = (&inputs[0], &inputs[1]);
        let (images, depth, width) = (x.shape[0], weights.shape[0] / groups, weights.shape[1]);
        let (taps, outputs) = (window.taps(), window.outputs());
        if !suits_a_product(groups, depth, width, [images, groups * width, taps, outputs]) {
            let (x, weights) = (self.cheap(x), self.cheap(weights));
            let sizes = parameters![window_type(window), groups, depth, width];
            return self.each(name, "convolve_transposed", &sizes, &[&x, &weights], target);
        }
        let x = self.reshaped(x, &[images, groups, depth, outputs]);
        let weights = self.reshaped(weights, &[groups, depth, width * taps]).flipped();
        let shape = [images, groups, width * taps, outputs];
        if is_pointwise(window) {
            return self.multiply(name, &weights, &x, &seen_as(target, &shape));
        }
        let patches = self.feature(&format!("{name} patches"), DType::F32, &shape);
        self.multiply(name, &weights, &x, &patches);
        self.each(name, "fold", &[window_type(window)], &[&Lazy::at(name, patches)], target);
    }

    /// Each image's share is a product of its own, and those are then summed: one long sum into a small result would
    /// leave most of the GPU idle.
    pub fn conv_backward_weights(
        &mut self,
        name: &'a str,
        window: &Window,
        inputs: &[Lazy<'a>],
        target: &Place,
    ) {
        let (x, gradient) = (&inputs[0], &inputs[1]);
        let (images, channels, filters) = (x.shape[0], x.shape[1], gradient.shape[1]);
        let (taps, outputs) = (window.taps(), window.outputs());
        let fits =
            |dims: [usize; 4]| (1..=COPY_LIMIT).contains(&dims.into_iter().fold(1, usize::saturating_mul));
        if !fits([images, channels, taps, outputs]) || !fits([images, channels, taps, filters]) {
            let (x, gradient) = (self.cheap(x), self.cheap(gradient));
            let sizes = parameters![window_type(window), images, channels, filters];
            return self.each(name, "correlate", &sizes, &[&x, &gradient], target);
        }
        let patches = self.patches(name, window, x);
        let patches = self.reshaped(&patches, &[images, channels * taps, outputs]).flipped();
        let gradient = self.reshaped(gradient, &[images, filters, outputs]);
        let shares = self.feature(&format!("{name} shares"), DType::F32, &[images, filters, channels * taps]);
        self.multiply(name, &gradient, &patches, &shares);
        let shares = Lazy::at(name, seen_as(&shares, &[images, filters, channels, taps]));
        let sums = Place { layout: target.layout.transposed(&[0, 2, 1]), ..*target };
        self.reduce(name, crate::ir::Reduction::Sum, 0, &shares, &sums);
    }

    /// As `[batch, channels, taps, outputs]`, or with the same order of elements.
    fn patches(&mut self, name: &'a str, window: &Window, x: &Lazy<'a>) -> Lazy<'a> {
        if is_pointwise(window) {
            return x.clone();
        }
        let (x, shape) = (self.cheap(x), [x.shape[0], x.shape[1], window.taps(), window.outputs()]);
        let patches = self.feature(&format!("{name} patches"), DType::F32, &shape);
        self.each(name, "patches", &[window_type(window)], &[&x], &patches);
        Lazy::at(name, patches)
    }
}
