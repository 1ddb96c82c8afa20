//! Lowers the primitives of quantisation.

mod product;
mod winograd;

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::Access;

use super::CpuLowering;
use super::layouts::Views;
use super::tiles::{ELEMENT_GRANULE, Tile, even_part, scaled};
use super::view::{BufferView, channels_last, row_major};
use crate::error::Result;
use crate::ir::{FixedPointOp, Granularity, Instruction, LevelMap, QuantizedOp, Window};
use crate::kernels::{Conversion, Kernel, Patches, Planes, QuantizedKernel, WindowTile};
use crate::lower::Lowering;
use crate::tensor::{DType, Layout, PerAxis, TensorType, inverse};

fn tile(kernel: QuantizedKernel, reads: impl IntoIterator<Item = Access>, write: Access) -> Tile {
    Tile::new(Kernel::Quantized(Box::new(kernel)), reads, write)
}

impl CpuLowering<'_> {
    pub fn quantized(&mut self, inst: &Instruction, op: &QuantizedOp) -> Result<BufferView> {
        let types = || inst.inputs.iter().map(|&input| self.ir.ty(input));
        let dtype = self.ir.ty(inst.inputs[0]).dtype();
        match op {
            _ if types().any(|ty| ty.elements() == 0) => self.reference(inst),
            QuantizedOp::Product(product) => self.integer_product(inst, product),
            _ if types().any(|ty| ty.dtype() == DType::I32) => self.reference(inst),
            QuantizedOp::Quantize(granularity) => self.convert(inst, *granularity, QuantizedKernel::Quantize),
            QuantizedOp::Dequantize(granularity) => {
                self.convert(inst, *granularity, QuantizedKernel::Dequantize)
            }
            QuantizedOp::Range => self.range(inst),
            QuantizedOp::Map(map) => self.level_map(inst, *map),
            QuantizedOp::AveragePool(pool) if Patches::supports(&pool.window) => {
                let kernel = |tile| QuantizedKernel::AveragePool { tile, pool: pool.clone(), dtype };
                self.integer_pool(inst, &pool.window, kernel)
            }
            _ => self.reference(inst),
        }
    }

    pub fn fixed_point(&mut self, inst: &Instruction, op: &FixedPointOp) -> Result<BufferView> {
        let (output, mut types) =
            (self.ir.ty(inst.output), inst.inputs.iter().map(|&input| self.ir.ty(input)));
        match op {
            _ if types.clone().any(|ty| ty.elements() == 0) => self.reference(inst),
            FixedPointOp::Lookup { .. } | FixedPointOp::Add { .. } | FixedPointOp::Mul { .. }
                if types.all(|ty| ty.shape() == output.shape()) =>
            {
                self.fixed_point_map(inst, op)
            }
            FixedPointOp::AveragePool { window, .. } | FixedPointOp::Mean { window, .. }
                if Patches::supports(window) =>
            {
                self.integer_pool(inst, window, |tile| QuantizedKernel::FixedPointPool {
                    tile,
                    op: op.clone(),
                })
            }
            _ => self.reference(inst),
        }
    }

    /// Quantises or dequantises the elements in the order that they lie in, unless blocks number them otherwise.
    fn convert(
        &mut self,
        inst: &Instruction,
        mut granularity: Granularity,
        kernel: fn(Conversion) -> QuantizedKernel,
    ) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        let mut order = x.order();
        match &mut granularity {
            Granularity::Tensor => (),
            Granularity::Axis(axis) => *axis = inverse(&order)[*axis],
            Granularity::Block { .. } => order = PerAxis::from_slice(row_major(x.rank())),
        }
        let x = self.dense_in(x, &order)?.transposed(&order);
        let (scales, zero_points) = (self.dense(inst.inputs[1])?, self.dense(inst.inputs[2])?);
        let (ty, has_one_zero_point) =
            (TensorType::new(zero_points.dtype, x.shape())?, zero_points.elements() == 1);
        let target = self.allocate_for(inst.output, &order);
        self.add_tiles(ty.elements() as u64 / 4, ty.elements(), ELEMENT_GRANULE, |part| {
            let conversion =
                Conversion { granularity, ty: ty.clone(), has_one_zero_point, first_element: part.start };
            let reads = [x.read_dense(part.clone()), scales.read_all(), zero_points.read_all()];
            tile(kernel(conversion), reads, target.write_dense(part))
        });
        Ok(target)
    }

    /// Where there are several tiles, one more kernel finds the range of their ranges.
    fn range(&mut self, inst: &Instruction) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        let order = x.order();
        let mut x = self.dense_in(x, &order)?;
        loop {
            let cost = x.elements() as u64 / 8 + 1;
            let count = self.tile_count(cost);
            let ranges = self.allocate(DType::F32, Layout::dense(&[2 * count]));
            for number in 0..count {
                let read = x.read_dense(even_part(x.elements(), number, count));
                let tile =
                    tile(QuantizedKernel::Range, [read], ranges.write_dense(2 * number..2 * number + 2));
                self.add_tile([number, count], cost / count as u64, tile);
            }
            if count == 1 {
                return Ok(ranges);
            }
            x = ranges;
        }
    }

    /// The inputs of an elementwise instruction with no gaps, and the order of axes that they then share.
    fn alike_operands(&mut self, inst: &Instruction) -> Result<(Views, PerAxis<usize>)> {
        let mut operands: Views = inst.inputs.iter().map(|&input| self.operand(input)).collect();
        let order = self.prevailing_order(&operands);
        for operand in &mut operands {
            *operand = self.dense_in(operand.clone(), &order)?;
        }
        Ok((operands, order))
    }

    fn level_map(&mut self, inst: &Instruction, map: LevelMap) -> Result<BufferView> {
        let (operands, order) = self.alike_operands(inst)?;
        let dtypes = [operands[0].dtype, operands[operands.len() - 1].dtype];
        let target = self.allocate_for(inst.output, &order);
        self.add_tiles(target.elements() as u64 / 4, target.elements(), ELEMENT_GRANULE, |part| {
            let reads = operands.iter().map(|operand| operand.read_dense(part.clone()));
            tile(QuantizedKernel::Map { map, dtypes }, reads, target.write_dense(part.clone()))
        });
        Ok(target)
    }

    /// It writes straight into a concatenation, whose parts must often be brought to one scale.
    fn fixed_point_map(&mut self, inst: &Instruction, op: &FixedPointOp) -> Result<BufferView> {
        let (operands, order) = self.alike_operands(inst)?;
        let target = self.destination(inst.output, &order);
        let cost = (target.elements() * operands.len()) as u64 / 3;
        self.add_tiles_of(cost, &target.clone().transposed(&order), ELEMENT_GRANULE, |part, write| {
            let reads = operands.iter().map(|operand| operand.read_dense(part.clone()));
            tile(QuantizedKernel::FixedPointMap(op.clone()), reads, write)
        });
        Ok(target)
    }

    pub fn integer_max_pool(&mut self, inst: &Instruction, window: &Window) -> Result<BufferView> {
        let dtype = self.ir.ty(inst.output).dtype();
        self.integer_pool(inst, window, |tile| QuantizedKernel::MaxPool { tile, dtype })
    }

    fn integer_pool(
        &mut self,
        inst: &Instruction,
        window: &Window,
        kernel: impl Fn(WindowTile) -> QuantizedKernel,
    ) -> Result<BufferView> {
        let image = self.integer_image(inst)?;
        self.add_integer_window_tiles(inst, &image, window, |window_tile, _, read, write| {
            tile(kernel(window_tile), [read], write)
        })
    }

    /// The instruction's first input, with its channels adjacent.
    fn integer_image(&mut self, inst: &Instruction) -> Result<BufferView> {
        let x = self.operand(inst.inputs[0]);
        if x.shape()[1] != Planes::COUNT || x.is_contiguous_along(1) || !x.is_dense_in(row_major(x.rank())) {
            return self.image(inst);
        }
        let target = self.allocate(x.dtype, Layout::dense_in(x.shape(), &channels_last(x.rank())));
        let pixels = x.elements() / Planes::COUNT;
        self.add_tiles(pixels as u64 / 8, pixels, ELEMENT_GRANULE, |part| {
            let planes = Planes { plane_len: pixels / x.shape()[0], first_pixel: part.start };
            tile(
                QuantizedKernel::Interleave(planes),
                [x.read_all()],
                target.write_dense(scaled(&part, Planes::COUNT)),
            )
        });
        Ok(target)
    }

    /// Cuts the output into tiles of pixels. `make` is given each one's pixels, its read of the image, and its write.
    fn add_integer_window_tiles(
        &mut self,
        inst: &Instruction,
        image: &BufferView,
        window: &Window,
        make: impl Fn(WindowTile, Range<usize>, Access, Access) -> Tile,
    ) -> Result<BufferView> {
        let (target, out) = self.output_rows(inst, &channels_last(image.rank()));
        let patches = Arc::new(Patches::of_image(&window.0, &image.layout.strides, out.columns));
        let cost = (out.rows * (out.columns / 16 + 1)) as u64 * (window.taps() as u64 + 6) / 2;
        self.add_tiles(cost, out.rows, 1, |pixels| {
            let extent = patches.extent(pixels.clone());
            let (first_patch, offset) = (pixels.start, extent.start.wrapping_neg());
            let write = out.block(pixels.clone(), 0..out.columns).write_as(target.dtype);
            make(
                WindowTile { patches: Arc::clone(&patches), first_patch, offset },
                pixels,
                image.read_dense(extent),
                write,
            )
        });
        Ok(target)
    }
}
