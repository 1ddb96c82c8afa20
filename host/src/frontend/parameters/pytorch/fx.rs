//! Reads the text in which PyTorch's exporter describes the FX graph that a file was made from.

use crate::frontend::Node;

/// A parameter, buffer or constant tensor of the module.
pub(super) struct Placeholder<'a> {
    /// As calls refer to it: `p_head_weight`.
    pub name: &'a str,
    /// As `named_parameters` has it: `head.weight`.
    pub target: &'a str,
    pub is_parameter: bool,
}

impl<'a> Placeholder<'a> {
    /// Reads lines such as `p_head_weight: PARAMETER target='head.weight'`.
    pub fn all_in(signature: &'a str) -> impl Iterator<Item = Self> {
        signature.lines().filter_map(|line| {
            let (name, rest) = line.split_once(": ")?;
            let (kind, rest) = rest.split_once(" target='")?;
            let (target, _) = rest.split_once('\'')?;
            matches!(kind, "PARAMETER" | "BUFFER" | "CONSTANT_TENSOR").then_some(Self {
                name,
                target,
                is_parameter: kind == "PARAMETER",
            })
        })
    }

    /// The module that owns it, and its name there.
    pub fn module_and_leaf(&self) -> (&'a str, &'a str) {
        self.target.rsplit_once('.').unwrap_or(("", self.target))
    }
}

/// The FX nodes that the module returns, from lines such as `linear_8: USER_OUTPUT`.
pub(super) fn results(signature: &str) -> impl Iterator<Item = &str> {
    signature.lines().filter_map(|line| line.strip_suffix(": USER_OUTPUT"))
}

/// The items of a Python list of strings.
pub(super) fn strings(list: &str) -> impl Iterator<Item = &str> {
    list.split('\'').skip(1).step_by(2)
}

/// FX names a node for its operator, and numbers all but the first.
pub(super) fn operator_in(name: &str) -> &str {
    name.rsplit_once('_').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(name, |(stem, _)| stem)
}

/// An FX node, which became one ONNX node or several.
pub(super) struct FxCall<'a> {
    pub name: &'a str,
    /// ATen's name, with no overload.
    pub operator: &'a str,
    pub arguments: Vec<&'a str>,
    /// The FX nodes among its arguments, those in lists and keywords too.
    pub references: Vec<&'a str>,
    /// The modules that it ran in, outermost first.
    pub scopes: Vec<&'a str>,
}

/// Which of a call's arguments a node's input is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Argument<'a> {
    Reference(&'a str),
    /// A literal, or something that the exporter made to spell the call out.
    Internal,
    Unknown,
}

/// Operators whose ONNX node takes the call's tensors in the same order.
const IN_ORDER: [&str; 15] = [
    "add", "bmm", "cat", "concat", "div", "einsum", "matmul", "maximum", "minimum", "mm", "mul", "pow",
    "stack", "sub", "where",
];

impl<'a> FxCall<'a> {
    /// Reads `%NAME : [num_users=1] = call_function[target=torch.ops.aten.OPERATOR.default](args = (%x, 2), kwargs = {})`.
    pub fn parse(text: &'a str, scopes: &'a str) -> Option<Self> {
        let (name, rest) = text.strip_prefix('%')?.split_once(' ')?;
        let (target, rest) = rest.split_once("](args = (")?;
        let operator = target.split_once(".aten.").and_then(|(_, name)| name.split('.').next()).unwrap_or("");
        let mut depth = 0i32;
        let is_separator = |character| {
            depth += i32::from(matches!(character, '(' | '[')) - i32::from(matches!(character, ')' | ']'));
            character == ',' && depth == 0
        };
        let arguments = rest.rsplit_once("), kwargs")?.0.split(is_separator).map(str::trim).collect();
        let is_past_name = |character: char| !character.is_alphanumeric() && character != '_';
        let references = rest.split('%').skip(1).filter_map(|text| text.split(is_past_name).next()).collect();
        let mut scopes: Vec<_> = strings(scopes).collect();
        // The last is the call's own name.
        scopes.pop();
        Some(Self { name, operator, arguments, references, scopes })
    }

    pub fn module(&self) -> &'a str {
        self.scopes.last().copied().unwrap_or("")
    }

    pub fn is_batch_norm(&self) -> bool {
        self.operator.contains("batch_norm")
    }

    /// Whether it is one of the layers whose weights the exporter at most rearranges.
    pub fn is_layer(&self) -> bool {
        let operator = self.operator;
        let norms = ["layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm"];
        matches!(
            operator,
            "linear" | "addmm" | "embedding" | "prelu" | "convolution" | "conv1d" | "conv2d" | "conv3d"
        ) || operator.starts_with("conv_transpose")
            || norms.iter().any(|norm| operator.contains(norm))
    }

    /// The argument behind the input at `position` of `node`, which is one of those that this call became.
    pub fn argument(&self, node: &Node, position: usize) -> Argument<'a> {
        if !self.is_layer() {
            return match self.references[..] {
                _ if IN_ORDER.contains(&self.operator) && self.references.len() == node.inputs.len() => {
                    Argument::Reference(self.references[position])
                }
                [only] if position == 0 && !IN_ORDER.contains(&self.operator) => Argument::Reference(only),
                _ => Argument::Unknown,
            };
        }
        let number = match (self.operator.trim_start_matches("native_"), &node.op_type[..], position) {
            ("addmm", "Gemm", _) => Some((position + 1) % 3),
            ("linear", "Add", 1) => Some(2),
            ("layer_norm" | "rms_norm" | "group_norm", op_type, 1..) => match op_type {
                "LayerNormalization" | "RMSNormalization" | "GroupNormalization" => Some(position + 1),
                "Mul" | "Add" => {
                    // The two come after the shape or the groups, of which the native form has more.
                    let first = if self.operator == "native_group_norm" { 1 } else { 2 };
                    Some(first + usize::from(op_type == "Add"))
                }
                _ => None,
            },
            (_, "Gemm" | "MatMul" | "Conv" | "ConvTranspose" | "Gather" | "PRelu", _) => Some(position),
            (_, op_type, _) => op_type.ends_with("Normalization").then_some(position),
        };
        let reference = number.and_then(|number| self.arguments.get(number)?.strip_prefix('%'));
        reference.map_or(Argument::Internal, Argument::Reference)
    }
}
