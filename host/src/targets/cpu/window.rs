//! Poolings and depthwise convolutions, cut into tiles of pixels.

use std::sync::Arc;

use anabranch_core::{Access, Region};

use super::epilogue::EpilogueOperands;
use super::tiles::{Tile, scaled};
use super::view::{BufferView, channels_last, ending_in, row_major};
use super::{CpuLowering, weights};
use crate::allocate::tabulated;
use crate::error::Result;
use crate::ir::{Epilogue, Instruction, Pooling, Value, Window};
use crate::kernels::{Kernel, Patches, Sum, WindowTile};
use crate::lower::Lowering;
use crate::tensor::{DType, Layout};

/// A global pooling of fewer elements is over before two streams could share it.
const LEAST_SHARED_SUM: usize = 1 << 16;

impl CpuLowering<'_> {
    /// Sums a large image's rows of `channels` in blocks, which each stream can do for the lines that it has just written.
    /// Returns the sums, and how many blocks there are; or else `x`, which has no gaps, and its `rows`.
    pub fn block_sums(&mut self, x: BufferView, rows: usize, channels: usize) -> (BufferView, usize) {
        let is_one_image = x.elements() == rows * channels && channels > 1 && self.ir.backward_end.is_none();
        // In a square image, the blocks are the lines.
        let most = if is_one_image && x.elements() >= LEAST_SHARED_SUM { rows.isqrt() } else { 0 };
        let Some(blocks) = (2..=most).rfind(|&blocks| rows.is_multiple_of(blocks)) else { return (x, rows) };
        let sum = Sum { len: rows / blocks, inner: channels, divisor: 1.0 };
        let sums = self.allocate(DType::F32, Layout::dense(&[blocks, channels]));
        self.add_tiles(x.elements() as u64 / 8, sums.elements(), channels, |part| {
            Tile::new(Kernel::Sum(sum), [x.read_dense(scaled(&part, sum.len))], sums.write_dense(part))
        });
        (sums, blocks)
    }

    pub fn pool(&mut self, inst: &Instruction, window: &Window, pooling: Pooling) -> Result<BufferView> {
        let no_epilogue = EpilogueOperands::default();
        let Pooling::Average { count_padding } = pooling else {
            return self.add_window_tiles(inst, window, None, &no_epilogue, Kernel::MaxPool);
        };
        let scale = |output| 1.0 / window.divisor(output, count_padding) as f32;
        let scales = Arc::new(tabulated(window.outputs(), scale)?);
        let kernel = |tile| Kernel::AveragePool { tile, scales: Arc::clone(&scales) };
        self.add_window_tiles(inst, window, None, &no_epilogue, kernel)
    }

    pub fn depthwise_conv(
        &mut self,
        inst: &Instruction,
        window: &Window,
        epilogue: Epilogue,
    ) -> Result<BufferView> {
        let weights = self.depthwise_weights(inst.inputs[1])?;
        let epilogue = self.epilogue(inst, epilogue, &channels_last(self.ir.ty(inst.output).rank()))?;
        let kernel = |tile| Kernel::DepthwiseConv { tile, epilogue: epilogue.fused() };
        self.add_window_tiles(inst, window, Some(weights), &epilogue, kernel)
    }

    /// A read of the weights as `[taps, channels]`.
    pub fn depthwise_weights(&mut self, weights: Value) -> Result<Access> {
        let ty = self.ir.ty(weights);
        let filters_last = ending_in(0, row_major(ty.rank()));
        if let Some(weight) = self.ir.constant(weights) {
            let weight = weights::permuted(weight, &Layout::dense(ty.shape()).transposed(&filters_last))?;
            return Ok(Access::read(self.add_weight(weight), Region::new(0, ty.bytes() as u64)));
        }
        let weights = self.operand(weights);
        Ok(self.dense_in(weights, &filters_last)?.read_all())
    }

    fn add_window_tiles(
        &mut self,
        inst: &Instruction,
        window: &Window,
        weights: Option<Access>,
        epilogue: &EpilogueOperands,
        kernel: impl Fn(WindowTile) -> Kernel,
    ) -> Result<BufferView> {
        let image = self.image(inst)?;
        let (target, out) = self.output_rows(inst, &channels_last(image.rank()));
        let (pixels, channels) = (out.rows, out.columns);
        let patches = Arc::new(Patches::of_image(&window.0, &image.layout.strides, channels));
        let vectors = pixels * (channels.div_ceil(self.instruction_set.lanes()) + 2);
        self.add_tiles(vectors as u64 * (window.taps() as u64 + 6) / 5, pixels, 1, |pixels| {
            let extent = patches.extent(pixels.clone());
            let offset = extent.start.wrapping_neg();
            let tile = WindowTile { patches: Arc::clone(&patches), first_patch: pixels.start, offset };
            let reads = [image.read_dense(extent)].into_iter().chain(weights);
            let reads = reads.chain(epilogue.reads(pixels.clone(), 0..channels));
            Tile::new(kernel(tile), reads, out.block(pixels, 0..channels).write())
        });
        Ok(target)
    }
}
