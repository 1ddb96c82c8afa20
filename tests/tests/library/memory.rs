//! What an executable holds, counted by the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use anabranch::*;

thread_local! {
    /// By this thread, which in each test is the only one to run anything.
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const LARGE: usize = 1 << 19;

/// More than the plans' own tables take.
const SLACK: u64 = 100 << 10;

fn options(device: &Device) -> CompileOptions {
    CompileOptions::new().device(device.clone()).streams(1).dim("n", 1)
}

/// It has a feature and an output, each as large as its input.
fn doubling() -> Result<Model> {
    let model = ModelBuilder::new(20).input("x", DType::I32, [Dim::from("n")]);
    let model = model.node(Node::new("Neg", &["x"], &["t"])).node(Node::new("Sub", &["x", "t"], &["y"]));
    model.output("y").build()
}

fn request(len: usize) -> Result<Tensors> {
    Ok([("x", Tensor::new([len], vec![1; len])?)].into())
}

fn reported_bytes(executable: &Executable) -> u64 {
    let sizes = executable.memory();
    let shared = sizes.constant_bytes + sizes.plan_bytes + sizes.host_bytes;
    shared + sizes.parameter_bytes + sizes.feature_bytes + sizes.output_bytes
}

#[test]
fn a_large_requests_memory_is_reported_until_it_is_given_back() -> Result<()> {
    let (model, small, large) = (doubling()?, request(1)?, request(LARGE)?);
    let start = LIVE_BYTES.get();
    let mut executable = model.compile(&options(&Device::cpu()))?;
    executable.run(&large)?;
    for run in 1..=8 {
        assert_eq!(executable.run(&small)?.get("y").unwrap().values::<i32>()?, [2]);
        let (held, reported) = ((LIVE_BYTES.get() - start) as u64, reported_bytes(&executable));
        assert!(held.abs_diff(reported) < SLACK, "{held} bytes are held, and {reported} reported");
        assert_eq!(held > SLACK, run < 8, "{held} bytes after {run} small runs");
    }
    assert_eq!(executable.run(&large)?.get("y").unwrap().values::<i32>()?[LARGE - 1], 2);
    assert_eq!(executable.plans_made(), 2);
    Ok(())
}

#[test]
fn large_requests_that_recur_stop_costing_allocations() -> Result<()> {
    let (mut executable, small, large) =
        (doubling()?.compile(&options(&Device::cpu()))?, request(1)?, request(LARGE)?);
    let mut allocations = Vec::new();
    for _ in 0..4 {
        let before = ALLOCATIONS.get();
        executable.run(&large)?;
        (0..20).try_for_each(|_| executable.run(&small).map(drop))?;
        allocations.push(ALLOCATIONS.get() - before);
    }
    assert!(allocations[1] > 0 && allocations[3] == 0, "{allocations:?}");
    Ok(())
}

#[test]
fn a_shared_region_shrinks_too() -> Result<()> {
    let device = Device::cpu();
    let (mut region, small) = (FeatureRegion::new(&device), request(1)?);
    let mut executable = doubling()?.compile(&options(&device).shared_features(true))?;
    region.lend(&mut executable)?.run(&request(LARGE)?)?;
    assert_eq!(region.bytes(), 4 * LARGE as u64);
    (0..8).try_for_each(|_| region.lend(&mut executable)?.run(&small).map(drop))?;
    assert_eq!(region.bytes(), executable.plan().arena_bytes());
    Ok(())
}

#[test]
fn taking_turns_in_a_region_allocates_nothing() -> Result<()> {
    let (device, ty, none) = (Device::cpu(), TensorType::new(DType::I32, [64])?, Tensors::new());
    let compile = || {
        let mut graph = KernelGraphBuilder::new();
        let t = graph.feature("t", &ty);
        graph.kernel("fill", 1, [], [t], |[], [t]| Ok(t.values::<i32>().map(|t| t.fill(1))?));
        graph.compile(&options(&device).shared_features(true))
    };
    let (mut region, mut executables) = (FeatureRegion::new(&device), [compile()?, compile()?]);
    let mut take_turns = || executables.iter_mut().try_for_each(|own| region.lend(own)?.run(&none).map(drop));
    take_turns()?;
    let before = ALLOCATIONS.get();
    take_turns()?;
    assert_eq!(ALLOCATIONS.get(), before);
    Ok(())
}

const WIDTH: usize = 256;
const MATRIX_BYTES: u64 = (4 * WIDTH * WIDTH) as u64;

/// An embedding, positions that are folded for each length, and two products. Each weight is one square matrix.
fn encoder() -> Result<Model> {
    let matrix = |seed| anabranch_tests::random(&[WIDTH, WIDTH], seed);
    let weights = ["words", "positions", "up", "down"].into_iter().zip(1..);
    weights
        .fold(ModelBuilder::new(20), |model, (name, seed)| model.weight(name, matrix(seed)))
        .input("ids", DType::I64, [Dim::from("n")])
        .weight("zero", Tensor::new([1], vec![0i64])?)
        .node(Node::new("Shape", &["ids"], &["len"]))
        .node(Node::new("Slice", &["positions", "zero", "len"], &["p"]))
        .node(Node::new("Gather", &["words", "ids"], &["w"]))
        .node(Node::new("Add", &["w", "p"], &["x"]))
        .node(Node::new("MatMul", &["x", "up"], &["h"]))
        .node(Node::new("Gemm", &["h", "down"], &["y"]).attribute("transB", 1))
        .output("y")
        .build()
}

fn ids(len: usize) -> Result<Tensors> {
    Ok([("ids", Tensor::from_fn([len], |at| (at % WIDTH) as i64)?)].into())
}

#[test]
fn each_weight_is_held_once_by_a_model_its_executables_and_their_forks() -> Result<()> {
    let (options, start) = (CompileOptions::new().device(Device::cpu()).streams(1), LIVE_BYTES.get());
    let held = || (LIVE_BYTES.get() - start) as u64;
    let model = encoder()?;
    let mut executable = model.compile(&options)?;
    let mut others = [executable.fork()?, executable.fork()?, model.compile(&options)?];
    for (executable, len) in others.iter_mut().chain([&mut executable]).zip(1..) {
        executable.run(&ids(len)?)?;
    }
    assert!(held() < 4 * MATRIX_BYTES + SLACK, "{} bytes are held", held());
    assert_eq!(model.weights(), encoder()?.weights());

    drop((model, others));
    (5..40).try_for_each(|len| executable.run(&ids(len)?).map(drop))?;
    let reported = reported_bytes(&executable);
    assert!(held().abs_diff(reported) < SLACK, "{} bytes are held, and {reported} reported", held());
    Ok(())
}

#[test]
fn attention_holds_its_weights_once_and_no_causal_mask() -> Result<()> {
    let (options, start) = (CompileOptions::new().device(Device::cpu()).streams(1), LIVE_BYTES.get());
    let attention = Node::new("com.microsoft.Attention", &["x", "weights"], &["y"]);
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [1, WIDTH, WIDTH])
        .weight("weights", anabranch_tests::random(&[WIDTH, 3 * WIDTH], 1))
        .node(attention.attribute("num_heads", 2).attribute("unidirectional", 1))
        .output("y")
        .build()?;
    let executable = model.compile(&options)?;
    // Beside the arena, there are the input and the output.
    let held = (LIVE_BYTES.get() - start) as u64 - executable.plan().arena_bytes();
    assert!(held < 5 * MATRIX_BYTES + SLACK, "{held} bytes are held");
    Ok(())
}

#[test]
fn the_default_cache_holds_many_short_lengths_and_stays_bounded_for_long_ones() -> Result<()> {
    // Each length folds a table of its own.
    let model = ModelBuilder::new(20)
        .input("x", DType::I32, [Dim::from("n")])
        .node(Node::new("Shape", &["x"], &["len"]))
        .node(
            Node::new("ConstantOfShape", &["len"], &["ones"]).attribute("value", Tensor::new([1], vec![1])?),
        )
        .node(Node::new("Sub", &["ones", "x"], &["y"]));
    let start = LIVE_BYTES.get();
    let mut executable = model.output("y").build()?.compile(&options(&Device::cpu()))?;
    let requests = (1..=200).map(request).collect::<Result<Vec<_>>>()?;
    requests.iter().try_for_each(|inputs| executable.run(inputs).map(drop))?;
    let before = ALLOCATIONS.get();
    requests.iter().try_for_each(|inputs| executable.run(inputs).map(drop))?;
    assert_eq!((ALLOCATIONS.get(), executable.plans_made()), (before, 200));

    (LARGE..LARGE + 16).try_for_each(|len| executable.run(&request(len)?).map(drop))?;
    let held = LIVE_BYTES.get() - start;
    assert!(held < (16 << 20) + 16 * LARGE as isize && executable.plans_held() <= 9, "{held} bytes are held");
    Ok(())
}
