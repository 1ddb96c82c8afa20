//! Pooling, and convolutions: a GEMM of the weights and the image's im2col.

use super::COPY_LIMIT;
use super::emit::{Emitter, arguments};
use super::lazy::{BufferView, LazyTensor};
use super::source::window_type;
use crate::ir::{PatchOp, Pooling, Reduction, Window};
use crate::tensor::{DType, Layout};

/// Groups with fewer channels than this are convolved directly.
const MIN_GEMM_CHANNELS: usize = 8;

/// Whether the image is its own im2col.
fn is_pointwise(window: &Window) -> bool {
    window
        .0
        .iter()
        .all(|axis| (axis.kernel, axis.stride, axis.pad_before, axis.output) == (1, 1, 0, axis.input))
}

/// Whether a temporary tensor of this shape may be stored.
fn is_storable(shape: [usize; 4]) -> bool {
    (1..=COPY_LIMIT).contains(&shape.into_iter().fold(1, usize::saturating_mul))
}

/// Each group has `depth` channels in and `width` out.
fn suits_gemm(groups: usize, depth: usize, width: usize, im2col_shape: [usize; 4]) -> bool {
    (groups == 1 || depth.min(width) >= MIN_GEMM_CHANNELS) && is_storable(im2col_shape)
}

/// The same dense elements under another shape.
fn reshaped(view: &BufferView, shape: &[usize]) -> BufferView {
    view.with_layout(Layout::dense(shape))
}

impl Emitter<'_> {
    pub fn pool(&mut self, pooling: Pooling, window: &Window, x: &LazyTensor, out: &BufferView) {
        let (x, window) = (self.rereadable(x), window_type(window));
        let (template, sizes) = match pooling {
            Pooling::Max => ("max_pool", window),
            Pooling::Average { count_padding } => ("average_pool", format!("{window}, {count_padding}")),
            Pooling::MaxIndex { column_major } => ("max_index", format!("{window}, {column_major}")),
        };
        self.per_element(template, &[sizes], &[&x], out);
    }

    pub fn patch(&mut self, patch_op: PatchOp, window: &Window, inputs: &[LazyTensor], out: &BufferView) {
        // The operators' patches are `[batch, outputs, taps, channels]`, and the kernels' have channels second.
        const SWAP: [usize; 4] = [0, 3, 2, 1];
        let (x, window) = (self.rereadable(&inputs[0]), [window_type(window)]);
        match patch_op {
            PatchOp::Im2Col => {
                self.per_element("im2col", &window, &[&x], &out.with_layout(out.layout.transposed(&SWAP)))
            }
            PatchOp::Col2Im => self.per_element("col2im", &window, &[&x.transposed(&SWAP)], out),
            PatchOp::MaxPoolGrad => {
                self.per_element("max_pool_grad", &window, &[&x, &inputs[1], &inputs[2]], out)
            }
        }
    }

    pub fn conv(&mut self, window: &Window, groups: usize, inputs: &[LazyTensor], out: &BufferView) {
        let (x, weights) = (&inputs[0], &inputs[1]);
        let (images, depth, width) = (x.shape[0], weights.shape[1], weights.shape[0] / groups);
        let (taps, outputs) = (window.taps(), window.outputs());
        if !suits_gemm(groups, depth, width, [images, x.shape[1], taps, outputs]) {
            let (x, weights) = (self.rereadable(x), self.rereadable(weights));
            let sizes = arguments![window_type(window), groups, depth, width];
            return self.per_element("conv", &sizes, &[&x, &weights], out);
        }
        let patches = self.im2col(window, x);
        let patches = self.reshape(&patches, &[images, groups, depth * taps, outputs]);
        let weights = self.reshape(weights, &[groups, width, depth * taps]);
        self.matmul(&weights, &patches, &reshaped(out, &[images, groups, width, outputs]));
    }

    pub fn conv_transpose(
        &mut self,
        window: &Window,
        groups: usize,
        inputs: &[LazyTensor],
        out: &BufferView,
    ) {
        let (x, weights) = (&inputs[0], &inputs[1]);
        let (images, depth, width) = (x.shape[0], weights.shape[0] / groups, weights.shape[1]);
        let (taps, outputs) = (window.taps(), window.outputs());
        if !suits_gemm(groups, depth, width, [images, groups * width, taps, outputs]) {
            let (x, weights) = (self.rereadable(x), self.rereadable(weights));
            let sizes = arguments![window_type(window), groups, depth, width];
            return self.per_element("conv_transpose", &sizes, &[&x, &weights], out);
        }
        let x = self.reshape(x, &[images, groups, depth, outputs]);
        let weights = self.reshape(weights, &[groups, depth, width * taps]).matrix_transposed();
        let shape = [images, groups, width * taps, outputs];
        if is_pointwise(window) {
            return self.matmul(&weights, &x, &reshaped(out, &shape));
        }
        let patches = self.feature(" patches", DType::F32, &shape);
        self.matmul(&weights, &x, &patches);
        self.per_element("col2im", &[window_type(window)], &[&patches.into()], out);
    }

    /// Each image has a GEMM of its own, and the results are then summed: one long sum into a small result would
    /// leave most of the GPU idle.
    pub fn conv_backward_weights(&mut self, window: &Window, inputs: &[LazyTensor], out: &BufferView) {
        let (x, gradient) = (&inputs[0], &inputs[1]);
        let (images, channels, filters) = (x.shape[0], x.shape[1], gradient.shape[1]);
        let (taps, outputs) = (window.taps(), window.outputs());
        if !is_storable([images, channels, taps, outputs]) || !is_storable([images, channels, taps, filters])
        {
            let (x, gradient) = (self.rereadable(x), self.rereadable(gradient));
            let sizes = arguments![window_type(window), images, channels, filters];
            return self.per_element("conv_backward_weights", &sizes, &[&x, &gradient], out);
        }
        let patches = self.im2col(window, x);
        let patches = self.reshape(&patches, &[images, channels * taps, outputs]).matrix_transposed();
        let gradient = self.reshape(gradient, &[images, filters, outputs]);
        let partials = self.feature(" partial sums", DType::F32, &[images, filters, channels * taps]);
        self.matmul(&gradient, &patches, &partials);
        let partials = reshaped(&partials, &[images, filters, channels, taps]).into();
        let sums = out.with_layout(out.layout.transposed(&[0, 2, 1]));
        self.reduce(Reduction::Sum, 0, &partials, &sums);
    }

    /// As `[batch, channels, taps, outputs]`, or with the same order of elements.
    fn im2col(&mut self, window: &Window, x: &LazyTensor) -> LazyTensor {
        if is_pointwise(window) {
            return x.clone();
        }
        let shape = [x.shape[0], x.shape[1], window.taps(), window.outputs()];
        let x = self.rereadable(x);
        let patches = self.feature(" patches", DType::F32, &shape);
        self.per_element("im2col", &[window_type(window)], &[&x], &patches);
        patches.into()
    }
}
