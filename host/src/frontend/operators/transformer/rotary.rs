//! Rotary embeddings, which turn pairs of a head's elements by angles that depend on the token's position.

use super::{merge_heads, split_heads};
use crate::error::{Result, ensure};
use crate::frontend::operators::call::{Call, count};
use crate::ir::{Binary, Op, Value};
use crate::tensor::Span;

#[derive(Clone, Copy)]
pub struct Rotation {
    /// The cosines and the sines, which broadcast to `[batch, 1, tokens, pairs]`.
    pub angles: [Value; 2],
    /// Whether a pair is two neighbours, and not one element from each half.
    pub is_interleaved: bool,
}

impl Rotation {
    /// Turns the first pairs of each head of `[batch, heads, tokens, size]`.
    pub fn apply(self, c: &mut Call<'_>, x: Value) -> Result<Value> {
        let [batch, heads, tokens, size] = c.dims(x, "the input")?;
        let [cos, sin] = self.angles;
        let [sequences, _, angles, pairs] = c.dims(cos, "the table of cosines")?;
        c.check_shape(sin, "the table of sines", &c.shape(cos))?;
        ensure!(
            (sequences == batch || sequences == 1) && angles == tokens && (1..=size / 2).contains(&pairs),
            "{pairs} angles for each of {sequences} by {angles} tokens do not fit heads of {:?}",
            c.shape(x)
        );
        let (step, second) = if self.is_interleaved { (2, 1) } else { (1, pairs) };
        let real = c.slice(x, 3, Span { start: 0, step, len: pairs })?;
        let imaginary = c.slice(x, 3, Span { start: second, step, len: pairs })?;
        let mut combine = |binary, a, b| {
            let (a, b) = (c.binary(Binary::Mul, a, cos)?, c.binary(Binary::Mul, b, sin)?);
            c.binary(binary, a, b)
        };
        let mut parts = vec![combine(Binary::Sub, real, imaginary)?, combine(Binary::Add, imaginary, real)?];
        if self.is_interleaved {
            for part in &mut parts {
                *part = c.reshape(*part, [batch, heads, tokens, pairs, 1])?;
            }
            let joined = c.apply(Op::Concat { axis: 4 }, &parts)?;
            parts = vec![c.reshape(joined, [batch, heads, tokens, 2 * pairs])?];
        }
        if 2 * pairs < size {
            parts.push(c.slice(x, 3, 2 * pairs..size)?);
        }
        if let [only] = parts[..] { Ok(only) } else { c.apply(Op::Concat { axis: 3 }, &parts) }
    }
}

/// The rows of the tables of cosines and sines for `positions`, which are `[sequences, 1, tokens, 1]`.
pub fn look_up(c: &mut Call<'_>, [cos, sin]: [Value; 2], positions: Value) -> Result<[Value; 2]> {
    let [sequences, _, tokens, _] = c.dims(positions, "the positions")?;
    let positions = c.reshape(positions, [sequences, 1, tokens])?;
    let mut rows = |table| {
        c.dims::<2>(table, "a table of cosines or sines")?;
        c.apply(Op::Gather { axis: 0 }, &[table, positions])
    };
    Ok([rows(cos)?, rows(sin)?])
}

/// `position_ids` of `[sequences, tokens]`, as [`look_up`] takes them.
pub fn stated_positions(c: &mut Call<'_>, ids: Value) -> Result<Value> {
    let [sequences, tokens] = c.dims(ids, "position_ids")?;
    c.reshape(ids, [sequences, 1, tokens, 1])
}

/// Turns the node's first input as its attributes say. If that has no axis of heads, there are `heads` of them.
pub fn as_stated(c: &mut Call<'_>, angles: [Value; 2], heads: usize) -> Result<Value> {
    let input = c.input(0)?;
    let is_flat = c.rank(input) == 3;
    let x = if is_flat { split_heads(c, input, "the input", heads)? } else { input };
    let [.., size] = c.dims::<4>(x, "the input")?;
    let turned = match count("rotary_embedding_dim", c.attribute_or("rotary_embedding_dim", 0)?, 0)? {
        0 => size,
        stated => stated,
    };
    let [.., pairs] = c.dims::<4>(angles[0], "the table of cosines")?;
    ensure!(2 * pairs == turned, "the tables have {pairs} angles, for turning {turned} elements");
    let y = Rotation { angles, is_interleaved: c.flag("interleaved", false)? }.apply(c, x)?;
    if is_flat { merge_heads(c, y) } else { Ok(y) }
}

pub fn embedding(c: &mut Call<'_>) -> Result<Value> {
    let [cos, sin] = [c.input(1)?, c.input(2)?];
    let angles = if let Some(ids) = c.optional(3) {
        let positions = stated_positions(c, ids)?;
        look_up(c, [cos, sin], positions)?
    } else {
        let mut for_all_heads = |table| {
            let [sequences, tokens, pairs] = c.dims(table, "a table of cosines or sines")?;
            c.reshape(table, [sequences, 1, tokens, pairs])
        };
        [for_all_heads(cos)?, for_all_heads(sin)?]
    };
    let heads = count("num_heads", c.attribute_or("num_heads", 0)?, 0)?;
    as_stated(c, angles, heads)
}
