//! GroupQueryAttention, whose cache holds a number of tokens for each sequence that only the run knows.

use super::{only_default, refuse_inputs};
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::call::{Call, count};
use crate::frontend::operators::transformer::attention::Attention;
use crate::frontend::operators::transformer::rotary::{self, Rotation};
use crate::frontend::operators::transformer::{cache, masks, merge_heads, split_heads};
use crate::ir::{Binary, Op, Value};
use crate::tensor::DType;

/// The tokens of each sequence, as int64 in `[batch, 1, 1, 1]`.
#[derive(Clone, Copy)]
struct Lengths {
    /// The position of the first query.
    past: Value,
    /// How many there are after this step.
    total: Value,
}

pub fn attention(c: &mut Call<'_>) -> Result<Value> {
    refuse_unsupported(c)?;
    let [mut query, mut key, value] = heads(c)?;
    let [batch, _, queries, _] = c.dims(query, "the query")?;
    let [longest] = c.integers(6)?[..] else {
        return Err(invalid!("total_sequence_length is not one number"));
    };
    let longest = count("total_sequence_length", longest, queries)?;
    let lengths = lengths(c, batch, queries, longest)?;
    if let Some(rotation) = rotation(c, lengths, queries, longest)? {
        query = rotation.apply(c, query)?;
        if c.shape(key)[2] > 0 {
            key = rotation.apply(c, key)?;
        }
    }
    let [key, value] = present(c, [key, value], lengths, queries, longest)?;
    c.node.further_outputs = vec![key, value];
    let [key, value] = [c.slice(key, 2, 0..longest)?, c.slice(value, 2, 0..longest)?];

    let mask = visible(c, lengths, queries, longest)?;
    let stated = c.optional(10).map(|bias| stated_bias(c, bias, longest)).transpose()?;
    let stages = Attention {
        scale: c.attribute("scale")?.filter(|&scale| scale != 0.0),
        softcap: c.attribute_or("softcap", 0.0)?,
        bias: masks::hide(c, stated, Some(mask), f32::NEG_INFINITY, query)?,
        sinks: sinks(c, query)?,
        ..Attention::of([query, key, value])
    }
    .emit(c)?;
    let scores = match c.attribute_or("qk_output", 0i64)? {
        0 => None,
        1 => masks::hide(c, Some(stages.biased), Some(mask), 0.0, query)?,
        2 => Some(stages.probabilities),
        other => return Err(invalid!("qk_output is {other}, outside the range from 0 to 2")),
    };
    c.node.further_outputs.extend(scores);
    merge_heads(c, stages.output)
}

/// A cache that is quantised or that evicts, and the normalisation that only GPUs have.
fn refuse_unsupported(c: &mut Call<'_>) -> Result<()> {
    refuse_inputs(c, 12, &["k_scale", "v_scale", "q_norm_weight", "k_norm_weight"])?;
    only_default(c, "k_quant_type", "NONE".to_owned())?;
    only_default(c, "v_quant_type", "NONE".to_owned())?;
    only_default(c, "kv_cache_bit_width", 0i64)?;
    only_default(c, "sliding_window_cache", 0i64)?;
    c.attribute::<f32>("qk_norm_epsilon").map(drop)
}

/// The query, and the new keys and values. The first input may hold all three.
fn heads(c: &mut Call<'_>) -> Result<[Value; 3]> {
    let (heads, key_heads, first) = (c.positive("num_heads")?, c.positive("kv_num_heads")?, c.input(0)?);
    if let Some([key, value]) = cache::optional_pair(c, 1)? {
        return Ok([
            split_heads(c, first, "the query", heads)?,
            split_heads(c, key, "the key", key_heads)?,
            split_heads(c, value, "the value", key_heads)?,
        ]);
    }
    let all = split_heads(c, first, "the packed query, key and value", heads + 2 * key_heads)?;
    let mut part = |start, len| c.slice(all, 1, start..start + len);
    Ok([part(0, heads)?, part(heads, key_heads)?, part(heads + key_heads, key_heads)?])
}

/// A run fails unless each sequence has from 1 to `longest` tokens.
fn lengths(c: &mut Call<'_>, batch: usize, queries: usize, longest: usize) -> Result<Lengths> {
    let last = c.input(5).and_then(|last| masks::per_sequence(c, last, "seqlens_k", batch))?;
    // A lookup checks the range, once a negative number cannot count from the end.
    let (zero, beyond) = (c.scalar(0i64), c.scalar(longest as i64));
    let is_negative = c.binary(Binary::Less, last, zero)?;
    let last = c.select(is_negative, beyond, last)?;
    let totals = c.table([longest], |last| last as i64 + 1)?;
    let total = c.apply(Op::Gather { axis: 0 }, &[totals, last])?;
    let new = match c.optional(16) {
        Some(new) => masks::per_sequence(c, new, "query_seqlens", batch)?,
        None => c.scalar(queries as i64),
    };
    // A prompt that is padded on the right has fewer tokens than queries.
    let past = c.binary(Binary::Sub, total, new)?;
    Ok(Lengths { past: c.binary(Binary::Max, past, zero)?, total })
}

fn rotation(c: &mut Call<'_>, lengths: Lengths, queries: usize, longest: usize) -> Result<Option<Rotation>> {
    let (tables, ids) = (cache::optional_pair(c, 7)?, c.optional(9));
    let is_interleaved = c.flag("rotary_interleaved", false)?;
    if !c.flag("do_rotary", false)? {
        return Ok(None);
    }
    let tables = tables.ok_or_else(|| invalid!("do_rotary needs cos_cache and sin_cache"))?;
    let positions = match ids.map(|ids| rotary::stated_positions(c, ids)).transpose()? {
        // A prompt takes only its first position from them.
        Some(ids) if queries == longest && c.ty(ids).elements() > 0 => {
            let first = c.slice(ids, 0, 0..1).and_then(|row| c.slice(row, 2, 0..1))?;
            let first = c.cast(first, DType::I64)?;
            masks::positions(c, first, queries)?
        }
        Some(ids) => ids,
        None => {
            // Padding may reach past the tables.
            let (own, last) = (masks::positions(c, lengths.past, queries)?, c.scalar(longest as i64 - 1));
            c.binary(Binary::Min, own, last)?
        }
    };
    Ok(Some(Rotation { angles: rotary::look_up(c, tables, positions)?, is_interleaved }))
}

/// For each sequence: its past tokens, the `new` ones, and then zeros. So nothing in the unused part of a cache, not even
/// a NaN, reaches the output.
fn present(
    c: &mut Call<'_>,
    new: [Value; 2],
    lengths: Lengths,
    queries: usize,
    longest: usize,
) -> Result<[Value; 2]> {
    let [batch, heads, added, _] = c.dims(new[0], "the key")?;
    ensure!(added == queries || added == 0, "there are {added} new keys for {queries} queries");
    let past = cache::optional_pair(c, 3)?;
    let [.., past_len, _] = past.map_or(Ok([0; 4]), |[key, _]| c.dims(key, "the past key"))?;
    let capacity = past_len.max(longest);

    // Rows are picked from the new ones, a row of zeros, and the past, which is last so that a run fails if it is too short.
    // With no new keys, another layer has put them in the cache.
    let kept = if added == 0 { lengths.total } else { lengths.past };
    let places = c.table([capacity, 1], |place| place as i64)?;
    let past_rows = c.table([capacity, 1], |place| (added + 1 + place) as i64)?;
    let (is_past, zero_row) = (c.binary(Binary::Less, places, kept)?, c.scalar(added as i64));
    let new_rows = c.binary(Binary::Sub, places, kept)?;
    let new_rows = c.binary(Binary::Min, new_rows, zero_row)?;
    let rows = c.select(is_past, past_rows, new_rows)?;
    let rows = c.expand(rows, [batch, heads, capacity, 1])?;

    let mut updated = |number: usize| {
        let size = c.shape(new[number])[3];
        let mut parts = vec![new[number], c.zeros(new[number], &[batch, heads, 1, size])?];
        c.check_shape(new[number], "the value", &[batch, heads, added, size])?;
        if let Some(past) = past {
            c.check_shape(past[number], "the past key or value", &[batch, heads, past_len, size])?;
            parts.push(past[number]);
        }
        let all = c.apply(Op::Concat { axis: 2 }, &parts)?;
        c.apply(Op::GatherNd { batch_dims: 2 }, &[all, rows])
    };
    Ok([updated(0)?, updated(1)?])
}

fn visible(c: &mut Call<'_>, lengths: Lengths, queries: usize, keys: usize) -> Result<Value> {
    let window = c.attribute_or("local_window_size", -1i64)?;
    if !c.flag("causal", true)? {
        ensure!(window == -1, "a local window needs causal attention");
        return masks::before(c, keys, lengths.total);
    }
    let causal = masks::causal(c, lengths.past, queries, keys)?;
    ensure!(window != 0, "local_window_size is 0, which hides every key");
    if !(1..keys as i64).contains(&window) {
        return Ok(causal);
    }
    // The window includes the query's own token.
    let reach = c.scalar(window - 1);
    let first = c.binary(Binary::Sub, lengths.past, reach)?;
    let starts = masks::positions(c, first, queries)?;
    let is_near = masks::since(c, keys, starts)?;
    masks::both(c, causal, is_near)
}

/// The input `attention_bias`, which may have columns for a whole cache.
fn stated_bias(c: &mut Call<'_>, bias: Value, keys: usize) -> Result<Value> {
    let [.., columns] = c.dims::<4>(bias, "attention_bias")?;
    ensure!(columns >= keys, "attention_bias has {columns} columns, for {keys} keys");
    c.slice(bias, 3, 0..keys)
}

/// A smooth softmax has a sink whose score is 0.
fn sinks(c: &mut Call<'_>, query: Value) -> Result<Option<Value>> {
    let is_smooth = c.attribute_or("smooth_softmax", 0i64)? == 1;
    let Some(sinks) = c.optional(11) else { return is_smooth.then(|| c.zero(query)).transpose() };
    c.check_shape(sinks, "head_sink", &[c.shape(query)[1]])?;
    Ok(Some(sinks))
}
