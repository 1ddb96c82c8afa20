//! com.microsoft's Attention and MultiHeadAttention.

use super::{only_default, refuse_inputs};
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::call::{Call, count, counts};
use crate::frontend::operators::transformer::attention::{Attention, Stages};
use crate::frontend::operators::transformer::rotary::Rotation;
use crate::frontend::operators::transformer::{SWAP_HEADS, cache, masks, merge_heads, split_heads};
use crate::ir::{Binary, Op, Value};
use crate::tensor::DType;

/// The base of the rotary embedding's wavelengths.
const ROTARY_BASE: f64 = 10_000.0;

pub fn with_projection(c: &mut Call<'_>) -> Result<Value> {
    let (x, weights, bias) = (c.input(0)?, c.input(1)?, c.optional(2));
    c.dims::<3>(x, "the input")?;
    c.dims::<2>(weights, "the weight")?;
    // One product makes all three, so the weights are packed whole and never sliced.
    let projected = c.multiply(x, weights, false)?;
    let projected = c.plus(projected, bias)?;
    let (mask, past, attention_bias) = (c.optional(3), c.optional(4), c.optional(5));
    refuse_inputs(c, 6, &["past_sequence_length"])?;
    self_attention(c, projected, mask, past, attention_bias)
}

/// All of Attention that follows its projection, which has the queries, keys and values side by side in
/// `[batch, tokens, width]`. It reads the node's attributes, and adds `present` to its outputs.
pub fn self_attention(
    c: &mut Call<'_>,
    projected: Value,
    mask: Option<Value>,
    past: Option<Value>,
    attention_bias: Option<Value>,
) -> Result<Value> {
    only_default(c, "past_present_share_buffer", 0i64)?;
    let [mut query, mut key, value] = split_projection(c, projected)?;
    let past = past.map(|past| unstack(c, past)).transpose()?;
    let first = past.map_or(0, |[key, _]| c.shape(key)[2]);
    if let Some(rotation) = rotation(c, query, first)? {
        (query, key) = (rotation.apply(c, query)?, rotation.apply(c, key)?);
    }
    let (past_len, key, value) = cache::extended(c, past, key, value)?;
    if c.node.output_count > 1 {
        let both = c.apply(Op::Concat { axis: 0 }, &[key, value])?;
        c.node.further_outputs = vec![c.reshape(both, [&[2], &c.shape(key)[..]].concat())?];
    }
    let stages = attend(c, [query, key, value], past_len, mask, attention_bias)?;
    merge_heads(c, stages.output)
}

fn split_projection(c: &mut Call<'_>, projected: Value) -> Result<[Value; 3]> {
    let (heads, [.., width]) = (c.positive("num_heads")?, c.dims::<3>(projected, "the projection")?);
    let stated = c.attribute::<Vec<i64>>("qkv_hidden_sizes")?.filter(|sizes| !sizes.is_empty());
    let sizes = counts("a hidden size", &stated.unwrap_or(vec![width as i64 / 3; 3]), 1)?;
    ensure!(
        sizes.len() == 3 && sizes.iter().sum::<usize>() == width,
        "the weights have {width} columns, for a query, a key and a value of {sizes:?}"
    );
    let mut part = |number: usize, what| {
        let start = sizes[..number].iter().sum();
        let columns = c.slice(projected, 2, start..start + sizes[number])?;
        split_heads(c, columns, what, heads)
    };
    Ok([part(0, "the query")?, part(1, "the key")?, part(2, "the value")?])
}

/// The keys and the values of `[2, batch, heads, tokens, size]`.
fn unstack(c: &mut Call<'_>, past: Value) -> Result<[Value; 2]> {
    let [_, batch, heads, tokens, size] = c.dims(past, "the past")?;
    c.check_shape(past, "the past", &[2, batch, heads, tokens, size])?;
    let mut half = |at| c.slice(past, 0, at..at + 1).and_then(|x| c.reshape(x, [batch, heads, tokens, size]));
    Ok([half(0)?, half(1)?])
}

/// GPT-NeoX's rotation of tokens from the position `first` on, if the node asks for it.
fn rotation(c: &mut Call<'_>, query: Value, first: usize) -> Result<Option<Rotation>> {
    let [_, _, tokens, size] = c.dims(query, "the query")?;
    let stated = count("rotary_embedding_dim", c.attribute_or("rotary_embedding_dim", 0)?, 0)?;
    if !c.flag("do_rotary", false)? {
        return Ok(None);
    }
    let pairs = if stated == 0 { size / 2 } else { stated / 2 };
    let angle = |at| (first + at / pairs) as f64 / ROTARY_BASE.powf((at % pairs) as f64 / pairs as f64);
    let mut table = |function: fn(f64) -> f64| {
        let table = c.table([1, 1, tokens, pairs], |at| function(angle(at)))?;
        c.cast(table, c.dtype(query))
    };
    Ok(Some(Rotation { angles: [table(f64::cos)?, table(f64::sin)?], is_interleaved: false }))
}

pub fn multi_head(c: &mut Call<'_>) -> Result<Value> {
    let [query, key, value] = multi_head_inputs(c)?;
    let (mask, attention_bias, past) = (c.optional(4), c.optional(5), cache::optional_pair(c, 6)?);
    refuse_inputs(c, 8, &["past_sequence_length", "cache_indirection"])?;
    let (past_len, key, value) = cache::extended(c, past, key, value)?;
    let stages = attend(c, [query, key, value], past_len, mask, attention_bias)?;
    c.node.further_outputs = vec![key, value, stages.biased];
    merge_heads(c, stages.output)
}

/// The query, the key and the value, with their biases, from any of the ways to give them.
fn multi_head_inputs(c: &mut Call<'_>) -> Result<[Value; 3]> {
    let (heads, query) = (c.positive("num_heads")?, c.input(0)?);
    let flat = |c: &mut Call<'_>, x, what| split_heads(c, x, what, heads);
    let (mut parts, is_projected) = match (c.optional(1), c.optional(2)) {
        (None, None) => (unpack(c, query, heads, 3)?, false),
        (Some(both), None) => {
            ([vec![flat(c, query, "the query")?], unpack(c, both, heads, 2)?].concat(), false)
        }
        // Cross attention may be given keys and values from an earlier step, which have their biases already.
        (Some(key), Some(value)) if c.rank(key) == 4 => {
            c.dims::<4>(value, "the value")?;
            (vec![flat(c, query, "the query")?, key, value], true)
        }
        (Some(key), Some(value)) => (
            vec![flat(c, query, "the query")?, flat(c, key, "the key")?, flat(c, value, "the value")?],
            false,
        ),
        (None, Some(_)) => return Err(invalid!("there is a value, but no key")),
    };
    if let Some(bias) = c.optional(3) {
        c.check_shape(bias, "the bias", &[parts.iter().map(|&part| heads * c.shape(part)[3]).sum()])?;
        let mut start = 0;
        for part in &mut parts[..if is_projected { 1 } else { 3 }] {
            let size = c.shape(*part)[3];
            let own = c.slice(bias, 0, start..start + heads * size)?;
            let own = c.reshape(own, [heads, 1, size])?;
            *part = c.plus(*part, Some(own))?;
            start += heads * size;
        }
    }
    Ok([parts[0], parts[1], parts[2]])
}

/// The `count` tensors in `[batch, tokens, heads, count, size]`.
fn unpack(c: &mut Call<'_>, packed: Value, heads: usize, count: usize) -> Result<Vec<Value>> {
    let [batch, tokens, _, _, size] = c.dims(packed, "a packed input")?;
    c.check_shape(packed, "a packed input", &[batch, tokens, heads, count, size])?;
    let part = |at| {
        let part = c.slice(packed, 3, at..at + 1)?;
        let part = c.reshape(part, [batch, tokens, heads, size])?;
        c.transpose(part, SWAP_HEADS)
    };
    (0..count).map(part).collect()
}

/// A mask only lowers a score by `mask_filter_value`, and causality by the lowest float, so no row is ever empty.
fn attend(
    c: &mut Call<'_>,
    inputs @ [query, key, _]: [Value; 3],
    past_len: usize,
    mask: Option<Value>,
    attention_bias: Option<Value>,
) -> Result<Stages> {
    let ([batch, _, queries, _], keys) = (c.dims(query, "the query")?, c.shape(key)[2]);
    let filter = c.attribute_or("mask_filter_value", -10_000.0)?;
    let mask = mask.map(|mask| padding_mask(c, mask, [batch, queries, keys], past_len)).transpose()?;
    let mut bias = masks::hide(c, None, mask.flatten(), filter, query)?;
    if c.flag("unidirectional", false)? && queries > 1 {
        // The last query sees every key, even if there are more new keys than queries.
        let last_seen =
            c.table([queries, 1], |at| if at + 1 < queries { past_len + at } else { keys } as i64)?;
        let causal = masks::through(c, keys, last_seen)?;
        bias = masks::hide(c, bias, Some(causal), f32::MIN, query)?;
    }
    let bias = match (bias, attention_bias) {
        (Some(a), Some(b)) => Some(c.binary(Binary::Add, a, b)?),
        (a, b) => a.or(b),
    };
    let scale = c.attribute("scale")?.filter(|&scale| scale != 0.0);
    Attention { scale, bias, ..Attention::of(inputs) }.emit(c)
}

/// The keys that `mask` leaves visible. Its shape tells what its integers mean.
fn padding_mask(
    c: &mut Call<'_>,
    mask: Value,
    [batch, queries, keys]: [usize; 3],
    past_len: usize,
) -> Result<Option<Value>> {
    ensure!(c.dtype(mask).is_integer(), "the mask is {}, not integers", c.dtype(mask));
    let mask = c.cast(mask, DType::I64)?;
    let bounds = |c: &mut Call<'_>, start| {
        let part = c.slice(mask, 0, start..start + batch)?;
        masks::per_sequence(c, part, "the mask", batch)
    };
    let flags = match c.shape(mask)[..] {
        // Where each sequence ends. The longer form goes on with offsets that only packed batches need.
        [len] if len == batch || len == 3 * batch + 2 => {
            return bounds(c, 0).and_then(|ends| masks::before(c, keys, ends)).map(Some);
        }
        // Where each ends, and then where each starts.
        [len] if len == 2 * batch => {
            let (ends, starts) = (bounds(c, 0)?, bounds(c, batch)?);
            let (before, since) = (masks::before(c, keys, ends)?, masks::since(c, keys, starts)?);
            return masks::both(c, before, since).map(Some);
        }
        [rows, len] if [rows, len] == [batch, keys] => c.reshape(mask, [batch, 1, 1, keys])?,
        // This would lower all of a row's scores alike.
        [rows, 1] if rows == batch || rows == 1 => return Ok(None),
        [a, b, len] if [a, b, len] == [batch, queries, keys] => c.reshape(mask, [batch, 1, queries, keys])?,
        // A square for the longest sequence.
        [a, 1, side, len] if a == batch && side == len && side >= keys.max(past_len + queries) => {
            let rows = c.slice(mask, 2, past_len..past_len + queries)?;
            c.slice(rows, 3, 0..keys)?
        }
        ref shape => {
            return Err(invalid!(
                "a mask of {shape:?} does not fit {batch} sequences of {queries} queries and {keys} keys"
            ));
        }
    };
    let zero = c.scalar(0i64);
    c.binary(Binary::Less, zero, flags).map(Some)
}
