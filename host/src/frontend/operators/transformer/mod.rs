//! ONNX's operators for transformers, and the parts that onnxruntime's own operators share with them.

pub(super) mod attention;
pub(super) mod cache;
pub(super) mod linear;
pub(super) mod masks;
pub(super) mod rotary;
mod standard;

use super::call::{Call, count};
use super::definition::{Definition, define};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Binary, Epilogue, Op, Value};

pub(super) const OPERATORS: &[Definition] = &[
    define("Attention", standard::attention),
    define("CausalConvWithState", cache::causal_conv),
    define("LinearAttention", linear::attention),
    define("RotaryEmbedding", rotary::embedding),
    define("TensorScatter", cache::tensor_scatter),
];

/// Moves the heads of `[batch, tokens, heads, size]` outside the tokens, and back.
pub(super) const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

impl Call<'_> {
    /// The shape of `x`, which must have `N` axes. `what` names it in an error.
    pub(super) fn dims<const N: usize>(&self, x: Value, what: &str) -> Result<[usize; N]> {
        let shape = self.ty(x).shape();
        shape.try_into().map_err(|_| invalid!("{what} is {shape:?}, where {N} dimensions are needed"))
    }

    pub(super) fn check_shape(&self, x: Value, what: &str, needed: &[usize]) -> Result<()> {
        let shape = self.ty(x).shape();
        ensure!(shape == needed, "{what} is {shape:?}, where {needed:?} is needed");
        Ok(())
    }

    /// The required attribute `name`, which is at least 1.
    pub(super) fn positive(&mut self, name: &str) -> Result<usize> {
        count(name, self.required(name)?, 1)
    }

    /// The product of two stacks of matrices.
    pub(super) fn multiply(&mut self, a: Value, b: Value, transposed_rhs: bool) -> Result<Value> {
        self.apply(Op::MatMul { transposed_rhs, epilogue: Epilogue::default() }, &[a, b])
    }

    /// `x * factor`, which takes no instruction for a factor of 1.
    pub(super) fn times(&mut self, x: Value, factor: impl Into<f64>) -> Result<Value> {
        let factor = factor.into();
        if factor == 1.0 { Ok(x) } else { self.with_float(Binary::Mul, x, factor) }
    }

    /// `x + addend`, if there is an addend. It may not make `x` larger.
    pub(super) fn plus(&mut self, x: Value, addend: Option<Value>) -> Result<Value> {
        let Some(addend) = addend else { return Ok(x) };
        let (sum, shape) = (self.binary(Binary::Add, x, addend)?, self.shape(x));
        ensure!(self.shape(sum) == shape, "{:?} does not broadcast to {shape:?}", self.shape(addend));
        Ok(sum)
    }

    /// Zeros of the type of `like`.
    pub(super) fn zeros(&mut self, like: Value, shape: &[usize]) -> Result<Value> {
        let zero = self.zero(like)?;
        self.expand(zero, shape)
    }
}

/// From `[batch, tokens, heads * size]` to `[batch, heads, tokens, size]`.
pub(super) fn split_heads(c: &mut Call<'_>, x: Value, what: &str, heads: usize) -> Result<Value> {
    let [batch, tokens, width] = c.dims(x, what)?;
    ensure!(heads > 0 && width % heads == 0, "{what} is {width} wide, which does not make {heads} heads");
    let x = c.reshape(x, [batch, tokens, heads, width / heads])?;
    c.transpose(x, SWAP_HEADS)
}

/// The inverse of [`split_heads`].
pub(super) fn merge_heads(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let [batch, heads, tokens, size] = c.dims(x, "the output")?;
    let x = c.transpose(x, SWAP_HEADS)?;
    c.reshape(x, [batch, tokens, heads * size])
}

/// How many heads of the query share each head of the keys and values.
fn group_size(query_heads: usize, key_heads: usize) -> Result<usize> {
    ensure!(
        key_heads > 0 && query_heads.is_multiple_of(key_heads),
        "{query_heads} heads cannot share {key_heads} evenly"
    );
    Ok(query_heads / key_heads)
}

/// `x` times the stated `scale`, or else over the root of its last axis's length.
fn scaled_query(c: &mut Call<'_>, x: Value, scale: Option<f32>) -> Result<Value> {
    let size = c.shape(x)[c.rank(x) - 1] as f64;
    c.times(x, scale.map_or(size.sqrt().recip(), f64::from))
}
