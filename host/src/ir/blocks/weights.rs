//! The right-hand side of a product, in which each column has a scale and a zero point for each block of its rows.

use super::read_element;
use crate::error::{Result, ensure};
use crate::ir::Epilogue;
use crate::tensor::{Class, DType, ElementType, Shape, TensorType};

/// Quantised activations lie between this and its negative.
const ACTIVATION_LIMIT: f32 = 127.0;

/// A matrix in the bytes of a tensor, whose own type may be another: a `uint8` can hold four elements of 2 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PackedMatrix {
    pub element: &'static ElementType,
    pub rows: usize,
    pub columns: usize,
    pub is_column_major: bool,
    /// Whether the first of a byte's two elements is in its upper half.
    pub is_high_nibble_first: bool,
}

impl PackedMatrix {
    pub fn new(element: &'static ElementType, [rows, columns]: [usize; 2], is_column_major: bool) -> Self {
        Self { element, rows, columns, is_column_major, is_high_nibble_first: false }
    }

    /// The number of an element. A single row or column stands for any number of them.
    #[inline]
    pub fn index(&self, row: usize, column: usize) -> usize {
        let (row, column) = (row.min(self.rows - 1), column.min(self.columns - 1));
        let index = if self.is_column_major { column * self.rows + row } else { row * self.columns + column };
        index ^ usize::from(self.is_high_nibble_first)
    }

    pub fn get(&self, bytes: &[u8], row: usize, column: usize) -> f32 {
        read_element(self.element, bytes, self.index(row, column))
    }

    pub fn bits(&self) -> u128 {
        self.rows as u128 * self.columns as u128 * self.element.bits as u128
    }

    /// Fails unless it fills `ty`, and has elements for so many rows and columns.
    fn check(&self, what: &str, ty: &TensorType, [rows, columns]: [usize; 2]) -> Result<()> {
        let covers = |len: usize, needed: usize| len >= needed || len == 1;
        ensure!(
            self.bits().div_ceil(8) == ty.bytes() as u128
                && covers(self.rows, rows)
                && covers(self.columns, columns),
            "the {what} are {ty}, where {columns} column(s) of {rows} {} are needed",
            self.element.name
        );
        Ok(())
    }
}

/// How the inputs of a [product](super::BlockOp::MatMul) make up its right-hand side, whose elements are
/// `(code - zero point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BlockWeights {
    /// The rows of the right-hand side. The codes may have more, as padding.
    pub depth: usize,
    /// The rows in a block.
    pub block: usize,
    /// Integers of 2, 4 or 8 bits.
    pub codes: PackedMatrix,
    /// Floats, with a row for each block.
    pub scales: PackedMatrix,
    /// Likewise, but they may instead be of the codes' type. For signed codes, they are.
    pub zero_points: PackedMatrix,
    /// What each unsigned code of 4 bits stands for, if not for itself.
    pub codebook: Option<&'static [f32; 16]>,
    /// Whether a fifth input, of int32, names the block of each row.
    pub has_groups: bool,
    /// Whether each block of a row of the left-hand side is first rounded to int8, with [`activation_scales`].
    pub quantizes_activations: bool,
}

/// For a block of activations whose greatest magnitude is `peak`: its scale, and the factor that quantises it.
#[inline(always)]
pub(crate) fn activation_scales(peak: f32) -> (f32, f32) {
    let factor = ACTIVATION_LIMIT / peak;
    (peak / ACTIVATION_LIMIT, if factor.is_finite() { factor } else { 0.0 })
}

/// The greatest magnitude among `values`, or NaN if they have one.
#[inline(always)]
pub(crate) fn peak(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |peak, value| value.abs().to_bits().max(peak)))
}

impl BlockWeights {
    /// Plain codes, in blocks of consecutive rows.
    pub fn new(depth: usize, block: usize, [codes, scales, zero_points]: [PackedMatrix; 3]) -> Self {
        Self {
            depth,
            block,
            codes,
            scales,
            zero_points,
            codebook: None,
            has_groups: false,
            quantizes_activations: false,
        }
    }

    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    /// How many inputs come before the epilogue's.
    pub fn input_count(&self) -> usize {
        4 + usize::from(self.has_groups)
    }

    /// The block that an entry of the fifth input names.
    pub fn group(&self, entry: i32) -> Result<usize> {
        let blocks = self.blocks();
        ensure!((0..blocks as i64).contains(&entry.into()), "group {entry} is not one of {blocks}");
        Ok(entry as usize)
    }

    pub(super) fn product_type(&self, epilogue: Epilogue, inputs: &[&TensorType]) -> Result<TensorType> {
        let (x, depth, columns) = (inputs[0], self.depth, self.codes.columns);
        ensure!(x.dtype() == DType::F32, "the input is {}, where float32 is needed", x.dtype());
        ensure!(x.shape().last() == Some(&depth), "cannot multiply {x} by weights of {depth} rows");
        self.codes.check("weights", inputs[1], [depth, columns])?;
        self.scales.check("scales", inputs[2], [self.blocks(), columns])?;
        self.zero_points.check("zero points", inputs[3], [self.blocks(), columns])?;
        let is_narrow_float = |element: &ElementType| element.is_float() && element.bits <= 32;
        let (code, zero_point) = (self.codes.element, self.zero_points.element);
        ensure!(is_narrow_float(self.scales.element), "the scales are {}", self.scales.element.name);
        ensure!(
            zero_point == code || (is_narrow_float(zero_point) && code.class == Class::Unsigned),
            "the zero points are {}, for weights of {}",
            zero_point.name,
            code.name
        );
        if self.has_groups {
            let groups = inputs[4];
            let fits = groups.dtype() == DType::I32 && groups.elements() >= depth;
            ensure!(fits, "the groups are {groups}, where {depth} of int32 are needed");
        }
        if let (Some(bias), _) = epilogue.split(&inputs[self.input_count()..]) {
            let fits = bias.dtype() == DType::F32 && bias.shape() == [columns];
            ensure!(fits, "the bias is {bias}, for {columns} columns");
        }
        let mut shape = Shape::from_slice(x.shape());
        shape[x.rank() - 1] = columns;
        TensorType::new(DType::F32, shape)
    }
}
