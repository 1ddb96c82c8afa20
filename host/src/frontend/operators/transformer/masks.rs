//! Which keys each query sees. A mask is of bools, and broadcasts to `[batch, heads, queries, keys]`.

use crate::error::{Result, ensure};
use crate::frontend::operators::Call;
use crate::ir::{Binary, Value};
use crate::tensor::DType;

/// One integer for each sequence of the batch, as int64 in `[batch, 1, 1, 1]`.
pub fn per_sequence(c: &mut Call<'_>, x: Value, what: &str, batch: usize) -> Result<Value> {
    let ty = c.ty(x);
    ensure!(
        ty.dtype().is_integer() && ty.elements() == batch,
        "{what} is {ty}, where an integer is needed for each of {batch} sequences"
    );
    let x = c.cast(x, DType::I64)?;
    c.reshape(x, [batch, 1, 1, 1])
}

/// The positions of `len` tokens from `first` on, down the axis of the queries.
pub fn positions(c: &mut Call<'_>, first: Value, len: usize) -> Result<Value> {
    let steps = c.table([1, 1, len, 1], |step| step as i64)?;
    c.binary(Binary::Add, first, steps)
}

/// Sees the keys before `end`.
pub fn before(c: &mut Call<'_>, keys: usize, end: Value) -> Result<Value> {
    let places = c.iota(keys)?;
    c.binary(Binary::Less, places, end)
}

/// Sees the keys from `start` on.
pub fn since(c: &mut Call<'_>, keys: usize, start: Value) -> Result<Value> {
    let places = c.iota(keys)?;
    compare_in_run(c, start, places)
}

/// Sees the keys up to and including `last`.
pub fn through(c: &mut Call<'_>, keys: usize, last: Value) -> Result<Value> {
    let places = c.iota(keys)?;
    compare_in_run(c, places, last)
}

/// Each query sees the keys up to its own position. The first query's is `first`.
pub fn causal(c: &mut Call<'_>, first: Value, queries: usize, keys: usize) -> Result<Value> {
    let own = positions(c, first, queries)?;
    through(c, keys, own)
}

/// `a <= b`, never folded: each layer of each plan would keep a square of its own, where a run needs one at a time.
fn compare_in_run(c: &mut Call<'_>, a: Value, b: Value) -> Result<Value> {
    let idle = c.program.folder.clone().leaving_large(0);
    let folder = std::mem::replace(&mut c.program.folder, idle);
    let result = c.binary(Binary::LessOrEqual, a, b);
    c.program.folder = folder;
    result
}

pub fn both(c: &mut Call<'_>, a: Value, b: Value) -> Result<Value> {
    c.binary(Binary::Min, a, b)
}

/// The `bias` so far, with `fill` where `mask` hides a key. Without a mask, it stays as it is. `like` has the type of the
/// scores.
pub fn hide(
    c: &mut Call<'_>,
    bias: Option<Value>,
    mask: Option<Value>,
    fill: f32,
    like: Value,
) -> Result<Option<Value>> {
    let Some(mask) = mask else { return Ok(bias) };
    let kept = bias.map_or_else(|| c.zero(like), Ok)?;
    let fill = c.scalar_like(like, fill)?;
    c.select(mask, kept, fill).map(Some)
}
