//! Reductions, normalisations and losses.

use super::BLOCK_THREADS;
use super::emit::{Emitter, arguments};
use super::lazy::{BufferView, LazyTensor};
use super::source::type_name;
use crate::ir::{Reduction, RowOp};
use crate::tensor::Tensor;

/// With fewer elements than this each, more threads would only spend their time combining.
const MIN_ELEMENTS_PER_THREAD: usize = 4;

/// About how many threads keep a multiprocessor busy.
const BUSY_THREADS: usize = 1024;

impl Emitter<'_> {
    pub fn reduce(&mut self, reduction: Reduction, axis: usize, x: &LazyTensor, out: &BufferView) {
        let order: Vec<_> = (0..x.shape.len()).filter(|&other| other != axis).chain([axis]).collect();
        let ty = type_name(x.dtype);
        let (template, rest) = match reduction {
            Reduction::Index { largest, last } => ("find_extreme", format!("{ty}, {largest}, {last}")),
            Reduction::Sum => ("reduce", format!("{ty}, SUM")),
            Reduction::Mean => ("reduce", format!("{ty}, MEAN")),
            Reduction::Product => ("reduce", format!("{ty}, PRODUCT")),
            Reduction::Max => ("reduce", format!("{ty}, MAX")),
            Reduction::Min => ("reduce", format!("{ty}, MIN")),
        };
        self.per_row(template, &[rest], &[&x.transposed(&order)], out);
    }

    pub fn row_op(&mut self, op: RowOp, inputs: &[LazyTensor], out: &BufferView) {
        let x = self.rereadable(&inputs[0]);
        match op {
            RowOp::Softmax | RowOp::LogSoftmax => {
                self.per_row("softmax", &arguments![op == RowOp::LogSoftmax], &[&x], out);
            }
            RowOp::Normalize { epsilon } => {
                let [epsilon, one, zero] =
                    [epsilon, 1.0, 0.0].map(|value| LazyTensor::literal(&Tensor::scalar(value)));
                let (scale, shift) = (inputs.get(1).unwrap_or(&one), inputs.get(2).unwrap_or(&zero));
                self.per_row("normalize", &[], &[&x, &epsilon, scale, shift], out);
            }
            RowOp::CumSum { exclusive, reverse } | RowOp::CumProd { exclusive, reverse } => {
                let (len, ty) = (x.shape[x.shape.len() - 1], type_name(x.dtype));
                let rows = x.elements() / len;
                let is_product = matches!(op, RowOp::CumProd { .. });
                let template =
                    format!("running_total<{rows}, {len}, {ty}, {is_product}, {exclusive}, {reverse}>");
                self.generate(&template, rows, &[&x], out);
            }
        }
    }

    pub fn cross_entropy(&mut self, inputs: &[LazyTensor], out: &BufferView) {
        let (samples, classes) = (inputs[0].shape[0], inputs[0].shape[1]);
        let team = samples.next_power_of_two().min(BLOCK_THREADS as usize);
        let template = format!("cross_entropy<{team}, 1, {samples}, {classes}>");
        self.generate(&template, team, &[&inputs[0], &inputs[1]], out);
    }

    pub fn cross_entropy_gradient(&mut self, inputs: &[LazyTensor], out: &BufferView) {
        let classes = arguments![inputs[0].shape[1]];
        self.per_element("cross_entropy_gradient", &classes, &[&inputs[0], &inputs[1]], out);
    }

    /// Gives each row of the first input a team of threads.
    fn per_row(&mut self, template: &str, rest: &[String], inputs: &[&LazyTensor], out: &BufferView) {
        let (&len, outer) = inputs[0].shape.split_last().expect("a row has an axis");
        let rows: usize = outer.iter().product();
        // Neighbouring threads should read neighbouring elements. Where a row has gaps, they do so by each taking a
        // row of their own, if there are enough.
        let has_gaps =
            inputs[0].expr.first_load().is_some_and(|first| first.layout.strides[outer.len()].abs() > 1);
        let needed =
            if has_gaps { self.target.multiprocessors as usize * BUSY_THREADS / rows } else { usize::MAX };
        let team =
            (len / MIN_ELEMENTS_PER_THREAD).min(needed).clamp(1, BLOCK_THREADS as usize).next_power_of_two();
        let sizes = [&arguments![team, rows, len], rest].concat();
        self.generate(&format!("{template}<{}>", sizes.join(", ")), rows * team, inputs, out);
    }
}
