//! Counts the parts of an ONNX file before they are decoded.

use bytes::Buf;

use crate::error::{BoxedError, Error, Result, ensure};
use crate::limits::ONNX_PARTS;

/// The fields of a message in [`proto`](super::proto) that have lists within them, by tag.
#[derive(Clone, Copy)]
pub(super) struct Nesting(&'static [(usize, Nesting)]);

const FLAT: Nesting = Nesting(&[]);
const NODE: Nesting = Nesting(&[(5, Nesting(&[(5, FLAT)]))]);
const VALUE_INFO: Nesting = Nesting(&[(2, Nesting(&[(1, Nesting(&[(2, FLAT)]))]))]);
pub(super) const GRAPH: Nesting =
    Nesting(&[(1, NODE), (5, FLAT), (11, VALUE_INFO), (12, VALUE_INFO), (13, FLAT)]);
pub(super) const FUNCTION: Nesting = Nesting(&[(7, NODE)]);
pub(super) const MODEL: Nesting = Nesting(&[(7, GRAPH)]);

pub(super) fn malformed(cause: impl Into<BoxedError>) -> Error {
    Error::malformed("not an ONNX model, or a truncated one", cause)
}

/// Adds the parts of a whole message to `parts`, and fails once they are past the limit.
pub(super) fn count(mut message: impl Buf, nesting: Nesting, parts: &mut usize) -> Result<()> {
    count_until(&mut message, nesting, 0, parts)
}

/// Counts a message that ends where `rest` bytes of the file are left.
fn count_until(file: &mut impl Buf, nesting: Nesting, rest: usize, parts: &mut usize) -> Result<()> {
    while file.remaining() > rest {
        let key = prost::decode_length_delimiter(&mut *file).map_err(malformed)?;
        let (tag, has_parts) = (key >> 3, key & 7 == 2);
        let len = match key & 7 {
            _ if tag == 0 => return Err(malformed("a field has no tag")),
            0 => {
                while file.try_get_u8().map_err(malformed)? >= 0x80 {}
                0
            }
            1 => 8,
            2 => prost::decode_length_delimiter(&mut *file).map_err(malformed)?,
            5 => 4,
            other => return Err(malformed(format!("a field is of wire type {other}"))),
        };
        let after = file.remaining().checked_sub(len).filter(|&after| after >= rest);
        let after = after.ok_or_else(|| malformed("a field runs past its end"))?;
        *parts += usize::from(has_parts);
        ensure!(
            *parts <= ONNX_PARTS,
            "it is past the limit of {ONNX_PARTS} nodes, weights, attributes, names and other parts"
        );
        match nesting.0.iter().find(|&&(nested, _)| has_parts && nested == tag) {
            Some(&(_, inner)) => count_until(file, inner, after, parts)?,
            None => file.advance(len),
        }
    }
    Ok(())
}
