//! Decides where Winograd's method pays for a convolution of integers, and cuts such a one into tiles.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::{Access, Region};

use super::tile;
use crate::error::Result;
use crate::ir::reference::typed_mut;
use crate::ir::{Constant, Instruction, IntegerProduct, Window, WindowAxis};
use crate::kernels::{
    DotProduct, IntegerEpilogue, IntegerFilters, IntegerWinograd, Patches, QuantizedKernel,
};
use crate::targets::cpu::CpuLowering;
use crate::targets::cpu::tiles::{Nanoseconds, scaled};
use crate::targets::cpu::view::{BufferView, channels_last};
use crate::tensor::{DType, HugePages, Tensor, TensorType, prefault};

/// The bytes of weights that come from memory in a nanosecond. Transformed filters take eight times as many.
const FETCH_RATE: u64 = 12;

/// Transforming one cell's chunk of channels, or its set of sums.
const TRANSFORM_COST: Nanoseconds = 40;

/// Whether a weight [allows](IntegerFilters::are_exact) the method.
#[derive(Clone)]
struct IsExact(bool);

struct Scheme {
    dot_product: DotProduct,
    filters: IntegerFilters,
    cells: [WindowAxis; 2],
    /// The lines of cells in all images.
    lines: usize,
}

impl Scheme {
    /// Of so many lines of cells for so many sets of filters.
    fn cost(&self, lines: usize, sets: usize) -> Nanoseconds {
        let (cells, bytes) =
            ((lines * self.cells[1].output) as u64, (sets * self.filters.set_bytes()) as u64);
        let transforms = (self.filters.channels.div_ceil(IntegerFilters::WIDTH) + sets) as u64;
        let multiplying = bytes / size_of::<i16>() as u64 / self.dot_product.word_rate();
        cells * (multiplying + transforms * TRANSFORM_COST) + bytes / FETCH_RATE
    }

    fn pays(&self, pixels: usize, taps: usize) -> bool {
        let weights = (taps * self.filters.channels * self.filters.sets() * IntegerFilters::WIDTH) as u64;
        let direct = pixels as u64 * weights / self.dot_product.rate() + weights / FETCH_RATE;
        self.cost(self.lines, self.filters.sets()) < direct - direct / 8
    }
}

impl CpuLowering<'_> {
    /// Lowers a convolution of one group, if the method pays and its weights allow it.
    pub(super) fn try_integer_winograd(
        &mut self,
        inst: &Instruction,
        product: &IntegerProduct,
        window: &Window,
    ) -> Result<Option<BufferView>> {
        let (inputs, output) = (product.inputs(&inst.inputs), self.ir.ty(inst.output));
        let ([down, across], Some(weight), Some(zero_points)) =
            (&window.0[..], self.ir.constant(inputs.rhs), self.ir.constant(inputs.rhs_zero))
        else {
            return Ok(None);
        };
        let [Some(down), Some(across)] = [down, across].map(IntegerWinograd::cells_along) else {
            return Ok(None);
        };
        let (shape, dtype) = (weight.ty().shape(), weight.ty().dtype());
        let filters = IntegerFilters { filters: shape[0], channels: shape[1], dtype };
        let lines = output.shape()[0] * down.output;
        let scheme = Scheme { dot_product: self.dot_product, filters, cells: [down, across], lines };
        let is_suited = scheme.pays(output.elements() / filters.filters, window.taps())
            && zero_points.values().bytes().iter().all(|&zero_point| zero_point == filters.zero_point())
            && weight.summary(|values| Ok(IsExact(filters.are_exact(values.bytes()))))?.0;
        is_suited.then(|| self.integer_winograd(inst, product, weight, &scheme)).transpose()
    }

    fn integer_winograd(
        &mut self,
        inst: &Instruction,
        product: &IntegerProduct,
        weight: &Constant,
        scheme: &Scheme,
    ) -> Result<BufferView> {
        let (&Scheme { dot_product, filters, cells, lines }, order) = (scheme, channels_last(4));
        let (image, transformed) =
            (self.integer_image(inst)?, transformed(weight, filters, &mut self.pages)?);
        let patches = Arc::new(Patches::of_image(&cells, &image.layout.strides, filters.channels));
        let (transformed, parameters) =
            (self.add_weight(transformed), self.parameters(inst, product, &order)?);
        let (target, out) = self.output_rows(inst, &order);
        let (size, sets) = ([target.shape()[2], target.shape()[3]], filters.sets());

        let make = |lines: Range<usize>, sets: Range<usize>| {
            let pixels = IntegerWinograd::first_pixel(lines.start, size)
                ..IntegerWinograd::first_pixel(lines.end, size);
            let columns =
                sets.start * IntegerFilters::WIDTH..filters.filters.min(sets.end * IntegerFilters::WIDTH);
            let (cells, own) = (scaled(&lines, cells[1].output), scaled(&sets, filters.set_bytes()));
            let extent = patches.extent(cells.clone());
            let scratch_bytes = IntegerWinograd::scratch_bytes(filters.channels, cells.len());
            let kernel = IntegerWinograd {
                dot_product,
                patches: Arc::clone(&patches),
                offset: extent.start.wrapping_neg(),
                cells,
                size,
                columns: columns.len(),
                epilogue: IntegerEpilogue { first_channel: columns.start, ..parameters.epilogue.clone() },
            };
            let operands = [
                image.read_dense(extent),
                Access::read(transformed, Region::new(own.start as u64, own.len() as u64)),
            ];
            let reads = operands.into_iter().chain(parameters.reads(pixels.clone(), columns.clone()));
            let write = out.block(pixels, columns).write_as(target.dtype);
            tile(QuantizedKernel::Winograd(kernel), reads, write).with_scratch(scratch_bytes)
        };
        // A tile of lines fetches all the filters, and a tile of sets transforms all the levels.
        let cost = scheme.cost(lines, sets);
        let count = self.tile_count(cost);
        let favours_sets =
            scheme.cost(lines, sets.div_ceil(count)) < scheme.cost(lines.div_ceil(count), sets);
        if favours_sets && self.bands.count().is_none() {
            self.add_tiles(cost, sets, 1, |sets| make(0..lines, sets));
        } else {
            self.add_tiles(cost, lines, 1, |lines| make(lines, 0..sets));
        }
        Ok(target)
    }
}

fn transformed(weight: &Constant, filters: IntegerFilters, pages: &mut HugePages) -> Result<Constant> {
    weight.owner().derive(filters, |filters, weight| {
        let ty = TensorType::new(DType::U8, [filters.sets(), filters.set_bytes()])?;
        let mut transformed = Tensor::from_storage(&ty, pages.zeroed(ty.bytes())?)?;
        prefault(transformed.bytes_mut());
        filters.transform(weight.bytes(), typed_mut(transformed.bytes_mut()));
        Ok(transformed)
    })
}
