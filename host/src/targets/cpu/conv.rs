//! Convolutions, most of which are put as a GEMM.

use std::sync::Arc;

use super::gemm::{GemmProblem, Lhs, RATE_PER_LANE};
use super::tiles::{Tile, scaled};
use super::view::{BufferView, channels_last, read_floats};
use super::{CpuLowering, weights};
use crate::error::Result;
use crate::ir::{Constant, Epilogue, Instruction, Window, WindowAxis};
use crate::kernels::{
    DOT_PATCHES, DotConv, FILTER_LIMIT, GroupLayout, Kernel, NarrowGroups, Pad, PanelLayout, Patches,
};
use crate::lower::Lowering;
use crate::tensor::{DType, Layout, Shape, TensorType};

/// An image of at most so many channels is worth a padded copy.
const FEW_CHANNELS: usize = 16;

impl CpuLowering<'_> {
    pub fn conv(
        &mut self,
        inst: &Instruction,
        window: &Window,
        groups: usize,
        epilogue: Epilogue,
    ) -> Result<BufferView> {
        let (shape @ [_, filters, depth, _], lanes) =
            (self.grouped_weight_shape(inst, groups), self.instruction_set.lanes());
        let last = window.0[window.0.len() - 1];
        let adjacent = depth * if last.dilation == 1 { last.kernel } else { 1 };
        if groups == 1 && filters <= FILTER_LIMIT.min(lanes / 2) && adjacent >= lanes {
            return self.dot_conv(inst, window, epilogue);
        }
        if (filters, depth) == (1, 1) {
            return self.depthwise_conv(inst, window, epilogue);
        }
        if groups == 1
            && let Some(target) = self.try_winograd(inst, window, epilogue)?
        {
            return Ok(target);
        }
        if let Some(weight) = self.ir.constant(inst.inputs[1])
            && let Some(layout) = GroupLayout::new(shape, lanes)
        {
            return self.narrow_groups(inst, window, weight, layout, epilogue);
        }
        let padded = self.padded_image(inst, window);
        let (image, window) = match &padded {
            Some((image, window)) => (image.clone(), window),
            None => (self.image(inst)?, window),
        };
        let order = channels_last(image.rank());
        let lhs = self.conv_lhs(&image, window, depth);
        let panel_width = self.instruction_set.panel_width();
        let panels = |weights: &Layout| PanelLayout::new(&weights.transposed(&[0, 3, 2, 1]), panel_width);
        let rhs = if let Some(weight) = self.ir.constant(inst.inputs[1]) {
            self.pack_weight(weight.as_stored(), &panels(&Layout::dense(&shape)))?
        } else {
            let weights = self.dense(inst.inputs[1])?.reinterpreted(&shape);
            self.pack(&weights, panels(&weights.layout))
        };
        let epilogue = self.epilogue(inst, epilogue, &order)?;
        let (target, out) = self.output_rows(inst, &order);
        self.gemm(&GemmProblem { lhs, rhs, groups, epilogue, out })?;
        Ok(target)
    }

    /// The patches of a channels-last image, with `depth` channels for each group.
    pub fn conv_lhs(&mut self, image: &BufferView, window: &Window, depth: usize) -> Lhs {
        let is_pointwise = |axis: &WindowAxis| {
            (axis.kernel, axis.stride, axis.pad_before, axis.output) == (1, 1, 0, axis.input)
        };
        match image.as_rows(&channels_last(image.rank())) {
            Some(pixels) if window.0.iter().all(is_pointwise) => self.matrix_lhs(pixels, depth),
            _ => Lhs::of_image(image, window, depth),
        }
    }

    /// Where it pays, a channels-last copy of the image that includes its padding, and the window over that.
    fn padded_image(&mut self, inst: &Instruction, window: &Window) -> Option<(BufferView, Window)> {
        let x = self.operand(inst.inputs[0]);
        let has_padding = window.0.iter().any(|axis| axis.pad_before > 0 || axis.pad_after > 0);
        if x.shape()[1] > FEW_CHANNELS || (x.is_contiguous_along(1) && !has_padding) {
            return None;
        }
        let unpadded = |axis: &WindowAxis| {
            let input = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
            WindowAxis { input, pad_before: 0, pad_after: 0, ..*axis }
        };
        let inner = Window(window.0.iter().map(unpadded).collect());
        let shape: Shape =
            x.shape()[..2].iter().copied().chain(inner.0.iter().map(|axis| axis.input)).collect();
        let elements = TensorType::new(DType::F32, &shape).ok()?.elements();
        if elements > 4 * x.elements() {
            return None;
        }
        let order = channels_last(x.rank());
        let axes = window.0.iter().zip(&shape[2..]).map(|(axis, &len)| (axis.pad_before, len));
        let pad = Arc::new(Pad {
            source: x.layout.rebased(x.layout.extent().start).transposed(&order),
            axes: [(0, shape[0])].into_iter().chain(axes).collect(),
        });
        let target = self.allocate(DType::F32, Layout::dense_in(&shape, &order));
        self.add_tiles(elements as u64 / 4, elements / pad.line_len(), 1, |lines| {
            let kernel = Kernel::Pad { pad: Arc::clone(&pad), first_line: lines.start };
            Tile::new(kernel, [x.read_all()], target.write_dense(scaled(&lines, pad.line_len())))
        });
        Some((target, inner))
    }

    /// For so few filters that a GEMM would leave most of each vector empty.
    fn dot_conv(&mut self, inst: &Instruction, window: &Window, epilogue: Epilogue) -> Result<BufferView> {
        let (image, weights) = (self.image(inst)?, self.operand(inst.inputs[1]));
        let order = channels_last(image.rank());
        let weights = self.dense_in(weights, &order)?;
        let patches = Arc::new(Patches::of_image(&window.0, &image.layout.strides, image.shape()[1]));
        let epilogue = self.epilogue(inst, epilogue, &order)?;
        let (target, out) = self.output_rows(inst, &order);
        let cost = out.rows as u64
            * (weights.elements() / self.instruction_set.lanes() / 3 + 4 * out.columns) as u64;
        self.add_tiles(cost, out.rows, DOT_PATCHES, |pixels| {
            let extent = patches.extent(pixels.clone());
            let kernel = DotConv {
                patches: Arc::clone(&patches),
                first_patch: pixels.start,
                offset: extent.start.wrapping_neg(),
                filters: out.columns,
                epilogue: epilogue.fused(),
            };
            let reads = [image.read_dense(extent), weights.read_all()];
            let reads = reads.into_iter().chain(epilogue.reads(pixels.clone(), 0..out.columns));
            Tile::new(Kernel::DotConv(kernel), reads, out.block(pixels, 0..out.columns).write())
        });
        Ok(target)
    }

    /// For groups so narrow that each would leave most of a GEMM's tile empty.
    fn narrow_groups(
        &mut self,
        inst: &Instruction,
        window: &Window,
        weight: &Constant,
        layout: GroupLayout,
        epilogue: Epilogue,
    ) -> Result<BufferView> {
        let (image, weights) = (self.image(inst)?, self.add_weight(weights::narrow_groups(weight, &layout)?));
        let order = channels_last(image.rank());
        let patches = Arc::new(Patches::of_image(&window.0, &image.layout.strides, image.shape()[1]));
        let epilogue = self.epilogue(inst, epilogue, &order)?;
        let (target, out) = self.output_rows(inst, &order);
        let cost =
            out.rows as u64 * (layout.packed_len() / self.instruction_set.lanes()) as u64 / RATE_PER_LANE;
        self.add_tiles(cost, out.rows, 1, |pixels| {
            let extent = patches.extent(pixels.clone());
            let kernel = NarrowGroups {
                patches: Arc::clone(&patches),
                first_patch: pixels.start,
                offset: extent.start.wrapping_neg(),
                layout,
                epilogue: epilogue.fused(),
            };
            let reads = [image.read_dense(extent), read_floats(weights, 0..layout.packed_len())];
            let reads = reads.into_iter().chain(epilogue.reads(pixels.clone(), 0..out.columns));
            Tile::new(Kernel::NarrowGroups(kernel), reads, out.block(pixels, 0..out.columns).write())
        });
        Ok(target)
    }

    /// The weights' shape, with its first axis split into groups, and its spatial axes merged into taps.
    pub fn grouped_weight_shape(&self, inst: &Instruction, groups: usize) -> [usize; 4] {
        let shape = self.ir.ty(inst.inputs[1]).shape();
        [groups, shape[0] / groups, shape[1], shape[2..].iter().product()]
    }
}
