//! A decoder's cache, attention, rotary embeddings and RMS normalisation.

use half::f16;

use super::{Task, typed_mut};
use crate::error::Result;
use crate::ir::{Attend, CacheLayout, DecoderOp, Rotary, live_positions};
use crate::tensor::{DType, Layout};

pub(super) fn run(task: Task<'_>, op: DecoderOp, out: &mut [u8]) -> Result<()> {
    if op == DecoderOp::Append {
        return append(task, out);
    }
    let len = task.output.shape()[task.output.rank() - 1];
    for (out, row) in typed_mut::<f32>(out).chunks_mut(len).zip(task.first / len..) {
        match op {
            DecoderOp::Attend(op) => attend(task, op, row, out)?,
            DecoderOp::Rotary(op) => rotate(task, op, row, out)?,
            DecoderOp::RmsNorm { epsilon } => normalize(task, epsilon, row, out),
            DecoderOp::Append => unreachable!("it has no rows"),
        }
    }
    Ok(())
}

/// In place, the old cache is lent only as `out`.
fn append(task: Task<'_>, out: &mut [u8]) -> Result<()> {
    let ([heads, tokens, key_size], value_size) =
        ([1, 2, 3].map(|axis| task.shape(2)[axis]), task.shape(3)[3]);
    let cache = CacheLayout::of(task.output, [key_size, value_size]);
    let positions = live_positions(task.input(1), tokens, cache.capacity())?;
    if !task.inputs[0].is_empty() {
        out.copy_from_slice(task.inputs[0]);
    }
    for head in 0..heads {
        let mut set = |at: usize, value: f32| match cache.dtype {
            DType::F16 => typed_mut(out)[head * cache.head_len() + at] = f16::from_f32(value),
            _ => typed_mut(out)[head * cache.head_len() + at] = value,
        };
        for (position, row) in positions.clone().zip(head * tokens..) {
            for at in 0..key_size {
                set(cache.key(position, at), task.input(2)[row * key_size + at]);
            }
            for at in 0..value_size {
                set(cache.value(position, at), task.input(3)[row * value_size + at]);
            }
        }
    }
    Ok(())
}

fn attend(task: Task<'_>, op: Attend, row: usize, out: &mut [f32]) -> Result<()> {
    let [heads, tokens, size] = [1, 2, 3].map(|axis| task.shape(0)[axis]);
    let (head, token, cache) =
        (row / tokens, row % tokens, CacheLayout::of(&task.types[1], [size, out.len()]));
    let (bias, sinks) = op.split(&[3, 4]);
    let positions = live_positions(task.input(2), tokens, cache.attended(bias.map(|bias| task.shape(bias))))?;
    out.fill(0.0);
    let Some(own) = positions.clone().nth(token) else { return Ok(()) };

    let head_start = head / (heads / cache.shape.key_heads) * cache.head_len();
    let stored = |at: usize| match cache.dtype {
        DType::F16 => task.input::<f16>(1)[head_start + at].to_f64(),
        _ => task.input::<f32>(1)[head_start + at].into(),
    };
    let sink = sinks.map_or(f64::NEG_INFINITY, |sinks| task.input::<f32>(sinks)[head].into());
    let bias = bias.map(|bias| {
        let shape = task.shape(bias);
        &task.input::<f32>(bias)[(head % shape[1] * shape[2] + token % shape[2]) * shape[3]..]
    });
    let score = |position: usize| {
        let key = (0..size).map(|at| stored(cache.key(position, at)));
        let query = task.input::<f32>(0)[row * size..][..size].iter();
        let scaled =
            query.zip(key).map(|(&query, key)| f64::from(query) * key).sum::<f64>() * f64::from(op.scale);
        let softcap = f64::from(op.softcap);
        let capped = if softcap > 0.0 { (scaled / softcap).tanh() * softcap } else { scaled };
        // Rounding lets a mask of the lowest float swallow a score, as it does in float32.
        f64::from((capped + bias.map_or(0.0, |bias| bias[position].into())) as f32)
    };
    let visible = op.visible(own, positions.end);
    let max = visible.clone().map(score).fold(sink, f64::max);
    let total =
        visible.clone().map(|position| (score(position) - max).exp()).sum::<f64>() + (sink - max).exp();
    for position in visible {
        let weight = (score(position) - max).exp() / total;
        for (at, out) in out.iter_mut().enumerate() {
            *out = (f64::from(*out) + weight * stored(cache.value(position, at))) as f32;
        }
    }
    Ok(())
}

fn rotate(task: Task<'_>, op: Rotary, row: usize, out: &mut [f32]) -> Result<()> {
    let (&width, table_rows) = task.shape(1).split_last().expect("the shape rule checked the rank");
    let table_row = if task.inputs.len() > 3 {
        let tokens = task.shape(0)[2];
        live_positions(task.input(3), tokens, table_rows[0])?.nth(row % tokens)
    } else {
        Some(Layout::dense(table_rows).broadcast(&task.shape(0)[..task.output.rank() - 1]).position(row))
    };
    let Some(table_row) = table_row else {
        out.fill(0.0);
        return Ok(());
    };
    let x = &task.input::<f32>(0)[row * out.len()..][..out.len()];
    let [cos, sin] = [1, 2].map(|table| &task.input::<f32>(table)[table_row * width..]);
    out.copy_from_slice(x);
    for pair in 0..op.pairs {
        let [real, imaginary] = op.places(pair);
        let angle = |place| if width == op.pairs { pair } else { place };
        out[real] = x[real] * cos[angle(real)] - x[imaginary] * sin[angle(real)];
        out[imaginary] = x[imaginary] * cos[angle(imaginary)] + x[real] * sin[angle(imaginary)];
    }
    Ok(())
}

fn normalize(task: Task<'_>, epsilon: f32, row: usize, out: &mut [f32]) {
    let x = &task.input::<f32>(0)[row * out.len()..][..out.len()];
    let mean_square = x.iter().map(|x| f64::from(x * x)).sum::<f64>() / x.len() as f64;
    let factor = 1.0 / (mean_square as f32 + epsilon).sqrt();
    for (at, out) in out.iter_mut().enumerate() {
        *out = x[at] * factor * if task.inputs.len() > 1 { task.input::<f32>(1)[at] } else { 1.0 };
    }
}
