//! Models that are written as a few lines of text, and held to the reference evaluation.

use super::{InstructionSet, Target, random};
use crate::kernels::Simd;
use crate::passes::{Specializer, SpecializerOptions};
use crate::targets::Lowered;
use crate::{CompileOptions, Device, Model, ModelBuilder, Node, Tensor, Tensors};

/// A model with the output `y`, and its inputs.
pub struct Script {
    builder: ModelBuilder,
    pub inputs: Tensors,
}

impl Script {
    /// With random inputs of these names and shapes, and some scalars.
    pub fn new(operands: &[(&str, &[usize])]) -> Self {
        let mut builder = ModelBuilder::new(23).output("y");
        let scalars = [("zero", 0.0), ("one", 1.0), ("scale", 0.6), ("low", -1e4), ("least", f32::MIN)];
        for (name, value) in scalars.into_iter().chain([("hidden", f32::NEG_INFINITY)]) {
            builder = builder.weight(name, Tensor::scalar(value));
        }
        let operands = operands.iter().zip(1..);
        operands.fold(Self { builder, inputs: Tensors::new() }, |script, ((name, shape), seed)| {
            script.input(name, random(shape, seed, |_| 2.0))
        })
    }

    pub fn input(mut self, name: &str, tensor: Tensor) -> Self {
        if self.inputs.get(name).is_none() {
            self.builder = self.builder.input(name, tensor.dtype(), tensor.shape().to_vec());
        }
        self.inputs.insert(name, tensor);
        self
    }

    pub fn weight(self, name: &str, tensor: Tensor) -> Self {
        Self { builder: self.builder.weight(name, tensor), ..self }
    }

    /// Each line is a node's outputs, its operator, and its operands: values, `[lists,of,int64]` and `attributes=1`.
    pub fn nodes(mut self, lines: &str) -> Self {
        let integers = |list: &str| -> Vec<i64> {
            list.trim_matches(['[', ']']).split(',').map(|number| number.parse().unwrap()).collect()
        };
        for line in lines.split(';') {
            let words: Vec<_> = line.split_whitespace().collect();
            let (attributes, mut inputs): (Vec<_>, Vec<_>) =
                words[2..].iter().map(|&word| word.to_owned()).partition(|word| word.contains('='));
            for list in inputs.iter_mut().filter(|input| input.starts_with('[')) {
                let values = integers(list);
                list.push_str(words[0]);
                self = self.weight(list, Tensor::new([values.len()], values).unwrap());
            }
            let inputs: Vec<_> = inputs.iter().map(String::as_str).collect();
            let mut node = Node::new(words[1], &inputs, &Vec::from_iter(words[0].split(',')));
            for (name, value) in attributes.iter().filter_map(|word| word.split_once('=')) {
                node = match value {
                    _ if value.starts_with('[') => node.attribute(name, integers(value)),
                    _ if value.contains('.') => node.attribute(name, value.parse::<f32>().unwrap()),
                    _ => node.attribute(name, integers(value)[0]),
                };
            }
            self.builder = self.builder.node(node);
        }
        self
    }

    /// Holds each instruction set to the reference evaluation, NaN and infinities included.
    #[track_caller]
    pub fn checked(self) -> Checked {
        let (model, inputs) = (self.builder.build().unwrap(), self.inputs);
        let options = CompileOptions::new().device(Device::cpu());
        let folded = inputs.iter().fold(options, |options, (name, x)| options.constant(name, x.clone()));
        let expected =
            model.compile(&folded).unwrap().run(&Tensors::new()).unwrap().get("y").unwrap().to_f64();
        for (simd, streams) in Simd::available().zip([3, 2, 1]) {
            let options = CompileOptions::new().device(Device::cpu_with(simd)).streams(streams);
            let mut executable = model.compile(&options).unwrap();
            let actual = executable.run_shuffled(&inputs, 0).unwrap().get("y").unwrap().to_f64();
            assert_eq!(actual.len(), expected.len());
            for (at, (&a, &e)) in actual.iter().zip(&expected).enumerate() {
                let is_close = a == e || (a.is_nan() && e.is_nan()) || (a - e).abs() <= 2e-5;
                assert!(is_close, "element {at} is {a:e} on {}, not {e:e}", simd.name());
            }
        }
        Checked { model, inputs, expected }
    }
}

pub struct Checked {
    model: Model,
    inputs: Tensors,
    pub expected: Vec<f64>,
}

impl Checked {
    /// For one stream.
    pub fn lowered(&self) -> Lowered {
        let options = SpecializerOptions { fuses: true, is_for_cpu: true, ..SpecializerOptions::default() };
        let program =
            Specializer::new(self.model.clone(), options).unwrap().specialize(&(&self.inputs).into());
        Target::new(InstructionSet::Avx2).lower(&program.unwrap(), 1).unwrap()
    }
}
