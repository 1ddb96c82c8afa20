//! Attention on a cache that is updated in place. Only a generator's rewriting of a model writes these operators.

use super::group_query::{heads, local_window, refuse_unsupported};
use super::only_default;
use crate::error::{Result, ensure, invalid};
use crate::frontend::operators::call::{Call, count};
use crate::frontend::operators::transformer::{cache, merge_heads, rotary, split_heads};
use crate::ir::{Attend, CACHE_BLOCK, DecoderOp, Operands, Rotary, Value, broadcast_shapes};
use crate::tensor::DType;

/// See [`CACHE_APPEND`](crate::frontend::operators::internal::CACHE_APPEND).
pub fn append(c: &mut Call<'_>) -> Result<Value> {
    let (cache, span, key, value) = (c.input(0)?, c.input(1)?, c.input(2)?, c.input(3)?);
    let (key, value) = (widened(c, key)?, widened(c, value)?);
    c.apply(DecoderOp::Append.into(), &[cache, span, key, value])
}

/// See [`CACHE_ATTENTION`](crate::frontend::operators::internal::CACHE_ATTENTION).
pub fn attention(c: &mut Call<'_>) -> Result<Value> {
    let (query, cache, span) = (c.input(0)?, c.input(1)?, c.input(2)?);
    let settings = Settings {
        value_size: c.attribute("value_size")?.map(|size| count("value_size", size, 1)).transpose()?,
        scale: c.attribute("scale")?,
        window: c.attribute("window")?.map(|window| count("window", window, 1)).transpose()?,
        bias: c.optional(3),
        sinks: c.optional(4),
    };
    let output = settings.attend(c, query, cache, span)?;
    c.store_as(output, c.dtype(query))
}

/// See [`CACHED_GROUP_QUERY`](crate::frontend::operators::internal::CACHED_GROUP_QUERY).
pub fn group_query(c: &mut Call<'_>) -> Result<Value> {
    refuse_unsupported(c)?;
    only_default(c, "qk_output", 0i64)?;
    // Evicting what the window has passed changes no result.
    c.flag("sliding_window_cache", false)?;
    let (first, mut cache, span) = (c.input(0)?, c.input(3)?, c.input(5)?);
    let [query, key, value] = rotated_heads(c, cache, span)?;
    let (queries, keys) = (c.shape(query)[2], c.shape(key)[2]);
    // With no new keys, another layer has appended those of the queries.
    if keys > 0 {
        ensure!(keys == queries, "there are {keys} new keys for {queries} queries");
        cache = c.apply(DecoderOp::Append.into(), &[cache, span, key, value])?;
    }
    c.node.further_outputs = vec![cache];
    let settings = Settings {
        value_size: None,
        scale: c.attribute("scale")?.filter(|&scale| scale != 0.0),
        window: local_window(c)?,
        bias: c.optional(10),
        sinks: sinks(c, query)?,
    };
    let output = settings.attend(c, query, cache, span).and_then(|output| merge_heads(c, output))?;
    c.store_as(output, c.dtype(first))
}

/// What the two operators that attend state in different ways.
struct Settings {
    /// By default, the size of the keys.
    value_size: Option<usize>,
    scale: Option<f32>,
    window: Option<usize>,
    bias: Option<Value>,
    sinks: Option<Value>,
}

impl Settings {
    fn attend(self, c: &mut Call<'_>, query: Value, cache: Value, span: Value) -> Result<Value> {
        let ([.., size], is_causal) = (c.dims::<4>(query, "the query")?, c.flag("causal", true)?);
        ensure!(is_causal || self.window.is_none(), "a local window needs causal attention");
        let attend = Attend {
            value_size: self.value_size.unwrap_or(size),
            scale: self.scale.unwrap_or((size as f32).sqrt().recip()),
            softcap: c.attribute_or("softcap", 0.0)?,
            window: is_causal.then_some(self.window.unwrap_or(usize::MAX)),
            has_bias: self.bias.is_some(),
            has_sinks: self.sinks.is_some(),
        };
        let mut inputs = Operands::from_slice(&[widened(c, query)?, cache, span]);
        if let Some(bias) = self.bias {
            let shape = broadcast_shapes(&c.shape(bias), &[1; 4])?;
            inputs.push(widened(c, bias).and_then(|bias| c.reshape(bias, shape))?);
        }
        inputs.extend(self.sinks.map(|sinks| widened(c, sinks)).transpose()?);
        c.apply(DecoderOp::Attend(attend).into(), &inputs)
    }
}

/// These operators widen their own inputs, since promotion would widen the cache too.
fn widened(c: &mut Call<'_>, x: Value) -> Result<Value> {
    c.unrounded(x).map_or_else(|| c.cast(x, DType::F32), Ok)
}

/// The query, and the new keys and values. Where those are packed, one instruction turns the query and the keys.
fn rotated_heads(c: &mut Call<'_>, cache: Value, span: Value) -> Result<[Value; 3]> {
    let (first, separate) = (c.input(0)?, cache::optional_pair(c, 1)?);
    let first = widened(c, first)?;
    let separate = match separate {
        Some([key, value]) => Some([widened(c, key)?, widened(c, value)?]),
        None => None,
    };
    let [query, key, value] = heads(c, first, separate)?;
    let Some((op, angles)) = rotation(c, cache, span)? else { return Ok([query, key, value]) };
    let rotate = |c: &mut Call<'_>, x: Value| match c.ty(x).elements() {
        0 => Ok(x),
        _ => c.apply(op.into(), &[x].into_iter().chain(angles.clone()).collect::<Operands>()),
    };
    if separate.is_some() {
        return Ok([rotate(c, query)?, rotate(c, key)?, value]);
    }
    let (query_heads, key_heads) = (c.shape(query)[1], c.shape(key)[1]);
    let all = split_heads(c, first, "the packed query, key and value", query_heads + 2 * key_heads)?;
    let both = c.slice(all, 1, 0..query_heads + key_heads).and_then(|both| rotate(c, both))?;
    Ok([c.slice(both, 1, 0..query_heads)?, c.slice(both, 1, query_heads..query_heads + key_heads)?, value])
}

/// The rotary embedding, and its inputs after the first.
fn rotation(c: &mut Call<'_>, cache: Value, span: Value) -> Result<Option<(DecoderOp, Operands)>> {
    let (tables, ids) = (cache::optional_pair(c, 7)?, c.optional(9));
    let is_interleaved = c.flag("rotary_interleaved", false)?;
    if !c.flag("do_rotary", false)? {
        return Ok(None);
    }
    let [cos, sin] = tables.ok_or_else(|| invalid!("do_rotary needs cos_cache and sin_cache"))?;
    let [positions, pairs] = c.dims(cos, "the table of cosines")?;
    let [cos, sin] = match ids {
        Some(ids) => rotary::stated_positions(c, ids).and_then(|ids| rotary::look_up(c, [cos, sin], ids))?,
        // A table may be far longer than the cache, so only the rows that can be reached are widened.
        None if c.dtype(cos).is_half() => {
            let [_, _, blocks, _] = c.dims(cache, "the cache")?;
            c.check_shape(sin, "the table of sines", &[positions, pairs])?;
            let rows = 0..positions.min(blocks * CACHE_BLOCK);
            [c.slice(cos, 0, rows.clone())?, c.slice(sin, 0, rows)?]
        }
        None => [cos, sin],
    };
    let mut inputs = Operands::from_slice(&[widened(c, cos)?, widened(c, sin)?]);
    inputs.extend(ids.is_none().then_some(span));
    Ok(Some((DecoderOp::Rotary(Rotary { pairs, is_interleaved }), inputs)))
}

/// A smooth softmax has a sink whose score is 0.
fn sinks(c: &mut Call<'_>, query: Value) -> Result<Option<Value>> {
    let is_smooth = c.attribute_or("smooth_softmax", 0i64)? == 1;
    match c.optional(11) {
        None if is_smooth => c.zeros(query, &[c.shape(query)[1]]).map(Some),
        sinks => Ok(sinks),
    }
}
