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
        let mut row = 0;
        if const { D::KIND.tile()[0] == 8 } {
            self.tiles::<D, 8, PANELS>(&strip, &mut row);
        } else {
            self.tiles::<D, 6, PANELS>(&strip, &mut row);
        }
        self.tiles::<D, 4, PANELS>(&strip, &mut row);
        self.tiles::<D, 2, PANELS>(&strip, &mut row);
        self.tiles::<D, 1, PANELS>(&strip, &mut row);
    }

    /// Computes as many tiles of `ROWS` rows as are left from `first_row` on, and moves that past them.
    #[inline(always)]
    fn tiles<D: Dot, const ROWS: usize, const PANELS: usize>(
        &mut self,
        strip: &Strip<'_, D, PANELS>,
        first_row: &mut usize,
    ) {
        let (stride, mut rows) = (self.row_stride, [null(); ROWS]);
        let mut lhs = self.lhs[..self.rows * stride].as_ptr().wrapping_add(*first_row * stride);
        // The first tile would wait for weights that come from memory, so the tiles fetch the next strip between them.
        let mut ahead = *first_row / D::KIND.tile()[0];
        while *first_row + ROWS <= self.rows {
            for row in &mut rows {
                (*row, lhs) = (lhs, lhs.wrapping_add(stride));
            }
            // SAFETY: these rows are within `self.lhs`, and making the strip checked that each has room for its steps.
            let sums = unsafe {
                if const { D::KIND.favours_small_weights() } {
                    [strip.multiply_as_scheduled(rows); PANELS]
                } else {
                    let next = if ahead < PANELS { (PANELS + ahead) * self.format.bytes() } else { 0 };
                    // If the compiler saw that the rows are evenly spaced, it would add up their addresses at every step.
                    strip.multiply_in_order(
                        black_box(rows),
                        strip.panels[0].quads.as_ptr().wrapping_byte_add(next).cast(),
                    )
                }
            };
            for (at, sums) in sums.iter().enumerate() {
                let column = strip.first_column + at * D::KIND.width();
                let targets = &mut self.sums[column / LANES * self.rows + *first_row..][..ROWS];
                for row in 0..ROWS {
                    strip.dot.store(sums[row], &mut targets[row][column % LANES..]);
                }
            }
            (*first_row, ahead) = (*first_row + ROWS, ahead + 1);
        }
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
    /// Where the coupled steps end, and where the small ones do.
    ends: [usize; 2],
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
        for at in 0..PANELS {
            let number = first + at;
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
        let Panel { ends, order, .. } = panels[0];
        let end = |at: usize| ends.get(at).map_or(0, |&end| order.len().min(end.into()));
        Self {
            dot,
            ends: [end(0), end(1)],
            steps: format.steps,
            first_column: first * width,
            panels,
            initial,
        }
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

    /// Meanwhile it fetches the panel at `next`.
    ///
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
        for (panel, sums) in sums.iter_mut().enumerate() {
            *sums = [self.initial[panel]; ROWS];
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
        let (dot, [coupled, small], order) = (self.dot, self.ends, self.panels[0].order);
        let mut sums = [self.initial[0]; ROWS];
        // SAFETY: `quad` is asked only for scheduled steps, no loop passes the last step, and the rows have each one.
        unsafe {
            let quad = |row: usize, step: usize| {
                rows[row].byte_add((*order.get_unchecked(step)).into()).read_unaligned()
            };
            for step in (0..coupled / 2).map(|couple| 2 * couple) {
                let weights = [self.weights(0, step), self.weights(0, step + 1)];
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = dot.add_small(
                        *sums,
                        [dot.splat(quad(row, step)), dot.splat(quad(row, step + 1))],
                        weights,
                    );
                }
            }
            for step in coupled..small {
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = dot.add_small(*sums, [dot.splat(quad(row, step))], [self.weights(0, step)]);
                }
            }
            for step in small..order.len() {
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = dot.add(*sums, dot.splat(quad(row, step)), self.weights(0, step));
                }
            }
            for step in order.len()..self.steps {
                for (row, sums) in sums.iter_mut().enumerate() {
                    *sums = dot.add(*sums, dot.splat(*rows[row].add(step)), self.weights(0, step));
                }
            }
        }
        sums
    }
}
