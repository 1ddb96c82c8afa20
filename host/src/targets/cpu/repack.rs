//! Packs a weight into panels that take its place. It gives back the weight's own pages as it goes, so that even the
//! largest is never held twice.

use std::any::Any;
use std::ops::Range;

use crate::error::Result;
use crate::ir::{Constant, PackedMatrix};
use crate::kernels::{PanelLayout, Simd, SlotLayout};
use crate::tensor::{DType, HugePages, Tensor, TensorType, prefault, typed, typed_mut};

/// About how much is packed before the pages that it came from are given back.
const PORTION_BYTES: usize = 2 << 20;

/// Every size of page is a multiple of this.
const LEAST_PAGE_BYTES: usize = 4 << 10;

/// A layout in panels. It is the key of the packed form, so it describes elements and not a shape.
pub trait Packing: Any + Clone + PartialEq + Send {
    /// `[panels, elements of a panel]`, for a source of `dtype`.
    fn packed_type(&self, dtype: DType) -> Result<TensorType>;

    /// Fills `out`, which is zeros, with the panels from number `first` on.
    fn pack_from(&self, source: &Tensor, first: usize, out: &mut [u8]);

    /// The inverse of packing every panel, into zeros.
    fn restore(&self, panels: &[u8], source: &mut Tensor);

    /// If the source of `dtype` is one matrix with no gaps: that, and the columns of a panel.
    fn source_matrix(&self, dtype: DType) -> Option<(PackedMatrix, usize)>;
}

/// The panels of `weight`, from which `packing` must restore every bit of it.
pub fn repack(weight: &Constant, packing: &impl Packing, pages: &mut HugePages) -> Result<Constant> {
    let (owner, restoring) = (weight.owner(), packing.clone());
    let ty = owner.ty().clone();
    let restore = move |panels: &Tensor| {
        let mut source = Tensor::zeros(&ty).expect("there is memory to unpack a weight");
        restoring.restore(panels.bytes(), &mut source);
        source
    };
    owner.repack(packing.clone(), |packing, source| pack(packing, source, pages), restore)
}

/// Unless a clone shares `source`, its values are lost.
pub fn pack(packing: &impl Packing, source: &mut Tensor, pages: &mut HugePages) -> Result<Tensor> {
    let ty = packing.packed_type(source.dtype())?;
    let mut panels = Tensor::from_storage(&ty, pages.zeroed(ty.bytes())?)?;
    let panel_bytes = (ty.shape()[1] * ty.dtype().bytes()).max(1);
    let portion = PORTION_BYTES.div_ceil(panel_bytes);
    for (out, first) in panels.bytes_mut().chunks_mut(portion * panel_bytes).zip((0..).step_by(portion)) {
        prefault(out);
        packing.pack_from(source, first, out);
        if first + portion < ty.shape()[0]
            && let Some((matrix, width)) = packing.source_matrix(source.dtype())
        {
            let address = source.bytes().as_ptr().addr();
            source.discard(leading_columns(matrix, address, first * width..(first + portion) * width));
        }
    }
    // The allocator might keep these pages, for which the panels have no use.
    source.discard(std::iter::once(0..source.ty().bytes()));
    Ok(panels)
}

/// The runs of bytes that hold nothing but the columns up to the end of `latest`, in a matrix at `address`. Each costs a
/// system call, so only those are given in which `latest` finishes a page.
fn leading_columns(
    matrix: PackedMatrix,
    address: usize,
    latest: Range<usize>,
) -> impl Iterator<Item = Range<usize>> {
    let (runs, stride) = if matrix.is_column_major { (1, matrix.rows) } else { (matrix.rows, 1) };
    let (bits, page_of) = (matrix.element.bits, move |byte: usize| (address + byte) / LEAST_PAGE_BYTES);
    (0..runs).map(move |run| run * matrix.columns).filter_map(move |start| {
        let [old_end, end] = [latest.start, latest.end].map(|columns| (start + columns * stride) * bits / 8);
        (page_of(end) > page_of(old_end)).then_some((start * bits).div_ceil(8)..end)
    })
}

impl Packing for PanelLayout {
    fn packed_type(&self, dtype: DType) -> Result<TensorType> {
        TensorType::new(dtype, [self.panels(), self.panel_len()])
    }

    fn pack_from(&self, source: &Tensor, first: usize, out: &mut [u8]) {
        match source.dtype() {
            DType::F32 => {
                self.pack(Simd::for_packing(self.width), typed(source.bytes()), typed_mut(out), first)
            }
            _ => self.pack_elements::<u16>(typed(source.bytes()), typed_mut(out), first),
        }
    }

    fn restore(&self, panels: &[u8], source: &mut Tensor) {
        match source.dtype() {
            DType::F32 => self.unpack::<f32>(typed(panels), typed_mut(source.bytes_mut())),
            _ => self.unpack::<u16>(typed(panels), typed_mut(source.bytes_mut())),
        }
    }

    fn source_matrix(&self, dtype: DType) -> Option<(PackedMatrix, usize)> {
        let (size, is_transposed) = self.as_matrix()?;
        Some((PackedMatrix::new(dtype.element(), size, is_transposed), self.width))
    }
}

impl Packing for SlotLayout {
    fn packed_type(&self, _: DType) -> Result<TensorType> {
        TensorType::new(DType::U32, [self.panels(), self.panel_bytes / size_of::<u32>()])
    }

    fn pack_from(&self, source: &Tensor, first: usize, out: &mut [u8]) {
        self.pack(source.bytes(), out, first);
    }

    fn restore(&self, panels: &[u8], source: &mut Tensor) {
        self.unpack(panels, source.bytes_mut());
    }

    fn source_matrix(&self, _: DType) -> Option<(PackedMatrix, usize)> {
        Some((self.matrix, self.width))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_given_back_once_for_each_page_that_it_finishes() {
        // Each row is three pages long, and starts 64 bytes into one.
        let matrix = PackedMatrix::new(DType::F32.element(), [2, 3072], false);
        let portions = (0..3072).step_by(48).map(|first| first..first + 48);
        let runs = Vec::from_iter(portions.flat_map(|latest| leading_columns(matrix, 64, latest)));
        assert_eq!(runs, [0..4032, 12288..16320, 0..8256, 12288..20544, 0..12288, 12288..24576]);
    }
}
