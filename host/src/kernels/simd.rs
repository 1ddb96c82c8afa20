//! The instruction sets, the choice among them at run time, and the few operations that rten-simd lacks.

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

/// Vector instructions that kernels can be lowered for, whether or not this processor has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    Avx512,
    Avx2,
    Neon,
    Portable,
}

impl InstructionSet {
    /// Widest first.
    pub const ALL: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "AVX-512",
            Self::Avx2 => "AVX2",
            Self::Neon => "NEON",
            Self::Portable => "portable",
        }
    }

    /// The `f32`s in a vector.
    #[inline]
    pub fn lanes(self) -> usize {
        match self {
            Self::Avx512 => 16,
            Self::Avx2 => 8,
            Self::Neon | Self::Portable => 4,
        }
    }

    /// Whether this processor, with these instructions, adds vectors while all its multipliers are busy. That is so
    /// of AMD's from Zen 3 on, which alone have both SSE4a and VAES.
    pub fn has_spare_adders(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Avx2 {
            return is_x86_feature_detected!("sse4a") && is_x86_feature_detected!("vaes");
        }
        false
    }

    /// The columns of a packed panel, which are two vectors.
    #[inline]
    pub fn panel_width(self) -> usize {
        2 * self.lanes()
    }
}

/// An instruction set, with the proof that this processor has it.
#[derive(Clone, Copy)]
pub enum Simd {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Isa),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Isa),
    #[cfg(target_arch = "aarch64")]
    Neon(ArmNeonIsa),
    Portable(GenericIsa),
}

impl Simd {
    /// `None` if this processor lacks the instructions.
    pub fn new(instruction_set: InstructionSet) -> Option<Self> {
        match instruction_set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => Avx512Isa::new().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => Avx2Isa::new().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => ArmNeonIsa::new().map(Self::Neon),
            InstructionSet::Portable => Some(Self::portable()),
            _ => None,
        }
    }

    pub fn portable() -> Self {
        Self::Portable(GenericIsa::new())
    }

    /// What this processor has, widest first.
    pub fn available() -> impl Iterator<Item = Self> {
        InstructionSet::ALL.into_iter().filter_map(Self::new)
    }

    /// The instructions that the environment names, if it does.
    pub fn requested() -> Result<Option<Self>> {
        let Some(name) = std::env::var_os(SETTING).filter(|name| !name.is_empty()) else { return Ok(None) };
        let normalize = |name: &str| name.trim().replace('-', "").to_lowercase();
        let found =
            Self::available().find(|simd| normalize(simd.name()) == normalize(&name.to_string_lossy()));
        found.map(Some).ok_or_else(|| {
            let names: Vec<_> = Self::available().map(Self::name).collect();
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
            .find(|simd| panel_width.is_multiple_of(2 * simd.lanes()))
            .unwrap_or_else(Self::portable)
    }

    #[inline]
    pub fn instruction_set(self) -> InstructionSet {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => InstructionSet::Avx512,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => InstructionSet::Avx2,
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => InstructionSet::Neon,
            Self::Portable(_) => InstructionSet::Portable,
        }
    }

    pub fn name(self) -> &'static str {
        self.instruction_set().name()
    }

    #[inline]
    pub fn lanes(self) -> usize {
        self.instruction_set().lanes()
    }

    #[inline]
    pub fn run<Op: SimdOp>(self, op: Op) -> Op::Output {
        match self {
            // SAFETY: `isa` exists only where the processor has the features that this function is compiled for.
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(isa) => unsafe { with_avx512(isa, op) },
            // SAFETY: likewise.
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(isa) => unsafe { with_avx2(isa, op) },
            #[cfg(target_arch = "aarch64")]
            Self::Neon(isa) => with_baseline(isa, op),
            Self::Portable(isa) => with_baseline(isa, op),
        }
    }

    /// Calls a function of plain loops, which the compiler may vectorise with these instructions if it is inlined.
    #[inline]
    pub fn vectorize<T>(self, function: impl FnOnce() -> T) -> T {
        self.run(PlainLoops(function))
    }

    #[inline]
    pub fn run_kernel(self, kernel: &impl SimdKernel, reads: &[&[u8]], out: &mut [f32]) {
        self.run(KernelCall { kernel, reads, out });
    }
}

/// A kernel that is a single vectorised function of its reads, and writes floats with no gaps.
pub trait SimdKernel {
    fn eval<I: Isa>(&self, isa: I, reads: &[&[u8]], out: &mut [f32]);
}

struct PlainLoops<F>(F);

impl<T, F: FnOnce() -> T> SimdOp for PlainLoops<F> {
    type Output = T;

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) -> T {
        self.0()
    }
}

struct KernelCall<'a, K> {
    kernel: &'a K,
    reads: &'a [&'a [u8]],
    out: &'a mut [f32],
}

impl<K: SimdKernel> SimdOp for KernelCall<'_, K> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        self.kernel.eval(isa, self.reads, self.out);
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

/// The first vectors of `values`, which may hold fewer.
#[inline(always)]
pub fn load_vectors<I: Isa, const VECTORS: usize>(isa: I, values: &[f32]) -> [I::F32; VECTORS] {
    let mut vectors = [isa.f32().zero(); VECTORS];
    for (at, vector) in vectors.iter_mut().enumerate() {
        *vector = load(isa, &values[values.len().min(at * isa.f32().len())..]);
    }
    vectors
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
