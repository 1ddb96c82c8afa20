//! Takes constants of types that no tensor here can have, if they are only cast: such as the float64 literals that exporters leave.

use std::collections::{HashMap, HashSet};

use npyz::half::{bf16, f16};
use prost::bytes::Bytes;

use super::export::export_tensor;
use super::proto;
use super::tensor::{self, Stores};
use crate::error::{Context, Result, ensure};
use crate::tensor::{DType, Tensor, TensorType};

/// An element of any type, held exactly.
#[derive(Clone, Copy)]
enum Number {
    Float(f64),
    Integer(i128),
}

impl Number {
    fn to_f32(self) -> f32 {
        match self {
            Self::Float(value) => value as f32,
            Self::Integer(value) => value as f32,
        }
    }

    /// Floats saturate and integers wrap, as in a run.
    fn to_i64(self) -> i64 {
        match self {
            Self::Float(value) => value as i64,
            Self::Integer(value) => value as i64,
        }
    }

    fn to_i32(self) -> i32 {
        match self {
            Self::Float(value) => value as i32,
            Self::Integer(value) => value as i32,
        }
    }

    fn to_bool(self) -> bool {
        match self {
            Self::Float(value) => value != 0.0,
            Self::Integer(value) => value != 0,
        }
    }

    /// Whether every cast of `stand_in` gives what that of this number does.
    fn casts_as(self, stand_in: Self) -> bool {
        let casts =
            |number: Self| (number.to_f32().to_bits(), number.to_i64(), number.to_i32(), number.to_bool());
        casts(self) == casts(stand_in)
    }
}

/// An element type: its size, and how to read an element from its bits.
#[derive(Clone, Copy)]
struct Format(usize, fn(u64) -> Number);

fn format_of(tensor: &proto::Tensor) -> Option<Format> {
    let unsigned = |bits: u64| Number::Integer(bits.into());
    Some(match tensor.data_type() {
        2 => Format(1, unsigned),
        3 => Format(1, |bits| Number::Integer((bits as i8).into())),
        4 => Format(2, unsigned),
        5 => Format(2, |bits| Number::Integer((bits as i16).into())),
        10 => Format(2, |bits| Number::Float(f16::from_bits(bits as u16).into())),
        11 => Format(8, |bits| Number::Float(f64::from_bits(bits))),
        12 => Format(4, unsigned),
        13 => Format(8, unsigned),
        16 => Format(2, |bits| Number::Float(bf16::from_bits(bits as u16).into())),
        _ => return None,
    })
}

fn constant_value(node: &proto::Node) -> Option<&proto::Tensor> {
    let [value] = &node.attribute[..] else { return None };
    value.t.as_ref().filter(|_| node.op_type() == "Constant" && node.output.len() == 1)
}

/// Converts the constants that only casts read. Any other use is left for the importer to refuse. Returns the
/// weights that held integers, and so are no parameters whatever they hold now.
pub(super) fn convert_constants(graph: &mut proto::Graph, stores: &mut Stores<'_>) -> Result<Vec<String>> {
    let weights = graph.initializer.iter().map(|weight| (weight.name(), weight));
    let constants =
        graph.node.iter().filter_map(|node| constant_value(node).map(|value| (&node.output[0][..], value)));
    let foreign: HashMap<_, _> =
        weights.chain(constants).filter(|(_, tensor)| format_of(tensor).is_some()).collect();
    if foreign.is_empty() {
        return Ok(Vec::new());
    }
    // The types that each value is cast to, with `None` for a CastLike; and the values that anything else reads.
    let mut targets = HashMap::<_, HashSet<_>>::new();
    let mut kept: HashSet<_> = graph.output.iter().map(|output| output.name()).collect();
    for node in &graph.node {
        let to = node.attribute.iter().find(|attribute| attribute.name() == "to");
        let is_cast = matches!(node.op_type(), "Cast" | "CastLike");
        kept.extend(node.input.iter().skip(usize::from(is_cast)).map(String::as_str));
        if let Some(input) = node.input.first().filter(|_| is_cast) {
            targets.entry(&input[..]).or_default().insert(to.and_then(|to| DType::from_onnx(to.i()).ok()));
        }
    }
    let mut converted = HashMap::new();
    for (name, tensor) in foreign.into_iter().filter(|(name, _)| !kept.contains(name)) {
        let targets = Vec::from_iter(targets.get(name).into_iter().flatten().copied());
        let only_target = if let [only] = targets[..] { only } else { None };
        let tensor = convert(tensor, only_target, stores).context(|| format!("constant {name:?}"))?;
        converted.extend(tensor.map(|tensor| (name.to_owned(), tensor)));
    }
    let mut integers = Vec::new();
    for weight in &mut graph.initializer {
        if let Some(tensor) = converted.get(weight.name()) {
            if format_of(weight).is_some_and(|Format(_, read)| matches!(read(0), Number::Integer(_))) {
                integers.push(weight.name().to_owned());
            }
            *weight = proto::Tensor { name: weight.name.take(), ..export_tensor(tensor) };
        }
    }
    for node in graph.node.iter_mut().filter(|node| constant_value(node).is_some()) {
        if let Some(tensor) = converted.get(&node.output[0]) {
            node.attribute[0].t = Some(export_tensor(tensor));
        }
    }
    Ok(integers)
}

/// The constant as `target`, or with none, as a type from which every cast gives the same, if there is one.
fn convert(tensor: &proto::Tensor, target: Option<DType>, stores: &mut Stores<'_>) -> Result<Option<Tensor>> {
    let Format(width, read) = format_of(tensor).expect("the constant is of a foreign type");
    let ty = TensorType::new(DType::F32, tensor::shape(tensor)?)?;
    let bytes = raw_bytes(tensor, width, ty.elements(), stores)?;
    ensure!(
        bytes.len() == ty.elements() * width,
        "{:?} takes {} bytes, not {}",
        ty.shape(),
        ty.elements() * width,
        bytes.len()
    );
    let number = |at: usize| {
        let mut bits = [0; 8];
        bits[..width].copy_from_slice(&bytes[at * width..][..width]);
        read(u64::from_le_bytes(bits))
    };
    let suits = |stand_in: fn(Number) -> Number| {
        (0..ty.elements()).map(number).all(|number| number.casts_as(stand_in(number)))
    };
    let target = target
        .or_else(|| suits(|number| Number::Float(number.to_f32().into())).then_some(DType::F32))
        .or_else(|| suits(|number| Number::Integer(number.to_i64().into())).then_some(DType::I64));
    let converted = target.map(|target| match target {
        DType::F32 => Tensor::from_fn(ty.shape(), |at| number(at).to_f32()),
        DType::I64 => Tensor::from_fn(ty.shape(), |at| number(at).to_i64()),
        DType::I32 => Tensor::from_fn(ty.shape(), |at| number(at).to_i32()),
        DType::Bool => Tensor::from_fn(ty.shape(), |at| number(at).to_bool()),
    });
    converted.transpose()
}

/// The elements as `raw_data` has them, wherever the file keeps them.
fn raw_bytes(
    tensor: &proto::Tensor,
    width: usize,
    elements: usize,
    stores: &mut Stores<'_>,
) -> Result<Bytes> {
    if tensor::is_external(tensor) {
        let bytes = TensorType::new(DType::Bool, [elements, width])?;
        return Ok(Bytes::copy_from_slice(
            tensor::read_external(tensor, &bytes, stores, tensor::read_bytes)?.bytes(),
        ));
    }
    let listed = tensor.double_data.iter().map(|value| value.to_bits());
    let listed = listed
        .chain(tensor.uint64_data.iter().copied())
        .chain(tensor.int32_data.iter().map(|&value| value as u64));
    Ok(tensor
        .raw_data
        .clone()
        .unwrap_or_else(|| listed.flat_map(|bits| bits.to_le_bytes().into_iter().take(width)).collect()))
}
