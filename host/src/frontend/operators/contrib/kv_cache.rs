//! GroupQueryAttention's cache, which holds a number of tokens for each sequence that only the run knows.

use crate::error::{Result, ensure};
use crate::frontend::operators::Call;
use crate::frontend::operators::transformer::masks;
use crate::ir::{Binary, Op, Value};

/// The tokens of each sequence, as int64 in `[batch, 1, 1, 1]`.
#[derive(Clone, Copy)]
pub struct Lengths {
    /// The position of the first query.
    pub past: Value,
    /// How many there are after this step.
    pub total: Value,
}

/// Each pair is of keys and of values, in `[batch, heads, tokens, size]`.
pub struct Cache {
    past: Option<[Value; 2]>,
    new: [Value; 2],
    past_len: usize,
    new_len: usize,
}

/// A cache after a step.
pub struct Updated {
    /// What the next step is given.
    pub present: [Value; 2],
    /// What this step attends to.
    pub visible: [Value; 2],
    /// Counted from the first of `visible`.
    pub lengths: Lengths,
}

impl Cache {
    /// With no `new` tokens, another layer has put those of the queries in the `past`.
    pub fn new(c: &Call<'_>, past: Option<[Value; 2]>, new: [Value; 2], queries: usize) -> Result<Self> {
        let shape @ [batch, heads, new_len, size] = c.dims(new[0], "the key")?;
        ensure!(new_len == queries || new_len == 0, "there are {new_len} new keys for {queries} queries");
        c.check_shape(new[1], "the value", &shape)?;
        let [.., past_len, _] = past.map_or(Ok([0; 4]), |[key, _]| c.dims(key, "the past key"))?;
        for &past in past.iter().flatten() {
            c.check_shape(past, "the past key or value", &[batch, heads, past_len, size])?;
        }
        Ok(Self { past, new, past_len, new_len })
    }

    /// Keeps every token. No sequence has more than `longest`.
    pub fn grow(&self, c: &mut Call<'_>, lengths: Lengths, longest: usize) -> Result<Updated> {
        let kept = if self.new_len == 0 { lengths.total } else { lengths.past };
        let present @ [key, value] = self.append(c, kept, self.past_len.max(longest))?;
        let visible = [c.slice(key, 2, 0..longest)?, c.slice(value, 2, 0..longest)?];
        Ok(Updated { present, visible, lengths })
    }

    /// Keeps the latest tokens: at least a `window` of them, and at most as many as the past has room for.
    pub fn slide(&self, c: &mut Call<'_>, lengths: Lengths, window: usize) -> Result<Updated> {
        let capacity = self.past_len;
        ensure!(window <= capacity, "a window of {window} does not fit a cache of {capacity}");
        ensure!(self.new_len > 0, "a sliding cache needs new keys");
        // Whenever the cache overflows, all that the window has passed is evicted at once.
        let (stride, lag) = (c.scalar((capacity - window + 1) as i64), c.scalar(window as i64));
        let mut evicted = |tokens| {
            let (passed, zero) = (c.binary(Binary::Sub, tokens, lag)?, c.zero(lag)?);
            let passed = c.binary(Binary::Max, passed, zero)?;
            let evictions = c.binary(Binary::Div, passed, stride)?;
            c.binary(Binary::Mul, evictions, stride)
        };
        let (before, after) = (evicted(lengths.past)?, evicted(lengths.total)?);
        let mut rebased = |position| c.binary(Binary::Sub, position, before);
        let (past, total, first_kept) = (rebased(lengths.past)?, rebased(lengths.total)?, rebased(after)?);

        let visible = self.append(c, past, capacity + self.new_len)?;
        let last = c.scalar((capacity + self.new_len - 1) as i64);
        let rows = masks::positions(c, first_kept, capacity)?;
        let rows = c.binary(Binary::Min, rows, last)?;
        Ok(Updated { present: pick(c, visible, rows)?, visible, lengths: Lengths { past, total } })
    }

    /// `len` rows for each sequence: the first `kept` of the past, the new ones, and then zeros. So nothing in the unused
    /// part of a cache, not even a NaN, reaches the output.
    fn append(&self, c: &mut Call<'_>, kept: Value, len: usize) -> Result<[Value; 2]> {
        // Rows are picked from the new ones, a row of zeros, and the past, which is last so that a run fails if it is short.
        let places = c.table([len, 1], |place| place as i64)?;
        let past_rows = c.table([len, 1], |place| (self.new_len + 1 + place) as i64)?;
        let (is_past, zero_row) = (c.binary(Binary::Less, places, kept)?, c.scalar(self.new_len as i64));
        let new_rows = c.binary(Binary::Sub, places, kept)?;
        let new_rows = c.binary(Binary::Min, new_rows, zero_row)?;
        let rows = c.select(is_past, past_rows, new_rows)?;

        let [batch, heads, _, size] = c.dims(self.new[0], "the key")?;
        let zeros = c.zeros(self.new[0], &[batch, heads, 1, size])?;
        let mut joined = |at: usize| {
            let parts = [self.new[at], zeros].into_iter().chain(self.past.map(|past| past[at]));
            c.apply(Op::Concat { axis: 2 }, &Vec::from_iter(parts))
        };
        let sources = [joined(0)?, joined(1)?];
        pick(c, sources, rows)
    }
}

/// The tokens that `rows`, of `[batch, 1, len, 1]`, names for each sequence.
fn pick(c: &mut Call<'_>, [key, value]: [Value; 2], rows: Value) -> Result<[Value; 2]> {
    let [batch, heads, _, _] = c.dims(key, "the key")?;
    let rows = c.expand(rows, [batch, heads, c.shape(rows)[2], 1])?;
    let mut picked = |source| c.apply(Op::GatherNd { batch_dims: 2 }, &[source, rows]);
    Ok([picked(key)?, picked(value)?])
}
