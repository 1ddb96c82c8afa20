//! Decides where Winograd's method pays, and cuts such a convolution into tiles.

use std::ops::Range;
use std::sync::Arc;

use super::gemm::RATE_PER_LANE;
use super::tiles::{Nanoseconds, Tile, even_part, scaled};
use super::view::{BufferView, channels_last, read_floats};
use super::{CpuLowering, weights};
use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{Constant, Epilogue, Instruction, Window, WindowAxis};
use crate::kernels::{Algorithm, FilterTransform, GRID_LIMIT, Guard, Kernel, Patches, TILE_ROWS, Winograd};
use crate::lower::Lowering;

/// Fetching a weight from memory is reckoned to cost as much as using it for so many rows. The filters grow with the
/// grid, so this also bounds their bytes.
const FETCH_ROWS: usize = 16;

/// Starting and storing a register tile costs as much as so much more depth.
const TILE_DEPTH: usize = 4;

/// A convolution of one or two dimensions, as two, with an algorithm for each.
#[derive(Clone, Copy)]
struct Scheme {
    axes: [WindowAxis; 2],
    algorithms: [Algorithm; 2],
    images: usize,
    channels: usize,
    filters: usize,
    lanes: usize,
}

impl Scheme {
    fn points(&self) -> usize {
        self.algorithms[0].points() * self.algorithms[1].points()
    }

    /// The cells down an image and across it.
    fn cells(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.axes[axis].output.div_ceil(self.algorithms[axis].outputs()))
    }

    /// The lines of cells in all images.
    fn lines(&self) -> usize {
        self.images * self.cells()[0]
    }

    fn panels(&self) -> usize {
        self.filters.div_ceil(2 * self.lanes)
    }

    fn first_pixel(&self, line: usize) -> usize {
        let (image, y) = (line / self.cells()[0], line % self.cells()[0] * self.algorithms[0].outputs());
        (image * self.axes[0].output + y) * self.axes[1].output
    }

    /// A patch for each cell of `image`, with a tap for each point.
    fn patches(&self, image: &BufferView) -> Patches {
        let window = [0, 1].map(|axis| WindowAxis {
            output: self.cells()[axis],
            kernel: self.algorithms[axis].points(),
            stride: self.algorithms[axis].outputs(),
            ..self.axes[axis]
        });
        let spatial_axes = image.rank() - 2;
        Patches::of_image(&window[..spatial_axes], &image.layout.strides, self.channels)
    }

    fn multiply_cost(&self, rows: usize, depth: usize, vectors: usize) -> Nanoseconds {
        rows.max(TILE_ROWS) as u64 * (depth * vectors) as u64 / RATE_PER_LANE
    }

    /// The cost of computing some lines for some panels, and that of fetching its filters.
    fn costs(&self, lines: usize, panels: usize) -> [Nanoseconds; 2] {
        let (cells, depth) = (lines * self.cells()[1], self.points() * (self.channels + TILE_DEPTH));
        let vectors = (2 * panels).min(self.filters.div_ceil(self.lanes));
        let transformed =
            (cells * (self.points() + 4)) as u64 * (self.channels.div_ceil(self.lanes) + vectors) as u64;
        [
            self.multiply_cost(cells, depth, vectors) + transformed * 3 / 2,
            self.multiply_cost(FETCH_ROWS, depth, vectors),
        ]
    }

    fn total_cost(&self, lines: usize, panels: usize) -> Nanoseconds {
        self.costs(lines, panels).iter().sum()
    }

    fn direct_cost(&self) -> Nanoseconds {
        let [down, across] = self.axes;
        let (depth, vectors) =
            (down.kernel * across.kernel * self.channels, self.filters.div_ceil(self.lanes));
        self.multiply_cost(self.images * down.output * across.output, depth, vectors)
            + self.multiply_cost(FETCH_ROWS, depth, vectors)
    }

    /// Into how many parts to cut the lines and the panels. Each part of the lines fetches all filters, and each part
    /// of the panels transforms all inputs.
    fn cuts(&self, tiles: usize) -> [usize; 2] {
        let cuts = (1..=tiles.min(self.panels())).map(|across| [(tiles / across).min(self.lines()), across]);
        let cost = |&[down, across]: &[usize; 2]| {
            self.total_cost(self.lines().div_ceil(down), self.panels().div_ceil(across))
        };
        cuts.min_by_key(cost).unwrap_or([1, 1])
    }
}

impl CpuLowering<'_> {
    /// Lowers a convolution of one group, if the method pays and its weights allow it.
    pub fn try_winograd(
        &mut self,
        inst: &Instruction,
        window: &Window,
        epilogue: Epilogue,
    ) -> Result<Option<BufferView>> {
        // Transformed filters are float32, and would take several times the memory of a half-precision weight.
        let may_transform = |weight: &&Constant| self.ir.is_fused && weight.as_half().is_none();
        let Some(weight) = self.ir.constant(inst.inputs[1]).filter(may_transform) else {
            return Ok(None);
        };
        let Some(scheme) = self.cheapest_scheme(inst, window) else { return Ok(None) };
        let guard = weight.summary(|values| {
            Guard::new(typed(values.bytes()), scheme.channels, window.taps()).map(|guard| guard.map(Arc::new))
        })?;
        guard.map(|guard| self.winograd(inst, weight, scheme, &guard, epilogue)).transpose()
    }

    /// `None` if no scheme pays. The choice does not depend on the streams, so neither do the results.
    fn cheapest_scheme(&self, inst: &Instruction, window: &Window) -> Option<Scheme> {
        let axes = match window.0[..] {
            // Tiles are cut between lines, so a single axis runs down.
            [down] => [down, WindowAxis::UNIT],
            [down, across] => [down, across],
            _ => return None,
        };
        if axes.iter().any(|axis| axis.stride != 1 || axis.dilation != 1) {
            return None;
        }
        let (images, lanes) = (self.ir.ty(inst.output).shape()[0], self.instruction_set.lanes());
        let &[filters, channels] = self.ir.ty(inst.inputs[1]).shape().first_chunk()?;
        let algorithms =
            |axis: usize| Algorithm::ALL.into_iter().filter(move |each| each.taps() == axes[axis].kernel);
        let cost = |scheme: &Scheme| scheme.total_cost(scheme.lines(), scheme.panels());
        algorithms(0)
            .flat_map(|down| algorithms(1).map(move |across| [down, across]))
            .map(|algorithms| Scheme { axes, algorithms, images, channels, filters, lanes })
            .filter(|scheme| scheme.points() <= GRID_LIMIT)
            .min_by_key(cost)
            .filter(|scheme| cost(scheme) < scheme.direct_cost() - scheme.direct_cost() / 16)
    }

    fn winograd(
        &mut self,
        inst: &Instruction,
        weight: &Constant,
        scheme: Scheme,
        guard: &Arc<Guard>,
        epilogue: Epilogue,
    ) -> Result<BufferView> {
        let (Scheme { algorithms, filters, channels, lanes, .. }, panel_width) = (scheme, 2 * scheme.lanes);
        let image = self.image(inst)?;
        let (order, patches) = (channels_last(image.rank()), Arc::new(scheme.patches(&image)));
        // The outputs that the guard turns down are computed from the weights as they are.
        let plain_weights = self.operand(inst.inputs[1]);
        let transform = FilterTransform { algorithms, filters, channels, panel_width };
        let transformed = weights::winograd_filters(weight, transform, &mut self.pages)?;
        let transformed = self.add_weight(transformed);
        let epilogue = self.epilogue(inst, epilogue, &order)?;
        let (target, out) = self.output_rows(inst, &order);

        let tile = |lines: Range<usize>, panels: Range<usize>| {
            let cells = scaled(&lines, scheme.cells()[1]);
            let pixels = scheme.first_pixel(lines.start)..scheme.first_pixel(lines.end);
            let columns = panels.start * panel_width..filters.min(panels.end * panel_width);
            let extent = patches.extent(cells.clone());
            let kernel = Winograd {
                lanes,
                algorithms,
                patches: Arc::clone(&patches),
                guard: Arc::clone(guard),
                offset: extent.start.wrapping_neg(),
                cells,
                size: scheme.axes.map(|axis| axis.output),
                first_pixel: pixels.start,
                columns: columns.len(),
                epilogue: epilogue.fused(),
            };
            let reads = [
                image.read_dense(extent),
                read_floats(transformed, scaled(&panels, transform.panel_len())),
                plain_weights.read(scaled(&columns, kernel.window_len())),
            ];
            let reads = reads.into_iter().chain(epilogue.reads(pixels.clone(), columns.clone()));
            let scratch_bytes = kernel.scratch_len() * size_of::<f32>();
            Tile::new(Kernel::Winograd(kernel), reads, out.block(pixels, columns).write())
                .with_scratch(scratch_bytes)
        };
        self.add_winograd_tiles(&scheme, tile);
        Ok(target)
    }

    /// `make` is given the lines and the panels of each tile.
    fn add_winograd_tiles(&mut self, scheme: &Scheme, make: impl Fn(Range<usize>, Range<usize>) -> Tile) {
        let cost = scheme.costs(scheme.lines(), scheme.panels())[0];
        let [down, across] = scheme.cuts(self.tile_count(cost));
        if across == 1 || self.bands.count().is_some() {
            return self.add_tiles(cost, scheme.lines(), 1, |lines| make(lines, 0..scheme.panels()));
        }
        for number in 0..down * across {
            let lines = even_part(scheme.lines(), number / across, down);
            let panels = even_part(scheme.panels(), number % across, across);
            self.add_tile(
                [number, down * across],
                scheme.costs(lines.len(), panels.len())[0],
                make(lines, panels),
            );
        }
    }
}
