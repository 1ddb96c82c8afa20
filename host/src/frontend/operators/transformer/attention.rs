//! Scaled dot-product attention. Every operator that attends is spelt out here.

use super::{group_size, scaled_query};
use crate::error::Result;
use crate::frontend::operators::Call;
use crate::ir::{Binary, Op, RowOp, Unary, Value};

/// The query, key and value are each `[batch, heads, tokens, size]`. Neighbouring heads of the query may share one head
/// of the others.
pub struct Attention {
    pub query: Value,
    pub key: Value,
    pub value: Value,
    /// By default, the reciprocal of the root of the heads' size.
    pub scale: Option<f32>,
    /// If positive, the scores are squashed to within this bound.
    pub softcap: f32,
    /// Added to the scores, to which it broadcasts. Masks are part of it.
    pub bias: Option<Value>,
    /// For each head, or one for all: the score of a further key, which has no value.
    pub sinks: Option<Value>,
}

/// The steps of an attention. All but the output are `[batch, heads, queries, keys]`.
pub struct Stages {
    pub scaled: Value,
    pub capped: Value,
    pub biased: Value,
    pub probabilities: Value,
    /// `[batch, heads, queries, size]`
    pub output: Value,
}

impl Attention {
    pub fn of([query, key, value]: [Value; 3]) -> Self {
        Self { query, key, value, scale: None, softcap: 0.0, bias: None, sinks: None }
    }

    pub fn emit(self, c: &mut Call<'_>) -> Result<Stages> {
        let [batch, heads, queries, size] = c.dims(self.query, "the query")?;
        let [_, key_heads, keys, _] = c.dims(self.key, "the key")?;
        let [.., value_size] = c.dims::<4>(self.value, "the value")?;
        c.check_shape(self.key, "the key", &[batch, key_heads, keys, size])?;
        c.check_shape(self.value, "the value", &[batch, key_heads, keys, value_size])?;
        // The heads of a group are only more rows against their one head of keys, which is never repeated.
        let rows = group_size(heads, key_heads)? * queries;

        let query = scaled_query(c, self.query, self.scale)?;
        let query = c.reshape(query, [batch, key_heads, rows, size])?;
        let scaled = c.multiply(query, self.key, true)?;
        let scaled = c.reshape(scaled, [batch, heads, queries, keys])?;
        let capped = capped(c, scaled, self.softcap)?;
        let biased = c.plus(capped, self.bias)?;
        let probabilities = softmax(c, biased, self.sinks)?;
        let weights = c.reshape(probabilities, [batch, key_heads, rows, keys])?;
        let output = c.multiply(weights, self.value, false)?;
        let output = c.reshape(output, [batch, heads, queries, value_size])?;
        Ok(Stages { scaled, capped, biased, probabilities, output })
    }
}

fn capped(c: &mut Call<'_>, scores: Value, softcap: f32) -> Result<Value> {
    if softcap > 0.0 {
        let ratio = c.with_float(Binary::Div, scores, softcap)?;
        let squashed = c.unary(Unary::Tanh, ratio)?;
        return c.times(squashed, softcap);
    }
    Ok(scores)
}

fn softmax(c: &mut Call<'_>, scores: Value, sinks: Option<Value>) -> Result<Value> {
    let Some(sinks) = sinks else { return c.apply(Op::Row(RowOp::Softmax), &[scores]) };
    let [batch, heads, queries, keys] = c.dims(scores, "the scores")?;
    let sinks = c.reshape(sinks, [c.ty(sinks).elements(), 1, 1])?;
    let sinks = c.expand(sinks, [batch, heads, queries, 1])?;
    let widened = c.apply(Op::Concat { axis: 3 }, &[scores, sinks])?;
    let probabilities = softmax(c, widened, None)?;
    c.slice(probabilities, 3, 0..keys)
}
