//! The choice of vector instructions, made at run time.

use rten_simd::isa::GenericIsa;
use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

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

/// The first vector of `values`, which may hold less than one.
#[inline(always)]
pub fn load<I: Isa>(isa: I, values: &[f32]) -> I::F32 {
    let ops = isa.f32();
    if values.len() >= ops.len() { ops.load(values) } else { ops.load_pad(values).0 }
}

/// Stores as much of `vector` as `values` has room for.
#[inline(always)]
pub fn store<I: Isa>(isa: I, vector: I::F32, values: &mut [f32]) {
    let ops = isa.f32();
    if values.len() >= ops.len() {
        ops.store(vector, values);
    } else {
        // SAFETY: the mask covers the elements of `values` and no more.
        unsafe { ops.store_ptr_mask(vector, values.as_mut_ptr(), ops.first_n_mask(values.len())) };
    }
}
