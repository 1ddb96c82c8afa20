//! Turns a program's steps into tiles.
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

use super::kernels::{Patches, Simd};
use crate::device::Code;
use crate::error::Result;
use crate::model::{Program, Step};
use crate::ops::catalog::Value;
use crate::ops::{Function, Op, Pooling, Reduction, RowOp};
use crate::plan::KernelGraph;
use crate::tensor::DType;
use places::Place;
use tiles::Tiles;

struct Lowering<'a> {
    program: &'a Program,
    simd: Simd,
    tiles: Tiles,
    /// The name of the step being lowered.
    name: &'a str,
    places: HashMap<Value, Place>,
    /// For a value that only a concatenation uses: that step, and where along its axis the value goes.
    joins: HashMap<Value, (&'a Step, usize)>,
    /// The outputs of each custom operator.
    results: HashMap<Value, Vec<Place>>,
    /// Copies already made, by source and order; packed panels have no order.
    copies: HashMap<(Place, Option<Vec<usize>>), Place>,
}

pub(super) fn lower(program: &Program, simd: Simd, streams: usize) -> Result<(KernelGraph, Code)> {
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
    for step in &program.steps {
        lowering.name = program.name(step.output);
        let place = lowering.step(step)?;
        lowering.places.insert(step.output, place);
    }
    let outputs = program.outputs.iter().map(|(name, value)| {
        lowering.name = name;
        lowering.add_output(*value)
    });
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    Ok(lowering.tiles.finish(&inputs, &outputs))
}

impl Lowering<'_> {
    fn step(&mut self, step: &Step) -> Result<Place> {
        let mut types = step.inputs.iter().map(|&input| self.program.ty(input));
        let is_tunable = types.all(|ty| ty.dtype() == DType::F32 && ty.elements() > 0);
        match &step.op {
            Op::View(view) => self.view(step, view),
            Op::Map(Function::Chain(unary)) => self.chain(step, *unary),
            Op::Map(Function::Update(update)) => self.update(step, *update),
            Op::Map(function) => self.map(step, *function),
            Op::Concat { axis } => self.concat(step, *axis),
            Op::CrossEntropyGradient => self.cross_entropy_gradient(step),
            Op::Custom(kernel) => self.custom(step, kernel),
            Op::CustomResult(number) => Ok(self.results[&step.inputs[0]][*number].clone()),
            _ if !is_tunable => self.plain(step),
            Op::Correlate(window) => self.correlate(step, window),
            Op::Taps { tapping, window } => self.taps(step, *tapping, window),
            Op::Row(op @ (RowOp::Softmax | RowOp::LogSoftmax | RowOp::Normalize { .. })) => {
                self.rows(step, *op)
            }
            Op::Reduce { reduction: reduction @ (Reduction::Sum | Reduction::Mean), axis } => {
                self.sum(step, *reduction, *axis)
            }
            Op::MatMul { transposed_rhs, epilogue } => self.matmul(step, *transposed_rhs, *epilogue),
            Op::ConvTranspose { window, groups } => self.conv_transpose(step, window, *groups),
            Op::Conv { window, .. } | Op::Pool { window, .. } if !Patches::can_serve(window) => {
                self.plain(step)
            }
            Op::Conv { window, groups, epilogue }
                if self.program.ty(step.inputs[1]).shape()[..2] == [*groups, 1] =>
            {
                self.depthwise(step, window, *epilogue)
            }
            Op::Conv { window, groups, epilogue } => self.conv(step, window, *groups, *epilogue),
            Op::Pool { pooling: pooling @ (Pooling::Max | Pooling::Average { .. }), window } => {
                self.pool(step, window, *pooling)
            }
            _ => self.plain(step),
        }
    }
}
