//! BERT's first layer, as one operator.

use super::normalization::{SKIP_EPSILON, normalize_rows};
use crate::error::{Result, ensure};
use crate::frontend::operators::Call;
use crate::ir::{Binary, Op, Reduction, Value};
use crate::tensor::DType;

/// The inputs of EmbedLayerNormalization. Identifiers are `[batch, tokens]`, and each table has a row for each.
pub struct Embedding {
    pub word_ids: Value,
    pub segment_ids: Option<Value>,
    pub position_ids: Option<Value>,
    pub words: Value,
    pub positions: Value,
    pub segments: Option<Value>,
    pub scale: Value,
    pub bias: Value,
    pub mask: Option<Value>,
}

pub fn embed_layer_normalization(c: &mut Call<'_>) -> Result<Value> {
    // This only tells whether anything reads the second output.
    c.attribute::<i64>("mask_index_type")?;
    let embedding = Embedding {
        word_ids: c.input(0)?,
        segment_ids: c.optional(1),
        words: c.input(2)?,
        positions: c.input(3)?,
        segments: c.optional(4),
        scale: c.input(5)?,
        bias: c.input(6)?,
        mask: c.optional(7),
        position_ids: c.optional(8),
    };
    embedding.emit(c, |_, _, rows| Ok(rows))
}

impl Embedding {
    /// Reads the attribute `epsilon`, and adds `mask_index` and the sum to the node's outputs. `decode` makes floats of rows
    /// from table 0, 1 or 2: the words, the positions or the segments.
    pub fn emit(
        self,
        c: &mut Call<'_>,
        decode: impl Fn(&mut Call<'_>, usize, Value) -> Result<Value>,
    ) -> Result<Value> {
        let [batch, tokens] = c.dims(self.word_ids, "input_ids")?;
        let [_, width] = c.dims(self.words, "the table of words")?;
        let look_up = |c: &mut Call<'_>, number, table, ids| {
            let [rows, _] = c.dims(table, "a table")?;
            c.check_shape(table, "a table", &[rows, width])?;
            let rows = c.apply(Op::Gather { axis: 0 }, &[table, ids])?;
            decode(c, number, rows)
        };
        let words = look_up(c, 0, self.words, self.word_ids)?;
        let position_ids = self.position_ids.map_or_else(|| c.iota(tokens), Ok)?;
        let positions = look_up(c, 1, self.positions, position_ids)?;
        let mut sum = c.plus(words, Some(positions))?;
        ensure!(self.segments.is_some() == self.segment_ids.is_some(), "segments need both ids and a table");
        if let Some((table, ids)) = self.segments.zip(self.segment_ids) {
            let segments = look_up(c, 2, table, ids)?;
            sum = c.plus(sum, Some(segments))?;
        }
        c.node.further_outputs = vec![lengths(c, self.mask, [batch, tokens])?, sum];
        let epsilon = c.attribute_or("epsilon", SKIP_EPSILON)?;
        normalize_rows(c, sum, self.scale, Some(self.bias), epsilon)
    }
}

/// How many ones the mask has for each sequence; zeros without a mask.
fn lengths(c: &mut Call<'_>, mask: Option<Value>, [batch, tokens]: [usize; 2]) -> Result<Value> {
    let Some(mask) = mask else { return c.table([batch], |_| 0i32) };
    c.check_shape(mask, "the mask", &[batch, tokens])?;
    let one = c.scalar_like(mask, 1.0)?;
    let is_word = c.binary(Binary::Equal, mask, one)?;
    let ones = c.cast(is_word, DType::I32)?;
    let sums = c.apply(Op::Reduce { reduction: Reduction::Sum, axis: 1 }, &[ones])?;
    c.reshape(sums, [batch])
}
