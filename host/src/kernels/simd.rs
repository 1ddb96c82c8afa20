//! The choice of vector instructions, made at run time.

#[cfg(target_arch = "aarch64")]
use rten_simd::isa::ArmNeonIsa;
use rten_simd::isa::GenericIsa;
#[cfg(target_arch = "x86_64")]
use rten_simd::isa::{Avx2Isa, Avx512Isa};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::error::{Result, invalid};

/// The lanes of the widest vector.
pub const LANE_LIMIT: usize = 16;

/// The `f32`s in a cache line.
pub const LINE: usize = 16;

/// The variable that names narrower instructions than the widest.
const SETTING: &str = "ANABRANCH_SIMD";

/// Each but the portable one is proof that the processor has those instructions.
#[derive(Clone, Copy)]
enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Isa),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Isa),
    #[cfg(target_arch = "aarch64")]
    Neon(ArmNeonIsa),
    Portable(GenericIsa),
}

#[derive(Clone, Copy)]
pub struct Simd {
    instructions: Instructions,
    pub name: &'static str,
    /// The `f32`s in a vector.
    pub lanes: usize,
}

impl Simd {
    fn new<I: Isa>(name: &'static str, isa: I, wrap: fn(I) -> Instructions) -> Self {
        Self { instructions: wrap(isa), name, lanes: isa.f32().len() }
    }

    fn portable() -> Self {
        Self::new("portable", GenericIsa::new(), Instructions::Portable)
    }

    /// What this processor has, widest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            Avx512Isa::new().map(|isa| Self::new("AVX-512", isa, Instructions::Avx512)),
            #[cfg(target_arch = "x86_64")]
            Avx2Isa::new().map(|isa| Self::new("AVX2", isa, Instructions::Avx2)),
            #[cfg(target_arch = "aarch64")]
            ArmNeonIsa::new().map(|isa| Self::new("NEON", isa, Instructions::Neon)),
            Some(Self::portable()),
        ]
        .into_iter()
        .flatten()
    }

    /// The instructions that the environment names, if it does.
    pub fn requested() -> Result<Option<Self>> {
        let Some(name) = std::env::var_os(SETTING).filter(|name| !name.is_empty()) else { return Ok(None) };
        let plain = |name: &str| name.trim().replace('-', "").to_lowercase();
        let found = Self::available().find(|simd| plain(simd.name) == plain(&name.to_string_lossy()));
        found.map(Some).ok_or_else(|| {
            let names: Vec<_> = Self::available().map(|simd| simd.name).collect();
            invalid!("{SETTING} is {name:?}, and this processor has {}", names.join(", "))
        })
    }

    /// Those that are requested, or else the widest.
    pub fn detect() -> Self {
        Self::requested().ok().flatten().or_else(|| Self::available().next()).unwrap_or_else(Self::portable)
    }

    /// What packs panels of this width fastest. They may be for instructions that this processor lacks.
    pub fn for_packing(panel_width: usize) -> Self {
        Self::available()
            .find(|simd| panel_width.is_multiple_of(2 * simd.lanes))
            .unwrap_or_else(Self::portable)
    }

    #[inline]
    pub fn run<Op: SimdOp>(self, op: Op) -> Op::Output {
        match self.instructions {
            // SAFETY: `isa` exists only where the processor has the features that this function is compiled for.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512(isa) => unsafe { with_avx512(isa, op) },
            // SAFETY: likewise.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2(isa) => unsafe { with_avx2(isa, op) },
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon(isa) => with_baseline(isa, op),
            Instructions::Portable(isa) => with_baseline(isa, op),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
fn with_avx512<Op: SimdOp>(isa: Avx512Isa, op: Op) -> Op::Output {
    op.eval(isa)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx,avx2,fma,f16c")]
fn with_avx2<Op: SimdOp>(isa: Avx2Isa, op: Op) -> Op::Output {
    op.eval(isa)
}

#[inline(never)]
fn with_baseline<Op: SimdOp>(isa: impl Isa, op: Op) -> Op::Output {
    op.eval(isa)
}

/// Whether `max` and `min` give their second operand where either is NaN. The portable ones skip NaN.
#[inline(always)]
fn prefers_second<I: Isa>(isa: I) -> bool {
    cfg!(target_arch = "x86_64") && isa.f32().len() >= 8
}

/// `x`, raised to `bound`. NaN in `x` stays.
#[inline(always)]
pub fn at_least<I: Isa>(isa: I, bound: I::F32, x: I::F32) -> I::F32 {
    let ops = isa.f32();
    if prefers_second(isa) { ops.max(bound, x) } else { ops.select(bound, x, ops.lt(x, bound)) }
}

/// `x`, lowered to `bound`. NaN in `x` stays.
#[inline(always)]
pub fn at_most<I: Isa>(isa: I, bound: I::F32, x: I::F32) -> I::F32 {
    let ops = isa.f32();
    if prefers_second(isa) { ops.min(bound, x) } else { ops.select(bound, x, ops.gt(x, bound)) }
}

/// Selects the first `len` lanes, which are fewer than all. `first_n_mask` takes thirty instructions on AVX2.
#[inline(always)]
fn first_lanes<I: Isa>(isa: I, len: usize) -> I::M32 {
    const LANES: [f32; LANE_LIMIT] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    let ops = isa.f32();
    ops.lt(ops.load(&LANES), ops.splat(len as i32 as f32))
}

/// The first vector of `values`, which may hold less than one.
#[inline(always)]
pub fn load<I: Isa>(isa: I, values: &[f32]) -> I::F32 {
    let ops = isa.f32();
    if values.len() >= ops.len() {
        ops.load(values)
    } else {
        // SAFETY: the mask covers the elements of `values` and no more.
        unsafe { ops.load_ptr_mask(values.as_ptr(), first_lanes(isa, values.len())) }
    }
}

/// Stores as much of `vector` as `values` has room for.
#[inline(always)]
pub fn store<I: Isa>(isa: I, vector: I::F32, values: &mut [f32]) {
    let ops = isa.f32();
    if values.len() >= ops.len() {
        ops.store(vector, values);
    } else {
        // SAFETY: the mask covers the elements of `values` and no more.
        unsafe { ops.store_ptr_mask(vector, values.as_mut_ptr(), first_lanes(isa, values.len())) };
    }
}
