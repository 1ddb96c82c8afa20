//! Winograd's minimal filtering algorithms along one axis.
//!
//! A few outputs of a filter are a product of polynomials, which takes one multiplication at each of some *points*:
//! 0, pairs `±p`, and infinity. The two of a pair share their sums of even and of odd terms.

use std::ops::Range;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

/// The most points along an axis.
pub const POINT_LIMIT: usize = 8;

/// `F{m}x{r}` gives `m` outputs of `r` taps with `m + r - 1` multiplications.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    F1x1,
    F2x3,
    F4x3,
    F2x5,
    F2x7,
}

/// The positive points. Those near 1 lose the least to rounding.
const fn pairs(points: usize) -> &'static [f32] {
    match points {
        4 => &[1.0],
        6 => &[0.625, 1.5],
        8 => &[0.5, 1.0, 2.0],
        _ => &[],
    }
}

/// The coefficients, lowest first, of the product of `y - p²` over all pairs but the `skipped` one.
const fn vanishing(points: usize, skipped: usize) -> [f32; 4] {
    let (mut product, mut pair) = ([1.0, 0.0, 0.0, 0.0], 0);
    while pair < pairs(points).len() {
        let (square, [a, b, c, d]) = (pairs(points)[pair] * pairs(points)[pair], product);
        if pair != skipped {
            product = [-square * a, a - square * b, b - square * c, c - square * d];
        }
        pair += 1;
    }
    product
}

impl Algorithm {
    pub const ALL: [Self; 5] = [Self::F1x1, Self::F2x3, Self::F4x3, Self::F2x5, Self::F2x7];

    #[inline(always)]
    pub fn outputs(self) -> usize {
        match self {
            Self::F1x1 => 1,
            Self::F4x3 => 4,
            _ => 2,
        }
    }

    #[inline(always)]
    pub fn taps(self) -> usize {
        match self {
            Self::F1x1 => 1,
            Self::F2x3 | Self::F4x3 => 3,
            Self::F2x5 => 5,
            Self::F2x7 => 7,
        }
    }

    #[inline(always)]
    pub fn points(self) -> usize {
        self.outputs() + self.taps() - 1
    }

    /// One input or two, of which each of the first `outputs` outputs reads at least one.
    #[inline(always)]
    pub fn centre(self, outputs: usize) -> Range<usize> {
        let last = (outputs - 1).max(self.taps() / 2);
        last.min(self.taps() - 1)..last + 1
    }

    /// For each point, the share of each tap in the filter's value there.
    pub fn filter_matrix(self) -> Vec<Vec<f32>> {
        let (pairs, taps) = (pairs(self.points()).iter(), 0..self.taps() as i32);
        let finite: Vec<f64> = [0.0].into_iter().chain(pairs.flat_map(|&p| [p, -p])).map(f64::from).collect();
        let row = |&point: &f64| {
            let norm: f64 =
                finite.iter().filter(|&&other| other != point).map(|other| point - other).product();
            taps.clone().map(|tap| (point.powi(tap) / norm) as f32).collect()
        };
        let infinity = taps.clone().map(|tap| f32::from(tap == taps.end - 1)).collect();
        finite.iter().map(row).chain([infinity]).take(self.points()).collect()
    }

    /// Takes `lines` of inputs to their values at the points. `get` and `put` are given a line and a position along it.
    #[inline(always)]
    pub fn transform_inputs<I: Isa>(
        self,
        isa: I,
        lines: usize,
        get: impl FnMut(usize, usize) -> I::F32,
        put: impl FnMut(usize, usize, I::F32),
    ) {
        match self {
            Self::F1x1 => copy::<I>(lines, get, put),
            Self::F2x3 => transform_inputs::<I, 4>(isa, lines, get, put),
            Self::F4x3 | Self::F2x5 => transform_inputs::<I, 6>(isa, lines, get, put),
            Self::F2x7 => transform_inputs::<I, 8>(isa, lines, get, put),
        }
    }

    /// Takes `lines` of products at the points to outputs.
    #[inline(always)]
    pub fn transform_outputs<I: Isa>(
        self,
        isa: I,
        lines: usize,
        get: impl Fn(usize, usize) -> I::F32,
        put: impl FnMut(usize, usize, I::F32),
    ) {
        match self {
            Self::F1x1 => copy::<I>(lines, get, put),
            Self::F2x3 => transform_outputs::<I, 4, 2>(isa, lines, get, put),
            Self::F4x3 => transform_outputs::<I, 6, 4>(isa, lines, get, put),
            Self::F2x5 => transform_outputs::<I, 6, 2>(isa, lines, get, put),
            Self::F2x7 => transform_outputs::<I, 8, 2>(isa, lines, get, put),
        }
    }
}

#[inline(always)]
fn copy<I: Isa>(
    lines: usize,
    mut get: impl FnMut(usize, usize) -> I::F32,
    mut put: impl FnMut(usize, usize, I::F32),
) {
    for line in 0..lines {
        put(line, 0, get(line, 0));
    }
}

/// Weighs every other one of `values` by the coefficients of a polynomial, of which the last is 1.
#[inline(always)]
fn weigh<I: Isa>(isa: I, coefficients: &[f32; 4], degree: usize, values: &[I::F32]) -> I::F32 {
    let (ops, mut sum) = (isa.f32(), values[2 * degree]);
    for power in 0..degree {
        sum = ops.mul_add(ops.splat(coefficients[power]), values[2 * power], sum);
    }
    sum
}

#[inline(always)]
fn transform_inputs<I: Isa, const POINTS: usize>(
    isa: I,
    lines: usize,
    mut get: impl FnMut(usize, usize) -> I::F32,
    mut put: impl FnMut(usize, usize, I::F32),
) {
    let (ops, degree) = (isa.f32(), POINTS / 2 - 1);
    let [all, others @ ..] = const {
        [vanishing(POINTS, usize::MAX), vanishing(POINTS, 0), vanishing(POINTS, 1), vanishing(POINTS, 2)]
    };
    for line in 0..lines {
        let mut inputs = [ops.zero(); POINTS];
        for (at, input) in inputs.iter_mut().enumerate() {
            *input = get(line, at);
        }
        put(line, 0, weigh(isa, &all, degree, &inputs));
        for (pair, &point) in const { pairs(POINTS) }.iter().enumerate() {
            let even = weigh(isa, &others[pair], degree - 1, &inputs[2..]);
            let odd = weigh(isa, &others[pair], degree - 1, &inputs[1..]);
            put(line, 1 + 2 * pair, ops.mul_add(ops.splat(point), odd, even));
            put(line, 2 + 2 * pair, ops.mul_add(ops.splat(-point), odd, even));
        }
        put(line, POINTS - 1, weigh(isa, &all, degree, &inputs[1..]));
    }
}

#[inline(always)]
fn transform_outputs<I: Isa, const POINTS: usize, const OUTPUTS: usize>(
    isa: I,
    lines: usize,
    get: impl Fn(usize, usize) -> I::F32,
    mut put: impl FnMut(usize, usize, I::F32),
) {
    let ops = isa.f32();
    for line in 0..lines {
        let mut outputs = [ops.zero(); OUTPUTS];
        (outputs[0], outputs[OUTPUTS - 1]) = (get(line, 0), get(line, POINTS - 1));
        for (pair, &point) in const { pairs(POINTS) }.iter().enumerate() {
            let (plus, minus) = (get(line, 1 + 2 * pair), get(line, 2 + 2 * pair));
            let (terms, mut power) = ([ops.add(plus, minus), ops.sub(plus, minus)], 1.0);
            for (at, output) in outputs.iter_mut().enumerate() {
                *output = ops.mul_add(ops.splat(power), terms[at % 2], *output);
                power *= point;
            }
        }
        for (at, &output) in outputs.iter().enumerate() {
            put(line, at, output);
        }
    }
}
