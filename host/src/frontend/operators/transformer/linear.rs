//! Linear attention, whose state is one matrix for each head.
//!
//! For each token, the state `S` decays by `exp(g)` and gains `k ⊗ u`, and the output is `qᵀS`. The update `u` is the
//! value `v`, or by the delta rule `β (v − kᵀS)`. A chunk of tokens is taken at once, as products of matrices: only the
//! state passes from one chunk to the next.
//!
//! Tensors here are `[batch, heads, group, tokens, size]`, where only the query has more than one head in a group.

use std::ops::Range;

use super::{group_size, merge_heads, scaled_query, split_heads};
use crate::error::{Result, ensure};
use crate::frontend::operators::Call;
use crate::ir::{Binary, Op, RowOp, Unary, Value, joined};
use crate::limits::LINEAR_ATTENTION_TOKENS;

/// The work within a chunk grows with the square of this, and the number of instructions with its reciprocal.
const CHUNK_LEN: usize = 32;

const TOKENS: usize = 3;
const TRANSPOSED: [usize; 5] = [0, 1, 2, 4, 3];

/// Whether each rule has a decay, and a rate.
const RULES: [(&str, (bool, bool)); 4] = [
    ("gated_delta", (true, true)),
    ("linear", (false, false)),
    ("gated", (true, false)),
    ("delta", (false, true)),
];

struct Tokens {
    query: Value,
    key: Value,
    value: Value,
    /// `g`, for each head or for each element of its key.
    decay: Option<Value>,
    /// `β`
    rate: Option<Value>,
}

pub fn attention(c: &mut Call<'_>) -> Result<Value> {
    // This is a hint for speed.
    c.attribute::<i64>("chunk_size")?;
    let tokens = Tokens::read(c)?;
    let [batch, heads, group, len, size] = c.dims(tokens.query, "the query")?;
    let [.., value_size] = c.dims::<5>(tokens.value, "the value")?;
    ensure!(len <= LINEAR_ATTENTION_TOKENS, "{len} tokens are past the limit of {LINEAR_ATTENTION_TOKENS}");
    let state_shape = [batch, heads, size, value_size];
    let past = c.optional(3).map_or_else(|| c.zeros(tokens.query, &state_shape), Ok)?;
    c.check_shape(past, "the past state", &state_shape)?;

    let mut state = c.reshape(past, [batch, heads, 1, size, value_size])?;
    let mut outputs = vec![c.zeros(tokens.query, &[batch, heads, group, 0, value_size])?];
    let mut triangles = Triangles::new(c, len.min(CHUNK_LEN), tokens.query)?;
    for start in (0..len).step_by(CHUNK_LEN) {
        if len - start < triangles.len {
            triangles = Triangles::new(c, len - start, tokens.query)?;
        }
        let chunk = tokens.part(c, start..start + triangles.len)?;
        outputs.push(chunk.advance(c, &mut state, &triangles)?);
    }
    c.node.further_outputs = vec![c.reshape(state, state_shape)?];
    let output = c.apply(Op::Concat { axis: TOKENS }, &outputs)?;
    let output = c.reshape(output, [batch, heads * group, len, value_size])?;
    merge_heads(c, output)
}

impl Tokens {
    fn read(c: &mut Call<'_>) -> Result<Self> {
        let (query_heads, heads) = (c.positive("q_num_heads")?, c.positive("kv_num_heads")?);
        let (query, key, value) = (c.input(0)?, c.input(1)?, c.input(2)?);
        let (decay, rate) = (c.optional(4), c.optional(5));
        let has_inputs = c.choice("update_rule", &RULES)? == (decay.is_some(), rate.is_some());
        ensure!(has_inputs, "the gated rules, and no others, take a decay; the delta rules take beta");

        let [batch, len, width] = c.dims(query, "the query")?;
        let size = width / query_heads;
        // Each input has `own` heads of one of `sizes`. With fewer heads than the values, it repeats each.
        let grouped = |c: &mut Call<'_>, x, what, own: usize, sizes: &[usize]| {
            let x = split_heads(c, x, what, own)?;
            let size = sizes.iter().find(|&&size| size == c.shape(x)[3]).unwrap_or(&sizes[0]);
            c.check_shape(x, what, &[batch, own, len, *size])?;
            let repeats = group_size(own.max(heads), own.min(heads))?;
            if own >= heads {
                return c.reshape(x, [batch, heads, repeats, len, *size]);
            }
            let x = c.reshape(x, [batch, own, 1, len, *size])?;
            let x = c.expand(x, [batch, own, repeats, len, *size])?;
            c.reshape(x, [batch, heads, 1, len, *size])
        };
        let query = grouped(c, query, "the query", query_heads, &[size])?;
        let key_heads = (c.dims::<3>(key, "the key")?[2] / size.max(1)).min(heads);
        let value_size = c.dims::<3>(value, "the value")?[2] / heads;
        let rate_heads = if rate.is_some_and(|rate| c.shape(rate).ends_with(&[1])) { 1 } else { heads };
        let scale = c.attribute("scale")?.filter(|&scale| scale != 0.0);
        Ok(Self {
            query: scaled_query(c, query, scale)?,
            key: grouped(c, key, "the key", key_heads, &[size])?,
            value: grouped(c, value, "the value", heads, &[value_size])?,
            decay: decay.map(|x| grouped(c, x, "the decay", heads, &[size, 1])).transpose()?,
            rate: rate.map(|x| grouped(c, x, "beta", rate_heads, &[1])).transpose()?,
        })
    }

    fn part(&self, c: &mut Call<'_>, range: Range<usize>) -> Result<Self> {
        let mut part = |x| c.slice(x, TOKENS, range.clone());
        Ok(Self {
            query: part(self.query)?,
            key: part(self.key)?,
            value: part(self.value)?,
            decay: self.decay.map(&mut part).transpose()?,
            rate: self.rate.map(&mut part).transpose()?,
        })
    }

    /// Takes `state` past these tokens, and returns their outputs.
    fn advance(&self, c: &mut Call<'_>, state: &mut Value, triangles: &Triangles) -> Result<Value> {
        let decays = self.decay.map(|decay| Decays::new(c, decay, triangles)).transpose()?;
        let since_start = decays.map(|decays| decays.since_start);
        let recall =
            |c: &mut Call<'_>, x| weighted(c, x, since_start).and_then(|x| c.multiply(x, *state, false));

        // Each update depends on those before it, so together they solve a triangular system.
        let mut updates = self.value;
        if self.rate.is_some() {
            let recalled = recall(c, self.key)?;
            let errors = c.binary(Binary::Sub, self.value, recalled)?;
            updates = weighted(c, errors, self.rate)?;
            if triangles.len > 1 {
                let overlaps = self.against_keys(c, self.key, decays)?;
                let system = weighted(c, overlaps, self.rate)?;
                let inverse = triangles.invert(c, system)?;
                updates = c.multiply(inverse, updates, false)?;
            }
        }

        let (scores, zero) = (self.against_keys(c, self.query, decays)?, c.zero(self.query)?);
        let scores = c.select(triangles.is_reached, scores, zero)?;
        let (earlier, own) = (recall(c, self.query)?, c.multiply(scores, updates, false)?);
        let output = c.binary(Binary::Add, earlier, own)?;

        let kept = weighted(c, *state, decays.map(|decays| decays.whole))?;
        let keys = weighted(c, self.key, decays.map(|decays| decays.until_end))?;
        let keys = c.transpose(keys, TRANSPOSED)?;
        let gained = c.multiply(keys, updates, false)?;
        *state = c.binary(Binary::Add, kept, gained)?;
        Ok(output)
    }

    /// The product of each row of `x` with each key, as that has decayed by the row's token.
    fn against_keys(&self, c: &mut Call<'_>, x: Value, decays: Option<Decays>) -> Result<Value> {
        let Some(Decays { between, .. }) = decays else { return c.multiply(x, self.key, true) };
        let [batch, heads, group, len, size] = c.dims(x, "the query")?;
        if c.shape(between).ends_with(&[1]) {
            let products = c.multiply(x, self.key, true)?;
            let between = c.reshape(between, [batch, heads, 1, len, len])?;
            return c.binary(Binary::Mul, products, between);
        }
        // Each token has its own matrix of decayed keys.
        let keys = c.reshape(self.key, [batch, heads, 1, 1, len, size])?;
        let keys = c.binary(Binary::Mul, keys, between)?;
        let rows = c.reshape(x, [batch, heads, group, len, 1, size])?;
        let products = c.multiply(rows, keys, true)?;
        c.reshape(products, [batch, heads, group, len, len])
    }
}

fn weighted(c: &mut Call<'_>, x: Value, weights: Option<Value>) -> Result<Value> {
    weights.map_or(Ok(x), |weights| c.binary(Binary::Mul, x, weights))
}

/// The factors by which the state decays over parts of a chunk.
#[derive(Clone, Copy)]
struct Decays {
    /// From before the first token to each one.
    since_start: Value,
    /// To each token, from each earlier one along a further axis.
    between: Value,
    /// From each token to the last.
    until_end: Value,
    /// Over all the tokens, as a column.
    whole: Value,
}

impl Decays {
    /// Each span is summed by itself. A difference of running sums would lose a slow decay that follows a fast one.
    fn new(c: &mut Call<'_>, decay: Value, triangles: &Triangles) -> Result<Self> {
        let accumulated = |c: &mut Call<'_>, x| {
            let running = RowOp::CumSum { exclusive: false, reverse: false };
            let sums = c.along_axis(Op::Row(running), x, TOKENS)?;
            c.unary(Unary::Exp, sums)
        };
        let (shape, len) = (c.shape(decay), triangles.len);
        let since_start = accumulated(c, decay)?;
        let columns = c.reshape(decay, joined([&shape[..=TOKENS], &[1], &shape[TOKENS + 1..]]))?;
        let (is_later, zero) = (c.reshape(triangles.is_later, [len, len, 1])?, c.zero(decay)?);
        let terms = c.select(is_later, columns, zero)?;
        let between = accumulated(c, terms)?;
        let until_end = c.slice(between, TOKENS, len - 1..len)?;
        let whole = c.slice(since_start, TOKENS, len - 1..len)?;
        let (until_end, whole) = (c.reshape(until_end, shape)?, c.transpose(whole, TRANSPOSED)?);
        Ok(Self { since_start, between, until_end, whole })
    }
}

/// The constant square matrices that chunks of one length share.
struct Triangles {
    len: usize,
    identity: Value,
    /// Below the diagonal.
    is_later: Value,
    /// On or below it.
    is_reached: Value,
    /// The lower left quarters of the blocks along the diagonal that are 2 wide, then 4, and so on.
    corners: Vec<Value>,
}

impl Triangles {
    fn new(c: &mut Call<'_>, len: usize, like: Value) -> Result<Self> {
        let mut square =
            |holds: &dyn Fn(usize, usize) -> bool| c.table([len, len], |at| holds(at / len, at % len));
        let levels = 0..len.next_power_of_two().ilog2();
        let corners =
            levels.map(|level| square(&|row, column| row > column && (row ^ column).ilog2() == level));
        let corners = corners.collect::<Result<_>>()?;
        let is_later = square(&|row, column| row > column)?;
        let is_reached = square(&|row, column| row >= column)?;
        let is_diagonal = square(&|row, column| row == column)?;
        Ok(Self { len, identity: c.cast(is_diagonal, c.dtype(like))?, is_later, is_reached, corners })
    }

    /// The inverse of the identity plus what `system` has below its diagonal. The inverses of the blocks along the diagonal
    /// are joined in pairs, which unlike a series of powers never makes large terms that must cancel.
    fn invert(&self, c: &mut Call<'_>, system: Value) -> Result<Value> {
        let zero = c.zero(system)?;
        self.corners.iter().enumerate().try_fold(self.identity, |inverse, (level, &is_corner)| {
            let mut corner = c.select(is_corner, system, zero)?;
            if level > 0 {
                corner = c.multiply(inverse, corner, false)?;
                corner = c.multiply(corner, inverse, false)?;
            }
            c.binary(Binary::Sub, inverse, corner)
        })
    }
}
