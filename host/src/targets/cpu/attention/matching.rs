//! Finds a product, a softmax and a product that make up an attention, however an exporter has spelt them.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::masks::{StepMatch, sole_scalar};
use crate::ir::{Binary, Epilogue, Function, Instruction, Op, Program, RowOp, Value, ViewOp};
use crate::kernels::{READ_LIMIT, ScoreStep};
use crate::tensor::DType;

/// Fewer scores than this are computed about as fast one operator at a time.
const LEAST_SCORES: usize = 1 << 10;

/// Each query has a lane, and with fewer than this most would be idle.
const LEAST_QUERIES: usize = 4;

/// The most operators between the product and the softmax, and before the product on each operand.
const STEP_LIMIT: usize = 8;
const VIEW_LIMIT: usize = 12;

pub struct AttentionMatch {
    /// The queries, the keys and the values.
    pub operands: [ViewChain; 3],
    pub is_key_transposed: bool,
    /// The results of the two products.
    pub products: [Value; 2],
    /// The rows of a head. Reshapes may join several heads' rows into one matrix for any of the operators.
    pub queries: usize,
    /// How many heads its reader wants side by side in each token's row.
    pub heads: usize,
    pub scale: f32,
    pub steps: Vec<StepMatch>,
    pub zeroes_nan: bool,
}

/// An operand of a product, as views of a value that is stored.
pub struct ViewChain {
    pub base: Value,
    /// The views' results, in order.
    pub views: SmallVec<[Value; 6]>,
}

impl AttentionMatch {
    /// By their results.
    pub fn all(ir: &Program) -> HashMap<Value, Self> {
        let (mut all, mut matcher) = (HashMap::default(), None);
        for inst in ir.instructions.iter().filter(|inst| may_end_attention(ir, inst)) {
            let matcher = matcher.get_or_insert_with(|| Matcher::new(ir));
            // A mask is read as it is stored if its parts would be too many reads.
            let fits = |(_, found): &(Value, Self)| found.reads().count() <= READ_LIMIT;
            let fitting = |opens_masks| matcher.attention(inst, opens_masks).filter(fits);
            all.extend(fitting(true).or_else(|| fitting(false)));
        }
        all
    }

    /// The values that its kernel needs stored.
    pub fn reads(&self) -> impl Iterator<Item = Value> {
        self.operands.iter().map(|operand| operand.base).chain(self.steps.iter().flat_map(StepMatch::reads))
    }
}

/// Whether `inst` is a product that could be the last of an attention worth fusing.
fn may_end_attention(ir: &Program, inst: &Instruction) -> bool {
    let (Op::MatMul { transposed_rhs: false, epilogue }, &[weights, values]) = (&inst.op, &inst.inputs[..])
    else {
        return false;
    };
    let (ty, rows) = (ir.ty(weights), ir.ty(inst.output).shape().split_last().map(|(_, rows)| rows));
    *epilogue == Epilogue::default()
        && !ir.is_constant(values)
        && ty.dtype() == DType::F32
        && ty.elements() >= LEAST_SCORES
        && rows == Some(&ty.shape()[..ty.rank() - 1])
}

/// The instruction that makes `value`, unless a trace point keeps that from being fused.
pub fn fusible(ir: &Program, value: Value) -> Option<&Instruction> {
    ir.producer(value).filter(|_| !ir.is_traced(value)).map(|at| &ir.instructions[at])
}

/// The lengths of the last two axes, which are 1 where they are missing.
pub fn matrix_shape(ir: &Program, value: Value) -> [usize; 2] {
    let mut lens = ir.ty(value).shape().iter().rev().copied();
    let columns = lens.next().unwrap_or(1);
    [lens.next().unwrap_or(1), columns]
}

/// What `inst` multiplies by a constant, and that constant.
fn scaling(ir: &Program, inst: &Instruction) -> Option<(Value, f32)> {
    let (scaled, factor) = match (&inst.op, &inst.inputs[..]) {
        (Op::Map(Function::Binary(Binary::Mul)), &[a, b]) => sole_scalar(ir, [a, b])?,
        (Op::Map(Function::Binary(Binary::Div)), &[a, b]) => (a, 1.0 / ir.known_scalar(b)?),
        _ => return None,
    };
    (ir.ty(scaled) == ir.ty(inst.output)).then_some((scaled, factor))
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

struct Matcher<'a> {
    ir: &'a Program,
    use_counts: Vec<usize>,
    last_readers: Vec<Option<&'a Instruction>>,
}

/// The first product, and what is done to its result.
struct Scores<'a> {
    product: &'a Instruction,
    scale: f32,
    steps: Vec<StepMatch>,
}

impl<'a> Matcher<'a> {
    fn new(ir: &'a Program) -> Self {
        let mut last_readers = vec![None; ir.value_count()];
        for inst in &ir.instructions {
            inst.inputs.iter().for_each(|input| last_readers[input.0] = Some(inst));
        }
        Self { ir, use_counts: ir.use_counts(), last_readers }
    }

    /// The attention that ends in the product `last`, with its result.
    fn attention(&self, last: &Instruction, opens_masks: bool) -> Option<(Value, AttentionMatch)> {
        let ir = self.ir;
        let weights = self.follow(last.inputs[0])?;
        let guarded = self.guarded(weights);
        let softmax = Some(guarded.unwrap_or(weights)).filter(|inst| inst.op == Op::Row(RowOp::Softmax))?;
        let Scores { product, mut scale, steps } = self.scores(softmax.inputs[0], STEP_LIMIT, opens_masks)?;
        let (Op::MatMul { transposed_rhs, .. }, &[query, key, ..]) = (&product.op, &product.inputs[..])
        else {
            return None;
        };
        let shapes =
            steps.iter().filter_map(StepMatch::masked).chain([product.output, softmax.output, last.output]);
        let queries = shapes.map(|value| matrix_shape(ir, value)[0]).reduce(gcd)?;
        if queries < LEAST_QUERIES || ir.ty(key).elements() == 0 || ir.is_constant(key) {
            return None;
        }
        let operands = [
            self.view_chain(query, Some(&mut scale)),
            self.view_chain(key, Some(&mut scale)),
            self.view_chain(last.inputs[1], None),
        ];
        let result = self.result(last.output, queries);
        let found = AttentionMatch {
            operands,
            is_key_transposed: *transposed_rhs,
            products: [product.output, last.output],
            queries,
            heads: self.heads(result, queries),
            scale,
            steps,
            zeroes_nan: guarded.is_some(),
        };
        Some((result, found))
    }

    /// The producer of `value`, past any reshapes that keep its rows, if nothing else reads the values on the way.
    fn follow(&self, mut value: Value) -> Option<&'a Instruction> {
        loop {
            let inst = fusible(self.ir, value).filter(|_| self.use_counts[value.0] == 1)?;
            if !self.keeps_rows(inst) {
                return Some(inst);
            }
            value = inst.inputs[0];
        }
    }

    fn keeps_rows(&self, inst: &Instruction) -> bool {
        let row_len = |value| self.ir.ty(value).shape().last();
        matches!(inst.op, Op::View(ViewOp::Reshape(_))) && row_len(inst.output) == row_len(inst.inputs[0])
    }

    /// The producer of `x`, if `inst` is `Where(IsNaN(x), 0, x)`, with which PyTorch guards rows that are all hidden.
    fn guarded(&self, inst: &Instruction) -> Option<&'a Instruction> {
        let (Op::Map(Function::Where), &[is_nan, zero, x]) = (&inst.op, &inst.inputs[..]) else {
            return None;
        };
        let test = self.follow(is_nan).filter(|test| test.output == is_nan)?;
        let is_guard = test.op == Op::Map(Function::Binary(Binary::NotEqual))
            && test.inputs[..] == [x, x]
            && self.ir.known_scalar(zero) == Some(0.0)
            && self.ir.ty(x) == self.ir.ty(inst.output)
            && self.use_counts[x.0] == 3;
        fusible(self.ir, x).filter(|_| is_guard)
    }

    /// Walks back from `value` to a product, through at most `room` operators.
    fn scores(&self, value: Value, room: usize, opens_masks: bool) -> Option<Scores<'a>> {
        let (ir, inst) = (self.ir, self.follow(value)?);
        if let Op::MatMul { epilogue, .. } = inst.op {
            let (bias, residual) = epilogue.split(&inst.inputs[2..]);
            let addends = bias.into_iter().chain(residual);
            let sums = addends.map(|mask| StepMatch::binary(ir, Binary::Add, mask, inst.output, opens_masks));
            let steps = sums.chain(epilogue.activation.map(StepMatch::Unary)).collect();
            return Some(Scores { product: inst, scale: 1.0, steps });
        }
        let (Op::Map(function), room) = (&inst.op, room.checked_sub(1)?) else { return None };
        (0..inst.inputs.len()).find_map(|position| {
            let input = Some(inst.inputs[position]).filter(|&input| ir.ty(input) == ir.ty(inst.output))?;
            let step = match (*function, position) {
                (Function::Unary(unary), _) => StepMatch::Unary(unary),
                (Function::Binary(Binary::Sub | Binary::Div), 1) => return None,
                (Function::Binary(binary), _) if ScoreStep::supports(binary) => {
                    StepMatch::binary(ir, binary, inst.inputs[1 - position], inst.output, opens_masks)
                }
                (Function::Where, _) => StepMatch::hiding(ir, inst, opens_masks)?,
                _ => return None,
            };
            let mut scores = self.scores(input, room, opens_masks)?;
            match scaling(ir, inst).map(|(_, factor)| scores.scale * factor) {
                Some(scale) if scores.steps.is_empty() && scale.is_normal() => scores.scale = scale,
                _ => scores.steps.push(step),
            }
            Some(scores)
        })
    }

    /// Takes any constant factors of `value` into `scale`.
    fn view_chain(&self, mut value: Value, mut scale: Option<&mut f32>) -> ViewChain {
        let mut views = SmallVec::new();
        for _ in 0..VIEW_LIMIT {
            let Some(inst) = fusible(self.ir, value) else { break };
            if let Op::View(_) = inst.op {
                views.insert(0, value);
                value = inst.inputs[0];
            } else if let (Some(scale), Some((scaled, factor))) = (&mut scale, scaling(self.ir, inst))
                && (**scale * factor).is_normal()
            {
                (**scale, value) = (**scale * factor, scaled);
            } else {
                break;
            }
        }
        ViewChain { base: value, views }
    }

    fn sole_reader(&self, value: Value) -> Option<&'a Instruction> {
        self.last_readers[value.0].filter(|_| self.use_counts[value.0] == 1)
    }

    /// The last product's result, or the reshape that parts its heads again.
    fn result(&self, product: Value, queries: usize) -> Value {
        let parts_heads = |inst: &&Instruction| {
            self.keeps_rows(inst)
                && matrix_shape(self.ir, inst.output)[0] == queries
                && !self.ir.is_traced(product)
        };
        self.sole_reader(product).filter(parts_heads).map_or(product, |inst| inst.output)
    }

    /// How many matrices of `result` the next transpose moves inside their rows. An elementwise operator may come first, since
    /// it keeps the order that it finds.
    fn heads(&self, result: Value, queries: usize) -> usize {
        let (shape, mut reader) = (self.ir.ty(result).shape(), self.sole_reader(result));
        if let Some(Instruction { op: Op::Map(_), output, .. }) = reader {
            reader = self.sole_reader(*output).filter(|_| self.ir.ty(*output).shape() == shape);
        }
        let (Some(Op::View(ViewOp::Transpose(order))), rows) = (reader.map(|inst| &inst.op), shape.len() - 2)
        else {
            return 1;
        };
        let first = order.iter().position(|&axis| axis == rows).expect("an order has every axis");
        let is_merge =
            order.iter().copied().eq((0..first).chain([rows]).chain(first..rows).chain([rows + 1]));
        if is_merge && shape[rows] == queries { shape[first..rows].iter().product() } else { 1 }
    }
}
