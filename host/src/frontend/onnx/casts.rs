//! Takes constants of types that no tensor here can have, if they are only cast: such as the float64 literals that exporters leave.

use std::collections::{HashMap, HashSet};

use super::export::export_tensor;
use super::external::ExternalDataDir;
use super::{proto, tensor};
use crate::error::{Context, Result};
use crate::tensor::{Array, Class, DType, ElementType, Number, Tensor, TensorType};

/// The type of `tensor`, if that is a number of whole bytes in which no operator computes.
fn foreign_type(tensor: &proto::Tensor) -> Option<&'static ElementType> {
    ElementType::from_onnx(tensor.data_type().into())
        .filter(|element| element.dtype().is_none() && element.class != Class::Opaque && element.bits >= 8)
}

fn constant_value(node: &proto::Node) -> Option<&proto::Tensor> {
    let [value] = &node.attribute[..] else { return None };
    value.t.as_ref().filter(|_| node.op_type() == "Constant" && node.output.len() == 1)
}

/// Converts the constants that only casts read. Any other use is left for the importer to refuse. Returns the
/// weights that held integers, and so are no parameters whatever they hold now.
pub(super) fn convert_constants(
    graph: &mut proto::Graph,
    external: &mut ExternalDataDir<'_>,
) -> Result<Vec<String>> {
    let weights = graph.initializer.iter().map(|weight| (weight.name(), weight));
    let constants =
        graph.node.iter().filter_map(|node| constant_value(node).map(|value| (&node.output[0][..], value)));
    let foreign: HashMap<_, _> =
        weights.chain(constants).filter(|(_, tensor)| foreign_type(tensor).is_some()).collect();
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
        let tensor = convert(tensor, only_target, external).context(|| format!("constant {name:?}"))?;
        converted.extend(tensor.map(|tensor| (name.to_owned(), tensor)));
    }
    let mut integers = Vec::new();
    for weight in &mut graph.initializer {
        if let Some(tensor) = converted.get(weight.name()) {
            if foreign_type(weight).is_some_and(ElementType::is_integer) {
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
fn convert(
    tensor: &proto::Tensor,
    target: Option<DType>,
    external: &mut ExternalDataDir<'_>,
) -> Result<Option<Tensor>> {
    let element = foreign_type(tensor).expect("the constant is of a foreign type");
    let ty = TensorType::new(DType::F32, tensor::shape(tensor)?)?;
    let storage = tensor::elements(tensor, element, ty.shape(), external)?;
    let casts =
        |number: Number| (number.to_f32().to_bits(), number.to_i64(), number.to_i32(), number.to_bool());
    let suits = |stand_in: fn(Number) -> Number| {
        let mut numbers = (0..ty.elements()).map(|index| element.get(storage.bytes(), index));
        numbers.all(|number| casts(number) == casts(stand_in(number)))
    };
    let target = target
        .or_else(|| suits(|number| Number::Float(number.to_f32().into())).then_some(DType::F32))
        .or_else(|| suits(|number| Number::Signed(number.to_i64())).then_some(DType::I64));
    target.map(|target| Array::new(ty, element, storage)?.read_as(target)?.to_tensor()).transpose()
}
