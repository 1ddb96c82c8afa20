//! Whole layers of com.microsoft whose weights are 8-bit: attention, BERT's embedding, and LSTM.

use super::call::Call;
use super::contrib::attention::self_attention;
use super::contrib::embedding::Embedding;
use super::definition::{Definition, define};
use super::integer_products::{Quantized, scaled_product};
use super::quantized::dequantize;
use super::recurrent::{Layer, lstm_cell};
use crate::error::Result;
use crate::ir::{Granularity, Op, Operands, Value};

pub(super) const OPERATORS: &[Definition] = &[
    define("com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm),
    define("com.microsoft.QAttention", attention),
    define("com.microsoft.QEmbedLayerNormalization", embed_layer_normalization),
];

fn attention(c: &mut Call<'_>) -> Result<Value> {
    let (x, weights, bias) = (Quantized::read(c, [0, 3, 6])?, Quantized::read(c, [1, 4, 7])?, c.input(2)?);
    c.dims::<2>(weights.levels, "the weight")?;
    let projected = scaled_product(c, x, weights, Some(bias))?;
    let (mask, past) = (c.optional(5), c.optional(8));
    self_attention(c, projected, mask, past, None)
}

fn embed_layer_normalization(c: &mut Call<'_>) -> Result<Value> {
    /// Tensors 0 to 4 are the three tables, gamma and beta. Their scales are listed together, and so are their zero
    /// points.
    fn decode(c: &mut Call<'_>, tensor: usize, levels: Value) -> Result<Value> {
        let (scale, zero_point) = (c.input(8 + tensor)?, c.input(13 + tensor)?);
        dequantize(c, levels, scale, Some(zero_point), Granularity::Tensor)
    }
    let embedding = Embedding {
        word_ids: c.input(0)?,
        segment_ids: c.optional(1),
        position_ids: None,
        words: c.input(2)?,
        positions: c.input(3)?,
        segments: c.optional(4),
        scale: c.input(5).and_then(|gamma| decode(c, 3, gamma))?,
        bias: c.input(6).and_then(|beta| decode(c, 4, beta))?,
        mask: c.optional(7),
    };
    embedding.emit(c, decode)
}

fn dynamic_quantize_lstm(c: &mut Call<'_>) -> Result<Value> {
    let (cell, recurrent) = (lstm_cell(c)?, c.input(2)?);
    let [_, hidden, _] = c.dims(recurrent, "R")?;
    let layer = Layer::read(c, cell, hidden)?;
    let (x, width) = (Quantized::dynamic(c, layer.x)?, cell.gates() * layer.hidden);
    let mut results = Operands::new();
    for direction in 0..layer.directions.len() {
        // The matrix at `position`, which is stored transposed, with a scale and a zero point for each column.
        let weights =
            |c: &mut Call<'_>, name: &str, position: usize, rows: usize, scale_at: usize| -> Result<_> {
                let mut parts = [c.input(position)?, c.input(scale_at)?, c.input(scale_at + 1)?];
                parts[0] = layer.part(c, name, parts[0], direction, &[rows, width])?;
                for part in &mut parts[1..] {
                    let own = if c.rank(*part) == 1 { &[][..] } else { &[width] };
                    *part = layer.part(c, "a scale or zero point", *part, direction, own)?;
                    *part = c.expand(*part, [width])?;
                }
                Ok(parts)
            };
        let [levels, scale, zero_point] = weights(c, "W", 1, layer.input_size, 8)?;
        let product = scaled_product(c, x, Quantized { levels, scale, zero_point: Some(zero_point) }, None)?;
        let mut inputs = layer.inputs(c, direction, product)?;
        let [levels, scale, zero_point] = weights(c, "R", 2, layer.hidden, 10)?;
        inputs.extend([c.transpose(levels, [1, 0])?, scale, zero_point]);
        results.push(c.apply(Op::Recurrence(layer.directions[direction]), &inputs)?);
    }
    layer.outputs(c, &results)
}
