//! Masks, which are read where they lie, however they are broadcast. One that is chosen by flags or by comparing
//! positions is computed for each block, and never stored whole.

use std::ops::Range;

use super::copy::{MatrixCopy, Padded};
use super::{KEY_RUN, MatrixStack, TRANSPOSED_QUERIES, WIDTH_LIMIT};
use crate::kernels::Simd;
use crate::tensor::typed;

/// A base, of which each hiding in turn replaces some elements.
#[derive(Debug)]
pub struct Mask {
    pub base: MaskBase,
    pub hidings: Vec<Hiding>,
}

#[derive(Debug)]
pub enum MaskBase {
    Scalar(f32),
    Floats(MatrixStack),
}

/// Puts `fill` wherever the test comes out as `hides_if`.
#[derive(Debug)]
pub struct Hiding {
    pub test: MaskTest,
    pub hides_if: bool,
    pub fill: f32,
}

#[derive(Debug)]
pub enum MaskTest {
    Flags(MatrixStack),
    /// Whether an int64 for each key is less than one for each query, or else at most that.
    KeyPrecedes {
        keys: MatrixStack,
        queries: MatrixStack,
        is_strict: bool,
    },
}

/// Some of the scores of one matrix, with the reads that masks lie in.
#[derive(Clone)]
pub struct ScoreBlock<'a> {
    pub reads: &'a [&'a [u8]],
    pub matrix: usize,
    pub queries: Range<usize>,
    pub keys: Range<usize>,
}

/// What a mask has for a block, counted from its first query and key.
#[derive(Clone, Copy)]
struct Elements<'a, T> {
    elements: &'a [T],
    strides: [usize; 2],
    queries: usize,
}

impl<'a> ScoreBlock<'a> {
    #[inline(always)]
    fn of<T: bytemuck::Pod>(&self, stack: &MatrixStack) -> Elements<'a, T> {
        let within = self.queries.start * stack.strides[0] + self.keys.start * stack.strides[1];
        let elements = &typed(self.reads[stack.read])[stack.starts.position(self.matrix) + within..];
        let queries = if stack.strides[0] == 0 { 1 } else { self.queries.len() };
        Elements { elements, strides: stack.strides, queries }
    }
}

impl<T: Copy> Elements<'_, T> {
    #[inline(always)]
    fn at(&self, query: usize, key: usize) -> T {
        self.elements[query * self.strides[0] + key * self.strides[1]]
    }

    /// Merges the queries' elements, for each of at most a run of keys.
    #[inline(always)]
    fn fold<U: Copy>(&self, keys: Range<usize>, identity: U, merge: impl Fn(U, T) -> U) -> [U; KEY_RUN] {
        if self.strides[1] == 1 && keys.len() == KEY_RUN {
            let mut merged = [identity; KEY_RUN];
            for query in 0..self.queries {
                let row = &self.elements[query * self.strides[0] + keys.start..][..KEY_RUN];
                for key in 0..KEY_RUN {
                    merged[key] = merge(merged[key], row[key]);
                }
            }
            return merged;
        }
        let of_key =
            |key| (0..self.queries).fold(identity, |merged, query| merge(merged, self.at(query, key)));
        if self.strides[1] == 0 {
            return [of_key(0); KEY_RUN];
        }
        std::array::from_fn(|at| if at < keys.len() { of_key(keys.start + at) } else { identity })
    }
}

impl Mask {
    /// Whether it is the same for all queries.
    pub fn is_of_keys(&self) -> bool {
        let tests = self.hidings.iter().map(|hiding| match &hiding.test {
            MaskTest::Flags(stack) | MaskTest::KeyPrecedes { queries: stack, .. } => stack,
        });
        let base = if let MaskBase::Floats(floats) = &self.base { Some(floats) } else { None };
        tests.chain(base).all(|stack| stack.strides[0] == 0)
    }

    /// Fills `out` with a row of `width` for each key. That is a panel's width, or 1 for a mask of keys.
    pub(super) fn compute(&self, simd: Simd, block: &ScoreBlock<'_>, width: usize, out: &mut [f32]) {
        match &self.base {
            MaskBase::Scalar(value) => out.fill(*value),
            MaskBase::Floats(floats) => match block.of(floats) {
                floats @ Elements { strides: [0, _], .. } => {
                    out.chunks_mut(width).enumerate().for_each(|(key, row)| row.fill(floats.at(0, key)));
                }
                Elements { elements: source, strides: [query_stride, key_stride], queries: columns } => {
                    simd.run(Padded(MatrixCopy {
                        source,
                        strides: [key_stride, query_stride],
                        columns,
                        width,
                        out,
                    }));
                }
            },
        }
        self.hidings.iter().for_each(|hiding| hiding.apply(simd, block, width, out));
    }

    /// A bound on it for at most a run of keys. It is NaN if an element is.
    #[inline(always)]
    pub(super) fn ceiling(&self, run: &ScoreBlock<'_>) -> f32 {
        let mut ceiling = match &self.base {
            MaskBase::Scalar(value) => *value,
            MaskBase::Floats(floats) => {
                highest(&run.of(floats).fold(0..run.keys.len(), f32::NEG_INFINITY, higher))
            }
        };
        for hiding in &self.hidings {
            ceiling = hiding.ceiling(run, ceiling);
        }
        ceiling
    }
}

/// The greater, or NaN if either is.
#[inline(always)]
pub fn higher(a: f32, b: f32) -> f32 {
    if (a > b) | a.is_nan() { a } else { b }
}

#[inline(always)]
pub fn highest(values: &[f32]) -> f32 {
    values.iter().copied().fold(f32::NEG_INFINITY, higher)
}

/// The outcomes of a test for one key and all of a block's queries are a set of these bits.
#[inline(always)]
fn outcome(passes: bool) -> u8 {
    1 + u8::from(passes)
}

/// A test with its elements for a block.
enum BoundTest<'a> {
    Flags(Elements<'a, u8>),
    KeyPrecedes { keys: Elements<'a, i64>, queries: Elements<'a, i64>, extremes: [i64; 2], is_strict: bool },
}

#[inline(always)]
fn precedes(key: i64, query: i64, is_strict: bool) -> bool {
    key < query || (key == query && !is_strict)
}

/// The first flag is the lowest bit.
#[inline(always)]
fn bits(flags: impl Iterator<Item = bool>) -> u32 {
    flags.enumerate().fold(0, |bits, (at, flag)| bits | (u32::from(flag) << at))
}

impl<'a> BoundTest<'a> {
    #[inline(always)]
    fn new(test: &MaskTest, block: &ScoreBlock<'a>) -> Self {
        match test {
            MaskTest::Flags(flags) => Self::Flags(block.of(flags)),
            MaskTest::KeyPrecedes { keys, queries, is_strict } => {
                let queries = block.of(queries);
                let [extremes, ..] =
                    queries.fold(0..1, [i64::MAX, i64::MIN], |[low, high], x| [low.min(x), high.max(x)]);
                Self::KeyPrecedes { keys: block.of(keys), queries, extremes, is_strict: *is_strict }
            }
        }
    }

    /// A bit for each of at most a run of keys, which is set if the key passes for this query.
    #[inline(always)]
    fn passing(&self, query: usize, run: Range<usize>) -> u32 {
        match *self {
            Self::Flags(Elements { elements, strides: [stride, 1], .. }) if run.len() == KEY_RUN => {
                bits(elements[query * stride + run.start..][..KEY_RUN].iter().map(|&flag| flag != 0))
            }
            Self::Flags(flags @ Elements { strides: [_, 0], .. }) => {
                u32::MAX * u32::from(flags.at(query, 0) != 0)
            }
            Self::Flags(flags) => bits(run.map(|key| flags.at(query, key) != 0)),
            Self::KeyPrecedes { keys, queries, is_strict, .. } => {
                bits(run.map(|key| precedes(keys.at(0, key), queries.at(query, 0), is_strict)))
            }
        }
    }

    /// For each of at most a run of keys.
    #[inline(always)]
    fn outcomes(&self, run: Range<usize>) -> [u8; KEY_RUN] {
        match *self {
            Self::Flags(flags) => flags.fold(run, 0, |all, flag| all | outcome(flag != 0)),
            Self::KeyPrecedes { keys, extremes: [low, high], is_strict, .. } => {
                keys.fold(run, 0, |_, key| {
                    outcome(precedes(key, low, is_strict)) | outcome(precedes(key, high, is_strict))
                })
            }
        }
    }
}

impl Hiding {
    pub(super) fn apply(&self, simd: Simd, block: &ScoreBlock<'_>, width: usize, rows: &mut [f32]) {
        let test = BoundTest::new(&self.test, block);
        for (rows, first) in rows.chunks_mut(KEY_RUN * width).zip((0..).step_by(KEY_RUN)) {
            simd.vectorize(
                #[inline(always)]
                || self.apply_to_run(&test, first, block.queries.len(), width, rows),
            );
        }
    }

    /// Most keys are hidden from all of a block's queries or from none. The rest may follow no pattern, so they are hidden
    /// with no branch.
    #[inline(always)]
    fn apply_to_run(
        &self,
        test: &BoundTest<'_>,
        first: usize,
        queries: usize,
        width: usize,
        rows: &mut [f32],
    ) {
        let (run, either) = (first..first + rows.len() / width, outcome(false) | outcome(true));
        let (outcomes, mut passing) = (test.outcomes(run.clone()), [0; WIDTH_LIMIT]);
        if outcomes.contains(&either) {
            for (query, keys) in passing[..queries].iter_mut().enumerate() {
                *keys = test.passing(query, run.clone());
            }
        }
        let Self { hides_if, fill, .. } = *self;
        for (key, (row, outcomes)) in rows.chunks_exact_mut(width).zip(outcomes).enumerate() {
            if outcomes == outcome(hides_if) {
                row.fill(fill);
            } else if outcomes == either {
                // A block of several queries is a panel, whose width is a multiple of this.
                let chunks = row.as_chunks_mut::<TRANSPOSED_QUERIES>().0;
                for (scores, passing) in chunks.iter_mut().zip(passing.as_chunks::<TRANSPOSED_QUERIES>().0) {
                    *scores = std::array::from_fn(|at| {
                        let hides = (passing[at] & (1 << key) != 0) == hides_if;
                        std::hint::select_unpredictable(hides, fill, scores[at])
                    });
                }
            }
        }
    }

    /// From a bound on the elements of at most a run of keys to one on what this leaves of them.
    #[inline(always)]
    pub(super) fn ceiling(&self, run: &ScoreBlock<'_>, before: f32) -> f32 {
        let outcomes = BoundTest::new(&self.test, run).outcomes(0..run.keys.len());
        let hides_all = outcomes[..run.keys.len()].iter().all(|&outcomes| outcomes == outcome(self.hides_if));
        if hides_all { self.fill } else { higher(before, self.fill) }
    }
}
