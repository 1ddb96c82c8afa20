//! Elementwise functions and copies, of operands in any layout.

use super::activation::Activate;
use super::{Rows, Simd};
use crate::error::Result;
use crate::ir::Unary;
use crate::ir::reference::{Map, typed_mut};
use crate::tensor::DType;

/// An activation is applied to this many floats at a time, just after they are copied.
const CHUNK_LEN: usize = 2 << 10;

#[derive(Clone, Debug)]
pub struct Elementwise {
    pub map: Map,
    /// Applied to the results, in vectors.
    pub activation: Option<Unary>,
    pub dtype: DType,
    pub first_element: usize,
}

impl Elementwise {
    pub fn run(&self, simd: Simd, reads: &[&[u8]], mut out: Rows<'_, u8>) -> Result<()> {
        let row_len = out.row_len() / self.dtype.bytes();
        for row in 0..out.count() {
            let first = self.first_element + row * row_len;
            let Some(unary) = self.activation else {
                self.map.run(reads, out.row(row), first)?;
                continue;
            };
            for (number, chunk) in out.row(row).chunks_mut(CHUNK_LEN * size_of::<f32>()).enumerate() {
                self.map.run(reads, chunk, first + number * CHUNK_LEN)?;
                simd.run(Activate(unary, typed_mut(chunk)));
            }
        }
        Ok(())
    }
}
