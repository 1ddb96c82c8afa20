//! Counts the parts of an ONNX file before they are decoded.

use bytes::Buf;

use crate::error::{BoxedError, Error, Result, ensure};
use crate::limits::{ONNX_PARTS, SUBGRAPH_DEPTH};

/// The fields of a message in [`proto`](super::proto) that have lists within them, by tag.
struct Nesting(&'static [(usize, &'static Nesting)]);

static FLAT: Nesting = Nesting(&[]);
static SPARSE: Nesting = Nesting(&[(1, &FLAT), (2, &FLAT)]);
static TYPE: Nesting = Nesting(&[(1, &Nesting(&[(2, &FLAT)])), (4, &CONTAINER), (9, &CONTAINER)]);
static CONTAINER: Nesting = Nesting(&[(1, &TYPE)]);
static VALUE_INFO: Nesting = Nesting(&[(2, &TYPE)]);
static ATTRIBUTE: Nesting = Nesting(&[(5, &FLAT), (6, &GRAPH), (11, &GRAPH), (14, &TYPE), (22, &SPARSE)]);
static NODE: Nesting = Nesting(&[(5, &ATTRIBUTE)]);
static GRAPH: Nesting =
    Nesting(&[(1, &NODE), (5, &FLAT), (11, &VALUE_INFO), (12, &VALUE_INFO), (13, &FLAT), (15, &SPARSE)]);
static FUNCTION: Nesting = Nesting(&[(7, &NODE), (11, &ATTRIBUTE)]);
static MODEL: Nesting = Nesting(&[(7, &GRAPH), (25, &FUNCTION)]);

/// A subgraph lies three messages below its graph, and a port's dimensions up to nine below that. The decoder goes no deeper.
const MESSAGE_DEPTH: usize = 3 * SUBGRAPH_DEPTH + 10;

pub(super) fn malformed(cause: impl Into<BoxedError>) -> Error {
    Error::malformed("not an ONNX model, or a truncated one", cause)
}

/// Fails if the model has too many parts, or nests them too deeply.
pub(super) fn check(mut model: impl Buf) -> Result<()> {
    count_until(&mut model, &MODEL, 0, 0, &mut 0)
}

/// Counts a message that ends where `rest` bytes of the file are left.
fn count_until(
    file: &mut impl Buf,
    nesting: &Nesting,
    rest: usize,
    depth: usize,
    parts: &mut usize,
) -> Result<()> {
    ensure!(depth < MESSAGE_DEPTH, "its subgraphs or types are nested past the limit of {SUBGRAPH_DEPTH}");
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
            Some(&(_, inner)) => count_until(file, inner, after, depth + 1, parts)?,
            None => file.advance(len),
        }
    }
    Ok(())
}
