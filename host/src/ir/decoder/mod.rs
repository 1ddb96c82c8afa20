//! The primitives of a decoder: a cache of keys and values that grows in place, attention to it, rotary embeddings and
//! RMS normalisation.
//!
//! A step's place in the sequence is data, called its span: int64 `[past, total]`. The first `total - past` of the step's
//! tokens are live, at those positions. The others are dead, and only pad the step to the length of its plan.

mod cache;

use std::ops::Range;

pub(crate) use cache::{CACHE_BLOCK, CACHE_PANEL, CACHE_PLANES, CacheLayout, CacheShape, live_positions};

use super::{Op, broadcast_shapes, joined};
use crate::error::{Result, ensure};
use crate::tensor::{DType, TensorType};

/// Queries, keys and values are float32 `[1, heads, tokens, size]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DecoderOp {
    /// From a cache, a span, keys and values, to the cache with the live ones at their positions. It can work in place.
    Append,
    /// From queries, a cache that has their keys and values, a span, and [further inputs](Attend::split).
    Attend(Attend),
    /// From heads, cosines and sines, and perhaps a span.
    Rotary(Rotary),
    /// Divides each row by the root of its mean square, and multiplies it by a second input if there is one.
    RmsNorm { epsilon: f32 },
}

/// Scaled dot-product attention. Neighbouring heads of the query share a head of the cache. A dead token gets zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attend {
    pub value_size: usize,
    pub scale: f32,
    /// If positive, the scaled scores are squashed to within this bound.
    pub softcap: f32,
    /// How many tokens a query sees, of which its own is the last. With `None`, it sees later tokens too.
    pub window: Option<usize>,
    /// For each head, the score of a further key that has no value.
    pub has_sinks: bool,
    /// `[1, heads or 1, tokens or 1, positions]`, added to the scores.
    pub has_bias: bool,
}

/// Turns the first `pairs` pairs of each row. The tables have an angle for each pair, or for each element of a pair.
/// They broadcast to the rows, unless there is a span: then they have a row for each position, and dead tokens get zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rotary {
    pub pairs: usize,
    /// Whether a pair is two neighbours, and not one element from each half.
    pub is_interleaved: bool,
}

impl From<DecoderOp> for Op {
    fn from(op: DecoderOp) -> Self {
        Self::Decoder(op)
    }
}

impl DecoderOp {
    pub(super) fn output_type(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        match self {
            Self::Append => check_append(inputs)?,
            Self::Attend(attend) => return attend.output_type(inputs),
            Self::Rotary(rotary) => rotary.check(inputs)?,
            Self::RmsNorm { .. } => {
                let (x, row) = (inputs[0], &inputs[0].shape()[inputs[0].rank() - 1..]);
                ensure!(x.dtype() == DType::F32, "the input is {x}, where float32 is needed");
                inputs[1..].iter().try_for_each(|scale| check_floats(scale, "the scale", row))?;
            }
        }
        Ok(inputs[0].clone())
    }
}

fn check_floats(ty: &TensorType, what: &str, shape: &[usize]) -> Result<()> {
    let fits = ty.dtype() == DType::F32 && ty.shape() == shape;
    ensure!(fits, "{what} is {ty}, where float32 {shape:?} is needed");
    Ok(())
}

fn check_span(span: &TensorType) -> Result<()> {
    let fits = span.dtype() == DType::I64 && span.elements() == 2;
    ensure!(fits, "the span is {span}, where two int64 are needed");
    Ok(())
}

/// The heads, tokens and size of one sequence's queries, keys or values.
fn head_dims(ty: &TensorType, what: &str) -> Result<[usize; 3]> {
    let fits = ty.dtype() == DType::F32 && matches!(ty.shape(), [1, (1..), (1..), (1..)]);
    ensure!(fits, "{what} is {ty}, where float32 [1, heads, tokens, size] is needed");
    Ok([1, 2, 3].map(|axis| ty.shape()[axis]))
}

fn check_append(inputs: &[&TensorType]) -> Result<()> {
    let [_, tokens, key_size] = head_dims(inputs[2], "the key")?;
    let [.., value_size] = head_dims(inputs[3], "the value")?;
    let heads = CacheLayout::checked(inputs[0], [key_size, value_size])?.shape.key_heads;
    check_span(inputs[1])?;
    check_floats(inputs[2], "the key", &[1, heads, tokens, key_size])?;
    check_floats(inputs[3], "the value", &[1, heads, tokens, value_size])
}

impl Attend {
    /// Picks the bias and the sinks out of the inputs that follow the span.
    pub fn split<T: Copy>(self, rest: &[T]) -> (Option<T>, Option<T>) {
        (self.has_bias.then(|| rest[0]), self.has_sinks.then(|| rest[usize::from(self.has_bias)]))
    }

    /// The positions that the query at `position` sees, of `total`.
    #[inline(always)]
    pub fn visible(self, position: usize, total: usize) -> Range<usize> {
        self.window.map_or(0..total, |window| (position + 1).saturating_sub(window)..position + 1)
    }

    fn output_type(self, inputs: &[&TensorType]) -> Result<TensorType> {
        let [heads, tokens, size] = head_dims(inputs[0], "the query")?;
        let key_heads = CacheLayout::checked(inputs[1], [size, self.value_size])?.shape.key_heads;
        ensure!(heads.is_multiple_of(key_heads), "{heads} heads cannot share {key_heads} evenly");
        check_span(inputs[2])?;
        let (bias, sinks) = self.split(&inputs[3..]);
        if let Some(sinks) = sinks {
            check_floats(sinks, "the vector of sinks", &[heads])?;
        }
        if let Some(bias) = bias {
            let [own_heads, own_tokens, _] = head_dims(bias, "the bias")?;
            let fits = [1, heads].contains(&own_heads) && [1, tokens].contains(&own_tokens);
            ensure!(fits, "the bias is {bias}, for {heads} heads and {tokens} tokens");
        }
        TensorType::new(DType::F32, [1, heads, tokens, self.value_size])
    }
}

impl Rotary {
    /// Where the two elements of a pair lie in their row.
    #[inline(always)]
    pub fn places(self, pair: usize) -> [usize; 2] {
        if self.is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, self.pairs + pair] }
    }

    fn check(self, inputs: &[&TensorType]) -> Result<()> {
        let (x, cos) = (inputs[0], inputs[1]);
        check_floats(cos, "the table of cosines", cos.shape())?;
        check_floats(inputs[2], "the table of sines", cos.shape())?;
        let fits = match (x.shape().split_last(), cos.shape().split_last()) {
            (Some((&size, rows)), Some((&width, table_rows))) => {
                let fits_rows = match inputs.get(3) {
                    Some(span) => {
                        head_dims(x, "the input").and(check_span(span)).map(|()| cos.rank() == 2)?
                    }
                    None => rows.len() <= 3 && broadcast_shapes(rows, table_rows)? == joined([rows]),
                };
                fits_rows
                    && (1..=size / 2).contains(&self.pairs)
                    && [self.pairs, 2 * self.pairs].contains(&width)
            }
            _ => false,
        };
        ensure!(fits && x.dtype() == DType::F32, "tables of {:?} cannot turn heads of {x}", cos.shape());
        Ok(())
    }
}
