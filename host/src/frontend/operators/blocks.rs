//! The operators of com.microsoft whose weights are quantised by block.

use std::sync::Arc;

use super::call::{Call, axis_in, count};
use super::definition::{Definition, define};
use crate::error::{Result, ensure, unsupported};
use crate::ir::{BlockGather, BlockOp, BlockWeights, Constant, Epilogue, Op, PackedMatrix, Value};
use crate::tensor::{Class, DType, ElementType};

pub(super) const OPERATORS: &[Definition] = &[
    define("com.microsoft.GatherBlockQuantized", gather_block_quantized),
    define("com.microsoft.MatMulBnb4", matmul_bnb4),
    define("com.microsoft.MatMulNBits", matmul_nbits),
];

/// What the codes of bitsandbytes' 4-bit float stand for.
#[rustfmt::skip]
const FP4: [f32; 16] = [
    0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25,
    -0.0, -1.0 / 192.0, -2.0 / 3.0, -1.0, -1.0 / 3.0, -0.5, -1.0 / 6.0, -0.25,
];

/// Likewise for NormalFloat, from the QLoRA paper.
#[rustfmt::skip]
const NF4: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

/// The type of the codes that share a `uint8`.
fn unsigned(bits: i64) -> Result<&'static ElementType> {
    let is_wanted = |element: &ElementType| element.class == Class::Unsigned && element.bits as i64 == bits;
    let found = ElementType::find(is_wanted).filter(|element| element.bits <= 8);
    found.ok_or_else(|| unsupported!("bits is {bits}, where 2, 4 or 8 is needed"))
}

/// The zero point of unsigned codes that are given none.
fn midpoint(c: &mut Call<'_>, element: &ElementType) -> Value {
    c.scalar(1u8 << (element.bits - 1))
}

/// The attributes `K`, `N` and `block_size`.
fn dimensions(c: &mut Call<'_>) -> Result<[usize; 3]> {
    let mut read = |name: &str, least| count(name, c.required(name)?, least);
    Ok([read("K", 0)?, read("N", 0)?, read("block_size", 1)?])
}

fn bytes(c: &mut Call<'_>, position: usize) -> Result<Value> {
    let codes = c.input(position)?;
    ensure!(c.dtype(codes) == DType::U8, "the weights are {}, where uint8 is needed", c.dtype(codes));
    Ok(codes)
}

/// The first input times the weights, which `inputs` make up.
fn product(c: &mut Call<'_>, weights: BlockWeights, inputs: &[Value], bias: Option<Value>) -> Result<Value> {
    let operands = [&[c.input(0)?], inputs, bias.as_slice()].concat();
    let epilogue = Epilogue { bias: bias.is_some(), ..Epilogue::default() };
    c.apply(BlockOp::MatMul { weights: Arc::new(weights), epilogue }.into(), &operands)
}

fn matmul_nbits(c: &mut Call<'_>) -> Result<Value> {
    let ([depth, columns, block], element) = (dimensions(c)?, unsigned(c.attribute_or("bits", 4)?)?);
    let allows_int8 = c.attribute_or("accuracy_level", 0)? == 4;
    if c.flag("weight_prepacked", false)? {
        return Err(unsupported!("the weights are packed for a particular device"));
    }
    let (blocks, per_byte) = (depth.div_ceil(block), 8 / element.bits);
    ensure!(block.is_multiple_of(per_byte), "a block of {block} {} is not whole bytes", element.name);
    let (codes, scales, given_zero_points) = (bytes(c, 1)?, c.input(2)?, c.optional(3));
    let (groups, bias) = (c.optional(4), c.optional(5));
    if c.ty(codes).elements() == 0 {
        return omitted_product(c, columns, bias);
    }

    let matrix = |element, rows| PackedMatrix::new(element, [rows, columns], true);
    let (zero_points, zero_matrix) = match given_zero_points {
        None => (midpoint(c, element), PackedMatrix::new(element, [1, 1], true)),
        Some(given) if c.dtype(given) == DType::U8 => {
            (given, matrix(element, blocks.next_multiple_of(per_byte)))
        }
        Some(given) => (given, matrix(c.dtype(given).element(), blocks)),
    };
    // These are the cases in which onnxruntime takes up the option.
    let int8_blocks = if element.bits == 2 { 32..=128 } else { 16..=usize::MAX };
    let quantizes_activations = allows_int8
        && block.is_power_of_two()
        && int8_blocks.contains(&block)
        && c.program.is_constant(codes)
        && zero_matrix.element == element
        && groups.is_none();
    let matrices = [matrix(element, blocks * block), matrix(c.dtype(scales).element(), blocks), zero_matrix];
    let weights = BlockWeights {
        has_groups: groups.is_some(),
        quantizes_activations,
        ..BlockWeights::new(depth, block, matrices)
    };
    let inputs: Vec<_> = [codes, scales, zero_points].into_iter().chain(groups).collect();
    product(c, weights, &inputs, bias)
}

/// Empty weights stand for zeros.
fn omitted_product(c: &mut Call<'_>, columns: usize, bias: Option<Value>) -> Result<Value> {
    let x = c.input(0)?;
    let mut shape = c.shape(x);
    ensure!(shape.pop().is_some(), "the input is a scalar");
    shape.push(columns);
    let row = bias.map_or_else(|| c.zero(x), Ok)?;
    c.expand(row, shape)
}

fn matmul_bnb4(c: &mut Call<'_>) -> Result<Value> {
    let [depth, columns, stated_block] = dimensions(c)?;
    let codebook = match c.required::<i64>("quant_type")? {
        0 => &FP4,
        1 => &NF4,
        other => return Err(unsupported!("quant_type {other} is neither FP4 (0) nor NF4 (1)")),
    };
    c.flag("training_mode", false)?;
    if !c.flag("transB", true)? {
        return Err(unsupported!("transB = 0, which only a backward pass uses, is not supported"));
    }
    let (codes, scales) = (bytes(c, 1)?, c.input(2)?);
    let (elements, held) = (depth * columns, c.ty(codes).elements());
    ensure!(elements.div_ceil(2) == held, "{held} bytes do not hold {columns} column(s) of {depth} uint4");
    let mut scales = c.reshape(scales, [elements.div_ceil(stated_block)])?;

    // Blocks run on from one column into the next, so they are cut into equal parts that do not.
    let block = 1 << depth.trailing_zeros().min(stated_block.trailing_zeros());
    if block != stated_block {
        let owners = c.table([elements / block], |part| (part * block / stated_block) as i32)?;
        scales = c.apply(Op::Gather { axis: 0 }, &[scales, owners])?;
    }
    let element = unsigned(4)?;
    let matrices = [
        PackedMatrix { is_high_nibble_first: true, ..PackedMatrix::new(element, [depth, columns], true) },
        PackedMatrix::new(c.dtype(scales).element(), [depth / block, columns], true),
        PackedMatrix::new(element, [1, 1], true),
    ];
    let (weights, zero_point) = (BlockWeights::new(depth, block, matrices), c.scalar(0u8));
    product(c, BlockWeights { codebook: Some(codebook), ..weights }, &[codes, scales, zero_point], None)
}

fn gather_block_quantized(c: &mut Call<'_>) -> Result<Value> {
    let (codes, indices, scales, zero_points) = (c.input(0)?, c.input(1)?, c.input(2)?, c.optional(3));
    let (mut shape, bits) = (c.shape(codes), c.attribute_or("bits", 4)?);
    let gather_axis = axis_in(c.attribute_or("gather_axis", 0)?, shape.len())?;
    let block_axis = axis_in(c.attribute_or("quantize_axis", 1)?, shape.len())?;
    let block = count("block_size", c.attribute_or("block_size", 128)?, 1)?;
    let (element, default_zero_point) = match c.dtype(codes) {
        DType::U8 => {
            ensure!(block_axis + 1 == shape.len(), "uint8 data is quantised along its last axis");
            let element = unsigned(bits)?;
            shape[block_axis] *= 8 / element.bits;
            (element, midpoint(c, element))
        }
        dtype @ (DType::I4 | DType::U4) if bits == 4 => (dtype.element(), c.scalar(0u8)),
        dtype => return Err(unsupported!("data of {dtype} with bits = {bits} is not supported")),
    };
    let shares_zero_point = zero_points.is_none();
    let table = BlockGather { element, shape, gather_axis, block_axis, block, shares_zero_point };
    // Half-precision scales are read as they are stored.
    let halves = c.program.constant(scales).and_then(Constant::as_half).cloned();
    let scales = halves.map_or(scales, |halves| c.program.add_constant(&c.name, halves));
    let inputs = [codes, indices, scales, zero_points.unwrap_or(default_zero_point)];
    c.apply(BlockOp::Gather(Arc::new(table)).into(), &inputs)
}
