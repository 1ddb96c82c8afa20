//! Elementwise functions of operands in any layout.

use std::cell::Cell;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::scalar::{Scalar, with_bits, with_real, with_scalar};
use super::{Walk, typed, typed_mut};
use crate::error::Result;
use crate::ir::{Binary, Function, Update, bad_value};
use crate::tensor::{DType, Layout, cast};

#[derive(Clone, Debug)]
pub(crate) struct Map {
    function: Function,
    first_dtype: DType,
    last_dtype: DType,
    walk: Walk,
}

/// An integer to the power of a float. It is exact for a whole exponent, and saturates as a cast does.
fn integer_power<T: Scalar>(base: T, exponent: f64) -> T {
    let is_whole = exponent >= 0.0 && exponent.fract() == 0.0 && exponent < 64.0;
    match base.to_i128().checked_pow(exponent as u32).filter(|_| is_whole) {
        Some(power) => T::from_i64(power.clamp(T::LOWEST.to_i128(), T::HIGHEST.to_i128()) as i64),
        None => T::from_f64(base.to_f64().powf(exponent)),
    }
}

/// Casts elements that lie `stride` apart, by way of a block in which they are adjacent.
fn cast_strided(from: DType, source: &[u8], (mut at, stride): (usize, isize), to: DType, target: &mut [u8]) {
    const BLOCK_LEN: usize = 64;
    let mut block = [0u64; BLOCK_LEN];
    let block = bytemuck::bytes_of_mut(&mut block);
    for part in target.chunks_mut(BLOCK_LEN * to.bytes()) {
        with_bits!(from, T => for element in &mut typed_mut::<T>(block)[..part.len() / to.bytes()] {
            *element = typed(source)[at];
            at = at.wrapping_add_signed(stride);
        });
        cast(from, block, 0, to, part);
    }
}

impl Map {
    /// The operands all have the output's shape.
    pub fn new(function: Function, operands: &[(DType, Layout)]) -> Self {
        let walk = Walk::new(&operands.iter().map(|(_, layout)| layout).collect::<SmallVec<[_; 4]>>());
        Self { function, first_dtype: operands[0].0, last_dtype: operands[operands.len() - 1].0, walk }
    }

    /// Fills `out` with the output's elements from row-major number `first` on.
    pub fn run(&self, inputs: &[&[u8]], out: &mut [u8], first: usize) -> Result<()> {
        let (walk, dtype) = (&self.walk, self.first_dtype);
        match self.function {
            Function::Cast(to) if to == dtype => {
                with_bits!(dtype, T => walk.map(typed(inputs[0]), typed_mut(out), first, |x: T| x));
            }
            Function::Cast(to) => with_bits!(to, T => self.cast::<T>(inputs[0], to, typed_mut(out), first)),
            Function::Unary(unary) => with_real!(dtype, T => {
                walk.map(typed(inputs[0]), typed_mut(out), first, |x: T| unary.apply(x));
            }),
            Function::Binary(Binary::Pow) if self.last_dtype != dtype => {
                with_scalar!(dtype, T => self.integer_powers::<T>(inputs, typed_mut(out), first))
            }
            Function::Binary(binary) => {
                with_scalar!(dtype, T => self.binary::<T>(binary, inputs, out, first))?
            }
            Function::Where => {
                with_bits!(self.last_dtype, T => self.select::<T>(inputs, typed_mut(out), first))
            }
            Function::UnaryGrad(unary) => {
                let chain = |gradient, at| unary.backward(gradient, at);
                walk.zip((typed(inputs[0]), typed(inputs[1])), typed_mut(out), first, chain);
            }
            Function::Update(update) => self.update(update, inputs, typed_mut(out), first),
        }
        Ok(())
    }

    fn cast<T: Pod>(&self, source: &[u8], to: DType, out: &mut [T], first: usize) {
        let (from, [stride, ..]) = (self.first_dtype, self.walk.strides());
        self.walk.for_each_run(out, first, |run, [start, ..]| match stride {
            1 => cast(from, source, start, to, bytemuck::cast_slice_mut(run)),
            _ => cast_strided(from, source, (start, stride), to, bytemuck::cast_slice_mut(run)),
        });
    }

    /// The rarer types share one loop between all functions, which keeps the code small.
    #[inline(always)]
    fn zip<T: Scalar, U>(&self, operands: (&[T], &[T]), out: &mut [U], first: usize, f: impl Fn(T, T) -> U) {
        if T::IS_COMMON {
            self.walk.zip(operands, out, first, f);
        } else {
            self.zip_indirect(operands, out, first, &f);
        }
    }

    #[inline(never)]
    fn zip_indirect<T: Copy, U>(
        &self,
        operands: (&[T], &[T]),
        out: &mut [U],
        first: usize,
        f: &dyn Fn(T, T) -> U,
    ) {
        self.walk.zip(operands, out, first, f);
    }

    fn integer_powers<T: Scalar>(&self, inputs: &[&[u8]], out: &mut [T], first: usize) {
        let strides = self.walk.strides();
        self.walk.for_each_run(out, first, |run, starts| {
            for (out, i) in run.iter_mut().zip(0..) {
                let at = |operand: usize| starts[operand].wrapping_add_signed(i * strides[operand]);
                *out = integer_power(typed(inputs[0])[at(0)], self.last_dtype.get(inputs[1], at(1)).to_f64());
            }
        });
    }

    fn update(&self, update: Update, inputs: &[&[u8]], out: &mut [f32], first: usize) {
        let (update, strides) =
            (update.corrected(inputs.get(3).map(|steps| typed(steps)[0])), self.walk.strides());
        self.walk.for_each_run(out, first, |run, starts| {
            for (out, i) in run.iter_mut().zip(0..) {
                let [old, a, b] = std::array::from_fn(|operand| {
                    let at = starts[operand].wrapping_add_signed(i * strides[operand]);
                    inputs.get(operand).map_or(0.0, |values| typed(values)[at])
                });
                *out = update.apply(old, a, b);
            }
        });
    }

    fn binary<T: Scalar>(
        &self,
        binary: Binary,
        inputs: &[&[u8]],
        out: &mut [u8],
        first: usize,
    ) -> Result<()> {
        let operands = (typed::<T>(inputs[0]), typed::<T>(inputs[1]));
        let by_zero = Cell::new(false);
        let divisor = |b: T| {
            if !T::IS_FLOAT && b == T::ZERO {
                by_zero.set(true);
            }
            b
        };
        match binary {
            Binary::Add => self.zip(operands, typed_mut(out), first, T::add),
            Binary::Sub => self.zip(operands, typed_mut(out), first, T::sub),
            Binary::Mul => self.zip(operands, typed_mut(out), first, T::mul),
            Binary::Div => self.zip(operands, typed_mut(out), first, |a, b| a.div(divisor(b))),
            Binary::Remainder => self.zip(operands, typed_mut(out), first, |a, b| a.rem(divisor(b))),
            Binary::Modulo => self.zip(operands, typed_mut(out), first, |a, b| {
                let remainder = a.rem(divisor(b));
                if remainder != T::ZERO && (remainder < T::ZERO) != (b < T::ZERO) {
                    remainder.add(b)
                } else {
                    remainder
                }
            }),
            Binary::Pow => self.zip(operands, typed_mut(out), first, T::pow),
            Binary::Max => self.zip(operands, typed_mut(out), first, T::larger),
            Binary::Min => self.zip(operands, typed_mut(out), first, T::smaller),
            Binary::PRelu => self
                .zip(operands, typed_mut(out), first, |x, slope| if x < T::ZERO { x.mul(slope) } else { x }),
            Binary::Bitwise(bitwise) => self.zip(operands, typed_mut(out), first, |a, b| {
                T::from_i64(bitwise.apply(a.to_i128() as i64, b.to_i128() as i64, T::LOWEST < T::ZERO))
            }),
            Binary::Equal => self.zip(operands, out, first, |a, b| u8::from(a == b)),
            Binary::NotEqual => self.zip(operands, out, first, |a, b| u8::from(a != b)),
            Binary::Less => self.zip(operands, out, first, |a, b| u8::from(a < b)),
            Binary::LessOrEqual => self.zip(operands, out, first, |a, b| u8::from(a <= b)),
        }
        if by_zero.get() { Err(bad_value::divisor()) } else { Ok(()) }
    }

    fn select<T: Pod>(&self, inputs: &[&[u8]], out: &mut [T], first: usize) {
        let conditions = inputs[0];
        let choices = [typed::<T>(inputs[1]), typed(inputs[2])];
        let strides = self.walk.strides();
        self.walk.for_each_run(out, first, |run, starts| {
            // Masking is the common case: a tensor or a constant, by a condition for each element.
            if let [1, 0, 1] | [1, 1, 0] = strides {
                let (varying, keep_when) = if strides[1] == 1 { (0, true) } else { (1, false) };
                let fixed = choices[1 - varying][starts[2 - varying]];
                let values = &choices[varying][starts[1 + varying]..];
                for ((out, &condition), &value) in run.iter_mut().zip(&conditions[starts[0]..]).zip(values) {
                    *out = if (condition != 0) == keep_when { value } else { fixed };
                }
                return;
            }
            for (out, i) in run.iter_mut().zip(0..) {
                let at = |operand: usize| starts[operand].wrapping_add_signed(i * strides[operand]);
                *out = if conditions[at(0)] != 0 { choices[0][at(1)] } else { choices[1][at(2)] };
            }
        });
    }
}
