//! Moves scales, biases, residuals and activations into the convolution or matrix product before them.
//! Batch normalisation is a scale and a bias by now.

use crate::error::Result;
use crate::ir::{Binary, Epilogue, Function, Instruction, Op, Program, Value, ViewOp};
use crate::tensor::DType;

pub(super) fn into_products(program: &mut Program) -> Result<()> {
    let use_counts = program.use_counts();
    for at in 0..program.instructions.len() {
        let Instruction { op: Op::Map(function), inputs, output } = program.instructions[at].clone() else {
            continue;
        };
        let mut producers: Vec<_> = inputs.iter().filter_map(|&input| program.producer(input)).collect();
        // Of two products that are added, the later one can start when it would have anyway.
        producers.sort_unstable_by(|a, b| b.cmp(a));
        for producer in producers {
            let inst = &program.instructions[producer];
            let is_private = use_counts[inst.output.0] == 1 && program.ty(inst.output) == program.ty(output);
            let Some(mut product) = Product::of(program, inst).filter(|_| is_private) else { continue };
            let absorbed = inst.output;
            let other = inputs.iter().copied().find(|&input| input != absorbed);
            if product.absorb(program, function, other)? {
                // The product takes this instruction's place, and pruning removes it from its own.
                program.instructions[at] = product.into_step(output);
                program.rename_after(output, absorbed);
                break;
            }
        }
    }
    program.prune();
    Ok(())
}

/// A convolution or a product of floats with no activation yet, taken apart.
struct Product {
    op: Op,
    epilogue: Epilogue,
    x: Value,
    weights: Value,
    bias: Option<Value>,
    residual: Option<Value>,
    shape: Vec<usize>,
    /// The axis of the output's channels, and the one along which the weights produce them.
    channel_axis: usize,
    weight_axis: usize,
}

impl Product {
    fn of(program: &Program, inst: &Instruction) -> Option<Self> {
        let ty = program.ty(inst.output);
        let (epilogue, channel_axis, weight_axis) = match inst.op {
            Op::Conv { epilogue, .. } => (epilogue, 1, 0),
            Op::MatMul { epilogue, transposed_rhs } => {
                (epilogue, ty.rank() - 1, program.ty(inst.inputs[1]).rank() - 1 - usize::from(transposed_rhs))
            }
            _ => return None,
        };
        let (bias, residual) = epilogue.split(&inst.inputs[2..]);
        let x = inst.inputs[0];
        let weights = inst.inputs[1];
        let (op, shape) = (inst.op.clone(), ty.shape().to_vec());
        let is_open = ty.dtype() == DType::F32 && epilogue.activation.is_none();
        is_open.then_some(Self { op, epilogue, x, weights, bias, residual, shape, channel_axis, weight_axis })
    }

    /// Takes in `function` of the product and `other`, if it can.
    fn absorb(&mut self, program: &mut Program, function: Function, other: Option<Value>) -> Result<bool> {
        let is_constant = |value| program.constant(value).is_some();
        let can_fold = self.residual.is_none() && self.bias.is_none_or(is_constant);
        let has_constant_weights = is_constant(self.weights);
        let name = program.name(self.weights).to_owned();
        let fold = |program: &mut Program, binary, a, b| {
            program.apply(&name, Op::Map(Function::Binary(binary)), &[a, b])
        };
        let per_channel =
            other.map(|other| self.per_channel(program, other)).transpose()?.flatten().filter(|_| can_fold);
        match (function, per_channel, other) {
            (Function::Unary(activation), ..) => self.epilogue.activation = Some(activation),
            (Function::Binary(Binary::Add), Some(shift), _) => {
                self.bias =
                    Some(self.bias.map_or(Ok(shift), |bias| fold(program, Binary::Add, bias, shift))?);
            }
            (Function::Binary(Binary::Mul), Some(scale), _) if has_constant_weights => {
                let inner_axes = program.ty(self.weights).rank() - self.weight_axis - 1;
                let column = ViewOp::Reshape(
                    [vec![self.shape[self.channel_axis]], vec![1; inner_axes]].concat().into(),
                );
                let column = program.apply(&name, Op::View(column), &[scale])?;
                self.weights = fold(program, Binary::Mul, self.weights, column)?;
                self.bias = self.bias.map(|bias| fold(program, Binary::Mul, bias, scale)).transpose()?;
            }
            (Function::Binary(Binary::Add), _, Some(other))
                if self.residual.is_none() && program.ty(other).shape() == self.shape =>
            {
                self.residual = Some(other);
            }
            (Function::Binary(Binary::Add), _, Some(other)) if self.takes_as_bias(program, other) => {
                self.bias = Some(other);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Whether `value` can be the bias as it stands, known or not.
    fn takes_as_bias(&self, program: &Program, value: Value) -> bool {
        let has_channels_last = self.channel_axis == self.shape.len() - 1;
        self.bias.is_none()
            && has_channels_last
            && program.ty(value).shape() == [self.shape[self.channel_axis]]
    }

    /// `value` as a vector with an entry for each channel, if it is a finite constant that varies no other way.
    fn per_channel(&self, program: &mut Program, value: Value) -> Result<Option<Value>> {
        let Some(tensor) = program.known(value) else { return Ok(None) };
        let elements = tensor.ty().elements();
        let mut axes = tensor.shape().iter().rev().zip((0..self.shape.len()).rev());
        if axes.any(|(&dim, axis)| dim != 1 && axis != self.channel_axis)
            || !tensor.iter_f64().all(f64::is_finite)
        {
            return Ok(None);
        }
        let name = program.name(value).to_owned();
        let flat = program.apply(&name, Op::View(ViewOp::Reshape(vec![elements].into())), &[value])?;
        program
            .apply(&name, Op::View(ViewOp::Expand(vec![self.shape[self.channel_axis]].into())), &[flat])
            .map(Some)
    }

    fn into_step(mut self, output: Value) -> Instruction {
        if let Op::Conv { epilogue, .. } | Op::MatMul { epilogue, .. } = &mut self.op {
            *epilogue =
                Epilogue { bias: self.bias.is_some(), residual: self.residual.is_some(), ..self.epilogue };
        }
        let inputs =
            [Some(self.x), Some(self.weights), self.bias, self.residual].into_iter().flatten().collect();
        Instruction { op: self.op, inputs, output }
    }
}
