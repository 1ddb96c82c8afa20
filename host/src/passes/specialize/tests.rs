use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::frontend::{Dim, ModelBuilder, Node};
use crate::ir::Op;
use crate::tensor::DType;
use crate::{CompileOptions, Device, Loss, Optimizer, Recipe};

fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_fn(shape, |number| number as f32).unwrap()
}

fn integers(values: &[i64]) -> Tensor {
    Tensor::vector(values.to_vec()).unwrap()
}

/// A model whose input `x` has `n` along its first axis, and then `dims`.
fn builder(dims: &[usize]) -> ModelBuilder {
    let dims = dims.iter().map(|&len| Dim::from(len));
    ModelBuilder::new(20).input("x", DType::F32, [Dim::from("n")].into_iter().chain(dims))
}

fn specializer(builder: ModelBuilder) -> Specializer {
    let options = SpecializerOptions { fuses: true, ..SpecializerOptions::default() };
    Specializer::new(builder.output("y").build().unwrap(), options).unwrap()
}

fn program_for(specializer: &Specializer, n: usize) -> Program {
    specializer.specialize(&Bindings { dims: &[("n".to_owned(), n)], examples: Vec::new() }).unwrap()
}

/// The second input of the first instruction that `is_wanted`.
fn second_input(program: &Program, is_wanted: impl Fn(&Op) -> bool) -> Constant {
    let inst = program.instructions.iter().find(|inst| is_wanted(&inst.op)).unwrap();
    program.constant(inst.inputs[1]).unwrap().clone()
}

fn factor(program: &Program) -> Constant {
    second_input(program, |op| matches!(op, Op::MatMul { .. }))
}

fn held_bytes(specializer: &Specializer) -> usize {
    let stored: Vec<_> = specializer.constants().iter().map(Constant::stored).collect();
    let distinct: HashSet<_> = stored.iter().map(Tensor::storage_id).collect();
    distinct.into_iter().map(|storage| storage.bytes).sum()
}

/// Packs a constant by copying it, and returns a count of how often it is unpacked.
fn pack(constant: &Constant) -> Arc<AtomicUsize> {
    let packed = constant.derive((), |(), values| Tensor::from_bytes(values.ty(), values.bytes())).unwrap();
    let count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&count);
    constant.keep_packed(&packed, move |packed| {
        counter.fetch_add(1, Ordering::Relaxed);
        packed.clone()
    });
    count
}

fn einsum(equation: &str, x: &[usize], weight: &[usize]) -> Specializer {
    let node = Node::new("Einsum", &["x", "w"], &["y"]).attribute("equation", equation);
    specializer(builder(x).weight("w", counting(weight)).node(node))
}

#[test]
fn a_weight_that_an_operator_transposes_is_one_constant_for_every_shape_and_thread() {
    let specializer = einsum("nj,ijk->nik", &[16], &[4, 16, 8]);
    let specializer = &specializer;
    let factors = std::thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|n| scope.spawn(move || factor(&program_for(specializer, n))));
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(factors.iter().all(|other| *other == factors[0]));
    // The summed axis now comes last.
    assert_eq!(factors[0].values().values::<f32>().unwrap()[15..17], [120.0, 1.0]);

    // It also outlasts every program and plan.
    let id = factors[0].id();
    drop(factors);
    assert_eq!(factor(&program_for(specializer, 5)).id(), id);
}

#[test]
fn a_reshaped_weight_is_held_once_when_packed_and_no_new_shape_unpacks_it() {
    for (equation, weight) in [("nj,jik->nik", [16, 4, 8]), ("nj,ikj->nik", [4, 8, 16])] {
        let specializer = einsum(equation, &[16], &weight);
        let unpackings = pack(&factor(&program_for(&specializer, 1)));
        for n in 2..5 {
            program_for(&specializer, n);
        }
        assert_eq!(unpackings.load(Ordering::Relaxed), 0);
        assert_eq!(held_bytes(&specializer), counting(&weight).storage_id().bytes);
        assert_eq!(specializer.model.weights[0].1.values(), counting(&weight));
    }
}

/// `x` plus twice the first `n` rows of a table.
fn with_positions() -> Specializer {
    specializer(
        builder(&[64])
            .weight("table", counting(&[100, 64]))
            .weight("zero", integers(&[0]))
            .node(Node::new("Shape", &["x"], &["n"]).attribute("end", 1))
            .node(Node::new("Slice", &["table", "zero", "n"], &["rows"]))
            .node(Node::new("Add", &["rows", "rows"], &["twice"]))
            .node(Node::new("Add", &["x", "twice"], &["y"])),
    )
}

#[test]
fn folds_that_depend_on_the_shape_go_when_nothing_holds_them() {
    let specializer = with_positions();
    let addend = |n| second_input(&program_for(&specializer, n), |_| true);
    let held = addend(7);
    for n in 8..=100 {
        assert_eq!(addend(n).values(), Tensor::from_fn([n, 64], |number| 2.0 * number as f32).unwrap());
    }
    // The table, the last shape's sum and the one that is held. The slices were only a means to those.
    let rows = held_bytes(&specializer) / (64 * size_of::<f32>());
    assert!((207..210).contains(&rows), "{rows} rows are held");
    assert!(specializer.constants().len() < 30);
    assert_eq!(addend(7), held);
}

#[test]
fn a_released_fold_gives_its_values_again() {
    let specializer = with_positions();
    program_for(&specializer, 7);
    let constants = specializer.constants();
    let released = constants.iter().find(|constant| constant.stored().ty().elements() == 0).unwrap();
    assert_eq!(released.values(), counting(&[7, 64]));
    assert_eq!(released.stored(), counting(&[7, 64]));
}

#[test]
fn shape_arithmetic_is_shared_only_between_like_nodes_on_like_inputs() {
    let mut builder = builder(&[3]).node(Node::new("Relu", &["x"], &["same"])).node(Node::new(
        "Transpose",
        &["x"],
        &["other"],
    ));
    let picks = [("x", 0, 0), ("same", 0, 0), ("same", 0, 1), ("other", 0, 0), ("x", 1, 0)];
    for (number, (input, start, index)) in picks.into_iter().enumerate() {
        let [shape, at, pick] = ["shape", "at", "pick"].map(|role| format!("{role}{number}"));
        builder = builder
            .weight(&at, integers(&[index]))
            .node(Node::new("Shape", &[input], &[&shape]).attribute("start", start))
            .node(Node::new("Gather", &[&shape, &at], &[&pick]))
            .output(&pick);
    }
    let program = program_for(&specializer(builder.node(Node::new("Neg", &["x"], &["y"]))), 5);
    let picks: Vec<_> = program.outputs[..5].iter().map(|&(_, value)| value).collect();
    let lengths: Vec<_> = picks.iter().map(|&pick| program.known(pick).unwrap().to_f64()[0]).collect();
    assert_eq!(lengths, [5.0, 5.0, 3.0, 3.0, 3.0]);
    assert_eq!(picks[0], picks[1]);
}

#[test]
fn only_an_input_that_a_shape_depends_on_needs_values() {
    let reshape = Node::new("Reshape", &["x", "shape"], &["y"]);
    let specializer = specializer(builder(&[3]).input("shape", DType::I64, ["rank"]).node(reshape));
    assert_eq!(specializer.unbound_dims(&Bindings::default()).unwrap(), ["n", "rank"]);

    let shape = integers(&[3, 2]);
    let x = Example { name: "x", ty: TensorType::new(DType::F32, [2, 3]).unwrap(), bytes: None };
    let mut bindings = Bindings { dims: &[], examples: vec![x] };
    assert_eq!(specializer.unbound_dims(&bindings).unwrap(), ["rank"]);

    bindings.examples.push(Example { name: "shape", ty: shape.ty().clone(), bytes: None });
    assert!(matches!(specializer.specialize(&bindings), Err(SpecializeError::NeedsValues(_))));

    bindings.examples[1].bytes = Some(shape.bytes());
    let program = specializer.specialize(&bindings).unwrap();
    assert_eq!(program.ty(program.outputs[0].1).shape(), [3, 2]);
    assert_eq!(program.pinned, [(1, shape.clone())]);
}

#[test]
fn a_model_keeps_every_bit_of_a_weight_that_compiling_has_packed() {
    let mut rng = fastrand::Rng::with_seed(1);
    let odd = [-0.0, f32::from_bits(1), f32::MAX];
    let weight = Tensor::from_fn([37, 41], |number| odd.get(number).copied().unwrap_or(rng.f32())).unwrap();
    let copy = Tensor::from_bytes(weight.ty(), weight.bytes()).unwrap();
    let product = Node::new("MatMul", &["x", "w"], &["y"]);
    let model = builder(&[37]).weight("w", copy).node(product).output("y").build().unwrap();
    let exported = model.to_onnx().unwrap();

    let _executable = model.compile(&CompileOptions::new().device(Device::cpu()).dim("n", 8)).unwrap();
    assert_ne!(model.weights[0].1.stored().bytes(), weight.bytes(), "the weight was not packed");
    assert_eq!(model.weights().get("w").unwrap().bytes(), weight.bytes());
    assert_eq!(model.to_onnx().unwrap(), exported);
    let recipe = Recipe::new(Loss::MeanSquaredError, Optimizer::sgd(0.1, 0.0).unwrap());
    let state = model.training_step(&recipe).unwrap().initial_state();
    assert_eq!(state.get("w").unwrap().bytes(), weight.bytes());
}
