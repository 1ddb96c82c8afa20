//! Decides where Winograd's method pays, and cuts such a convolution into tiles.

use std::ops::Range;
use std::sync::Arc;

use super::Lowering;
use super::job::RATE_PER_LANE;
use super::places::{Place, channels_last};
use super::tiles::{Nanoseconds, even_part};
use crate::error::Result;
use crate::ir::reference::typed;
use crate::ir::{Epilogue, Instruction, Window, WindowAxis};
use crate::kernels::{FilterTransform, Form, GRID_LIMIT, Guard, Patches, TILE_ROWS, Winograd};

/// Fetching a weight from memory is reckoned to cost as much as using it for so many rows. The filters grow with the
/// grid, so this also bounds their bytes.
const FETCH_ROWS: usize = 16;

/// Starting and storing a register tile costs as much as so many instructions of depth.
const TILE_DEPTH: usize = 4;

/// A convolution of one or two dimensions, as two.
#[derive(Clone, Copy)]
pub struct Scheme {
    axes: [WindowAxis; 2],
    forms: [Form; 2],
    images: usize,
    channels: usize,
    filters: usize,
    lanes: usize,
}

impl Scheme {
    fn points(&self) -> usize {
        self.forms[0].points() * self.forms[1].points()
    }

    /// The cells down an image and across it.
    fn cells(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.axes[axis].output.div_ceil(self.forms[axis].outputs()))
    }

    fn lines(&self) -> usize {
        self.images * self.cells()[0]
    }

    fn panels(&self) -> usize {
        self.filters.div_ceil(2 * self.lanes)
    }

    fn first_pixel(&self, line: usize) -> usize {
        let (image, y) = (line / self.cells()[0], line % self.cells()[0] * self.forms[0].outputs());
        (image * self.axes[0].output + y) * self.axes[1].output
    }

    /// A window whose outputs are the cells.
    fn window(&self) -> Window {
        let axis = |at: usize| WindowAxis {
            output: self.cells()[at],
            kernel: self.forms[at].points(),
            stride: self.forms[at].outputs(),
            ..self.axes[at]
        };
        Window(vec![axis(0), axis(1)])
    }

    fn multiply_cost(&self, rows: usize, depth: usize, vectors: usize) -> Nanoseconds {
        rows.max(TILE_ROWS) as u64 * (depth * vectors) as u64 / RATE_PER_LANE
    }

    /// The cost of computing a part, and that of fetching its filters.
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
    /// of the panels spreads all inputs.
    fn cuts(&self, tiles: usize) -> [usize; 2] {
        let cuts = (1..=tiles.min(self.panels())).map(|across| [(tiles / across).min(self.lines()), across]);
        let cost = |&[down, across]: &[usize; 2]| {
            self.total_cost(self.lines().div_ceil(down), self.panels().div_ceil(across))
        };
        cuts.min_by_key(cost).unwrap_or([1, 1])
    }
}

impl Lowering<'_> {
    /// The cheapest scheme for a convolution of one group, if one pays. It does not depend on the streams, so neither
    /// do the results.
    pub fn scheme(&self, inst: &Instruction, window: &Window) -> Option<Scheme> {
        let axes = match window.0[..] {
            [across] => [WindowAxis::UNIT, across],
            [down, across] => [down, across],
            _ => return None,
        };
        let is_dense = axes.iter().all(|axis| axis.stride == 1 && axis.dilation == 1);
        let weights =
            self.program.constant(inst.inputs[1]).filter(|_| is_dense && self.program.is_fused)?.ty();
        let (images, filters, channels) =
            (self.program.ty(inst.output).shape()[0], weights.shape()[0], weights.shape()[1]);
        let forms = |axis: usize| Form::ALL.into_iter().filter(move |form| form.taps() == axes[axis].kernel);
        let cost = |scheme: &Scheme| scheme.total_cost(scheme.lines(), scheme.panels());
        forms(0)
            .flat_map(|down| forms(1).map(move |across| [down, across]))
            .map(|forms| Scheme { axes, forms, images, channels, filters, lanes: self.simd.lanes })
            .filter(|scheme| scheme.points() <= GRID_LIMIT)
            .min_by_key(cost)
            .filter(|scheme| cost(scheme) < scheme.direct_cost() - scheme.direct_cost() / 16)
    }

    /// `None` if the weights rule the method out.
    pub fn guard(&self, inst: &Instruction, scheme: Scheme) -> Result<Option<Arc<Guard>>> {
        let weight = self.program.constant(inst.inputs[1]).expect("a scheme is for constant weights");
        let taps = scheme.axes[0].kernel * scheme.axes[1].kernel;
        weight.summary(|weight| Ok(Guard::new(typed(weight.bytes()), scheme.channels, taps)?.map(Arc::new)))
    }

    pub fn winograd(
        &mut self,
        inst: &Instruction,
        scheme: Scheme,
        guard: Arc<Guard>,
        epilogue: Epilogue,
    ) -> Result<Place> {
        let (mut image, simd) = (self.image(inst)?, self.simd);
        let order = channels_last(image.rank());
        if image.rank() == 3 {
            image.layout.shape.insert(2, 1);
            image.layout.strides.insert(2, 0);
        }
        let patches = Arc::new(Patches::of_image(&scheme.window(), &image.layout, scheme.channels));
        let (filters, addends) = (self.spread_filters(inst, scheme)?, self.addends(inst, epilogue, &order)?);
        let weights = self.place(inst.inputs[1]);
        let (target, out) = self.output_rows(inst, &order);

        let panel_len = filters.layout.elements() / scheme.panels();
        let [down, across] =
            scheme.cuts(self.tiles.count_for(scheme.costs(scheme.lines(), scheme.panels())[0]));
        for number in 0..down * across {
            let lines = even_part(scheme.lines(), number / across, down);
            let panels = even_part(scheme.panels(), number % across, across);
            let scaled = |range: &Range<usize>, factor: usize| range.start * factor..range.end * factor;
            let cells = scaled(&lines, scheme.cells()[1]);
            let pixels = scheme.first_pixel(lines.start)..scheme.first_pixel(lines.end);
            let columns = panels.start * 2 * simd.lanes..scheme.filters.min(panels.end * 2 * simd.lanes);
            let (extent, start) = (patches.extent(cells.clone()), image.layout.offset);
            let seen = image.read(start + extent.start..start + extent.end - 1 + scheme.channels);
            let kernel = Winograd {
                simd,
                forms: scheme.forms,
                patches: Arc::clone(&patches),
                guard: Arc::clone(&guard),
                offset: extent.start.wrapping_neg(),
                zeros: vec![0.0; scheme.channels],
                cells,
                size: scheme.axes.map(|axis| axis.output),
                first_pixel: pixels.start,
                columns: columns.len(),
                epilogue,
                residual_stride: addends.residual_stride(),
            };
            let reads = [
                seen,
                filters.read(scaled(&panels, panel_len)),
                weights.read(scaled(&columns, kernel.window_len())),
            ];
            self.tiles.add_with_scratch(
                [number, down * across],
                scheme.costs(lines.len(), panels.len())[0],
                reads.into_iter().chain(addends.reads(&pixels, &columns)).collect(),
                kernel.scratch_len(),
                out.block(pixels, columns).write_rows(),
                move |reads, scratch, out| kernel.run(reads, scratch, out),
            );
        }
        Ok(target)
    }

    fn spread_filters(&mut self, inst: &Instruction, scheme: Scheme) -> Result<Place> {
        let weight = self.program.constant(inst.inputs[1]).expect("a scheme is for constant weights");
        weight.keep_plain();
        let Scheme { forms, filters, channels, lanes, .. } = scheme;
        let transform = FilterTransform { forms, filters, channels, panel_width: 2 * lanes };
        Ok(self.add_weight(super::weights::winograd_filters(weight, transform)?))
    }
}
