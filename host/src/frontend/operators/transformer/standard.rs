//! ONNX's Attention.

use super::attention::Attention;
use super::{cache, masks, merge_heads, split_heads};
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::Call;
use crate::ir::{Binary, Op, Reduction, Value};
use crate::tensor::DType;

const HIDDEN: f32 = f32::NEG_INFINITY;

pub fn attention(c: &mut Call<'_>) -> Result<Value> {
    let is_flat = c.input(0).map(|query| c.rank(query) == 3)?;
    let [query, key, value] = heads(c, is_flat)?;
    let past = cache::optional_pair(c, 4)?;
    let (past_len, key, value) = cache::extended(c, past, key, value)?;
    // The softmax is never less precise than float32, nor than the inputs.
    c.attribute::<i64>("softmax_precision")?;

    let [.., keys, _] = c.dims::<4>(key, "the key")?;
    let bias = bias(c, query, past_len, keys)?;
    let may_hide_all = c.optional(3).or(c.optional(6)).is_some() && keys > 0;
    let sees_any = bias.filter(|_| may_hide_all).map(|bias| sees_any(c, bias)).transpose()?;
    // A row that is all hidden is opened, to keep NaN out of the softmax, and its results are dropped.
    let opened = bias.map(|bias| or_zero(c, sees_any, bias)).transpose()?;
    let (scale, softcap) = (c.attribute("scale")?, c.attribute_or("softcap", 0.0)?);
    let stages = Attention { scale, softcap, bias: opened, ..Attention::of([query, key, value]) }.emit(c)?;

    let scores = match c.attribute_or("qk_matmul_output_mode", 0i64)? {
        0 => stages.scaled,
        1 => stages.capped,
        2 => c.plus(stages.capped, bias)?,
        3 => or_zero(c, sees_any, stages.probabilities)?,
        mode => return Err(invalid!("qk_matmul_output_mode is {mode}, outside the range from 0 to 3")),
    };
    c.node.further_outputs = vec![key, value, scores];
    let output = or_zero(c, sees_any, stages.output)?;
    if is_flat { merge_heads(c, output) } else { Ok(output) }
}

/// The query, the key and the value, each with an axis of heads.
fn heads(c: &mut Call<'_>, is_flat: bool) -> Result<[Value; 3]> {
    let stated = [c.attribute::<i64>("q_num_heads")?, c.attribute("kv_num_heads")?];
    let mut input = |position: usize, what| {
        let (x, stated) = (c.input(position)?, stated[position.min(1)]);
        if is_flat {
            let heads = stated.ok_or_else(|| invalid!("3-D inputs need q_num_heads and kv_num_heads"))?;
            return split_heads(c, x, what, heads.max(0) as usize);
        }
        let [_, heads, _, _] = c.dims(x, what)?;
        let stated = stated.unwrap_or(heads as i64);
        ensure!(stated == heads as i64, "{what} has {heads} heads, but the attribute says {stated}");
        Ok(x)
    };
    Ok([input(0, "the query")?, input(1, "the key")?, input(2, "the value")?])
}

/// All that the mask, the lengths and causality add to the scores.
fn bias(c: &mut Call<'_>, query: Value, past_len: usize, keys: usize) -> Result<Option<Value>> {
    let [batch, _, queries, _] = c.dims(query, "the query")?;
    let stated = c.optional(3).map(|mask| stated_bias(c, mask, query, keys)).transpose()?;
    let lengths = c.optional(6).map(|x| masks::per_sequence(c, x, "nonpad_kv_seqlen", batch)).transpose()?;
    ensure!(lengths.is_none() || past_len == 0, "nonpad_kv_seqlen cannot go with past keys");
    let mask = match (lengths, c.flag("is_causal", false)?) {
        (None, true) if past_len + 1 < keys => {
            let first = c.scalar(past_len as i64);
            Some(masks::causal(c, first, queries, keys)?)
        }
        (None, _) => None,
        (Some(lengths), false) => Some(masks::before(c, keys, lengths)?),
        // The queries are the last of the tokens in the cache.
        (Some(lengths), true) => {
            let new = c.scalar(queries as i64);
            let first = c.binary(Binary::Sub, lengths, new)?;
            Some(masks::causal(c, first, queries, keys)?)
        }
    };
    masks::hide(c, stated, mask, HIDDEN, query)
}

/// The input `attn_mask` as a bias. It hides the keys that it is too short for.
fn stated_bias(c: &mut Call<'_>, mask: Value, query: Value, keys: usize) -> Result<Value> {
    let (zero, hidden) = (c.zero(query)?, c.scalar_like(query, HIDDEN)?);
    let bias = match c.dtype(mask) {
        DType::Bool => c.select(mask, zero, hidden)?,
        _ => c.cast(mask, c.dtype(query))?,
    };
    let mut shape = c.shape(bias);
    let Some(len) = shape.last_mut() else { return c.reshape(bias, [1]) };
    // Only from opset 24 is a length of 1 padded, and not broadcast.
    if *len >= keys || (*len == 1 && c.opset() < 24) {
        return Ok(bias);
    }
    *len = keys - *len;
    let margin = c.expand(hidden, &shape)?;
    c.apply(Op::Concat { axis: shape.len() - 1 }, &[bias, margin])
}

/// Whether each query sees some key. As in onnxruntime, the lowest float hides one, as minus infinity does.
fn sees_any(c: &mut Call<'_>, bias: Value) -> Result<Value> {
    let highest = c.apply(Op::Reduce { reduction: Reduction::Max, axis: c.rank(bias) - 1 }, &[bias])?;
    let is_blind = c.with_float(Binary::LessOrEqual, highest, f32::MIN)?;
    let no = c.scalar(false);
    c.binary(Binary::Equal, is_blind, no)
}

fn or_zero(c: &mut Call<'_>, is_kept: Option<Value>, x: Value) -> Result<Value> {
    let Some(is_kept) = is_kept else { return Ok(x) };
    let zero = c.zero(x)?;
    c.select(is_kept, x, zero)
}
