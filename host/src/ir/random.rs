//! Random tensors. The first draw from a seed is what other runtimes give for it, so the generators are theirs.

use std::iter::repeat_with;

use super::reference::typed_mut;
use crate::tensor::TensorType;

/// A tensor of random floats. Its one input is the [draw counter](super::Program::draw_counter).
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Random {
    pub distribution: Distribution,
    pub seed: u32,
    /// Of float32 or float64.
    pub ty: TensorType,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Distribution {
    /// From 0 to below 1, as libstdc++ draws it for onnxruntime.
    Uniform,
    /// With mean 0 and variance 1, likewise.
    Normal,
    /// From 0 to 1, as NumPy's `RandomState` draws it for ONNX's reference.
    NumpyUniform,
}

impl Random {
    /// Fills the whole tensor. A normal draw rejects an unknown number of values, so it has no tiles.
    pub(super) fn fill(&self, draw_counter: i64, out: &mut [u8]) {
        let seed = match draw_counter {
            0 => self.seed,
            _ => fastrand::Rng::with_seed(u64::from(self.seed).rotate_left(32) ^ draw_counter as u64).u32(..),
        };
        let is_double = self.ty.dtype().bytes() == size_of::<f64>();
        let mut generator = MinStd::new(seed, is_double);
        match self.distribution {
            Distribution::Uniform => store(repeat_with(|| generator.uniform()), is_double, out),
            Distribution::Normal => store(repeat_with(|| generator.normal_pair()).flatten(), is_double, out),
            Distribution::NumpyUniform => {
                let mut twister = rand_mt::Mt::new(seed);
                let mut high_bits = |count: u32| u64::from(twister.next_u32() >> (32 - count));
                let uniform = || (high_bits(27) << 26 | high_bits(26)) as f64 / (1u64 << 53) as f64;
                store(repeat_with(uniform), is_double, out);
            }
        }
    }
}

fn store(values: impl Iterator<Item = f64>, is_double: bool, out: &mut [u8]) {
    if is_double {
        typed_mut::<f64>(out).iter_mut().zip(values).for_each(|(out, value)| *out = value);
    } else {
        typed_mut::<f32>(out).iter_mut().zip(values).for_each(|(out, value)| *out = value as f32);
    }
}

/// Park and Miller's minimal standard generator, which is libstdc++'s `default_random_engine`.
struct MinStd {
    state: u64,
    is_double: bool,
}

impl MinStd {
    const MODULUS: u64 = (1 << 31) - 1;
    const MULTIPLIER: u64 = 16_807;
    /// How many values [`next`](Self::next) has.
    const RANGE: f64 = (Self::MODULUS - 1) as f64;

    fn new(seed: u32, is_double: bool) -> Self {
        Self { state: (u64::from(seed) % Self::MODULUS).max(1), is_double }
    }

    fn next(&mut self) -> f64 {
        self.state = self.state * Self::MULTIPLIER % Self::MODULUS;
        (self.state - 1) as f64
    }

    /// To the precision of the output.
    fn round(&self, value: f64) -> f64 {
        if self.is_double { value } else { f64::from(value as f32) }
    }

    fn uniform(&mut self) -> f64 {
        if !self.is_double {
            return (self.next() as f32 / Self::RANGE as f32).min(1f32.next_down()).into();
        }
        let low = self.next();
        ((low + self.next() * Self::RANGE) / (Self::RANGE * Self::RANGE)).min(1f64.next_down())
    }

    /// Marsaglia's polar method. It rounds as libstdc++ does, since one rejection more would shift all that follows.
    fn normal_pair(&mut self) -> [f64; 2] {
        loop {
            let [x, y] = [self.uniform(), self.uniform()].map(|unit| self.round(2.0 * unit - 1.0));
            let square = self.round(self.round(x * x) + self.round(y * y));
            if square > 0.0 && square <= 1.0 {
                let scale = (-2.0 * square.ln() / square).sqrt();
                return [y * scale, x * scale];
            }
        }
    }
}

#[test]
fn each_draw_is_fresh_and_can_be_repeated() {
    use crate::tensor::DType;

    for distribution in [Distribution::Uniform, Distribution::Normal, Distribution::NumpyUniform] {
        let draw = |(seed, counter): (u32, i64)| {
            let mut values = [0u32; 2];
            let random = Random { distribution, seed, ty: TensorType::new(DType::F32, [2]).unwrap() };
            random.fill(counter, bytemuck::cast_slice_mut(&mut values));
            values
        };
        let starts = || (1..20).flat_map(|seed| (0..20).map(move |counter| (seed, counter)));
        assert!(starts().all(|start| draw(start) == draw(start)));
        assert_eq!(std::collections::HashSet::<_>::from_iter(starts().map(draw)).len(), starts().count());
    }
}
