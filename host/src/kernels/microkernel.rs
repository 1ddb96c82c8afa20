//! The heights of register tiles, and the GEMM microkernel for plain matrices: one tile, summed over the whole depth.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::InstructionSet;
use super::simd::LINE;

/// The rows of a register tile that fits in 16 registers. Every instruction set has tiles of up to so many.
pub const TILE_ROWS: usize = 6;

/// The rows of one that takes 32 registers, and so reads a panel half as often.
pub const TALL_TILE_ROWS: usize = 2 * TILE_ROWS;

/// A tile of fewer rows cannot hide the latency of its additions, and takes as long as one of so many.
const LEAST_BUSY_ROWS: usize = 4;

/// How far along the depth one turn of an innermost loop goes.
pub const UNROLL: usize = 4;

/// Repeats a block [`UNROLL`] times. The compiler would leave a loop over so large a body as a tall tile's.
macro_rules! unrolled {
    ($body:block) => {
        $body $body $body $body
    };
}
pub(super) use unrolled;

/// The rows of the tallest register tile whose vectors have so many bytes.
const fn tallest(vector_bytes: usize) -> usize {
    if vector_bytes == 64 || cfg!(target_arch = "aarch64") { TALL_TILE_ROWS } else { TILE_ROWS }
}

/// The rows of an instruction set's tallest register tile.
pub const fn tile_rows<I: Isa>() -> usize {
    tallest(size_of::<I::F32>())
}

impl InstructionSet {
    /// As [`tile_rows`], for lowering.
    #[inline]
    pub fn tile_rows(self) -> usize {
        tallest(self.lanes() * size_of::<f32>())
    }
}

/// The height of the next tile when `left` rows remain: the tallest that leaves the last tiles enough to keep busy.
#[inline(always)]
pub fn next_tile_rows(tallest: usize, left: usize) -> usize {
    if left == tallest || left >= tallest + LEAST_BUSY_ROWS {
        tallest
    } else {
        left.div_ceil(left.div_ceil(TILE_ROWS))
    }
}

/// Evaluates `$body` with the constant `$ROWS` set to `$rows`, a height that [`next_tile_rows`] gives for the
/// instruction set `$I`.
macro_rules! with_tile_rows {
    ($I:ty, $rows:expr, $ROWS:ident => $body:expr) => {
        with_tile_rows!($I, $rows, $ROWS => $body, 1 2 3 4 5 6)
    };
    ($I:ty, $rows:expr, $ROWS:ident => $body:expr, $($height:literal)*) => {
        match $rows {
            $($height => {
                const $ROWS: usize = $height;
                $body
            })*
            _ => {
                use $crate::kernels::microkernel::{TALL_TILE_ROWS, tile_rows};
                const $ROWS: usize = TALL_TILE_ROWS;
                // A constant condition keeps the tall tile out of the other sets' code.
                if const { tile_rows::<$I>() == $ROWS } { $body } else { unreachable!("no tile is so tall") }
            }
        }
    };
}
pub(super) use with_tile_rows;

/// Fetches memory into the second-level cache ahead of its use. Any address will do, since a prefetch cannot fault.
pub struct Prefetch {
    pub next: *const f32,
    pub stride: usize,
}

impl Prefetch {
    /// For so many `tiles` to fetch a panel like their own between them, or half of one if there is only one tile.
    #[inline(always)]
    pub fn of_panel(next: *const f32, tiles: usize) -> Self {
        Self { next, stride: (2 * LINE).div_ceil(tiles.max(2)) }
    }

    /// Fetches the share of one turn of an innermost loop.
    #[inline(always)]
    pub fn turn<I: Isa>(&mut self, isa: I) {
        for _ in 0..UNROLL * isa.f32().len() / LINE {
            self.advance();
        }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every such processor has SSE, and nothing is read.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(self.next.cast());
        }
        self.next = self.next.wrapping_add(self.stride);
    }
}

/// A part of a right-hand side, whose rows are two vectors wide.
pub struct Panel<'a> {
    pub values: &'a [f32],
    pub stride: usize,
    pub depth: usize,
}

/// The product of the first `ROWS` rows of `lhs`, which has these strides, and `panel`. It calls `prefetch` once for each
/// [`UNROLL`] of the depth.
#[inline(always)]
pub fn multiply<I: Isa, const ROWS: usize, const VECTORS: usize>(
    isa: I,
    lhs: &[f32],
    [row_stride, depth_stride]: [usize; 2],
    panel: &Panel<'_>,
    mut prefetch: impl FnMut(),
) -> [[I::F32; VECTORS]; ROWS] {
    const { assert!(VECTORS <= 2) };
    let (ops, depth) = (isa.f32(), panel.depth);
    let mut lhs = lhs[..=(ROWS - 1) * row_stride + (depth - 1) * depth_stride].as_ptr();
    let mut rhs = panel.values[..(depth - 1) * panel.stride + 2 * ops.len()].as_ptr();
    let mut sums = [[ops.zero(); VECTORS]; ROWS];
    macro_rules! add_next_depth {
        () => {
            let mut vectors = [ops.zero(); VECTORS];
            for (at, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: `rhs` was cut to hold `depth` rows of two vectors, and has passed fewer than that.
                *vector = unsafe { ops.load_ptr(rhs.add(at * ops.len())) };
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `lhs` was cut to hold `ROWS` rows of `depth` values, and has passed fewer than that.
                let value = ops.splat(unsafe { *lhs.add(row * row_stride) });
                for (sum, vector) in sums.iter_mut().zip(vectors) {
                    *sum = ops.mul_add(value, vector, *sum);
                }
            }
            (lhs, rhs) = (lhs.wrapping_add(depth_stride), rhs.wrapping_add(panel.stride));
        };
    }
    for _ in 0..depth / UNROLL {
        prefetch();
        unrolled!({
            add_next_depth!();
        });
    }
    for _ in 0..depth % UNROLL {
        add_next_depth!();
    }
    sums
}
