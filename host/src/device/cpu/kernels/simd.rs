//! The choice of vector instructions, made at run time.

use rten_simd::isa::GenericIsa;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

/// The lanes of the widest vector.
pub const LANE_LIMIT: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Simd {
    is_portable: bool,
    /// The `f32`s in a vector.
    pub lanes: usize,
}

struct Lanes;

impl SimdOp for Lanes {
    type Output = usize;

    fn eval<I: Isa>(self, isa: I) -> usize {
        isa.f32().len()
    }
}

impl Simd {
    /// The widest instructions that this processor has.
    pub fn detect() -> Self {
        Self { is_portable: false, lanes: Lanes.dispatch() }
    }

    /// What a processor with no known vector instructions gets.
    #[cfg(test)]
    pub fn portable() -> Self {
        Self { is_portable: true, lanes: Lanes.eval(GenericIsa::new()) }
    }

    pub fn name(self) -> &'static str {
        match self.lanes {
            16 => "AVX-512",
            8 => "AVX2",
            _ if cfg!(target_arch = "aarch64") => "NEON",
            _ => "portable vectors",
        }
    }

    #[inline]
    pub fn run<Op: SimdOp>(self, op: Op) -> Op::Output {
        if cfg!(test) && self.is_portable { op.eval(GenericIsa::new()) } else { op.dispatch() }
    }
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
