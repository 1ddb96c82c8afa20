//! Picks columns of a product's panels, so that a table that is both an embedding and an output head is held once.

use std::sync::Arc;

use super::BlockPanels;
use super::kernel::share;
use crate::error::Result;
use crate::ir::bad_value;
use crate::tensor::{DType, typed, typed_mut};

/// Reads the indices and then all the table's panels, and writes one column after another.
#[derive(Debug)]
pub struct Lookup {
    pub table: Table,
    pub columns: usize,
    pub index_dtype: DType,
}

#[derive(Clone, Debug)]
pub enum Table {
    /// The GEMM's panels, whose elements are copied.
    Floats { dtype: DType, width: usize },
    /// Codes, scales and zero points, which are dequantised.
    Blocks(Arc<BlockPanels>),
}

impl Lookup {
    #[inline(never)]
    pub fn run(&self, reads: &[&[u8]], out: &mut [u8]) -> Result<()> {
        let (picks, len) = (reads[0].len() / self.index_dtype.bytes(), self.columns as i64);
        for (pick, out) in out.chunks_exact_mut(out.len() / picks).enumerate() {
            let index = self.index_dtype.get(reads[0], pick).to_i64();
            if !(-len..len).contains(&index) {
                return Err(bad_value::index(index, len));
            }
            let column = index.rem_euclid(len) as usize;
            match self.table {
                Table::Floats { dtype: DType::F32, width } => {
                    copy_column::<u32>(reads[1], width, column, out)
                }
                Table::Floats { width, .. } => copy_column::<u16>(reads[1], width, column, out),
                Table::Blocks(ref panels) => panels.read_column(&reads[1..], column, typed_mut(out)),
            }
        }
        Ok(())
    }

    pub fn heap_bytes(&self) -> usize {
        if let Table::Blocks(panels) = &self.table { share(panels, panels.heap_bytes()) } else { 0 }
    }
}

fn copy_column<T: bytemuck::Pod>(panels: &[u8], width: usize, column: usize, out: &mut [u8]) {
    let out = typed_mut::<T>(out);
    let panel = &typed::<T>(panels)[column / width * width * out.len()..];
    for (value, line) in out.iter_mut().zip(panel.chunks_exact(width)) {
        *value = line[column % width];
    }
}
