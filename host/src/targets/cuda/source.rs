//! Writes the entry points that put the templates of `kernels/` to use. Only numbers and fixed words go into them,
//! never a name from a model.

use std::collections::HashMap;
use std::fmt::Write;

use anabranch_core::{Access, Region};

use super::lazy::{Lazy, Place, Term};
use crate::ir::{Binary, Function, Unary, Update, Window, WindowAxis};
use crate::tensor::{DType, ELEMENT_LIMIT, Layout};

const TEMPLATES: &str = concat!(
    include_str!("kernels/launch.cu"),
    include_str!("kernels/scalar.cu"),
    include_str!("kernels/training.cu"),
    include_str!("kernels/index.cu"),
    include_str!("kernels/rows.cu"),
    include_str!("kernels/window.cu"),
);

/// A program's kernels. Those that differ only in their buffers are compiled once.
#[derive(Default)]
pub(super) struct Source {
    entries: String,
    numbers: HashMap<String, usize>,
}

impl Source {
    /// Adds a kernel that calls `template` on the tensors. Returns its name, and what it is to be passed.
    pub fn add(&mut self, template: &str, inputs: &[&Lazy<'_>], output: &Place) -> (String, Vec<Access>) {
        let (mut entry, mut tensors) = (Entry::default(), String::new());
        for input in inputs {
            let (value, ty) = (entry.term(&input.term), type_name(input.dtype));
            let index = if input.elements() > ELEMENT_LIMIT { "LongIndex" } else { "Index" };
            _ = writeln!(tensors, "        [=]({index} i) -> {ty} {{ return {value}; }},");
        }
        let (element, ty) = (entry.element(output, true), type_name(output.dtype));
        let text = format!(
            "({}Site site) {{\n    {template}(\n{tensors}        [=](Index i) -> {ty}& {{ return {element}; }}, site);\n}}\n",
            entry.parameters
        );
        let next = self.numbers.len();
        let number = *self.numbers.entry(text).or_insert_with_key(|text| {
            _ = write!(
                self.entries,
                "\nextern \"C\" __global__ void __launch_bounds__(BLOCK) kernel_{next}{text}"
            );
            next
        });
        (format!("kernel_{number}"), entry.accesses)
    }

    pub fn text(&self) -> String {
        [TEMPLATES, &self.entries].concat()
    }
}

#[derive(Default)]
struct Entry {
    parameters: String,
    accesses: Vec<Access>,
}

impl Entry {
    fn element(&mut self, place: &Place, is_write: bool) -> String {
        let pointer = format!("p{}", self.accesses.len());
        _ = write!(
            self.parameters,
            "{}{}* {pointer}, ",
            if is_write { "" } else { "const " },
            type_name(place.dtype)
        );
        self.accesses.push(if is_write { place.write() } else { place.read() });
        format!("{pointer}[Index({})]", position(&place.layout.rebased(place.layout.extent().start)))
    }

    fn term(&mut self, term: &Term) -> String {
        match term {
            Term::Load(place) => self.element(place, false),
            Term::Literal(DType::F32, bits) => format!("__uint_as_float({bits:#x}u)"),
            Term::Literal(dtype, bits) => format!("static_cast<{}>({bits:#x}ull)", type_name(*dtype)),
            Term::Apply(function, terms) => {
                let (name, constants) = function_name(*function, terms.len());
                let constants: Vec<_> = constants.into_iter().map(Term::float).collect();
                let mut arguments: Vec<_> =
                    terms.iter().chain(&constants).map(|term| self.term(term)).collect();
                arguments.extend(divides(*function).then(|| "site".to_owned()));
                format!("{name}({})", arguments.join(", "))
            }
        }
    }
}

impl Place {
    /// From its first byte to its last.
    pub fn read(&self) -> Access {
        Access::read(self.buffer, self.span())
    }

    /// The same, but a slice of a concatenation claims only its own rows, so that others can be written beside it.
    pub fn write(&self) -> Access {
        let (span, size) = (self.span(), self.dtype.bytes() as u64);
        Access::write(
            self.buffer,
            match self.layout.runs()[..] {
                [(len, 1), (count, stride)] => {
                    Region::strided(span.start(), len as u64 * size, stride as u64 * size, count as u64)
                }
                [(count, stride @ 2..)] => {
                    Region::strided(span.start(), size, stride as u64 * size, count as u64)
                }
                _ => span,
            },
        )
    }

    fn span(&self) -> Region {
        let (extent, size) = (self.layout.extent(), self.dtype.bytes() as u64);
        Region::new(extent.start as u64 * size, extent.len() as u64 * size)
    }
}

/// Where element `i` lies. A negative stride wraps, at 32 bits.
fn position(layout: &Layout) -> String {
    let (runs, mut inner, mut terms) = (layout.runs(), 1, Vec::new());
    for (at, &(len, stride)) in runs.iter().enumerate() {
        if stride != 0 {
            let quotient = if inner > 1 { format!(" / {inner}u") } else { String::new() };
            let rest = if at + 1 < runs.len() { format!(" % {len}u") } else { String::new() };
            let times = if stride != 1 { format!(" * {}u", stride as u32) } else { String::new() };
            terms.push(format!("i{quotient}{rest}{times}"));
        }
        inner *= len;
    }
    if layout.offset != 0 || terms.is_empty() {
        terms.push(format!("{}u", layout.offset));
    }
    terms.join(" + ")
}

pub(super) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::I64 => "Wide",
        DType::I32 => "int",
        DType::Bool => "Bool",
    }
}

pub(super) fn window_type(window: &Window) -> String {
    window.0.iter().fold("NoAxes".to_owned(), |outer, axis| {
        let WindowAxis { input, output, kernel, stride, dilation, pad_before, pad_after } = axis;
        format!("Axis<{outer}, {input}, {output}, {kernel}, {stride}, {dilation}, {pad_before}, {pad_after}>")
    })
}

/// Whether it fails for an integer zero.
pub(super) fn divides(function: Function) -> bool {
    matches!(function, Function::Binary(Binary::Div | Binary::Remainder | Binary::Modulo))
}

/// With the constants that follow its operands.
fn function_name(function: Function, operands: usize) -> (String, Vec<f32>) {
    let (name, constants) = match function {
        Function::Cast(dtype) => return (format!("cast<{}>", type_name(dtype)), Vec::new()),
        Function::UnaryGrad(unary) => {
            let (name, constants) = unary_name(unary);
            return (format!("chain_{name}"), constants);
        }
        Function::Unary(unary) => unary_name(unary),
        Function::Binary(binary) => (binary_name(binary), Vec::new()),
        Function::Where => ("choose", Vec::new()),
        Function::Update(Update::Blend { keep, gain }) => ("blend", vec![keep, gain]),
        Function::Update(Update::BlendSquare { keep, gain }) => ("blend_square", vec![keep, gain]),
        Function::Update(Update::Adam { rate, epsilon, betas }) => {
            let logarithms = betas.into_iter().map(|beta| beta.ln() as f32).filter(|_| operands > 3);
            ("adam", [rate, epsilon].into_iter().chain(logarithms).collect())
        }
    };
    (name.to_owned(), constants)
}

fn unary_name(unary: Unary) -> (&'static str, Vec<f32>) {
    let name = match unary {
        Unary::Clip { min, max, .. } => return ("clip", vec![min, max]),
        Unary::Elu { alpha } => return ("elu", vec![alpha]),
        Unary::HardSigmoid { alpha, beta } => return ("hard_sigmoid", vec![alpha, beta]),
        Unary::LeakyRelu { alpha } => return ("leaky_relu", vec![alpha]),
        Unary::Abs => "fabsf",
        Unary::Ceil => "ceilf",
        Unary::Cos => "cosf",
        Unary::Erf => "erff",
        Unary::Exp => "expf",
        Unary::Floor => "floorf",
        Unary::Gelu => "gelu",
        Unary::GeluTanh => "gelu_tanh",
        Unary::HardSwish => "hard_swish",
        Unary::Log => "logf",
        Unary::Neg => "negate",
        Unary::Reciprocal => "reciprocal",
        Unary::Round => "rintf",
        Unary::Sigmoid => "sigmoid",
        Unary::Silu => "silu",
        Unary::Sin => "sinf",
        Unary::Softplus => "softplus",
        Unary::Sqrt => "sqrtf",
        Unary::Tanh => "tanhf",
    };
    (name, Vec::new())
}

pub(super) fn binary_name(binary: Binary) -> &'static str {
    match binary {
        Binary::Add => "add",
        Binary::Sub => "subtract",
        Binary::Mul => "multiply",
        Binary::Div => "divide",
        Binary::Remainder => "truncated_remainder",
        Binary::Modulo => "modulo",
        Binary::Pow => "power",
        Binary::Max => "larger",
        Binary::Min => "smaller",
        Binary::PRelu => "prelu",
        Binary::Equal => "equal",
        Binary::NotEqual => "not_equal",
        Binary::Less => "less",
        Binary::LessOrEqual => "less_or_equal",
    }
}
