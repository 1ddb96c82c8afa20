//! The inner loops of the paired form: a tile of packed rows times a section of a panel.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use super::{CHUNK, TILE_ROWS, TileChunk};
use crate::kernels::microkernel::Prefetch;

type Sums<I> = [[<I as Isa>::F32; 2]; TILE_ROWS];

#[inline(always)]
pub fn add_plainly<I: Isa>(
    isa: I,
    tile: &[TileChunk],
    panel: &[f32],
    sums: &mut Sums<I>,
    prefetch: &mut Prefetch,
) {
    for (rows, weights) in tile.iter().zip(panel.chunks_exact(CHUNK * 2 * isa.f32().len())) {
        prefetch.advance();
        add_elements(isa, rows, weights, 0..CHUNK, sums);
    }
}

/// Adds the product, and with it the cross terms of the rows and the columns.
#[inline(always)]
pub fn add_in_pairs<I: Isa>(
    isa: I,
    tile: &[TileChunk],
    panel: &[f32],
    sums: &mut Sums<I>,
    prefetch: &mut Prefetch,
) {
    #[cfg(target_arch = "x86_64")]
    if const { size_of::<I::F32>() == 32 } {
        // SAFETY: vectors of this size are AVX2's `__m256`, and that set includes FMA.
        return unsafe { avx2::add_in_pairs(tile, panel, &mut *std::ptr::from_mut(sums).cast(), prefetch) };
    }
    for (rows, weights) in tile.iter().zip(panel.chunks_exact(CHUNK * 2 * isa.f32().len())) {
        prefetch.advance();
        add_pair::<I, true>(isa, rows, weights, 0, sums);
        add_elements(isa, rows, weights, 2..4, sums);
        add_pair::<I, false>(isa, rows, weights, 4, sums);
        add_elements(isa, rows, weights, 6..8, sums);
    }
}

/// Adds elements `at` and `at + 1` of a chunk, and their cross terms if `IS_SUM`, or else the negatives of those.
#[inline(always)]
fn add_pair<I: Isa, const IS_SUM: bool>(
    isa: I,
    rows: &TileChunk,
    weights: &[f32],
    at: usize,
    sums: &mut Sums<I>,
) {
    let ops = isa.f32();
    let weights = ops.load_many::<4>(&weights[at * 2 * ops.len()..]);
    for (sums, row) in sums.iter_mut().zip(rows) {
        let (a0, a1) = (ops.splat(row[at]), ops.splat(row[at + 1]));
        for (vector, sum) in sums.iter_mut().enumerate() {
            let (b0, b1) = (weights[vector], weights[2 + vector]);
            *sum = if IS_SUM {
                ops.mul_add(ops.add(a0, b1), ops.add(b0, a1), *sum)
            } else {
                ops.mul_add(ops.sub(a0, b1), ops.sub(b0, a1), *sum)
            };
        }
    }
}

#[inline(always)]
fn add_elements<I: Isa>(
    isa: I,
    rows: &TileChunk,
    weights: &[f32],
    elements: Range<usize>,
    sums: &mut Sums<I>,
) {
    let ops = isa.f32();
    for at in elements {
        let weights = ops.load_many::<2>(&weights[at * 2 * ops.len()..]);
        for (sums, row) in sums.iter_mut().zip(rows) {
            for (sum, weights) in sums.iter_mut().zip(weights) {
                *sum = ops.mul_add(ops.splat(row[at]), weights, *sum);
            }
        }
    }
}

/// A pair takes all 16 registers, and the compiler spills some sums, which costs more than the pairs gain.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::asm;
    use std::arch::x86_64::__m256;

    use super::{CHUNK, Prefetch, TILE_ROWS, TileChunk};

    /// As in `add_pair`, with `b₀` in registers 8 and 9, and `b₁` in 10 and 11.
    macro_rules! add_pair {
        ($operation:literal, $at:literal) => {
            concat!(
                ".irp vector, 8, 9, 10, 11\n",
                "vmovups ymm\\vector, [{weights} + 64 * ",
                $at,
                " + 32 * (\\vector - 8)]\n",
                ".endr\n",
                add_pair!($operation, $at, 0, 0, 1),
                add_pair!($operation, $at, 1, 2, 3),
                add_pair!($operation, $at, 2, 4, 5),
                add_pair!($operation, $at, 3, 6, 7),
            )
        };
        ($operation:literal, $at:literal, $row:literal, $left:literal, $right:literal) => {
            concat!(
                "vbroadcastss ymm12, dword ptr [{rows} + 32 * ",
                $row,
                " + 4 * ",
                $at,
                "]\n",
                "vbroadcastss ymm13, dword ptr [{rows} + 32 * ",
                $row,
                " + 4 * ",
                $at,
                " + 4]\n",
                $operation,
                " ymm14, ymm12, ymm10\n",
                $operation,
                " ymm15, ymm8, ymm13\n",
                "vfmadd231ps ymm",
                $left,
                ", ymm14, ymm15\n",
                $operation,
                " ymm12, ymm12, ymm11\n",
                $operation,
                " ymm13, ymm9, ymm13\n",
                "vfmadd231ps ymm",
                $right,
                ", ymm12, ymm13\n",
            )
        };
    }

    macro_rules! add_element {
        ($at:literal) => {
            concat!(
                "vmovups ymm8, [{weights} + 64 * ",
                $at,
                "]\n",
                "vmovups ymm9, [{weights} + 64 * ",
                $at,
                " + 32]\n",
                add_element!($at, 0, 0, 1),
                add_element!($at, 1, 2, 3),
                add_element!($at, 2, 4, 5),
                add_element!($at, 3, 6, 7),
            )
        };
        ($at:literal, $row:literal, $left:literal, $right:literal) => {
            concat!(
                "vbroadcastss ymm12, dword ptr [{rows} + 32 * ",
                $row,
                " + 4 * ",
                $at,
                "]\n",
                "vfmadd231ps ymm",
                $left,
                ", ymm12, ymm8\n",
                "vfmadd231ps ymm",
                $right,
                ", ymm12, ymm9\n",
            )
        };
    }

    #[inline]
    #[target_feature(enable = "avx2,fma")]
    pub fn add_in_pairs(
        tile: &[TileChunk],
        panel: &[f32],
        sums: &mut [__m256; 2 * TILE_ROWS],
        prefetch: &mut Prefetch,
    ) {
        assert!(!tile.is_empty() && panel.len() == tile.len() * CHUNK * 16);
        // SAFETY: each turn reads one chunk of the tile and one of the panel, which have as many, and writes no memory.
        unsafe {
            asm!(
                ".p2align 5",
                "2:",
                "prefetcht1 [{next}]",
                "lea {next}, [{next} + 4 * {stride}]",
                add_pair!("vaddps", 0),
                add_element!(2),
                add_element!(3),
                add_pair!("vsubps", 4),
                add_element!(6),
                add_element!(7),
                "add {weights}, 512",
                "add {rows}, 128",
                "cmp {rows}, {end}",
                "jne 2b",
                rows = inout(reg) tile.as_ptr() => _,
                end = in(reg) tile.as_ptr_range().end,
                weights = inout(reg) panel.as_ptr() => _,
                next = inout(reg) prefetch.next,
                stride = in(reg) prefetch.stride,
                inout("ymm0") sums[0], inout("ymm1") sums[1], inout("ymm2") sums[2], inout("ymm3") sums[3],
                inout("ymm4") sums[4], inout("ymm5") sums[5], inout("ymm6") sums[6], inout("ymm7") sums[7],
                out("ymm8") _, out("ymm9") _, out("ymm10") _, out("ymm11") _,
                out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
                options(readonly, nostack),
            );
        }
    }
}
