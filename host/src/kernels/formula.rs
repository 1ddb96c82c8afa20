//! Several elementwise functions of floats in one pass. The elements go in chunks that stay in the first-level cache,
//! and each function is a vectorised loop over a chunk.

use std::sync::Arc;

use rten_simd::{Isa, SimdOp};

use super::activation::Activate;
use super::simd::LINE;
use super::{READ_LIMIT, Rows, Simd};
use crate::ir::reference::{Walk, typed};
use crate::ir::{Binary, Unary};
use crate::tensor::Layout;

/// The most steps in a formula.
pub const STEP_LIMIT: usize = 12;

/// Each read and each step has a register, and so does a scalar that a step uses.
const REGISTER_LIMIT: usize = READ_LIMIT + 2 * STEP_LIMIT + 1;

/// Where a chunk of some value is held.
#[derive(Clone, Copy, Debug)]
pub struct Register(u8);

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Unary(Unary, Register),
    /// Of those that a formula [supports](Formula::supports).
    Binary(Binary, [Register; 2]),
}

#[derive(Debug)]
struct Input {
    walk: Walk,
    /// Its elements repeat after so many of the output's.
    period: usize,
}

/// Its result is that of its last step.
#[derive(Debug, Default)]
pub struct Formula {
    registers: u8,
    inputs: Vec<(Register, Input)>,
    scalars: Vec<(Register, f32)>,
    steps: Vec<(Register, Step)>,
}

impl Formula {
    pub fn supports(binary: Binary) -> bool {
        use Binary::*;
        matches!(binary, Add | Sub | Mul | Div | Max | Min | PRelu | Pow)
    }

    fn register(&mut self) -> Register {
        self.registers += 1;
        Register(self.registers - 1)
    }

    /// Adds a read, whose `layout` has the output's shape, and the axes in the order that the output's lie in.
    pub fn input(&mut self, layout: &Layout) -> Register {
        let first_moving =
            layout.shape.iter().zip(&layout.strides).position(|(&len, &stride)| len > 1 && stride != 0);
        let period = first_moving.map_or(1, |axis| layout.shape[axis..].iter().product());
        let register = self.register();
        self.inputs.push((register, Input { walk: Walk::new(&[layout]), period }));
        register
    }

    pub fn scalar(&mut self, value: f32) -> Register {
        let register = self.register();
        self.scalars.push((register, value));
        register
    }

    pub fn step(&mut self, step: Step) -> Register {
        let register = self.register();
        self.steps.push((register, step));
        register
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.inputs[..]) + size_of_val(&self.scalars[..]) + size_of_val(&self.steps[..])
    }

    /// The longest chunk that fits `room` and is a whole number of any short period, so that inputs with such a period
    /// are gathered only once.
    fn chunk_len(&self, room: usize) -> usize {
        let periods = self.inputs.iter().map(|(_, input)| input.period);
        let period = periods.filter(|&period| period <= room).max().unwrap_or(1);
        room / period * period
    }
}

#[derive(Debug)]
pub struct FormulaTile {
    pub formula: Arc<Formula>,
    /// Where each read starts in its buffer.
    pub read_starts: [usize; READ_LIMIT],
    pub first_element: usize,
}

/// Holds a chunk for each register.
#[repr(align(64))]
struct Room([f32; 6 << 10]);

impl FormulaTile {
    #[inline(never)]
    pub fn run(&self, simd: Simd, reads: &[&[u8]], out: Rows<'_, u8>) {
        let (row_len, Room(room)) = (out.row_len() / size_of::<f32>(), &mut Room([0.0; _]));
        simd.run(Chunks { tile: self, simd, reads, room, out: out.of(row_len) });
    }
}

struct Chunks<'a, 'o> {
    tile: &'a FormulaTile,
    simd: Simd,
    reads: &'a [&'a [u8]],
    room: &'a mut [f32],
    out: Rows<'o, f32>,
}

impl SimdOp for Chunks<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) {
        let Self { tile, simd, reads, room, mut out } = self;
        let formula = &*tile.formula;
        let stride = room.len() / usize::from(formula.registers) / LINE * LINE;
        let chunk_len = formula.chunk_len(stride).min(out.row_len());
        let start = |register: Register| usize::from(register.0) * stride;
        for &(register, value) in &formula.scalars {
            room[start(register)..][..chunk_len].fill(value);
        }
        // What is read in place, by register; and for each input, the place in its period and the length that it holds.
        let mut in_place: [Option<&[f32]>; REGISTER_LIMIT] = [None; REGISTER_LIMIT];
        let mut held = [(0, 0); READ_LIMIT];
        let mut first = tile.first_element;
        for row in 0..out.count() {
            for chunk in out.row(row).chunks_mut(chunk_len) {
                let len = chunk.len();
                for (number, (register, input)) in formula.inputs.iter().enumerate() {
                    let wanted = (first % input.period, len);
                    if std::mem::replace(&mut held[number], wanted) != wanted {
                        let (values, own) = (typed(reads[number]), &mut room[start(*register)..][..len]);
                        in_place[usize::from(register.0)] =
                            input.fetch(values, tile.read_starts[number], first, own);
                    }
                }
                for (number, &(register, step)) in formula.steps.iter().enumerate() {
                    let (earlier, own) = room.split_at_mut(start(register));
                    let result =
                        if number + 1 == formula.steps.len() { &mut *chunk } else { &mut own[..len] };
                    let operand = |register: Register| {
                        in_place[usize::from(register.0)]
                            .unwrap_or_else(|| &earlier[start(register)..][..len])
                    };
                    match step {
                        Step::Unary(unary, x) => {
                            result.copy_from_slice(operand(x));
                            simd.run(Activate(unary, result));
                        }
                        Step::Binary(binary, [a, b]) => combine(binary, operand(a), operand(b), result),
                    }
                }
                first += len;
            }
        }
    }
}

impl Input {
    /// The elements from number `first` on, if they are adjacent in `values`. Otherwise they are gathered into `own`.
    #[inline(always)]
    fn fetch<'a>(
        &self,
        values: &'a [f32],
        read_start: usize,
        first: usize,
        own: &mut [f32],
    ) -> Option<&'a [f32]> {
        let (len, stride, mut in_place) = (own.len(), self.walk.strides()[0], None);
        self.walk.for_each_run(
            own,
            first,
            #[inline(always)]
            |run, [at, ..]| {
                let at = at.wrapping_sub(read_start);
                match stride {
                    1 if run.len() == len => in_place = Some(&values[at..][..len]),
                    1 => run.iter_mut().zip(&values[at..]).for_each(|(out, &value)| *out = value),
                    0 => run.fill(values[at]),
                    _ => run
                        .iter_mut()
                        .zip(0..)
                        .for_each(|(out, i)| *out = values[at.wrapping_add_signed(i * stride)]),
                }
            },
        );
        in_place
    }
}

#[inline(always)]
fn combine(binary: Binary, a: &[f32], b: &[f32], out: &mut [f32]) {
    #[inline(always)]
    fn zip(a: &[f32], b: &[f32], out: &mut [f32], function: impl Fn(f32, f32) -> f32) {
        out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = function(a, b));
    }
    match binary {
        Binary::Add => zip(a, b, out, |a, b| a + b),
        Binary::Sub => zip(a, b, out, |a, b| a - b),
        Binary::Mul => zip(a, b, out, |a, b| a * b),
        Binary::Div => zip(a, b, out, |a, b| a / b),
        Binary::Max => zip(a, b, out, |a, b| if a > b || a.is_nan() { a } else { b }),
        Binary::Min => zip(a, b, out, |a, b| if a < b || a.is_nan() { a } else { b }),
        Binary::PRelu => zip(a, b, out, |x, slope| if x < 0.0 { x * slope } else { x }),
        // A power of a half differs from a square root only at minus zero and minus infinity.
        Binary::Pow if b.iter().fold(true, |all, &exponent| all & (exponent == 0.5)) => {
            zip(a, b, out, |x, _| if x == f32::NEG_INFINITY { f32::INFINITY } else { x.sqrt() + 0.0 })
        }
        Binary::Pow => {
            zip(a, b, out, |x, exponent| if exponent == 0.5 && x > 0.0 { x.sqrt() } else { x.powf(exponent) })
        }
        _ => unreachable!("a formula has only the functions that it supports"),
    }
}
