//! Lowers one model for each target, from a description and with no driver, and reads the kernels as data.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anabranch_core::Capability;

use super::{Lowered, Target, TargetKernel, acl, cpu, cuda, name_operators};
use crate::compile::Planning;
use crate::error::unsupported;
use crate::frontend::Bindings;
use crate::ir::{Alias, Constant, Program};
use crate::lower::{BufferSource, KernelOp};
use crate::passes::{Specializer, SpecializerOptions};
use crate::plan::Effort;
use crate::{CustomKernel, CustomOperator, DType, Dim, Model, ModelBuilder, Node, Subgraph, Tensor};

const WORKSPACE_BYTES: u64 = 4096;

fn ascend(saturates: bool) -> acl::Target {
    acl::Target {
        name: "Ascend".to_owned(),
        arithmetic: acl::Arithmetic { multiplies_floats: true, saturates, casts_int64: true },
        allows_tf32: false,
        workspace_bytes: Arc::new(|call| Ok(if call.name() == "aclnnMatmul" { WORKSPACE_BYTES } else { 0 })),
    }
}

fn specializer(model: Model) -> Specializer {
    Specializer::new(model, SpecializerOptions { fuses: true, ..SpecializerOptions::default() }).unwrap()
}

/// A convolution, a product, an elementwise chain, a custom operator, and a pair that adds up its results.
fn program() -> Program {
    let custom = CustomOperator::new("com.example", "Custom", |node| {
        Ok(CustomKernel::new([node.input(0)?.clone()], |[_], [_]| Ok(())))
    });
    let node = |op_type, inputs: &[&str], name| Node::new(op_type, inputs, &[name]).named(name);
    let model = ModelBuilder::new(20)
        .operator(custom)
        .input("x", DType::F32, [1, 8, 4, 4])
        .input("state", DType::F32, [1, 16])
        .weight("filters", Tensor::from_fn([8, 8, 2, 2], |at| at as f32).unwrap())
        .weight("matrix", Tensor::from_fn([72, 16], |at| at as f32).unwrap())
        .node(node("Conv", &["x", "filters"], "conv"))
        .node(node("Flatten", &["conv"], "flatten"))
        .node(node("MatMul", &["flatten", "matrix"], "product"))
        .node(node("Mul", &["product", "product"], "square"))
        .node(node("Erf", &["square"], "erf"))
        .node(node("com.example.Custom", &["erf"], "custom"))
        .node(node("Add", &["state", "custom"], "next"))
        .output("next");
    let mut program = specializer(model.build().unwrap()).specialize(&Bindings::default()).unwrap();
    program.aliases.push(Alias { input: "state".to_owned(), output: "next".to_owned() });
    program
}

/// The name of the kernel's variant, template or operator.
fn kind(op: &KernelOp<TargetKernel>) -> String {
    let first_word = |text: &str| text.split(|c: char| !c.is_alphanumeric()).next().unwrap().to_owned();
    match op {
        KernelOp::Target(TargetKernel::Cpu(_, kernel)) => first_word(&format!("{kernel:?}")),
        KernelOp::Target(TargetKernel::Cuda(kernel)) => match &**kernel {
            cuda::Kernel::Generated { definition, .. } => {
                first_word(definition.lines().nth(1).unwrap().trim())
            }
            cuda::Kernel::Gemm(_) => "Gemm".to_owned(),
        },
        KernelOp::Target(TargetKernel::Acl(kernel)) => match &**kernel {
            acl::Kernel::Call { call, .. } => call.name().to_owned(),
            acl::Kernel::Report(_) => "Report".to_owned(),
        },
        KernelOp::Target(TargetKernel::Reference(_)) => "Reference".to_owned(),
        KernelOp::Copy => "Copy".to_owned(),
        KernelOp::Closure(_) => "Closure".to_owned(),
        KernelOp::Guarded { op, .. } => kind(op),
    }
}

/// Checks each kernel's node and kind, that the last one writes the state, and that a plan of them is proved.
#[track_caller]
fn assert_lowers_to(target: Target, expected: &[&str]) -> Lowered {
    let lower = || target.lower(&program(), 1).unwrap();
    let lowered = lower();
    let kernels = lowered.kernels.iter().map(|kernel| format!("{}: {}", kernel.node(), kind(&kernel.op)));
    assert_eq!(kernels.collect::<Vec<_>>(), expected);
    let last_write = lowered.kernels.last().unwrap().accesses.last().unwrap();
    assert!(last_write.is_write() && *lowered.source(last_write.buffer()) == BufferSource::State);

    let planning = Planning {
        target: &target,
        streams: 2,
        stream_limit: 2,
        event_limit: 64,
        in_flight_limit: 1,
        memory_limit: u64::MAX,
        effort: Effort::Thorough,
        steps: 1,
        trace_points: None,
    };
    let compiled = planning.plan(lower()).unwrap();
    assert_eq!(
        (compiled.plan.verified().graph().kernels().len(), compiled.updated),
        (expected.len(), vec![0])
    );
    lowered
}

#[test]
fn the_reference_has_a_kernel_for_each_instruction_and_copies_the_state() {
    let expected = [
        "conv: Reference",
        "product: Reference",
        "square: Reference",
        "erf: Reference",
        "custom: Closure",
        "next: Reference",
        "state: Copy",
    ];
    assert_lowers_to(Target::Reference, &expected);
}

#[test]
fn the_cpu_has_tuned_kernels_whatever_the_host_can_run() {
    // The convolution's result is channels-last, and only an optimiser's update runs in place.
    let expected = [
        "conv: Pad",
        "conv: Gemm",
        "flatten: Elementwise",
        "product: Gemm",
        "square: Elementwise",
        "erf: Elementwise",
        "custom: Closure",
        "next: Elementwise",
        "state: Copy",
    ];
    for instruction_set in cpu::InstructionSet::ALL {
        assert_lowers_to(Target::Cpu(cpu::Target::new(instruction_set)), &expected);
    }
}

#[test]
fn cuda_fuses_the_chain_and_updates_the_state_in_place() {
    let target = cuda::Target { multiprocessors: 4, capability: Capability::new(9, 0), max_blocks: 1 };
    let expected =
        ["conv: im2col", "conv: Gemm", "product: Gemm", "erf: map", "custom: Closure", "next: map"];
    let lowered = assert_lowers_to(Target::Cuda(target), &expected);
    let kernel = |at: usize| cuda::Kernel::of(&lowered.kernels[at].op).unwrap();

    // Its 288 elements would fill two blocks.
    assert!(matches!(kernel(0), cuda::Kernel::Generated { blocks: 1, .. }));
    assert!(matches!(
        kernel(1),
        cuda::Kernel::Gemm(cuda::Gemm { count: 1, rows: 8, columns: 9, depth: 32, .. })
    ));
    let cuda::Kernel::Generated { definition, .. } = kernel(3) else { unreachable!() };
    assert!(definition.contains("erff(multiply(p0[Index(i)], p1[Index(i)]))"), "{definition}");
}

#[test]
fn ascend_has_a_kernel_for_each_call_and_updates_the_state_in_place() {
    let expected = [
        "conv: aclnnConvolution",
        "product: aclnnMatmul",
        "square: aclnnMul",
        "erf: aclnnErf",
        "custom: Closure",
        "next: aclnnAdd",
    ];
    let lowered = assert_lowers_to(Target::Acl(ascend(false)), &expected);
    let product = &lowered.kernels[1];
    let Some(acl::Kernel::Call { call, workspace: Some(2) }) = acl::Kernel::of(&product.op) else {
        panic!("the product has no workspace");
    };
    assert_eq!(product.accesses[2].region().bytes(), WORKSPACE_BYTES);
    let tensors: Vec<_> = call.tensors().iter().map(|desc| (desc.buffer, &desc.layout.shape[..])).collect();
    assert_eq!(tensors, [(0, &[1, 72][..]), (1, &[72, 16]), (3, &[1, 16])]);
}

#[test]
fn ascend_lists_the_calls_that_its_description_refuses() {
    let refuse = |call: &acl::Call| match call {
        acl::Call::Erf(..) | acl::Call::Convolution(..) => Err(unsupported!("no {}", call.name())),
        _ => Ok(0),
    };
    let target = acl::Target { workspace_bytes: Arc::new(refuse), ..ascend(false) };
    assert_eq!(
        target.lower(&program()).err().unwrap().to_string(),
        r#"not supported on Ascend: no aclnnConvolution (for "conv"); no aclnnErf (for "erf")"#
    );
}

#[test]
fn an_accelerator_lists_the_operators_and_types_that_it_lacks_in_every_segment() {
    let first = ModelBuilder::new(20)
        .input("x", DType::F32, [4])
        .weight("k", Tensor::new([1], vec![2i64]).unwrap())
        .node(Node::new("TopK", &["x", "k"], &["top", "at"]))
        .node(Node::new("Cast", &["top"], &["wide"]).attribute("to", 11))
        .node(Node::new("Sin", &["top"], &["wave"]))
        .output("wide")
        .output("wave");
    let program = specializer(first.clone().build().unwrap()).specialize(&Bindings::default()).unwrap();
    let branch = |op_type| Subgraph::new(&[], [Node::new(op_type, &["x"], &["y"]).named("later")], &["y"]);
    let later = Node::new("If", &["c"], &["z"]).attribute("then_branch", branch("Unique"));
    let later = later.attribute("else_branch", branch("Relu"));
    let model = first.input("c", DType::Bool, [1]).node(later).output("z").build().unwrap();
    let error = |target: Target| {
        name_operators(target.check_model(&model, target.lower(&program, 1)).err().unwrap(), &model)
            .to_string()
    };
    let both = r#"float64 (for "wide"); TopK (for "top")"#;
    let cuda = cuda::Target { multiprocessors: 1, capability: Capability::AMPERE, max_blocks: 1 };
    assert_eq!(error(Target::Cuda(cuda)), format!(r#"not supported on CUDA: {both}; Unique (for "later")"#));
    assert_eq!(
        error(Target::Acl(ascend(false))),
        format!(r#"not supported on Ascend: {both}; Sin (for "wave"); Unique (for "later")"#)
    );
}

/// On a chip that saturates, the first shape scans the weight for NaN and normalises the indices.
#[test]
fn a_new_shape_on_ascend_reads_no_weight_again() {
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [Dim::from("rows"), 64.into()])
        .weight("scales", Tensor::from_fn([64], |at| at as f32).unwrap())
        .weight("picks", Tensor::from_fn([64], |at| -1 - at as i32).unwrap())
        .node(Node::new("Mul", &["x", "scales"], &["scaled"]))
        .node(Node::new("Gather", &["scaled", "picks"], &["y"]).attribute("axis", 1i64));
    let specializer = specializer(model.output("y").build().unwrap());
    let reads = Arc::new(AtomicUsize::new(0));
    for weight in specializer.constants() {
        let reads = Arc::clone(&reads);
        weight.keep_packed(&Constant::new(weight.values()), move |values| {
            reads.fetch_add(1, Relaxed);
            values.clone()
        });
    }
    let lower = |rows: usize| {
        let dims = [("rows".to_owned(), rows)];
        let program = specializer.specialize(&Bindings { dims: &dims, examples: Vec::new() }).unwrap();
        let before = reads.load(Relaxed);
        (ascend(true).lower(&program).unwrap(), reads.load(Relaxed) - before)
    };
    let [(_, first), (_, second)] = &[2, 3].map(lower);
    assert_eq!((first, second), (&2, &0));
}
