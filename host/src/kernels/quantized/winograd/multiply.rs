//! The products of transformed levels and filters, point by point.

use super::transforms::GRID;
use crate::kernels::quantized::dot::{Dot, DotOp};
use crate::kernels::quantized::lanes::{LANES, Sums};

/// The pairs of channels in a chunk.
const PAIRS: usize = LANES / 2;

/// The lines of the next point's filters that a tile fetches during each chunk. Three tiles then fetch them all.
const LINES_AHEAD: usize = 3;

/// Some cells times one set of filters.
pub struct Products<'a> {
    pub cells: usize,
    /// By point, chunk of channels, and cell.
    pub levels: &'a [[i32; PAIRS]],
    /// By point and chunk.
    pub filters: &'a [[Sums; PAIRS]],
    /// By cell and point.
    pub sums: &'a mut [[Sums; GRID]],
}

impl DotOp for Products<'_> {
    #[inline(always)]
    fn eval<D: Dot>(self, dot: D) {
        let Self { cells, levels, filters, sums } = self;
        let chunks = filters.len() / GRID;
        for (point, (levels, filters)) in
            levels.chunks_exact(chunks * cells).zip(filters.chunks_exact(chunks)).enumerate()
        {
            let mut tiles =
                Tiles { dot, point, cells, levels, filters, ahead: filters.as_ptr_range().end.cast() };
            let mut cell = 0;
            while cell < cells {
                cell += match cells - cell {
                    12.. if const { D::KIND.word_tile_rows() == 12 } => tiles.multiply::<12>(cell, sums),
                    6.. => tiles.multiply::<6>(cell, sums),
                    4.. => tiles.multiply::<4>(cell, sums),
                    2.. => tiles.multiply::<2>(cell, sums),
                    _ => tiles.multiply::<1>(cell, sums),
                };
            }
        }
    }
}

/// The operands at one point.
struct Tiles<'a, D> {
    dot: D,
    point: usize,
    cells: usize,
    levels: &'a [[i32; PAIRS]],
    filters: &'a [[Sums; PAIRS]],
    /// The next line to fetch.
    ahead: *const Sums,
}

impl<D: Dot> Tiles<'_, D> {
    /// Computes `ROWS` cells, and returns that number.
    #[inline(always)]
    fn multiply<const ROWS: usize>(&mut self, first: usize, out: &mut [[Sums; GRID]]) -> usize {
        // A set of filters is one vector or two.
        let (dot, width) = (self.dot, D::KIND.width());
        let mut sums = [[dot.splat(0); 2]; ROWS];
        for (chunk, filters) in self.filters.iter().enumerate() {
            let levels = &self.levels[chunk * self.cells + first..][..ROWS];
            for _ in 0..LINES_AHEAD {
                dot.prefetch(self.ahead.cast());
                self.ahead = self.ahead.wrapping_add(1);
            }
            for (pair, filters) in filters.iter().enumerate() {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (part, sums) in sums[..LANES / width].iter_mut().enumerate() {
                        *sums = dot.add_words(
                            *sums,
                            dot.splat(levels[row][pair]),
                            dot.load(&filters[part * width..]),
                        );
                    }
                }
            }
        }
        for (row, out) in out[first..][..ROWS].iter_mut().enumerate() {
            for (part, &sums) in sums[row][..LANES / width].iter().enumerate() {
                dot.store(sums, &mut out[self.point][part * width..]);
            }
        }
        ROWS
    }
}
