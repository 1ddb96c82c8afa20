//! Turns a program's instructions into tiles.
//!
//! Each value has a [`Place`]: a buffer and a strided layout. Views only change the layout. Convolutions
//! write channels-last, other operators keep the order that they find, and a copy is made only when a kernel
//! cannot read what is there.

mod addends;
mod concat;
mod custom;
mod elementwise;
mod job;
mod places;
mod product;
mod stretches;
mod strided;
mod tiles;
mod training;
mod window;
mod winograd;

use std::collections::HashMap;

use places::Place;
use tiles::Tiles;

use crate::error::Result;
use crate::ir::{Function, Instruction, Op, Pooling, Program, Reduction, RowOp, Value};
use crate::kernels::{Patches, Simd};
use crate::lower::Code;
use crate::plan::KernelGraph;
use crate::tensor::DType;

struct Lowering<'a> {
    program: &'a Program,
    simd: Simd,
    tiles: Tiles,
    /// The name of the instruction being lowered.
    name: &'a str,
    places: HashMap<Value, Place>,
    /// For a value that only a concatenation uses: that instruction, and where along its axis the value goes.
    joins: HashMap<Value, (&'a Instruction, usize)>,
    /// The outputs of each custom operator.
    results: HashMap<Value, Vec<Place>>,
    /// Copies already made, by source and order; packed panels have no order.
    copies: HashMap<(Place, Option<Vec<usize>>), Place>,
}

pub(crate) fn lower(program: &Program, simd: Simd, streams: usize) -> Result<(KernelGraph, Code)> {
    let (places, results, copies) = Default::default();
    let mut lowering = Lowering {
        program,
        simd,
        tiles: Tiles::new(streams, program.backward_end.is_some()),
        name: "",
        places,
        joins: concat::joins(program),
        results,
        copies,
    };
    let inputs: Vec<_> =
        program.inputs.iter().map(|(name, value)| lowering.add_input(name, *value)).collect();
    for inst in &program.instructions {
        lowering.name = program.name(inst.output);
        let place = lowering.instruction(inst)?;
        lowering.places.insert(inst.output, place);
    }
    let outputs = program.outputs.iter().map(|(name, value)| {
        lowering.name = name;
        lowering.add_output(*value)
    });
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    Ok(lowering.tiles.finish(&inputs, &outputs))
}

impl Lowering<'_> {
    fn instruction(&mut self, inst: &Instruction) -> Result<Place> {
        let mut types = inst.inputs.iter().map(|&input| self.program.ty(input));
        let is_tunable = types.all(|ty| ty.dtype() == DType::F32 && ty.elements() > 0);
        match &inst.op {
            Op::View(view) => self.view(inst, view),
            Op::Map(Function::UnaryGrad(unary)) => self.chain(inst, *unary),
            Op::Map(Function::Update(update)) => self.update(inst, *update),
            Op::Map(function) => self.map(inst, *function),
            Op::Concat { axis } => self.concat(inst, *axis),
            Op::CrossEntropyGradient => self.cross_entropy_gradient(inst),
            Op::Custom(kernel) => self.custom(inst, kernel),
            Op::CustomResult(number) => Ok(self.results[&inst.inputs[0]][*number].clone()),
            _ if !is_tunable => self.plain(inst),
            Op::ConvBackwardWeights(window) => self.conv_backward_weights(inst, window),
            Op::Patch { patch_op, window } => self.taps(inst, *patch_op, window),
            Op::Row(op @ (RowOp::Softmax | RowOp::LogSoftmax | RowOp::Normalize { .. })) => {
                self.rows(inst, *op)
            }
            Op::Reduce { reduction: reduction @ (Reduction::Sum | Reduction::Mean), axis } => {
                self.sum(inst, *reduction, *axis)
            }
            Op::MatMul { transposed_rhs, epilogue } => self.matmul(inst, *transposed_rhs, *epilogue),
            Op::ConvTranspose { window, groups } => self.conv_transpose(inst, window, *groups),
            Op::Conv { window, .. } | Op::Pool { window, .. } if !Patches::can_serve(window) => {
                self.plain(inst)
            }
            Op::Conv { window, groups, epilogue }
                if self.program.ty(inst.inputs[1]).shape()[..2] == [*groups, 1] =>
            {
                self.depthwise(inst, window, *epilogue)
            }
            Op::Conv { window, groups, epilogue } => self.conv(inst, window, *groups, *epilogue),
            Op::Pool { pooling: pooling @ (Pooling::Max | Pooling::Average { .. }), window } => {
                self.pool(inst, window, *pooling)
            }
            _ => self.plain(inst),
        }
    }
}
