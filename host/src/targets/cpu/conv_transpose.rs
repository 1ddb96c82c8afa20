//! Transposed convolutions: as an ordinary convolution where the stride divides the kernel, and otherwise by adding up
//! the products of each pixel and tap.

use std::sync::Arc;

use anabranch_core::Access;

use super::epilogue::EpilogueOperands;
use super::gemm::{GemmProblem, Lhs};
use super::tiles::Tile;
use super::view::{BufferView, channels_last, ending_in, row_major};
use super::{CpuLowering, weights};
use crate::error::Result;
use crate::ir::{Constant, Instruction, Window, WindowAxis};
use crate::kernels::{Kernel, OverlapAdd, PanelLayout, Patches};
use crate::lower::Lowering;
use crate::tensor::{DType, Layout, PerAxis, Shape, Span, TensorType, inverse};

/// The convolution that gives, for each stride's worth of outputs along `axis`, all their phases as its filters. Its taps
/// are those a stride apart, in reverse.
fn polyphase_axis(axis: &WindowAxis) -> Option<WindowAxis> {
    let skipped = usize::try_from(axis.pad_before).ok()?;
    let (kernel, first) = (axis.kernel / axis.stride, skipped / axis.stride);
    (axis.dilation == 1 && axis.kernel.is_multiple_of(axis.stride)).then(|| WindowAxis {
        input: axis.output,
        output: (skipped + axis.input).div_ceil(axis.stride) - first,
        kernel,
        pad_before: kernel as isize - 1 - first as isize,
        ..WindowAxis::UNIT
    })
}

impl CpuLowering<'_> {
    pub fn conv_transpose(
        &mut self,
        inst: &Instruction,
        window: &Window,
        groups: usize,
    ) -> Result<BufferView> {
        if let Some(weight) = self.ir.constant(inst.inputs[1]).filter(|_| groups == 1)
            && let Some(phased) = window.0.iter().map(polyphase_axis).collect::<Option<_>>().map(Window)
            && Patches::supports(&phased)
            // At the edges it multiplies by padding, which is much of a small image.
            && phased.outputs() <= window.outputs() + window.outputs() / 6
        {
            return self.polyphase(inst, weight, window, &phased);
        }
        let x = self.operand(inst.inputs[0]);
        let shape @ [_, depth, width, taps] = self.grouped_weight_shape(inst, groups);
        let order = channels_last(x.rank());
        if (depth, width) == (1, 1) {
            let (image, weights) = (self.dense_in(x, &order)?, self.operand(inst.inputs[1]));
            let weights = self.dense_in(weights, &ending_in(0, row_major(order.len())))?;
            return self.overlap_add(inst, window, [groups, 1], &[image.read_all(), weights.read_all()]);
        }
        let Ok(products) =
            TensorType::new(DType::F32, [x.shape()[0] * window.outputs(), groups * taps * width])
        else {
            return self.reference(inst);
        };
        let pixels = self.rows_in(x, &order)?;
        let lhs = self.matrix_lhs(pixels, depth);
        let (filters_last, matrices) = ([0, 1, 3, 2], [groups, depth, taps * width]);
        let panel_width = self.instruction_set.panel_width();
        let rhs = if let Some(weight) = self.ir.constant(inst.inputs[1]) {
            let weight =
                weights::permuted(weight.as_stored(), &Layout::dense(&shape).transposed(&filters_last))?;
            self.pack_weight(
                &weight,
                &PanelLayout::of_matrices(&Layout::dense(&matrices), false, panel_width),
            )?
        } else {
            let weights = self.dense(inst.inputs[1])?;
            let weights =
                self.dense_in(weights.reinterpreted(&shape), &filters_last)?.reinterpreted(&matrices);
            self.pack(&weights, PanelLayout::of_matrices(&weights.layout, false, panel_width))
        };
        let products = self.allocate(DType::F32, Layout::dense(products.shape()));
        let out = products.as_rows(&[0, 1]).expect("what has no gaps is rows");
        self.gemm(&GemmProblem { lhs, rhs, groups, epilogue: EpilogueOperands::default(), out })?;
        self.overlap_add(inst, window, [groups, width], &[products.read_all()])
    }

    fn overlap_add(
        &mut self,
        inst: &Instruction,
        window: &Window,
        [groups, width]: [usize; 2],
        reads: &[Access],
    ) -> Result<BufferView> {
        let (target, out) = self.output_rows(inst, &channels_last(window.0.len() + 2));
        // Each tap adds a run of pixels to each line, which takes a while to start.
        let (last, passes) = (window.0[window.0.len() - 1], window.max_taps_per_input() as u64 + 1);
        let runs = out.rows.div_ceil(last.input.div_ceil(last.stride).max(1)) as u64;
        let cost = passes * (out.rows as u64 * (1 + out.columns as u64 / 6) + 40 * runs);
        let overlap_add = Arc::new(OverlapAdd::new(window, groups, width)?);
        self.add_tiles(cost, out.rows, 1, |pixels| {
            let kernel =
                Kernel::OverlapAdd { overlap_add: Arc::clone(&overlap_add), first_pixel: pixels.start };
            Tile::new(kernel, reads.iter().copied(), out.block(pixels, 0..out.columns).write())
        });
        Ok(target)
    }

    fn polyphase(
        &mut self,
        inst: &Instruction,
        weight: &Constant,
        window: &Window,
        phased: &Window,
    ) -> Result<BufferView> {
        let (image, rank) = (self.image(inst)?, window.0.len());
        let (batch, channels, filters) = (image.shape()[0], image.shape()[1], weight.ty().shape()[1]);
        let columns = filters * window.0.iter().map(|axis| axis.stride).product::<usize>();
        // Spatial axes are split in two here: the weights' into taps and phases, and the output's into strides and phases.
        let split = |outer: fn(&WindowAxis) -> usize| {
            phased.0.iter().zip(&window.0).flat_map(move |(phased, axis)| [outer(phased), axis.stride])
        };
        let halves = |first: usize| (first..).step_by(2).take(rank);

        let shape: Shape = [channels, filters].into_iter().chain(split(|axis| axis.kernel)).collect();
        let order: PerAxis<_> = halves(2).chain([0]).chain(halves(3)).chain([1]).collect();
        let weight = weights::permuted(weight.as_stored(), &Layout::dense(&shape).transposed(&order))?;
        let backwards = Span { start: phased.taps() - 1, step: -1, len: phased.taps() };
        let taps = Layout::dense(&[phased.taps(), channels, columns]).sliced(0, backwards);
        let rhs = self.pack_weight(&weight, &PanelLayout::new(&taps, self.instruction_set.panel_width()))?;

        let shape: Shape = [batch].into_iter().chain(split(|axis| axis.output)).chain([filters]).collect();
        let order: PerAxis<_> =
            [0].into_iter().chain(halves(1)).chain(halves(2)).chain([2 * rank + 1]).collect();
        let phases = self.allocate(DType::F32, Layout::dense_in(&shape, &order));
        let out = phases.reinterpreted(&[phases.elements() / columns, columns]).as_rows(&[0, 1]);
        let (lhs, out) = (Lhs::of_image(&image, phased, channels), out.expect("what has no gaps is rows"));
        self.gemm(&GemmProblem { lhs, rhs, groups: 1, epilogue: EpilogueOperands::default(), out })?;

        // With one axis, the phases are interleaved already.
        let lens = shape[1..=2 * rank].chunks(2).map(|pair| pair[0] * pair[1]);
        let merged: Shape = [batch].into_iter().chain(lens).chain([filters]).collect();
        let mut result = self.dense_in(phases, row_major(shape.len()))?.reinterpreted(&merged);
        for (number, axis) in (1..).zip(&window.0) {
            let start = axis.pad_before as usize % axis.stride;
            result.layout = result.layout.sliced(number, (start..start + axis.input).into());
        }
        Ok(result.transposed(&inverse(&channels_last(rank + 2))))
    }
}
