//! Goes through a program's instructions, and keeps what each value has become.

use super::builder::{Builder, View};
use super::in_place::update_in_place;
use super::moves::Operand;
use super::network::{Network, Port, Storage};
use super::{Chip, quantized};
use crate::error::{Context, ErrorKind, Result, ensure, unsupported};
use crate::ir::{Instruction, Op, Pooling, Program, Value, ViewOp};
use crate::targets::lacks::{Lacks, UNNAMED_OPERATOR};
use crate::tensor::{DType, Layout, Span, Tensor};

pub(super) struct Lowering<'a> {
    pub program: &'a Program,
    pub builder: Builder,
    /// For each value that has been lowered.
    operands: Vec<Option<Operand>>,
}

/// Fails with one error that lists all that the chip lacks.
pub(crate) fn lower(program: &Program, chip: Chip) -> Result<Network> {
    ensure!(program.guards.is_empty(), "a branch that depends on data is not supported on {chip}");
    let builder = Builder::new(chip.instruction_set());
    let mut lowering = Lowering { program, builder, operands: vec![None; program.value_count()] };
    let mut lacks = Lacks::new(chip.name());
    let mut attempt = |lowering: &mut Lowering<'_>,
                       value: Value,
                       name: &str,
                       work: &dyn Fn(&mut Lowering<'_>) -> Result<()>| {
        lowering.builder.name = name.into();
        match work(lowering) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                lacks.add(error, name);
                // What reads the value is still examined.
                lowering.new_tensor(value).map(drop)
            }
            outcome => outcome.context(|| format!("{name:?}")),
        }
    };
    for (name, value) in &program.inputs {
        attempt(&mut lowering, *value, name, &|lowering| lowering.input(name, *value))?;
    }
    for inst in program.instructions.iter().filter(|inst| !quantized::is_sums(&inst.op)) {
        attempt(&mut lowering, inst.output, program.name(inst.output), &|lowering| {
            lowering.operands[inst.output.0] = Some(lowering.instruction(inst)?);
            Ok(())
        })?;
    }
    for (name, value) in &program.outputs {
        attempt(&mut lowering, *value, name, &|lowering| lowering.output(name, *value))?;
    }
    lacks.check()?;
    let mut network = lowering.builder.network;
    update_in_place(&mut network);
    Ok(network)
}

impl<'a> Lowering<'a> {
    pub fn shape(&self, value: Value) -> &'a [usize] {
        self.program.ty(value).shape()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.program.ty(value).dtype()
    }

    fn element_bytes(&self, value: Value) -> Result<usize> {
        match self.dtype(value) {
            dtype @ (DType::I8 | DType::U8 | DType::F32) => Ok(dtype.bytes()),
            dtype => Err(unsupported!("{dtype}")),
        }
    }

    /// The elements of `value`, which is `what`.
    pub fn constant(&self, value: Value, what: &str) -> Result<&'a Tensor> {
        self.program.known(value).ok_or_else(|| unsupported!("{what} that only the run knows"))
    }

    /// A constant's bytes as the chip keeps them.
    fn stored_bytes(&self, tensor: &Tensor) -> Vec<u8> {
        let flip = if tensor.dtype() == DType::U8 { 0x80 } else { 0 };
        tensor.bytes().iter().map(|byte| byte ^ flip).collect()
    }

    pub fn operand(&mut self, value: Value) -> Result<Operand> {
        if let Some(operand) = &self.operands[value.0] {
            return Ok(operand.clone());
        }
        let element_bytes = self.element_bytes(value)?;
        let start = self.builder.constant(&self.stored_bytes(self.constant(value, "an operand")?))?;
        let layout = Layout { offset: start / element_bytes, ..Layout::dense(self.shape(value)) };
        let operand = Operand::Plain(View { storage: Storage::Constants, element_bytes, layout });
        Ok(self.operands[value.0].insert(operand).clone())
    }

    /// Does what was put off for `value`, once for all its readers.
    pub fn view(&mut self, value: Value) -> Result<View> {
        let view = self.operand(value).and_then(|operand| self.builder.settled(operand))?;
        self.operands[value.0] = Some(Operand::Plain(view.clone()));
        Ok(view)
    }

    fn new_tensor(&mut self, value: Value) -> Result<View> {
        let (shape, element_bytes) = (self.shape(value), self.element_bytes(value).unwrap_or(4));
        let view = self.builder.tensor(element_bytes, shape, &Vec::from_iter(0..shape.len()))?;
        self.operands[value.0] = Some(Operand::Plain(view.clone()));
        Ok(view)
    }

    fn port(&self, name: &str, value: Value, view: &View) -> Port {
        Port { name: name.to_owned(), ty: self.program.ty(value).clone(), tensor: view.tensor() }
    }

    fn check_port(&self, value: Value) -> Result<()> {
        self.element_bytes(value)?;
        if self.program.ty(value).elements() == 0 {
            Err(unsupported!("an empty input or output"))
        } else {
            Ok(())
        }
    }

    /// Between uint8 as the user has it and as the kernels do.
    fn flip_if_unsigned(&mut self, value: Value, view: View) -> Result<View> {
        match self.dtype(value) {
            DType::U8 => self.builder.lookup(&view, &std::array::from_fn(|index| index as i8)),
            _ => Ok(view),
        }
    }

    fn input(&mut self, name: &str, value: Value) -> Result<()> {
        self.check_port(value)?;
        let view = self.new_tensor(value)?;
        self.builder.network.inputs.push(self.port(name, value, &view));
        self.operands[value.0] = Some(Operand::Plain(self.flip_if_unsigned(value, view)?));
        Ok(())
    }

    fn output(&mut self, name: &str, value: Value) -> Result<()> {
        self.check_port(value)?;
        let view = self.view(value).and_then(|view| self.flip_if_unsigned(value, view))?;
        let (mut view, bytes) = (self.builder.row_major(&view)?, self.program.ty(value).bytes());
        if !matches!(view.storage, Storage::Tensor(tensor) if self.builder.network.tensors[tensor] == bytes) {
            view = self.builder.copied(&view, &Vec::from_iter(0..view.layout.shape.len()))?;
        }
        self.builder.network.outputs.push(self.port(name, value, &view));
        Ok(())
    }

    fn instruction(&mut self, inst: &Instruction) -> Result<Operand> {
        let (inputs, shape) = (&inst.inputs[..], self.shape(inst.output));
        let is_float = inputs.iter().chain([&inst.output]).all(|&value| self.dtype(value) == DType::F32);
        let view = match &inst.op {
            Op::View(op) => {
                return self.operand(inputs[0]).and_then(|operand| self.builder.viewed(operand, op));
            }
            Op::Concat { axis } => return self.concatenation(inputs, *axis, shape),
            Op::Gather { axis } => return self.gathered(inputs[0], *axis, inputs[1], shape),
            Op::Pool { pooling: Pooling::Max, window } => {
                self.element_bytes(inst.output)?;
                let images = self.operand(inputs[0]).and_then(|x| self.builder.images(x, window, None))?;
                self.builder.max_pool(&images, shape)?
            }
            Op::Quantized(op) => self.quantized(op, inputs, inst.output)?,
            Op::FixedPoint(op) => self.fixed_point(op, inputs, inst.output)?,
            op @ Op::Map(_) if self.has_table(inputs, inst.output) => {
                self.tabulated(op, inputs, inst.output)?
            }
            op if is_float => self.float(op, inputs, shape)?,
            _ => return Err(unsupported!("{UNNAMED_OPERATOR}")),
        };
        Ok(Operand::Plain(view))
    }

    /// Indices that are evenly spaced make a slice, and if each comes several times, an upsampling.
    fn gathered(&mut self, x: Value, axis: usize, indices: Value, shape: &[usize]) -> Result<Operand> {
        let len = self.shape(x)[axis] as isize;
        let from_start = |index: f64| if index < 0.0 { index as isize + len } else { index as isize };
        let indices = Vec::from_iter(self.constant(indices, "indices")?.to_f64().into_iter().map(from_start));
        ensure!(
            indices.iter().all(|index| (0..len).contains(index)),
            "an index is out of range for a length of {len}"
        );
        let (span, repeats) = evenly_spaced(&indices)
            .ok_or_else(|| unsupported!("a gathering or resizing that does not take its elements evenly"))?;
        let view = self.view(x)?;
        let view = self.builder.upsampled(
            view.with_layout(view.layout.clone().sliced(axis, span)),
            axis,
            repeats,
        )?;
        self.builder.viewed(Operand::Plain(view), &ViewOp::Reshape(shape.into()))
    }

    /// One part between constants of a single value is padding.
    fn concatenation(&mut self, parts: &[Value], axis: usize, shape: &[usize]) -> Result<Operand> {
        let size = self.element_bytes(parts[0])?;
        let parts = Vec::from_iter(parts.iter().copied().filter(|&part| self.shape(part)[axis] > 0));
        let word_of = |part: &Value| {
            let bytes = self.stored_bytes(self.program.known(*part)?);
            let word = u32::from_le_bytes(std::array::from_fn(|at| bytes[at % size]));
            bytes.chunks(size).all(|element| *element == bytes[..size]).then_some(word)
        };
        let words: Vec<_> = parts.iter().map(word_of).collect();
        if let (Some(inner), Some(&word)) =
            (words.iter().position(Option::is_none), words.iter().flatten().next())
            && words.iter().filter(|&&own| own != Some(word)).count() == 1
        {
            let sides = [&parts[..inner], &parts[inner + 1..]]
                .map(|side| side.iter().map(|&part| self.shape(part)[axis]).sum());
            return self
                .operand(parts[inner])
                .and_then(|inner| self.builder.padded(inner, axis, sides, word));
        }
        let views = parts.iter().map(|&part| self.view(part)).collect::<Result<Vec<_>>>()?;
        self.builder.concatenate(&views, axis, shape).map(Operand::Plain)
    }
}

/// The span that `indices` go through, and how many times in a row each of them comes.
fn evenly_spaced(indices: &[isize]) -> Option<(Span, usize)> {
    let start = *indices.first()?;
    let repeats = indices.iter().take_while(|&&index| index == start).count();
    let (step, len) = (indices.get(repeats).map_or(1, |next| next - start), indices.len() / repeats);
    let expected = (0..len * repeats).map(|at| start + (at / repeats) as isize * step);
    expected.eq(indices.iter().copied()).then_some((Span { start: start as usize, step, len }, repeats))
}
