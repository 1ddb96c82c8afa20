//! Random ONNX files with nested branches, loops, scans, sequences and functions. The fuzzer uses this file too.

#[path = "../../host/src/frontend/onnx/proto.rs"]
#[allow(missing_docs)]
pub mod proto;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::channel;
use std::time::Duration;

use anabranch::{CompileOptions, Device, ErrorKind, Model, Result, Tensor, Tensors};
use fastrand::Rng;
use prost::Message;

const FLOAT: i32 = 1;
const INT64: i32 = 7;
const BOOL: i32 = 9;
const DEPTH: usize = 3;
/// How long the loops of a damaged model may run.
const PATIENCE: Duration = Duration::from_millis(100);

/// A valid model from `x` to `y`. Those, and every value that is passed on, are float32 `[2, 3]`.
pub fn generate(rng: &mut Rng) -> proto::Model {
    let mut generator = Generator { rng, functions: Vec::new() };
    let (mut nodes, y) = generator.block(&["x".to_owned()], DEPTH);
    nodes.push(node("Identity", &[&y], &["y"]));
    let graph = graph(vec![port("x", FLOAT, &[2, 3])], nodes, vec![port("y", FLOAT, &[2, 3])]);
    let functions = generator.functions;
    proto::Model {
        ir_version: Some(8),
        graph: Some(graph),
        opset_import: imports(),
        functions,
        ..Default::default()
    }
}

struct Generator<'a> {
    rng: &'a mut Rng,
    functions: Vec<proto::Function>,
}

impl Generator<'_> {
    /// Some nodes that may read `outer`, and their result. Sibling blocks use the same names.
    fn block(&mut self, outer: &[String], depth: usize) -> (Vec<proto::Node>, String) {
        let (mut visible, mut nodes) = (outer.to_vec(), Vec::new());
        for _ in 0..self.rng.u8(1..4) {
            let output = format!("v{}", visible.len());
            nodes.extend(self.step(&visible, &output, depth));
            visible.push(output);
        }
        (nodes, visible.pop().unwrap())
    }

    /// Nodes that make `y` from the last of `visible` and from any other.
    fn step(&mut self, visible: &[String], y: &str, depth: usize) -> Vec<proto::Node> {
        let (a, b) = (&visible[visible.len() - 1], self.rng.choice(visible).unwrap());
        let [p, q, r, s, t] = ["p", "q", "r", "s", "t"].map(|part| format!("{y}{part}"));
        let inner = [visible, &[format!("{y}a")]].concat();
        let carried = || port(&inner[visible.len()], FLOAT, &[2, 3]);
        match self.rng.u8(..if depth == 0 { 2 } else { 8 }) {
            0 => vec![
                node(self.rng.choice(["Add", "Sub", "Mul"]).unwrap(), &[a, b], &[&p]),
                node("Tanh", &[&p], &[y]),
            ],
            1 => vec![floats(&p, &[1, 3], self.rng), node("Add", &[a, &p], &[y])],
            2 | 3 => {
                let mut branch = node("If", &[&r], &[y]);
                for name in ["then_branch", "else_branch"] {
                    let (nodes, result) = self.block(visible, depth - 1);
                    branch
                        .attribute
                        .push(subgraph(name, graph(vec![], nodes, vec![port(&result, FLOAT, &[2, 3])])));
                }
                [is_positive(b, [&p, &q, &r], self.rng), vec![branch]].concat()
            }
            4 => {
                let (mut nodes, result) = self.block(&inner, depth - 1);
                let [i, go] = ["i", "go"].map(|part| format!("{y}{part}"));
                nodes.extend(is_positive(&result, [&r, &s, &t], self.rng));
                let inputs = vec![port(&i, INT64, &[]), port(&go, BOOL, &[]), carried()];
                let body = graph(inputs, nodes, vec![port(&t, BOOL, &[]), port(&result, FLOAT, &[2, 3])]);
                let first = with(node("Cast", &[&p], &[&q]), integer("to", BOOL.into()));
                let count = with(node("Constant", &[], &[&p]), integer("value_int", self.rng.i64(0..4)));
                vec![count, first, with(node("Loop", &[&p, &q, a], &[y]), subgraph("body", body))]
            }
            5 => {
                let (mut nodes, result) = self.block(&inner, depth - 1);
                nodes.push(node("Mul", &[&result, &s], &[&t]));
                let outputs = vec![port(&result, FLOAT, &[2, 3]), port(&t, FLOAT, &[2, 3])];
                let body = subgraph("body", graph(vec![carried(), port(&s, FLOAT, &[3])], nodes, outputs));
                let scan = with(with(node("Scan", &[a, b], &[&p, &q]), body), integer("num_scan_inputs", 1));
                let axes = proto::Attribute { ints: vec![0], ..attribute("axes", 7) };
                let mean = with(with(node("ReduceMean", &[&q], &[&r]), axes), integer("keepdims", 0));
                vec![scan, mean, node("Sub", &[&p, &r], &[y])]
            }
            6 => {
                let position = with(node("Constant", &[], &[&q]), integer("value_int", self.rng.i64(-2..2)));
                vec![node("SequenceConstruct", &[a, b], &[&p]), position, node("SequenceAt", &[&p, &q], &[y])]
            }
            _ => vec![self.call(&[a, b], y, depth)],
        }
    }

    /// A call of a new function, which has an attribute.
    fn call(&mut self, operands: &[&str], y: &str, depth: usize) -> proto::Node {
        let input = vec!["v0".to_owned(), "v1".to_owned()];
        let (mut nodes, result) = self.block(&input, depth - 1);
        let alpha = proto::Attribute { ref_attr_name: Some("slope".into()), ..attribute("alpha", 1) };
        nodes.push(with(node("LeakyRelu", &[&result], &["y"]), alpha));
        let slope = |slope| proto::Attribute { f: Some(slope), ..attribute("slope", 1) };
        let (name, domain) = (format!("F{}", self.functions.len()), Some("own".to_owned()));
        let mut call = proto::Node { domain: domain.clone(), ..node(&name, operands, &[y]) };
        call.attribute.extend(self.rng.bool().then(|| slope(0.25)));
        self.functions.push(proto::Function {
            name: Some(name),
            domain,
            input,
            output: vec!["y".to_owned()],
            node: nodes,
            opset_import: imports(),
            attribute_proto: vec![slope(0.5)],
            overload: None,
        });
        call
    }
}

/// Makes the last of the names whether the mean of `x` is above a threshold.
fn is_positive(x: &str, [mean, threshold, result]: [&str; 3], rng: &mut Rng) -> Vec<proto::Node> {
    let reduce = with(node("ReduceMean", &[x], &[mean]), integer("keepdims", 0));
    vec![reduce, floats(threshold, &[], rng), node("Greater", &[mean, threshold], &[result])]
}

fn floats(name: &str, dims: &[i64], rng: &mut Rng) -> proto::Node {
    let float_data = (0..dims.iter().product()).map(|_| rng.f32() - 0.5).collect();
    let tensor =
        proto::Tensor { dims: dims.to_vec(), data_type: Some(FLOAT), float_data, ..Default::default() };
    with(node("Constant", &[], &[name]), proto::Attribute { t: Some(tensor), ..attribute("value", 4) })
}

fn imports() -> Vec<proto::Opset> {
    Vec::from(
        [("", 17), ("own", 1)]
            .map(|(domain, version)| proto::Opset { domain: Some(domain.into()), version: Some(version) }),
    )
}

fn node(op_type: &str, inputs: &[&str], outputs: &[&str]) -> proto::Node {
    let [input, output] = [inputs, outputs].map(|names| names.iter().map(|&name| name.to_owned()).collect());
    proto::Node { op_type: Some(op_type.into()), input, output, ..Default::default() }
}

fn with(mut node: proto::Node, attribute: proto::Attribute) -> proto::Node {
    node.attribute.push(attribute);
    node
}

fn attribute(name: &str, kind: i32) -> proto::Attribute {
    proto::Attribute { name: Some(name.into()), r#type: Some(kind), ..Default::default() }
}

fn integer(name: &str, value: i64) -> proto::Attribute {
    proto::Attribute { i: Some(value), ..attribute(name, 2) }
}

fn subgraph(name: &str, graph: proto::Graph) -> proto::Attribute {
    proto::Attribute { g: Some(graph.into()), ..attribute(name, 5) }
}

fn graph(
    input: Vec<proto::ValueInfo>,
    node: Vec<proto::Node>,
    output: Vec<proto::ValueInfo>,
) -> proto::Graph {
    proto::Graph { name: Some("graph".into()), input, node, output, ..Default::default() }
}

fn port(name: &str, elem_type: i32, dims: &[i64]) -> proto::ValueInfo {
    let dim = dims.iter().map(|&len| proto::Dimension { dim_value: Some(len), dim_param: None }).collect();
    let tensor_type =
        Some(proto::TensorType { elem_type: Some(elem_type), shape: Some(proto::Shape { dim }) });
    proto::ValueInfo {
        name: Some(name.into()),
        r#type: Some(proto::Type { tensor_type, ..Default::default() }),
    }
}

/// Changes one node or port, at any depth or in a function, and leaves the file decodable.
pub fn damage(model: &mut proto::Model, rng: &mut Rng) -> Option<()> {
    match rng.choice(&mut model.functions).filter(|_| rng.u8(..4) == 0) {
        Some(function) if rng.u8(..4) == 0 => {
            rearrange(if rng.bool() { &mut function.input } else { &mut function.output }, rng)
        }
        Some(function) => damage_node(&mut function.node, rng),
        None => damage_node(&mut model.graph.as_mut()?.node, rng),
    }
}

fn damage_node(nodes: &mut [proto::Node], rng: &mut Rng) -> Option<()> {
    let names = nodes.iter().flat_map(|node| node.input.iter().chain(&node.output)).cloned();
    let name = rng.choice(names.chain([String::new()]).collect::<Vec<_>>())?;
    let nests = |node: &proto::Node| node.attribute.iter().any(|attribute| attribute.g.is_some());
    let at = (0..3).map(|_| rng.usize(..nodes.len())).max_by_key(|&at| nests(&nodes[at]))?;
    let node = &mut nodes[at];
    if let Some(graph) =
        rng.choice(&mut node.attribute).and_then(|attribute| attribute.g.as_mut()).filter(|_| rng.u8(..3) > 0)
    {
        let ports = if rng.bool() { &mut graph.input } else { &mut graph.output };
        return match rng.u8(..5) {
            0 => rearrange(ports, rng),
            1 => rng.choice(ports).map(|port| port.name = Some(name)),
            _ => damage_node(&mut graph.node, rng),
        };
    }
    let controls = anabranch::operators()
        .filter(|name| ["If", "Loop", "Scan", "Sequence", "Optional"].iter().any(|part| name.contains(part)));
    match rng.u8(..8) {
        0 => rearrange(&mut node.input, rng)?,
        1 => rearrange(&mut node.output, rng)?,
        2 => rearrange(&mut node.attribute, rng)?,
        3 | 4 => *rng.choice(&mut node.input)? = name,
        5 => rng.choice(&mut node.attribute)?.i = rng.choice([i64::MIN, -1, 0, 2, i64::MAX]),
        6 => (node.domain, node.op_type) = (Some("own".into()), Some(format!("F{}", rng.u8(..3)))),
        _ => {
            (node.domain, node.op_type) = (None, rng.choice(controls.collect::<Vec<_>>()).map(str::to_owned))
        }
    }
    Some(())
}

/// Removes, repeats or moves one item.
fn rearrange<T: Clone>(list: &mut Vec<T>, rng: &mut Rng) -> Option<()> {
    let item = list.remove(rng.choice(0..list.len())?);
    (0..rng.u8(..3)).for_each(|_| list.insert(rng.usize(..=list.len()), item.clone()));
    Some(())
}

/// What each model is given.
pub fn inputs() -> Tensors {
    [("x", Tensor::new([2, 3], vec![0.3f32, -0.7, 0.1, 0.9, -0.2, -0.35]).unwrap())].into()
}

/// Checks that a valid model gives the same on the CPU, on the simulator, and once it has been exported.
pub fn check_valid(file: &proto::Model, [cpu, sim]: &[Device; 2]) -> Result<()> {
    let model = Model::from_onnx(file.encode_to_vec())?;
    let exported = Model::from_onnx(model.simplified()?.to_onnx()?)?;
    let y =
        |model, device| run(model, device, Arc::default()).map(|outputs| outputs.get("y").unwrap().to_f64());
    let expected = y(&model, sim)?;
    for actual in [y(&model, cpu)?, y(&exported, cpu)?] {
        let is_close = actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-3 * b.abs().max(1.0));
        assert!(is_close && actual.len() == 6, "{actual:?}, where {expected:?} is expected");
    }
    Ok(())
}

/// Checks that a damaged model runs, or fails as bad input does. Returns whether it loads.
pub fn check_damaged(file: &proto::Model, device: &Device) -> bool {
    let Ok(model) = Model::from_onnx(file.encode_to_vec()) else { return false };
    if let Ok(exported) = model.simplified().and_then(|model| model.to_onnx()) {
        Model::from_onnx(exported).unwrap();
    }
    let (stop, (done, wait)) = (Arc::new(AtomicBool::new(false)), channel::<()>());
    let flag = Arc::clone(&stop);
    std::thread::spawn(move || wait.recv_timeout(PATIENCE).map_err(|_| flag.store(true, Ordering::Relaxed)));
    if let Err(error) = run(&model, device, stop) {
        assert!(
            matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Stopped),
            "{error:?}"
        );
    }
    drop(done);
    true
}

fn run(model: &Model, device: &Device, stop: Arc<AtomicBool>) -> Result<Tensors> {
    let options = CompileOptions::new().device(device.clone()).streams(2).stop_when(stop);
    model.compile(&options)?.run(&inputs()).cloned()
}
