//! Reductions, normalisations and losses.

use super::emit::{Emitter, parameters};
use super::lazy::{Lazy, Place};
use super::source::type_name;
use crate::device::cuda::BLOCK;
use crate::ir::{Reduction, RowOp};

/// With fewer elements than this each, more threads would only spend their time combining.
const LEAST_SHARE: usize = 4;

/// About how many threads keep a multiprocessor busy.
const BUSY_THREADS: usize = 1024;

impl Emitter<'_> {
    pub fn reduce(&mut self, name: &str, reduction: Reduction, axis: usize, x: &Lazy<'_>, target: &Place) {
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
        self.by_rows(name, template, &[rest], &[&x.transposed(&order)], target);
    }

    pub fn rows(&mut self, name: &str, op: RowOp, inputs: &[Lazy<'_>], target: &Place) {
        let x = self.cheap(&inputs[0]);
        match op {
            RowOp::Softmax | RowOp::LogSoftmax => {
                self.by_rows(name, "softmax", &parameters![op == RowOp::LogSoftmax], &[&x], target);
            }
            RowOp::Normalize { epsilon } => {
                let [epsilon, one, zero] = [epsilon, 1.0, 0.0].map(Lazy::scalar);
                let (scale, shift) = (inputs.get(1).unwrap_or(&one), inputs.get(2).unwrap_or(&zero));
                self.by_rows(name, "normalize", &[], &[&x, &epsilon, scale, shift], target);
            }
            RowOp::CumSum { exclusive, reverse } => {
                let (len, ty) = (x.shape[x.shape.len() - 1], type_name(x.dtype));
                let rows = x.elements() / len;
                self.generate(
                    name,
                    &format!("running_sum<{rows}, {len}, {ty}, {exclusive}, {reverse}>"),
                    rows,
                    &[&x],
                    target,
                );
            }
        }
    }

    pub fn cross_entropy(&mut self, name: &str, inputs: &[Lazy<'_>], target: &Place) {
        let (samples, classes) = (inputs[0].shape[0], inputs[0].shape[1]);
        let team = samples.next_power_of_two().min(BLOCK as usize);
        let template = format!("cross_entropy<{team}, 1, {samples}, {classes}>");
        self.generate(name, &template, team, &[&inputs[0], &inputs[1]], target);
    }

    pub fn cross_entropy_gradient(&mut self, name: &str, inputs: &[Lazy<'_>], target: &Place) {
        self.each(
            name,
            "cross_entropy_gradient",
            &parameters![inputs[0].shape[1]],
            &[&inputs[0], &inputs[1]],
            target,
        );
    }

    /// Gives each row of the first input a team of threads.
    fn by_rows(&mut self, name: &str, template: &str, rest: &[String], inputs: &[&Lazy<'_>], target: &Place) {
        let (&len, outer) = inputs[0].shape.split_last().expect("a row has an axis");
        let rows: usize = outer.iter().product();
        // Neighbouring threads should read neighbouring elements. Where a row has gaps, they do so by each taking a
        // row of their own, if there are enough.
        let has_gaps =
            inputs[0].term.first_load().is_some_and(|first| first.layout.strides[outer.len()].abs() > 1);
        let needed =
            if has_gaps { self.info.multiprocessors() as usize * BUSY_THREADS / rows } else { usize::MAX };
        let team = (len / LEAST_SHARE).min(needed).clamp(1, BLOCK as usize).next_power_of_two();
        let sizes = [&parameters![team, rows, len], rest].concat();
        self.generate(name, &format!("{template}<{}>", sizes.join(", ")), rows * team, inputs, target);
    }
}
