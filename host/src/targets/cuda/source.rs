//! Writes the entry points that put the templates of `kernels/` to use. Only numbers and fixed words go into them,
//! never a name from a model.

use std::collections::HashMap;
use std::fmt::Write;

use anabranch_core::Access;

use super::lazy::{BufferView, Expr, LazyTensor};
use crate::ir::{Binary, Bitwise, Function, Unary, Update, Window, WindowAxis};
use crate::tensor::{DType, ELEMENT_LIMIT, Layout};

/// The types and functions that every kernel shares, the device's own included.
pub(crate) const LAUNCH_SOURCE: &str = include_str!("kernels/launch.cu");

const TEMPLATES: &str = concat!(
    include_str!("kernels/scalar.cu"),
    include_str!("kernels/training.cu"),
    include_str!("kernels/index.cu"),
    include_str!("kernels/rows.cu"),
    include_str!("kernels/window.cu"),
);

/// The source of one module, with all of a plan's generated kernels. Those of one definition share an entry point.
#[derive(Default)]
pub(crate) struct ModuleSource<'a> {
    entry_points: String,
    numbers: HashMap<&'a str, usize>,
}

impl<'a> ModuleSource<'a> {
    /// Returns the name of the entry point.
    pub fn add(&mut self, definition: &'a str) -> String {
        let next = self.numbers.len();
        let number = *self.numbers.entry(definition).or_insert(next);
        let name = format!("kernel_{number}");
        if number == next {
            const PREFIX: &str = "extern \"C\" __global__ void __launch_bounds__(BLOCK)";
            _ = write!(self.entry_points, "\n{PREFIX} {name}{definition}");
        }
        name
    }

    pub fn text(&self) -> String {
        [LAUNCH_SOURCE, TEMPLATES, &self.entry_points].concat()
    }
}

/// The definition of a kernel that calls `template` on the tensors, and the access behind each of its pointers.
pub(super) fn entry_point(template: &str, inputs: &[&LazyTensor], out: &BufferView) -> (String, Vec<Access>) {
    let mut pointers = Pointers::default();
    let mut lambdas = String::new();
    for input in inputs {
        let (value, ty) = (pointers.expression(&input.expr), type_name(input.dtype));
        let index = if input.elements() > ELEMENT_LIMIT { "LongIndex" } else { "Index" };
        _ = writeln!(lambdas, "        [=]({index} i) -> {ty} {{ return {value}; }},");
    }
    let (element, ty) = (pointers.element(out, true), type_name(out.dtype));
    _ = write!(lambdas, "        [=](Index i) -> {ty}& {{ return {element}; }}");
    let Pointers { parameters, accesses } = pointers;
    (format!("({parameters}Site site) {{\n    {template}(\n{lambdas}, site);\n}}\n"), accesses)
}

/// An entry point's pointers, one for each view that it uses.
#[derive(Default)]
struct Pointers {
    parameters: String,
    accesses: Vec<Access>,
}

impl Pointers {
    /// Adds a pointer, and returns the C++ for the view's element `i`.
    fn element(&mut self, view: &BufferView, is_write: bool) -> String {
        let pointer = format!("p{}", self.accesses.len());
        let qualifier = if is_write { "" } else { "const " };
        _ = write!(self.parameters, "{qualifier}{}* {pointer}, ", type_name(view.dtype));
        self.accesses.push(if is_write { view.write() } else { view.read() });
        format!("{pointer}[Index({})]", position(&view.layout.rebased(view.layout.extent().start)))
    }

    fn expression(&mut self, expr: &Expr) -> String {
        match expr {
            Expr::Load(view) => self.element(view, false),
            Expr::Literal(DType::F32, bits) => format!("__uint_as_float({bits:#x}u)"),
            Expr::Literal(dtype, bits) => format!("static_cast<{}>({bits:#x}ull)", type_name(*dtype)),
            Expr::Apply(function, operands) => {
                let (name, constants) = function_name(*function, operands.len());
                let constants: Vec<_> = constants.into_iter().map(Expr::float).collect();
                let mut arguments: Vec<_> =
                    operands.iter().chain(&constants).map(|operand| self.expression(operand)).collect();
                arguments.extend(divides(*function).then(|| "site".to_owned()));
                format!("{name}({})", arguments.join(", "))
            }
        }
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
        other => unreachable!("{other} is refused before lowering"),
    }
}

pub(super) fn window_type(window: &Window) -> String {
    window.0.iter().fold("NoAxes".to_owned(), |outer, axis| {
        let WindowAxis { input, output, kernel, stride, dilation, pad_before, pad_after } = axis;
        format!("Axis<{outer}, {input}, {output}, {kernel}, {stride}, {dilation}, {pad_before}, {pad_after}>")
    })
}

/// Whether the function fails for an integer divisor of zero.
pub(super) fn divides(function: Function) -> bool {
    matches!(function, Function::Binary(Binary::Div | Binary::Remainder | Binary::Modulo))
}

/// The function's name in `kernels/`, and the constants that follow its operands.
fn function_name(function: Function, operands: usize) -> (String, Vec<f32>) {
    let (name, constants) = match function {
        Function::Cast(dtype) => return (format!("cast<{}>", type_name(dtype)), Vec::new()),
        Function::UnaryGrad(unary) => {
            let (name, constants) = unary_name(unary);
            return (format!("grad_{name}"), constants);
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
        Unary::ScaledGelu { scale } => return ("scaled_gelu", vec![scale]),
        Unary::Abs => "fabsf",
        Unary::Acos => "acosf",
        Unary::Acosh => "acoshf",
        Unary::Asin => "asinf",
        Unary::Asinh => "asinhf",
        Unary::Atan => "atanf",
        Unary::Atanh => "atanhf",
        Unary::Ceil => "ceilf",
        Unary::Cos => "cosf",
        Unary::Cosh => "coshf",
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
        Unary::Sinh => "sinhf",
        Unary::Softplus => "softplus",
        Unary::Sqrt => "sqrtf",
        Unary::Tan => "tanf",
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
        Binary::Bitwise(Bitwise::And) => "bits_and",
        Binary::Bitwise(Bitwise::Or) => "bits_or",
        Binary::Bitwise(Bitwise::Xor) => "bits_xor",
        Binary::Bitwise(Bitwise::ShiftLeft) => "shift_left",
        Binary::Bitwise(Bitwise::ShiftRight) => "shift_right",
    }
}
