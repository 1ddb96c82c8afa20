//! Lays out codes, scales and zero points in panels, with a lane of a vector for each column.

use std::ops::Range;

use crate::ir::PackedMatrix;
use crate::tensor::Class;

/// How a matrix is cut into panels of `width` columns, each stored as lines of one slot for each column.
///
/// A slot of codes is a word of 32 bits, which holds as many rows as fit. Any other slot holds one element. Signed
/// integers are offset to be unsigned, and the last column is repeated as padding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlotLayout {
    pub matrix: PackedMatrix,
    pub width: usize,
    rows_per_slot: usize,
    pub panel_bytes: usize,
}

/// Where a slot has one of its rows. Each four rows are in the same bits of the four bytes, so that one mask readies
/// them for a dot product.
#[inline(always)]
pub(super) fn shift_of(row: usize, bits: usize) -> usize {
    row % 4 * 8 + row / 4 * bits
}

/// A slot of codes, from a word that has them in order.
#[inline(always)]
fn interleaved(word: u32, bits: usize) -> u32 {
    (0..32 / bits).fold(0, |slot, row| slot | field(word, row * bits, bits) << shift_of(row, bits))
}

#[inline(always)]
pub(super) fn field(word: u32, shift: usize, bits: usize) -> u32 {
    word >> shift & u32::MAX >> (32 - bits)
}

impl SlotLayout {
    pub fn of_codes(matrix: PackedMatrix, width: usize) -> Self {
        Self::new(matrix, width, 32 / matrix.element.bits)
    }

    /// For scales or zero points.
    pub fn of_parameters(matrix: PackedMatrix, width: usize) -> Self {
        Self::new(matrix, width, 1)
    }

    fn new(matrix: PackedMatrix, width: usize, rows_per_slot: usize) -> Self {
        let panel_bytes =
            matrix.rows.div_ceil(rows_per_slot) * width * matrix.element.bytes_for(rows_per_slot);
        Self { matrix, width, rows_per_slot, panel_bytes }
    }

    fn slot_bytes(&self) -> usize {
        self.matrix.element.bytes_for(self.rows_per_slot)
    }

    /// The rows that a panel has room for.
    pub(super) fn padded_rows(&self) -> usize {
        self.matrix.rows.next_multiple_of(self.rows_per_slot)
    }

    pub fn panels(&self) -> usize {
        self.matrix.columns.div_ceil(self.width)
    }

    /// The bytes of these panels. A matrix of one column has a single panel, which serves for all.
    pub fn bytes_of(&self, panels: Range<usize>) -> Range<usize> {
        let panels = if self.matrix.columns == 1 { 0..1 } else { panels };
        panels.start * self.panel_bytes..panels.end * self.panel_bytes
    }

    /// What offsets each element of a slot, by an exclusive or.
    fn sign_bits(&self) -> u32 {
        let bits = self.matrix.element.bits;
        let sign = u32::from(self.matrix.element.class == Class::Signed) << (bits - 1);
        (0..self.rows_per_slot).fold(0, |signs, row| signs | sign << shift_of(row, bits))
    }

    /// Calls `visit` with the first row, the column and the first byte of each slot of these panels.
    #[inline(always)]
    fn for_each_slot(&self, panels: Range<usize>, mut visit: impl FnMut(usize, usize, usize)) {
        let (slot_bytes, mut at) = (self.slot_bytes(), 0);
        for first_column in panels.map(|panel| panel * self.width) {
            for row in (0..self.matrix.rows).step_by(self.rows_per_slot) {
                for column in first_column..first_column + self.width {
                    visit(row, column, at);
                    at += slot_bytes;
                }
            }
        }
    }

    /// The bits of the element with this number.
    #[inline(always)]
    fn element(&self, source: &[u8], index: usize) -> u32 {
        match self.matrix.element.bits {
            32 => u32::from_le_bytes(source.as_chunks().0[index]),
            16 => u16::from_le_bytes(source.as_chunks().0[index]).into(),
            bits => field(source[index * bits / 8].into(), index * bits % 8, bits),
        }
    }

    /// Fills `panels` with those from number `first` on.
    pub fn pack(&self, source: &[u8], panels: &mut [u8], first: usize) {
        let Self { matrix, rows_per_slot, .. } = *self;
        let (bits, slot_bytes, signs) = (matrix.element.bits, self.slot_bytes(), self.sign_bits());
        let has_words = slot_bytes == 4
            && matrix.is_column_major
            && !matrix.is_high_nibble_first
            && matrix.rows.is_multiple_of(rows_per_slot);
        let word = |index: usize| u32::from_le_bytes(source.as_chunks().0[(index * bits) >> 5]);
        self.for_each_slot(first..first + panels.len() / self.panel_bytes, |first_row, column, at| {
            let slot = match bits {
                2 if has_words => interleaved(word(matrix.index(first_row, column)), 2),
                4 if has_words => interleaved(word(matrix.index(first_row, column)), 4),
                8 if has_words => word(matrix.index(first_row, column)),
                _ => (0..rows_per_slot).fold(0, |slot, row| {
                    slot | self.element(source, matrix.index(first_row + row, column)) << shift_of(row, bits)
                }),
            };
            match (slot_bytes, (slot ^ signs).to_le_bytes()) {
                (4, bytes) => panels[at..][..4].copy_from_slice(&bytes),
                (2, bytes) => panels[at..][..2].copy_from_slice(&bytes[..2]),
                (_, bytes) => panels[at] = bytes[0],
            }
        });
    }

    /// The inverse of packing, into bytes that are zero.
    pub fn unpack(&self, panels: &[u8], source: &mut [u8]) {
        let Self { matrix, rows_per_slot, .. } = *self;
        let (bits, slot_bytes, signs) = (matrix.element.bits, self.slot_bytes(), self.sign_bits());
        self.for_each_slot(0..self.panels(), |first_row, column, at| {
            let slot = panels[at..][..slot_bytes].iter().rfold(0, |slot, &byte| slot << 8 | u32::from(byte));
            // Padding repeats the last row or column, and so sets the same bits again.
            for row in 0..rows_per_slot {
                let bit = matrix.index(first_row + row, column) * bits;
                let element = field(slot ^ signs, shift_of(row, bits), bits) << (bit % 8);
                for (byte, part) in
                    source[bit / 8..][..bits.div_ceil(8)].iter_mut().zip(element.to_le_bytes())
                {
                    *byte |= part;
                }
            }
        });
    }
}
