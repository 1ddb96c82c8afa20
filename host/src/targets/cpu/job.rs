//! Any product as one kind of job, cut into tiles of rows or of columns.

use std::ops::Range;
use std::sync::Arc;

use super::Lowering;
use super::addends::Addends;
use super::places::Place;
use super::tiles::Tile;
use crate::error::Result;
use crate::ir::Constant;
use crate::ir::reference::{typed, typed_mut};
use crate::kernels::{PanelLayout, Part, Patches, Product, Simd, TILE_ROWS};
use crate::tensor::Layout;

/// Multiply-adds in a nanosecond, for each lane of a vector.
pub const RATE_PER_LANE: u64 = 5;

/// The output is a matrix. Down its rows runs a stack of products, and across its columns the groups.
pub struct Job {
    pub lhs: Lhs,
    pub rhs: Rhs,
    pub groups: usize,
    pub addends: Addends,
    pub out: Place,
}

pub struct Lhs {
    place: Place,
    patches: Arc<Patches>,
    /// For each product of the stack, where its patches start and the number of its first packed matrix.
    pub stack: Vec<(usize, usize)>,
}

impl Lhs {
    /// A stack of one product.
    pub fn new(place: Place, patches: Patches) -> Self {
        Self { stack: vec![(place.layout.offset, 0)], place, patches: Arc::new(patches) }
    }

    /// The matrix on the last two axes of `place`, taking `depth` columns for each group.
    pub fn matrix(place: Place, depth: usize) -> Self {
        let rows = place.rank() - 2;
        let patches = Patches::of_matrix(place.layout.shape[rows], depth, place.layout.strides[rows]);
        Self::new(place, patches)
    }
}

pub struct Rhs {
    place: Place,
    packing: PanelLayout,
}

impl Lowering<'_> {
    pub fn pack_weight(&mut self, weight: &Constant, layout: &Layout) -> Result<Rhs> {
        let packing = PanelLayout::new(layout, 2 * self.simd.lanes);
        Ok(Rhs { place: self.add_weight(super::weights::panels(weight, &packing)?), packing })
    }

    /// Takes what [`PanelLayout::new`] does.
    pub fn pack(&mut self, source: &Place) -> Result<Rhs> {
        let simd = self.simd;
        let packing = PanelLayout::new(&source.layout.rebased(source.layout.extent().start), 2 * simd.lanes);
        let key = (source.clone(), None);
        if !self.copies.contains_key(&key) {
            let (panel_len, len) = (packing.panel_len(), packing.panels() * packing.panel_len());
            let target = self.fresh(source.dtype, Layout::dense(&[len]));
            self.stretches(&target, panel_len, len as u64 / 2, |_| {
                let packing = packing.clone();
                (vec![source.read_all()], move |reads: &[&[u8]], out: &mut [u8], first: usize| {
                    packing.pack(simd, typed(reads[0]), typed_mut(out), first / panel_len);
                    Ok(())
                })
            })?;
            self.copies.insert(key.clone(), target);
        }
        Ok(Rhs { place: self.copies[&key].clone(), packing })
    }

    pub fn multiply(&mut self, job: &Job) -> Result<()> {
        let rows = job.out.layout.shape[0];
        let columns = job.out.layout.shape[1];
        let simd = self.simd;
        let panels = job.groups * job.rhs.packing.panels_per_matrix();
        let panel_width = job.rhs.packing.width;
        // With few rows, the time goes into fetching the panels.
        let cost = rows.max(TILE_ROWS) as u64 * (panels * job.rhs.packing.panel_len()) as u64
            / (RATE_PER_LANE * simd.lanes as u64);
        let tile = |rows, panels| job.tile(simd, rows, panels);
        // A tile of rows reads every panel, and a tile of columns every row. Repeat the smaller.
        let has_few_rows = rows < columns / job.groups && job.lhs.stack.len() == 1;
        let tiles = self.tiles.count_for(cost);
        if has_few_rows && (panels >= 8 * tiles || panels.is_multiple_of(tiles) || rows < 2 * panel_width) {
            return self.tiles.add(cost, (panels, 1), |panels| tile(0..rows, panels));
        }
        let granule = if job.lhs.stack.len() >= tiles && job.lhs.stack.len().is_multiple_of(tiles) {
            rows / job.lhs.stack.len()
        } else {
            1
        };
        self.tiles.add(cost, (rows, granule), |rows| tile(rows, 0..panels))
    }
}

/// Cuts `range` at multiples of `len`: each piece's number, and its range within that piece.
fn pieces(range: &Range<usize>, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> + Clone {
    (range.start / len..range.end.div_ceil(len))
        .map(move |piece| (piece, range.start.saturating_sub(piece * len)..len.min(range.end - piece * len)))
}

fn hull(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

impl Job {
    fn tile(&self, simd: Simd, rows: Range<usize>, panels: Range<usize>) -> Tile {
        let height = self.out.layout.shape[0] / self.lhs.stack.len();
        let width = self.out.layout.shape[1] / self.groups;
        let per_matrix = self.rhs.packing.panels_per_matrix();
        let panel_len = self.rhs.packing.panel_len();
        let depth = self.lhs.patches.depth;
        let column = |group: usize, panel: usize| group * width + width.min(panel * self.rhs.packing.width);
        let (mut parts, mut lhs_reads, mut rhs_reads) = (Vec::new(), Vec::new(), Vec::new());
        for (product, patches) in pieces(&rows, height) {
            let (start, matrix) = self.lhs.stack[product];
            let pixels = self.lhs.patches.extent(patches.clone());
            for (group, panels) in pieces(&panels, per_matrix) {
                let lhs = start + group * depth;
                let rhs = ((matrix + group) * per_matrix + panels.start) * panel_len;
                lhs_reads.push(lhs + pixels.start..lhs + pixels.end - 1 + depth);
                rhs_reads.push(rhs..rhs + panels.len() * panel_len);
                let first_row = product * height + patches.start - rows.start;
                let columns = column(group, panels.start)..column(group, panels.end);
                parts.push(Part { lhs, rhs, patches: patches.clone(), first_row, columns });
            }
        }

        // From here on, positions are relative to what the tile declares.
        let lhs = hull(lhs_reads.into_iter());
        let rhs = hull(rhs_reads.into_iter());
        let columns = hull(parts.iter().map(|part| part.columns.clone()));
        for part in &mut parts {
            (part.lhs, part.rhs) = (part.lhs.wrapping_sub(lhs.start), part.rhs - rhs.start);
            part.columns = part.columns.start - columns.start..part.columns.end - columns.start;
        }
        let product = Product {
            simd,
            patches: Arc::clone(&self.lhs.patches),
            zeros: vec![0.0; depth],
            parts,
            columns: columns.len(),
            epilogue: self.addends.epilogue,
            residual_stride: self.addends.residual_stride(),
        };
        Tile {
            reads: [self.lhs.place.read(lhs), self.rhs.place.read(rhs)]
                .into_iter()
                .chain(self.addends.reads(&rows, &columns))
                .collect(),
            write: self.out.block(rows, columns).write_rows(),
            kernel: Box::new(move |reads, out| {
                product.run(reads, out);
                Ok(())
            }),
        }
    }
}
