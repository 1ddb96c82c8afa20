//! A warm run allocates nothing, on any thread. The count is process-wide, so run one test at a time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anabranch::*;
use anabranch_tests::decoders::Decoder;
use anabranch_tests::{digits, layer_chain, model_files, random};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

static IS_FIRST: AtomicBool = AtomicBool::new(true);

thread_local! {
    /// The main thread, the first to allocate, reports on tests whenever it likes, unless it runs them itself.
    static IS_HARNESS: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_FIRST.swap(false, Ordering::Relaxed) {
            IS_HARNESS.set(true);
        }
        ALLOCATIONS.fetch_add(usize::from(!IS_HARNESS.get()), Ordering::Relaxed);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's obligations are the same.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in(work: impl FnOnce()) -> usize {
    IS_HARNESS.set(false);
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    work();
    ALLOCATIONS.load(Ordering::Relaxed) - before
}

/// Attention, and operators that are left to the plain evaluation.
fn mixed() -> (Model, Tensors) {
    let model = ModelBuilder::new(20)
        .input("ids", DType::I64, [2, 100])
        .weight("table", random(&[10, 64], 1))
        .weight("axis", Tensor::scalar(1i64))
        .node(Node::new("Gather", &["table", "ids"], &["x"]))
        .node(Node::new("Transpose", &["x"], &["keys"]).attribute("perm", [0, 2, 1]))
        .node(Node::new("MatMul", &["x", "keys"], &["scores"]))
        .node(Node::new("Trilu", &["scores"], &["masked"]))
        .node(Node::new("Softmax", &["masked"], &["weights"]))
        .node(Node::new("CumSum", &["weights", "axis"], &["sums"]))
        .node(Node::new("MaxPool", &["sums"], &["y", "places"]).attribute("kernel_shape", [2]))
        .output("y")
        .output("places");
    (
        model.build().unwrap(),
        [("ids", Tensor::new([2, 100], (0..200i64).map(|id| id % 10).collect()).unwrap())].into(),
    )
}

/// A recurrence with a branch in its body and a scan, whose result is then cut to a length that depends on the data.
fn looping() -> (Model, Tensors) {
    let branch = |operator| Subgraph::new(&[], [Node::new(operator, &["product"], &["out"])], &["out"]);
    let body = [
        Node::new("MatMul", &["h", "w"], &["product"]),
        Node::new("Less", &["i", "three"], &["is_early"]),
        Node::new("If", &["is_early"], &["next"])
            .attribute("then_branch", branch("Tanh"))
            .attribute("else_branch", branch("Sigmoid")),
    ];
    let body = Subgraph::new(&["i", "condition", "h"], body, &["condition", "next", "next"]);
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [64, 128])
        .input("count", DType::I64, [0; 0])
        .weight("w", random(&[128, 128], 1))
        .weight("three", Tensor::scalar(3i64))
        .node(Node::new("Loop", &["count", "", "x"], &["last", "history"]).attribute("body", body))
        .node(Node::new("Round", &["last"], &["rounded"]))
        .node(Node::new("NonZero", &["rounded"], &["places"]))
        .output("history")
        .output("places");
    (model.build().unwrap(), [("x", random(&[64, 128], 2)), ("count", Tensor::scalar(6i64))].into())
}

fn assert_warm_runs_are_free(name: &str, model: &Model, inputs: &Tensors) {
    for streams in [1, 2, 4] {
        let mut executable = model.compile(&CompileOptions::new().inputs(inputs).streams(streams)).unwrap();
        assert!(
            allocations_in(|| _ = executable.run(inputs).unwrap()) > 0,
            "the first run allocates its outputs"
        );
        let mut results: Vec<_> = executable.outputs().map(|(_, ty)| Tensor::zeros(ty).unwrap()).collect();
        let lent_inputs: Vec<_> =
            executable.inputs().map(|(name, _)| inputs.get(name).unwrap().into()).collect();
        let mut lent_outputs: Vec<_> = results.iter_mut().map(Into::into).collect();
        let allocations = allocations_in(|| {
            executable.run(inputs).unwrap();
            // Long enough for the workers to park.
            std::thread::sleep(std::time::Duration::from_millis(5));
            executable.run_into(&lent_inputs, &mut lent_outputs).unwrap();
        });
        assert_eq!(allocations, 0, "{name} on {streams} stream(s)");
    }
}

/// A training step, fed from a queue, with its state updated in place and its loss collected.
fn assert_warm_launches_are_free() -> Result<()> {
    let (model, images, labels) = digits(8);
    let step = model.training_step(&Recipe::new(Loss::CrossEntropy, Optimizer::adam(0.01)?))?;
    let batch = [images.get("image").unwrap().clone(), Tensor::new([80], labels)?];
    for streams in [1, 3] {
        let (device, none) = (Device::cpu(), Tensors::new());
        let queue = TensorQueue::new(&device, &batch.each_ref().map(|tensor| tensor.ty().clone()), 3)?;
        let losses = TensorArray::growable(&device, &TensorType::new(DType::F32, [])?)?;
        let sink = Sink::new(3).feed(&queue, &["image", "label"]).collect("loss", &losses);
        let options =
            CompileOptions::new().device(device).streams(streams).inputs(&step.initial_state()).sink(sink);
        let mut executable = step
            .model()
            .compile(&step.pairs().fold(options, |options, (input, output)| options.pair(input, output)))?;
        let [first, warm] = [(); 2].map(|()| {
            allocations_in(|| {
                (0..3).try_for_each(|_| queue.put_from_host(&batch, None)).and(losses.clear()).unwrap();
                assert_eq!(executable.launch(&none).unwrap().steps(), 3);
            })
        });
        assert!(first > 0 && warm == 0, "{warm} allocations on {streams} stream(s)");
    }
    Ok(())
}

fn assert_warm_pipelined_launches_are_free() -> Result<()> {
    let (nodes, weights) = layer_chain("x", "y");
    let model = ModelBuilder::new(20).input("x", DType::F32, [4, 64]).weight("w", weights);
    let model = nodes.into_iter().fold(model, ModelBuilder::node).output("y").build()?;
    let (device, batch, none) = (Device::cpu(), [random(&[4, 64], 1)], Tensors::new());
    let queue = TensorQueue::new(&device, &[batch[0].ty().clone()], 8)?;
    let options = CompileOptions::new().device(device).streams(2).sink(Sink::new(8).feed(&queue, &["x"]));
    let mut executable = model.compile(&options)?;
    let [_, warm] = [(); 2].map(|()| {
        allocations_in(|| {
            (0..8).try_for_each(|_| queue.put_from_host(&batch, None)).unwrap();
            assert_eq!(executable.launch(&none).unwrap().steps(), 8);
        })
    });
    assert_eq!((executable.loop_form(), warm), (LoopForm::Pipelined, 0));
    Ok(())
}

fn assert_warm_prompts_and_decoding_are_free() {
    for (decoder, streams) in [(Decoder::FUSED, 1), (Decoder::FUSED.wide(), 2), (Decoder::PLAIN.wide(), 2)] {
        let options = GeneratorOptions::new().chunk(16).streams(streams);
        let mut generator = Generator::new(decoder.model(), &options).unwrap();
        generator.feed(&[1; 40]).unwrap();
        generator.reset();
        assert_eq!(allocations_in(|| generator.feed(&[2; 40]).unwrap()), 0);

        // They all fit in the queue, so no step waits for this thread.
        let mut counts = Vec::with_capacity(60);
        let decoding = Decoding::new().max_tokens(60).sampling(Sampling::new().temperature(1.).top_p(0.9));
        let count = |_| {
            counts.push(ALLOCATIONS.load(Ordering::Relaxed));
            ControlFlow::Continue(())
        };
        generator.generate(&decoding, count).unwrap();
        assert_eq!(counts[0], counts[59], "{decoder:?} on {streams}");
    }
}

#[test]
fn a_warm_run_allocates_nothing() {
    let ((digits, images, _), (mixed, ids)) = (digits(8), mixed());
    assert_warm_runs_are_free("digits", &digits, &images);
    assert_warm_runs_are_free("mixed", &mixed, &ids);
    let (looping, inputs) = looping();
    assert_warm_runs_are_free("looping", &looping, &inputs);
    assert_warm_launches_are_free().unwrap();
    assert_warm_pipelined_launches_are_free().unwrap();
    assert_warm_prompts_and_decoding_are_free();
}

#[test]
#[ignore = "needs ANABRANCH_MODELS, which .ci/run provides"]
fn a_warm_run_of_a_real_model_allocates_nothing() {
    for path in model_files() {
        let inputs = Tensors::load(path.with_extension("inputs.npz")).unwrap();
        assert_warm_runs_are_free(&path.to_string_lossy(), &Model::load(&path).unwrap(), &inputs);
    }
}
