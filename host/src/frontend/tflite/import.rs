//! Makes a model of a TFLite file.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexSet;

use super::flatbuffer::FlatBuffer;
use super::schema::{Graph, Operator, Quantization, TensorInfo};
use super::survey;
use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::operators::{Dialect, OPSETS, tflite};
use crate::frontend::{Description, Model, ModelInput, Node};
use crate::ir::{Affine, is_8_bit, levels};
use crate::limits;
use crate::tensor::{DType, Shape, Tensor, TensorType};

impl Model {
    /// Reads a TFLite model.
    pub fn from_tflite(bytes: &[u8]) -> Result<Self> {
        limits::TFLITE.check(bytes.len() as u64)?;
        let file = FlatBuffer::new(bytes);
        import(&file, &Graph::read(&file)?)
    }
}

pub(super) fn import(file: &FlatBuffer<'_>, graph: &Graph<'_>) -> Result<Model> {
    survey::check(graph)?;
    let mut model =
        Model::empty(Dialect { opset: *OPSETS.end(), is_from_pytorch: false, has_exporter: false });
    let inputs: IndexSet<_> = graph.inputs.iter().copied().collect();
    for input in inputs.iter().map(|&input| &graph.tensors[input]) {
        model.inputs.push(ModelInput::fixed(&input.name, &input.ty()?));
    }
    let made: HashSet<_> = graph.operators.iter().flat_map(|operator| &operator.outputs).collect();
    let given = graph.used_tensors().filter(|tensor| !inputs.contains(tensor) && !made.contains(tensor));
    for tensor in given.map(|tensor| &graph.tensors[tensor]) {
        file.charge(tensor.data.len())?;
        model.weights.push((tensor.name.clone(), tensor.constant()?.into()));
    }
    for (position, operator) in graph.operators.iter().enumerate() {
        add_operator(&mut model, file, graph, operator)
            .context(|| format!("operator {position} ({})", operator.name))?;
    }
    let outputs = IndexSet::<_>::from_iter(&graph.outputs).into_iter().map(|&output| &graph.tensors[output]);
    model.outputs = outputs.map(|output| (output.name.clone(), output.dtype())).collect();
    ensure!(!model.outputs.is_empty(), "the model has no outputs");
    let ports = IndexSet::<_>::from_iter(graph.inputs.iter().chain(&graph.outputs));
    let ports = ports.into_iter().map(|&port| &graph.tensors[port]);
    let quantization = ports.filter_map(|port| Some((port.name.clone(), port.affine()?))).collect();
    model.description = Arc::new(Description { quantization, ..Description::default() });
    model.link(&[])?;
    Ok(model)
}

fn add_operator(
    model: &mut Model,
    file: &FlatBuffer<'_>,
    graph: &Graph<'_>,
    operator: &Operator,
) -> Result<()> {
    let [output] = operator.outputs[..] else {
        return Err(invalid!("it has {} outputs, not one", operator.outputs.len()));
    };
    let output = &graph.tensors[output];
    let inputs: Vec<_> =
        (0..operator.inputs.len()).map(|position| graph.input_of(operator, position)).collect();
    inputs.iter().flatten().chain([&output]).try_for_each(|tensor| file.charge(tensor.bytes_of_one_use()))?;
    if operator.name == "SHAPE" {
        // Every shape is fixed, so what is computed from one is folded with the weights.
        let input = graph.input_of(operator, 0).ok_or_else(|| invalid!("input 0 is missing"))?.ty()?;
        let shape = Tensor::from_fn([input.rank()], |axis| input.shape()[axis] as i64)?;
        model.weights.push((output.name.clone(), shape.convert(output.ty()?.dtype())?.into()));
    } else {
        model.nodes.push(node(operator, &inputs, output));
    }
    Ok(())
}

/// Beside the options, its attributes hold what [`tflite`]'s definitions need of the tensors.
fn node(operator: &Operator, inputs: &[Option<&TensorInfo<'_>>], output: &TensorInfo<'_>) -> Node {
    let names: Vec<_> = inputs.iter().map(|input| input.map_or("", |input| &input.name)).collect();
    let operands = inputs.iter().copied().chain([Some(output)]);
    let (scales, zero_points): (Vec<_>, Vec<_>) = operands
        .map(|tensor| tensor.and_then(|tensor| tensor.quantization.whole()).unwrap_or_default())
        .unzip();
    let node = Node::new(&tflite::op_type(&operator.name), &names, &[&output.name]);
    let node = Node { attributes: operator.options.clone(), ..node }
        .attribute("scales", scales)
        .attribute("zero_points", zero_points)
        .attribute("output_type", output.dtype().map_or(0, |dtype| i64::from(dtype.element().onnx)))
        .attribute("output_shape", Vec::from_iter(output.shape.iter().map(|&len| i64::from(len))));
    match inputs.get(1) {
        Some(Some(weights)) if tflite::has_weights(&operator.name) && weights.dtype() == Some(DType::I8) => {
            node.attribute("weight_scales", weights.quantization.scales.clone())
                .attribute("weight_zero_points", weights.quantization.zero_points.clone())
                .attribute("quantized_dimension", i64::from(weights.quantization.axis))
        }
        _ => node,
    }
}

impl TensorInfo<'_> {
    fn ty(&self) -> Result<TensorType> {
        let attempt = || {
            let length = |&len: &i32| usize::try_from(len).map_err(|_| invalid!("it has a length of {len}"));
            let shape: Shape = self.shape.iter().map(length).collect::<Result<_>>()?;
            TensorType::new(self.dtype().expect("the survey has checked each type"), shape)
        };
        attempt().context(|| format!("tensor {:?}", self.name))
    }

    fn constant(&self) -> Result<Tensor> {
        let (name, ty, len) = (&self.name, self.ty()?, self.data.len());
        ensure!(len == ty.bytes(), "tensor {name:?} is {ty} and no operator's output, but has {len} bytes");
        Tensor::from_bytes(&ty, self.data)
    }

    /// What its levels stand for, if it has 8 bits and a scale and zero point that are valid.
    pub(super) fn affine(&self) -> Option<Affine> {
        let (dtype, (scale, zero_point)) =
            (self.dtype().filter(|&dtype| is_8_bit(dtype))?, self.quantization.whole()?);
        let zero_point = i32::try_from(zero_point).ok().filter(|level| levels(dtype).contains(level))?;
        (scale > 0.0 && scale.is_finite()).then_some(Affine { scale, zero_point })
    }

    /// At most what a node copies of it.
    fn bytes_of_one_use(&self) -> usize {
        let Quantization { scales, zero_points, .. } = &self.quantization;
        self.name.len() + size_of::<i64>() * (self.shape.len() + scales.len() + zero_points.len() + 8)
    }
}

impl Quantization {
    /// The scale and the zero point, if one of each serves the whole tensor.
    fn whole(&self) -> Option<(f32, i64)> {
        let [scale] = self.scales[..] else { return None };
        Some((scale, self.zero_points.first().copied().unwrap_or(0)))
    }
}
