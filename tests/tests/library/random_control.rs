//! Random models of integers, with nested loops and branches and with lengths that depend on the data. The simulator and
//! the CPU must both give what a direct evaluation of the formula gives.

use anabranch::*;
use fastrand::Rng;

/// ONNX's code for an integer type, and its width and whether it is signed.
type Integer = (i64, u32, bool);

const INTEGERS: [Integer; 8] = [
    (2, 8, false),
    (3, 8, true),
    (4, 16, false),
    (5, 16, true),
    (12, 32, false),
    (6, 32, true),
    (13, 64, false),
    (7, 64, true),
];
const INT64: i64 = 7;

fn wrap(value: i64, (_, bits, is_signed): Integer) -> i64 {
    let shifted = value << (64 - bits);
    if is_signed { shifted >> (64 - bits) } else { (shifted as u64 >> (64 - bits)) as i64 }
}

/// A vector of int64s, of one length throughout the model.
enum Formula {
    /// One of the values in scope, counted from the outermost.
    Value(usize),
    /// An operator that is applied in this type.
    Arithmetic(&'static str, Integer, Box<[Formula; 2]>),
    /// The second if the first entry of the first is even, and otherwise the third.
    Branch(Box<[Formula; 3]>),
    /// The vector plus the sum of its odd entries, which NonZero picks out.
    PlusOdd(Box<Formula>),
    Loop(Box<Loop>),
}

/// Carries two vectors, and gives the first plus the second plus the sum of all that it scans. The body sees the carried
/// vectors, and the iteration's number as one more.
struct Loop {
    trip_count: i64,
    /// Whether it also ends once the first entry of the first is a multiple of 4.
    stops_early: bool,
    first: [Formula; 2],
    next: [Formula; 2],
    scanned: Formula,
}

impl Formula {
    fn random(rng: &mut Rng, depth: u32, scope: usize) -> Self {
        let inner = |rng: &mut Rng, scope| Self::random(rng, depth - 1, scope);
        match if depth == 0 { 0 } else { rng.u32(..12) } {
            // The innermost values are the likeliest.
            0 => Self::Value(rng.usize(..scope).max(rng.usize(..scope))),
            1..=5 => Self::Arithmetic(
                ["Add", "Sub", "Mul", "BitwiseXor"][rng.usize(..4)],
                INTEGERS[rng.usize(..INTEGERS.len())],
                [(); 2].map(|()| inner(rng, scope)).into(),
            ),
            6 | 7 => Self::Branch([(); 3].map(|()| inner(rng, scope)).into()),
            8 => Self::PlusOdd(inner(rng, scope).into()),
            _ => Self::Loop(Box::new(Loop {
                trip_count: rng.i64(0..5),
                stops_early: rng.bool(),
                first: [(); 2].map(|()| Self::random(rng, 0, scope)),
                next: [(); 2].map(|()| inner(rng, scope + 3)),
                scanned: Self::random(rng, 1.min(depth - 1), scope + 3),
            })),
        }
    }

    fn evaluate(&self, scope: &[Vec<i64>]) -> Vec<i64> {
        let zip = |a: &[i64], b: &[i64], f: &dyn Fn(i64, i64) -> i64| {
            a.iter().zip(b).map(|(&a, &b)| f(a, b)).collect()
        };
        match self {
            Self::Value(number) => scope[*number].clone(),
            Self::Arithmetic(operator, integer, operands) => {
                let apply = match *operator {
                    "Add" => i64::wrapping_add,
                    "Sub" => i64::wrapping_sub,
                    "Mul" => i64::wrapping_mul,
                    _ => |a, b| a ^ b,
                };
                let [a, b] = operands.each_ref().map(|operand| operand.evaluate(scope));
                zip(&a, &b, &|a, b| wrap(apply(a, b), *integer))
            }
            Self::Branch(parts) => {
                parts[if parts[0].evaluate(scope)[0] & 1 == 0 { 1 } else { 2 }].evaluate(scope)
            }
            Self::PlusOdd(x) => {
                let x = x.evaluate(scope);
                let sum = x
                    .iter()
                    .filter(|&entry| entry & 1 == 1)
                    .fold(0i64, |sum, &entry| sum.wrapping_add(entry));
                x.iter().map(|entry| entry.wrapping_add(sum)).collect()
            }
            Self::Loop(body) => {
                let mut carried = body.first.each_ref().map(|first| first.evaluate(scope));
                let mut sums = vec![0; scope[0].len()];
                for iteration in 0..body.trip_count {
                    let inner = [scope, &carried, &[vec![iteration; sums.len()]]].concat();
                    carried = body.next.each_ref().map(|next| next.evaluate(&inner));
                    let scanned = body.scanned.evaluate(&inner).into_iter().fold(0, i64::wrapping_add);
                    sums.iter_mut().for_each(|sum: &mut i64| *sum = sum.wrapping_add(scanned));
                    if body.stops_early && carried[0][0] & 3 == 0 {
                        break;
                    }
                }
                zip(&zip(&carried[0], &carried[1], &i64::wrapping_add), &sums, &i64::wrapping_add)
            }
        }
    }
}

/// Writes formulas as the nodes of one graph.
#[derive(Default)]
struct Writer {
    nodes: Vec<Node>,
    names: usize,
}

impl Writer {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    fn node(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.node_with(operator, inputs, |node| node)
    }

    fn node_with(&mut self, operator: &str, inputs: &[&str], finish: impl FnOnce(Node) -> Node) -> String {
        let output = self.name();
        self.nodes.push(finish(Node::new(operator, inputs, &[&output])));
        output
    }

    fn cast(&mut self, x: &str, to: i64) -> String {
        self.node_with("Cast", &[x], |node| node.attribute("to", to))
    }

    fn constant(&mut self, value: i64) -> String {
        self.node_with("Constant", &[], |node| node.attribute("value", Tensor::scalar(value)))
    }

    fn masked(&mut self, x: &str, mask: i64) -> String {
        let mask = self.constant(mask);
        self.node("BitwiseAnd", &[x, &mask])
    }

    /// Whether the first entry has any of these bits.
    fn has_bits(&mut self, x: &str, mask: i64) -> String {
        let zero = self.constant(0);
        let first = self.node("Gather", &[x, &zero]);
        let bits = self.masked(&first, mask);
        self.cast(&bits, 9)
    }

    fn plus_sum(&mut self, x: &str, addends: &str) -> String {
        let sum = self.node_with("ReduceSum", &[addends], |node| node.attribute("keepdims", 0));
        self.node("Add", &[x, &sum])
    }

    fn subgraph(&mut self, inputs: &[&str], write: impl FnOnce(&mut Self) -> Vec<String>) -> Subgraph {
        let outer = std::mem::take(&mut self.nodes);
        let outputs = write(self);
        Subgraph::new(
            inputs,
            std::mem::replace(&mut self.nodes, outer),
            &Vec::from_iter(outputs.iter().map(|name| &**name)),
        )
    }

    fn write(&mut self, formula: &Formula, scope: &[String]) -> String {
        match formula {
            Formula::Value(number) => scope[*number].clone(),
            Formula::Arithmetic(operator, (code, ..), operands) => {
                let [a, b] = operands.each_ref().map(|operand| {
                    let wide = self.write(operand, scope);
                    self.cast(&wide, *code)
                });
                let result = self.node(operator, &[&a, &b]);
                self.cast(&result, INT64)
            }
            Formula::Branch(parts) => {
                let tested = self.write(&parts[0], scope);
                let is_odd = self.has_bits(&tested, 1);
                let [even, odd] =
                    [1, 2].map(|part| self.subgraph(&[], |this| vec![this.write(&parts[part], scope)]));
                self.node_with("If", &[&is_odd], |node| {
                    node.attribute("then_branch", odd).attribute("else_branch", even)
                })
            }
            Formula::PlusOdd(x) => {
                let x = self.write(x, scope);
                let is_odd = self.masked(&x, 1);
                let places = self.node("NonZero", &[&is_odd]);
                let odd = self.node("Gather", &[&x, &places]);
                self.plus_sum(&x, &odd)
            }
            Formula::Loop(body) => self.write_loop(body, scope),
        }
    }

    fn write_loop(&mut self, body: &Loop, scope: &[String]) -> String {
        let [iteration, condition, a, b] = [(); 4].map(|()| self.name());
        let graph = self.subgraph(&[&iteration, &condition, &a, &b], |this| {
            let shape = this.node("Shape", &[&scope[0]]);
            let iterations = this.node("Expand", &[&iteration, &shape]);
            let scope = [scope, &[a.clone(), b.clone(), iterations]].concat();
            let [a, b] = body.next.each_ref().map(|next| this.write(next, &scope));
            let goes_on = if body.stops_early { this.has_bits(&a, 3) } else { condition.clone() };
            vec![goes_on, a, b, this.write(&body.scanned, &scope)]
        });
        let trip_count = self.constant(body.trip_count);
        let [a, b] = body.first.each_ref().map(|first| self.write(first, scope));
        let [last_a, last_b, scanned] = [(); 3].map(|()| self.name());
        let node = Node::new("Loop", &[&trip_count, "", &a, &b], &[&last_a, &last_b, &scanned]);
        self.nodes.push(node.attribute("body", graph));
        // The body declares no types, so a scan of no iterations may be of floats.
        let scanned = self.cast(&scanned, INT64);
        let both = self.node("Add", &[&last_a, &last_b]);
        self.plus_sum(&both, &scanned)
    }
}

/// Returns how many of the model's plans were sunk loops, and how many had several streams.
fn check(seed: u64) -> Result<[usize; 2]> {
    let mut rng = Rng::with_seed(seed);
    let (formula, mut writer) = (Formula::random(&mut rng, 3, 2), Writer::default());
    let y = writer.write(&formula, &["a", "b"].map(String::from));
    let builder = ModelBuilder::new(20).input("a", DType::I64, ["n"]).input("b", DType::I64, ["n"]);
    let model = writer.nodes.into_iter().fold(builder, ModelBuilder::node).output(&y).build()?;

    let simulator = Simulation::new().seed(seed).start();
    let devices = [(simulator.device().clone(), 3), (Device::cpu(), 1), (Device::cpu(), 4)];
    let mut counts = [0; 2];
    for (device, streams) in devices {
        let mut executable = model.compile(&CompileOptions::new().device(device).streams(streams))?;
        for len in [3, 3, if streams == 4 && seed.is_multiple_of(10) { 30_000 } else { 1 }] {
            let scope = [(); 2].map(|()| Vec::from_iter((0..len).map(|_| rng.i64(..))));
            let inputs =
                [("a", Tensor::new([len], scope[0].clone())?), ("b", Tensor::new([len], scope[1].clone())?)];
            let outputs = executable.run(&inputs.into())?;
            let is_right = outputs.get(&y).unwrap().values::<i64>()? == formula.evaluate(&scope);
            assert!(is_right, "seed {seed}, {len} entries, on {:?}", executable.device());
        }
        counts[0] += executable.segments().filter(|plan| plan.is_loop()).count();
        counts[1] += executable.segments().filter(|plan| plan.is_loop() && plan.streams() > 1).count();
    }
    Ok(counts)
}

#[test]
fn random_loops_and_branches_of_integers_agree_on_the_simulator_and_the_cpu() {
    let counts: Vec<_> =
        (0..150).map(|seed| check(seed).unwrap_or_else(|error| panic!("seed {seed}: {error}"))).collect();
    let [sunk, parallel] = [0, 1].map(|kind| counts.iter().map(|counts| counts[kind]).sum::<usize>());
    assert!(sunk > 150 && parallel > 30, "only {sunk} sunk loops, {parallel} of them on several streams");
}
