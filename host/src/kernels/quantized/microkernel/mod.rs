//! The integer GEMM's register tiles. An instruction set supplies only a [`Dot`]: one load, and one multiply-add.
//!
//! None of them saturates. `vpmaddubsw` would, so without VNNI both operands are widened to 16 bits.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::mem::{transmute_copy, zeroed};

#[cfg(target_arch = "aarch64")]
pub use neon::sdot;

/// The columns of a panel, on every instruction set.
pub const LANES: usize = 16;

/// One sum for each column of a panel.
pub type Sums = [i32; LANES];

/// The rows of a whole register tile.
pub const TILE_ROWS: usize = 6;

/// The instructions that multiply 8-bit integers, whether or not this processor has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DotProduct {
    Avx512Vnni,
    Avx512,
    AvxVnni,
    Avx2,
    NeonDot,
    Neon,
    Portable,
}

/// What 32 bits of the left-hand side hold: one step along the depth. The right-hand side is always signed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Two unsigned bytes, each widened to 16 bits.
    Pair,
    UnsignedQuad,
    SignedQuad,
}

impl Step {
    pub const fn depth(self) -> usize {
        if let Self::Pair = self { 2 } else { 4 }
    }
}

/// Rows of `steps` steps each, times panels. A panel has, for each step, the weights of each of its columns.
pub struct Block<'a> {
    pub lhs: &'a [u32],
    pub steps: usize,
    pub panels: &'a [&'a [u8]],
    /// For each panel, the sums of each row.
    pub sums: &'a mut [Sums],
}

impl DotProduct {
    pub fn is_available(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => Self::Avx512.is_available() && is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512bw"),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2"),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => std::arch::is_aarch64_feature_detected!("dotprod"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => true,
            _ => false,
        }
    }

    pub const fn step(self) -> Step {
        match self {
            Self::Avx512 | Self::Avx2 => Step::Pair,
            Self::Avx512Vnni | Self::AvxVnni | Self::Portable => Step::UnsignedQuad,
            Self::NeonDot | Self::Neon => Step::SignedQuad,
        }
    }

    /// How many panels its registers hold the sums of. The portable tiles are cut like AVX-512's, and so test those.
    pub const fn panels_at_once(self) -> usize {
        if let Self::Avx512Vnni | Self::Avx512 | Self::Portable = self { 2 } else { 1 }
    }

    /// Fills in the sums of a block of at most [so many](Self::panels_at_once) panels.
    pub fn multiply(self, block: Block<'_>) {
        assert!(self.is_available(), "the plan is for {self:?}, which this processor lacks");
        // SAFETY: the processor has the features that each function is compiled for.
        unsafe {
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Avx512Vnni => x86::avx512_vnni(block),
                #[cfg(target_arch = "x86_64")]
                Self::Avx512 => x86::avx512(block),
                #[cfg(target_arch = "x86_64")]
                Self::AvxVnni => x86::avx_vnni(block),
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => x86::avx2(block),
                #[cfg(target_arch = "aarch64")]
                Self::NeonDot => neon::with_dot_product(block),
                #[cfg(target_arch = "aarch64")]
                Self::Neon => block.multiply::<neon::Neon>(),
                _ => block.multiply::<portable::Portable>(),
            }
        }
    }
}

/// One step of one row against one panel.
///
/// # Safety
///
/// `Sums` is laid out as [`Sums`] is.
unsafe trait Dot {
    const KIND: DotProduct;
    type Sums: Copy;
    type Weights: Copy;

    /// # Safety
    ///
    /// The processor has the instructions, and one step of a panel starts at `weights`.
    unsafe fn load(weights: *const u8) -> Self::Weights;

    /// # Safety
    ///
    /// The processor has the instructions.
    unsafe fn add_products(sums: Self::Sums, lhs: u32, weights: Self::Weights) -> Self::Sums;
}

impl Block<'_> {
    /// # Safety
    ///
    /// The processor has the instructions of `D`.
    #[inline(always)]
    unsafe fn multiply<D: Dot>(mut self) {
        let (rows, mut row) = (self.sums.len() / self.panels.len(), 0);
        while row < rows {
            let has_two = const { D::KIND.panels_at_once() == 2 } && self.panels.len() == 2;
            // SAFETY: the caller has promised it.
            row += unsafe {
                match (rows - row, has_two) {
                    (TILE_ROWS.., true) => self.tile::<D, TILE_ROWS, 2>(row, rows),
                    (2.., true) => self.tile::<D, 2, 2>(row, rows),
                    (_, true) => self.tile::<D, 1, 2>(row, rows),
                    (TILE_ROWS.., false) => self.tile::<D, TILE_ROWS, 1>(row, rows),
                    (2.., false) => self.tile::<D, 2, 1>(row, rows),
                    (_, false) => self.tile::<D, 1, 1>(row, rows),
                }
            };
        }
    }

    /// Computes `ROWS` of the block's `rows`, and returns that number.
    ///
    /// # Safety
    ///
    /// The processor has the instructions of `D`.
    #[inline(always)]
    unsafe fn tile<D: Dot, const ROWS: usize, const PANELS: usize>(
        &mut self,
        first_row: usize,
        rows: usize,
    ) -> usize {
        let (steps, step_bytes) = (self.steps, const { LANES * D::KIND.step().depth() });
        let lhs = self.lhs[first_row * steps..][..ROWS * steps].as_ptr();
        let panels: [_; PANELS] = std::array::from_fn(|at| self.panels[at][..steps * step_bytes].as_ptr());
        // SAFETY: sums are integers, and the rows and the panels were cut to `steps` steps.
        unsafe {
            let mut sums = [[zeroed::<D::Sums>(); ROWS]; PANELS];
            for step in 0..steps {
                for (sums, panel) in sums.iter_mut().zip(panels) {
                    let weights = D::load(panel.add(step * step_bytes));
                    for (row, sums) in sums.iter_mut().enumerate() {
                        *sums = D::add_products(*sums, *lhs.add(row * steps + step), weights);
                    }
                }
            }
            for (panel, sums) in sums.iter().enumerate() {
                let target = &mut self.sums[panel * rows + first_row..][..ROWS];
                target.copy_from_slice(&transmute_copy::<_, [Sums; ROWS]>(sums));
            }
        }
        ROWS
    }
}
