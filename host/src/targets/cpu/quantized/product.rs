//! Integer matrix products and convolutions, which are tiled as those of floats are.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::{Access, Region};
use smallvec::SmallVec;

use super::tile;
use crate::error::Result;
use crate::ir::{Instruction, IntegerProduct, PackedMatrix, ProductInputs, ProductKind, Value, Window};
use crate::kernels::{
    DEPTHWISE_TAP_LIMIT, IntegerDepthwise, IntegerEpilogue, IntegerGemm, IntegerPanels, Patches,
    QuantizedKernel,
};
use crate::lower::Lowering;
use crate::targets::cpu::CpuLowering;
use crate::targets::cpu::epilogue::EpilogueOperands;
use crate::targets::cpu::gemm::{GemmProblem, Lhs, Panels};
use crate::targets::cpu::repack::{Packing, repack};
use crate::targets::cpu::tiles::scaled;
use crate::targets::cpu::view::{BufferView, Matrix, channels_last, ending_in, row_major};
use crate::tensor::{DType, Layout, Tensor, TensorType};

/// The inputs that follow a product's two operands.
pub(super) struct Parameters {
    pub epilogue: IntegerEpilogue,
    /// Each has one element, or one for each channel.
    vectors: SmallVec<[BufferView; 5]>,
    /// If there is one, it is the last input.
    residual: Option<Matrix>,
}

impl Parameters {
    /// What a block of the output needs of them.
    pub fn reads(&self, rows: Range<usize>, columns: Range<usize>) -> impl Iterator<Item = Access> {
        let residual = self.residual.map(|residual| residual.block(rows, columns.clone()).read());
        let part = move |vector: &BufferView| if vector.elements() == 1 { 0..1 } else { columns.clone() };
        self.vectors.iter().map(move |vector| vector.read_dense(part(vector))).chain(residual)
    }
}

impl CpuLowering<'_> {
    pub(super) fn integer_product(
        &mut self,
        inst: &Instruction,
        product: &IntegerProduct,
    ) -> Result<BufferView> {
        let rank = self.ir.ty(inst.output).rank();
        let (order, groups, (lhs, rhs)) = match &product.kind {
            ProductKind::MatMul { transposed_rhs } => {
                (row_major(rank).into(), 1, self.integer_matmul_operands(inst, *transposed_rhs)?)
            }
            ProductKind::Conv { window, .. } if !Patches::supports(window) => return self.reference(inst),
            ProductKind::Conv { window, groups } => {
                if self.ir.ty(inst.inputs[1]).shape()[..2] == [*groups, 1]
                    && window.taps() <= DEPTHWISE_TAP_LIMIT
                {
                    return self.integer_depthwise_conv(inst, product, window);
                }
                if *groups == 1
                    && let Some(target) = self.try_integer_winograd(inst, product, window)?
                {
                    return Ok(target);
                }
                (channels_last(rank), *groups, self.integer_conv_operands(inst, window, *groups)?)
            }
        };
        let parameters = self.parameters(inst, product, &order)?;
        let (target, out) = self.output_rows(inst, &order);
        self.integer_gemm(
            &GemmProblem { lhs, rhs, groups, epilogue: EpilogueOperands::default(), out },
            &parameters,
        );
        Ok(target)
    }

    /// `order` is the output's.
    pub(super) fn parameters(
        &mut self,
        inst: &Instruction,
        product: &IntegerProduct,
        order: &[usize],
    ) -> Result<Parameters> {
        let ProductInputs { residual, .. } = product.inputs(&inst.inputs);
        let vectors = &inst.inputs[2..inst.inputs.len() - usize::from(residual.is_some())];
        let vectors = vectors.iter().map(|&vector| self.dense(vector)).collect::<Result<_>>()?;
        let residual = residual.map(|residual| self.operand(residual));
        let residual = residual.map(|residual| self.rows_in(residual, order)).transpose()?;
        let dtypes: SmallVec<[_; 8]> = inst.inputs.iter().map(|&input| self.ir.ty(input).dtype()).collect();
        let epilogue = IntegerEpilogue {
            product: product.clone(),
            dtypes: product.inputs(&dtypes),
            output: self.ir.ty(inst.output).dtype(),
            residual_stride: residual.map_or(0, |rows| rows.strides[0]),
            first_channel: 0,
        };
        Ok(Parameters { epilogue, vectors, residual })
    }

    fn integer_matmul_operands(&mut self, inst: &Instruction, transposed_rhs: bool) -> Result<(Lhs, Panels)> {
        let b = inst.inputs[1];
        let view = (!self.ir.is_constant(b)).then(|| self.operand(b));
        let mut matrices =
            view.as_ref().map_or_else(|| Layout::dense(self.ir.ty(b).shape()), |view| view.layout.clone());
        let rank = matrices.shape.len();
        if transposed_rhs {
            matrices = matrices.transposed(&ending_in(rank - 2, row_major(rank)));
        }
        // A matrix has one tap.
        matrices.shape.insert(rank - 2, 1);
        matrices.strides.insert(rank - 2, 0);
        Ok((self.matmul_lhs(inst)?, self.integer_panels(b, view, matrices)?))
    }

    fn integer_conv_operands(
        &mut self,
        inst: &Instruction,
        window: &Window,
        groups: usize,
    ) -> Result<(Lhs, Panels)> {
        let (image, weights) = (self.integer_image(inst)?, inst.inputs[1]);
        let shape @ [_, _, depth, _] = self.grouped_weight_shape(inst, groups);
        let view = (!self.ir.is_constant(weights)).then(|| self.dense(weights)).transpose()?;
        let filters =
            Layout { offset: view.as_ref().map_or(0, |view| view.layout.offset), ..Layout::dense(&shape) };
        Ok((
            self.conv_lhs(&image, window, depth),
            self.integer_panels(weights, view, filters.transposed(&[0, 3, 2, 1]))?,
        ))
    }

    /// Packs a constant when compiling. Any other `rhs` has a `view`, and is packed by kernels of its own.
    pub fn integer_panels(&mut self, rhs: Value, view: Option<BufferView>, source: Layout) -> Result<Panels> {
        let (dtype, dot_product) = (self.ir.ty(rhs).dtype(), self.dot_product);
        let extent = source.extent();
        let layout = Arc::new(IntegerPanels { source: source.rebased(extent.start), dtype, dot_product });
        let (panel_len, count) = (layout.panel_bytes(), layout.panels());
        let buffer = if let Some(view) = view {
            let target = self.allocate(DType::U8, Layout::dense(&[count * panel_len]));
            self.add_tiles((count * panel_len) as u64, count, 1, |panels| {
                let kernel =
                    QuantizedKernel::PackPanels { layout: Arc::clone(&layout), first_panel: panels.start };
                tile(kernel, [view.read(extent.clone())], target.write_dense(scaled(&panels, panel_len)))
            });
            target.buffer
        } else {
            let weight = self.ir.constant(rhs).expect("what has no view is constant");
            let panels = repack(weight, &*layout, &mut self.pages)?;
            self.add_weight(panels)
        };
        Ok(Panels {
            buffer,
            dtype: DType::U8,
            width: dot_product.width(),
            panel_len,
            per_matrix: layout.panels_per_matrix(),
        })
    }

    fn integer_gemm(&mut self, problem: &GemmProblem, parameters: &Parameters) {
        let GemmProblem { lhs, rhs, out, .. } = problem;
        let dot_product = self.dot_product;
        let cost = problem.multiply_adds() / dot_product.rate() + (out.rows * out.columns) as u64 / 8;
        let scratch_bytes = IntegerGemm::scratch_bytes(dot_product, &lhs.patches, out.rows);
        self.add_gemm_tiles(problem, cost, |rows, panels| {
            let part = problem.part(rows.clone(), panels);
            let operands =
                [(lhs.buffer, part.lhs_read), (rhs.buffer, part.rhs_read)].map(|(buffer, bytes)| {
                    Access::read(buffer, Region::new(bytes.start as u64, bytes.len() as u64))
                });
            let accesses = operands.into_iter().chain(parameters.reads(rows.clone(), part.columns.clone()));
            let write = out.block(rows, part.columns.clone()).write_as(parameters.epilogue.output);
            let kernel = IntegerGemm {
                dot_product,
                patches: Arc::clone(&lhs.patches),
                blocks: part.blocks,
                columns: part.columns.len(),
                epilogue: IntegerEpilogue {
                    first_channel: part.columns.start,
                    ..parameters.epilogue.clone()
                },
            };
            tile(QuantizedKernel::Gemm(kernel), accesses, write).with_scratch(scratch_bytes)
        });
    }

    fn integer_depthwise_conv(
        &mut self,
        inst: &Instruction,
        product: &IntegerProduct,
        window: &Window,
    ) -> Result<BufferView> {
        let weights = self.depthwise_weights(inst.inputs[1])?;
        let shape = self.ir.ty(inst.output).shape();
        let parameters = self.parameters(inst, product, &channels_last(shape.len()))?;
        let (image, dot_product) = (self.integer_image(inst)?, self.dot_product);
        let (axis, pixel_stride) =
            (window.0[window.0.len() - 1], image.layout.strides[image.rank() - 1] as usize);
        self.add_integer_window_tiles(inst, &image, window, |window_tile, pixels, image, write| {
            let epilogue = parameters.epilogue.clone();
            let conv = IntegerDepthwise { tile: window_tile, dot_product, axis, pixel_stride, epilogue };
            let kernel = QuantizedKernel::DepthwiseConv(conv);
            tile(kernel, [image, weights].into_iter().chain(parameters.reads(pixels, 0..shape[1])), write)
        })
    }
}

impl Packing for IntegerPanels {
    fn packed_type(&self, _: DType) -> Result<TensorType> {
        TensorType::new(DType::U8, [self.panels(), self.panel_bytes()])
    }

    fn pack_from(&self, source: &Tensor, first: usize, out: &mut [u8]) {
        self.pack_constant(source.bytes(), out, first);
    }

    fn restore(&self, panels: &[u8], source: &mut Tensor) {
        self.unpack(panels, source.bytes_mut());
    }

    fn source_matrix(&self, _: DType) -> Option<(PackedMatrix, usize)> {
        None
    }
}
