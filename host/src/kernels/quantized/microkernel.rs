//! The integer GEMM's register tiles.

use std::hint::black_box;
use std::ops::Range;
use std::ptr::null;

use super::dot::{Dot, DotOp, QUAD};
use super::lanes::{LANES, Sums};
use super::panels::{Panel, PanelFormat};

/// The most sets of [`LANES`] columns in a block.
pub const STRIP_LIMIT: usize = 3;

/// Rows of levels, times a strip of neighbouring panels.
pub struct Block<'a> {
    pub format: PanelFormat,
    /// The levels have the dot product's [sign](super::DotProduct::sign).
    pub lhs: &'a [i32],
    pub lhs_zero: i32,
    /// In quads.
    pub row_stride: usize,
    pub rows: usize,
    pub panels: &'a [u8],
    /// For each set of columns, what its sums start from.
    pub biases: &'a [Sums],
    /// For each set, `bias + Σ (level - lhs_zero) · weight` of each row.
    pub sums: &'a mut [Sums],
}

impl PanelFormat {
    /// Cuts `columns` into strips, each with its panels. The last two are even, since a narrow tile is slow.
    #[inline(always)]
    pub fn strips(
        self,
        mut columns: Range<usize>,
        mut panels: &[u8],
    ) -> impl Iterator<Item = (Range<usize>, &[u8])> {
        std::iter::from_fn(move || {
            let (sets, most) = (columns.len().div_ceil(LANES), self.dot_product.tile()[1]);
            let sets = if (most + 1..2 * most).contains(&sets) { sets.div_ceil(2) } else { most };
            let strip = columns.start..columns.end.min(columns.start + sets * LANES);
            let own = panels.split_off(..strip.len().div_ceil(self.dot_product.width()) * self.bytes())?;
            columns.start = strip.end;
            (!strip.is_empty()).then_some((strip, own))
        })
    }
}

impl Block<'_> {
    /// Fills in the sums of a [strip](PanelFormat::strips).
    pub fn multiply(self) {
        self.format.dot_product.run(self);
    }

    /// Multiplies all the rows by `PANELS` panels from number `first` on.
    #[inline(always)]
    fn sweep<D: Dot, const PANELS: usize>(&mut self, dot: D, first: usize) {
        let strip = Strip::<D, PANELS>::new(dot, self, first);
        let (own, panel_bytes) = (self.panels[first * self.format.bytes()..].as_ptr(), self.format.bytes());
        // The first tile would wait for weights that come from memory, so the tiles fetch the next ones between them.
        let (mut row, mut ahead) = (0, PANELS);
        while row < self.rows {
            let next = own.wrapping_add(if ahead < 2 * PANELS { ahead * panel_bytes } else { 0 });
            row += match self.rows - row {
                8.. if const { D::KIND.tile()[0] == 8 } => self.tile::<D, 8, PANELS>(&strip, row, next),
                6.. if const { D::KIND.tile()[0] == 6 } => self.tile::<D, 6, PANELS>(&strip, row, next),
                4.. => self.tile::<D, 4, PANELS>(&strip, row, next),
                2.. => self.tile::<D, 2, PANELS>(&strip, row, next),
                _ => self.tile::<D, 1, PANELS>(&strip, row, next),
            };
            ahead += 1;
        }
    }

    /// Computes `ROWS` rows, and returns that number. Meanwhile it fetches the panel at `next`.
    #[inline(always)]
    fn tile<D: Dot, const ROWS: usize, const PANELS: usize>(
        &mut self,
        strip: &Strip<'_, D, PANELS>,
        first_row: usize,
        next: *const u8,
    ) -> usize {
        let (lhs, mut rows) =
            (&self.lhs[first_row * self.row_stride..][..ROWS * self.row_stride], [null(); ROWS]);
        for (number, row) in rows.iter_mut().enumerate() {
            *row = lhs.as_ptr().wrapping_add(number * self.row_stride);
        }
        // SAFETY: making the strip checked that a row has room for its steps.
        let sums = unsafe {
            if const { D::KIND.favours_small_weights() } {
                [strip.multiply_as_scheduled(rows); PANELS]
            } else {
                // If the compiler saw that the rows are evenly spaced, it would add up their addresses at every step.
                strip.multiply_in_order(black_box(rows), next)
            }
        };
        for (at, sums) in sums.iter().enumerate() {
            let column = strip.first_column + at * D::KIND.width();
            let targets = &mut self.sums[column / LANES * self.rows + first_row..][..ROWS];
            for (&sums, target) in sums.iter().zip(targets) {
                strip.dot.store(sums, &mut target[column % LANES..]);
            }
        }
        ROWS
    }
}

impl DotOp for Block<'_> {
    #[inline(always)]
    fn eval<D: Dot>(mut self, dot: D) {
        match self.panels.len() / self.format.bytes() {
            3 if const { D::KIND.tile()[1] == 3 } => self.sweep::<D, 3>(dot, 0),
            2 if const { D::KIND.tile()[1] == 3 } => self.sweep::<D, 2>(dot, 0),
            count => {
                for first in 0..count {
                    self.sweep::<D, 1>(dot, first);
                }
            }
        }
    }
}

/// The panels of a register tile. Each has `steps` steps, and its schedule names no other.
struct Strip<'a, D: Dot, const PANELS: usize> {
    dot: D,
    steps: usize,
    first_column: usize,
    panels: [Panel<'a>; PANELS],
    initial: [D::Vector; PANELS],
}

impl<'a, D: Dot, const PANELS: usize> Strip<'a, D, PANELS> {
    #[inline(always)]
    fn new(dot: D, block: &Block<'a>, first: usize) -> Self {
        let (format, width) = (PanelFormat { dot_product: D::KIND, ..block.format }, D::KIND.width());
        let (mut panels, mut initial) = ([Panel::default(); PANELS], [dot.splat(0); PANELS]);
        assert!(format.steps <= block.row_stride);
        for (at, number) in (first..first + PANELS).enumerate() {
            let panel = format.split(&block.panels[number * format.bytes()..]);
            assert!(usize::from(panel.order.iter().copied().fold(0, u16::max)) <= (format.steps - 1) * QUAD);
            let (biases, mut offsets) = (&block.biases.as_flattened()[number * width..][..width], [0; LANES]);
            for lane in 0..width {
                let shortfall = if D::KIND.favours_small_weights() { panel.shortfalls[lane] } else { 0 };
                let excess = panel.totals[lane].wrapping_mul(block.lhs_zero);
                offsets[lane] = biases[lane].wrapping_add(shortfall).wrapping_sub(excess);
            }
            (panels[at], initial[at]) = (panel, dot.load(&offsets));
        }
        Self { dot, steps: format.steps, first_column: first * width, panels, initial }
    }

    /// # Safety
    ///
    /// `step` is below `self.steps`.
    #[inline(always)]
    unsafe fn weights(&self, panel: usize, step: usize) -> D::Vector {
        let first = step * D::KIND.width();
        // SAFETY: the panel has that step.
        self.dot.load(unsafe { self.panels[panel].quads.get_unchecked(first..first + D::KIND.width()) })
    }

    /// # Safety
    ///
    /// Each of the `rows` has a quad for every step.
    #[inline(always)]
    unsafe fn multiply_in_order<const ROWS: usize>(
        &self,
        rows: [*const i32; ROWS],
        next: *const u8,
    ) -> [[D::Vector; ROWS]; PANELS] {
        let (dot, mut sums) = (self.dot, [[self.initial[0]; ROWS]; PANELS]);
        for (sums, initial) in sums.iter_mut().zip(self.initial) {
            *sums = [initial; ROWS];
        }
        for step in 0..self.steps {
            dot.prefetch(next.wrapping_add(step * D::KIND.width() * QUAD));
            for (row, quads) in rows.iter().enumerate() {
                for (panel, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: the row and the panel have that step.
                    sums[row] =
                        unsafe { dot.add(sums[row], dot.splat(*quads.add(step)), self.weights(panel, step)) };
                }
            }
        }
        sums
    }

    /// Each panel has a schedule of its own, so this takes only one.
    ///
    /// # Safety
    ///
    /// Each of the `rows` has a quad for every step.
    #[inline(always)]
    unsafe fn multiply_as_scheduled<const ROWS: usize>(&self, rows: [*const i32; ROWS]) -> [D::Vector; ROWS] {
        let (dot, Panel { ends, order, .. }) = (self.dot, self.panels[0]);
        let small = usize::from(ends[1]).min(self.steps);
        let (coupled, mut sums) = (usize::from(ends[0]).min(small), [self.initial[0]; ROWS]);
        // SAFETY: no loop passes the last step, and the rows have each step that the schedule names.
        unsafe {
            let quad = |row: *const i32, step: usize| {
                row.byte_add((*order.get_unchecked(step)).into()).read_unaligned()
            };
            for step in (0..coupled / 2).map(|couple| 2 * couple) {
                let weights = [self.weights(0, step), self.weights(0, step + 1)];
                for (sums, row) in sums.iter_mut().zip(rows) {
                    *sums = dot.add_small(
                        *sums,
                        [dot.splat(quad(row, step)), dot.splat(quad(row, step + 1))],
                        weights,
                    );
                }
            }
            for step in coupled..small {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    *sums = dot.add_small(*sums, [dot.splat(quad(row, step))], [self.weights(0, step)]);
                }
            }
            for step in small..self.steps {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    *sums = dot.add(*sums, dot.splat(quad(row, step)), self.weights(0, step));
                }
            }
        }
        sums
    }
}
