//! Users' own kernels and pointers.

use std::sync::Arc;

use anabranch::*;
use anabranch_tests::assert_fails;

crate::tests_for!([cuda], 4;
    cuda_and_rust_kernels_take_turns_on_two_streams,
    ptx_is_launched_alike,
    wrong_code_and_wrong_launches_are_refused,
    cuda_kernels_are_nodes_of_a_sunk_plan,
    a_custom_operator_runs_its_cuda_kernel_unless_that_cannot_be_launched,
    an_adopted_pointer_is_used_in_place_and_its_owner_outlives_the_work,
);

const SOURCE: &str = r#"
extern "C" __global__ void axpy(const float* x, float* y, float a, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] += a * x[i];
}
extern "C" __global__ void square(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x]; }
"#;

/// The stand-in cannot run PTX, and takes the comment's word for what it does.
const PTX: &str = r#"
// host: extern "C" __global__ void store(int* target, int value) { *target = value; }
.version 7.0
.target sm_52
.address_size 64
.visible .entry store(.param .u64 target, .param .u32 value) {
    .reg .b64 %address;
    .reg .b32 %word;
    ld.param.u64 %address, [target];
    ld.param.u32 %word, [value];
    cvta.to.global.u64 %address, %address;
    st.global.u32 [%address], %word;
    ret;
}
"#;

fn filled(len: usize, value: f32) -> Tensor {
    Tensor::from_fn([len], |_| value).unwrap()
}

fn axpy(device: &Device, a: f32, count: u32) -> Result<CudaKernel> {
    Ok(CudaModule::compile(device, SOURCE)?.kernel("axpy")?.threads(count).argument(a).argument(count))
}

fn cuda_and_rust_kernels_take_turns_on_two_streams(device: &Device) -> Result<()> {
    let (streams, baton, twice) =
        ([device.create_stream()?, device.create_stream()?], device.create_event()?, axpy(device, 2., 1000)?);
    let tensors = [device.upload(&filled(1000, 1.))?, device.upload(&filled(1000, 0.))?];
    let mut expected = [1f32, 0.];
    for turn in 0..8 {
        let (from, to) = (turn % 2, 1 - turn % 2);
        // SAFETY: both have the 1,000 elements that the kernel is told of.
        unsafe { streams[from].launch_cuda(&twice, &[&tensors[from]], &[&tensors[to]]) }?;
        expected[to] += 2. * expected[from];
        if turn == 4 {
            streams[from].launch("negate", [], [&tensors[to]], |[], [y]| {
                y.values::<f32>()?.iter_mut().for_each(|y| *y = -*y);
                Ok(())
            })?;
            expected[to] = -expected[to];
        }
        streams[from].record(&baton).and(streams[to].wait(&baton))?;
    }
    drop(twice);
    baton.sync(None)?;
    assert_eq!([tensors[0].read()?, tensors[1].read()?], expected.map(|value| filled(1000, value)));
    Ok(())
}

fn ptx_is_launched_alike(device: &Device) -> Result<()> {
    let (stream, x) = (device.create_stream()?, device.upload(&Tensor::scalar(0))?);
    // SAFETY: it writes one `int`.
    unsafe {
        stream.launch_cuda(&CudaModule::from_ptx(device, PTX)?.kernel("store")?.argument(-7), &[], &[&x])
    }?;
    assert_eq!(stream.read(&x)?, Tensor::scalar(-7));
    Ok(())
}

fn wrong_code_and_wrong_launches_are_refused(device: &Device) -> Result<()> {
    assert_fails(
        CudaModule::compile(device, "__global__ void k() { misspelt(); }"),
        ErrorKind::Invalid,
        "misspelt",
    );
    assert_fails(
        CudaModule::from_ptx(device, ".version 7.0 nonsense"),
        ErrorKind::Device,
        "CUDA_ERROR_INVALID_PTX",
    );
    assert_fails(CudaModule::from_ptx(device, "\x7fELF\x02\x01\x01"), ErrorKind::Invalid, "not text");
    assert_fails(
        CudaModule::compile(&Device::cpu(), SOURCE),
        ErrorKind::Unsupported,
        "cpu runs no CUDA code",
    );
    let module = CudaModule::compile(device, SOURCE)?;
    assert_fails(module.kernel("cube"), ErrorKind::Invalid, "no kernel \"cube\"");

    let (stream, x, y) =
        (device.create_stream()?, device.upload(&filled(4, 1.))?, device.upload(&filled(4, 1.))?);
    let square = module.kernel("square")?;
    for (kernel, words) in [
        (
            module.kernel("axpy")?.argument(2f64).argument(4),
            "[8, 8, 4, 4] bytes, but 2 tensor(s) and 2 argument(s) make [8, 8, 8, 4]",
        ),
        (square.clone().block([64, 64, 1]), "from 1 to 1024 threads"),
        (square.clone().grid([0, 1, 1]), "its grid is [0, 1, 1]"),
        (axpy(&Device::open(&device.name())?, 1., 4)?, "another device"),
    ] {
        // SAFETY: none of these is launched.
        assert_fails(unsafe { stream.launch_cuda(&kernel, &[&x], &[&y]) }, ErrorKind::Invalid, words);
    }
    stream.sync(None)?;

    let mut graph = KernelGraphBuilder::new();
    let (x, y) = (graph.input("x", x.ty()), graph.output("y", x.ty()));
    // SAFETY: its one thread uses the first element of each.
    unsafe { graph.cuda_kernel(1, &[x], &[y], &square) };
    assert_fails(
        graph.compile(&CompileOptions::new().device(Device::cpu())),
        ErrorKind::Unsupported,
        "\"square\" is for an accelerator",
    );
    Ok(())
}

/// Two streams each square half of the input, and the squares are added to the state.
fn cuda_kernels_are_nodes_of_a_sunk_plan(device: &Device) -> Result<()> {
    let (mut graph, ty) = (KernelGraphBuilder::new(), TensorType::new(DType::F32, [4])?);
    let (x, squares, sum) =
        (graph.input("x", &ty), graph.feature("squares", &ty), graph.parameter("sum", &filled(4, 0.)));
    let square = CudaModule::compile(device, SOURCE)?.kernel("square")?.block([2, 1, 1]);
    // SAFETY: each kernel has as many threads at work as its operands have elements.
    unsafe {
        [0..2, 2..4].into_iter().for_each(|half| {
            graph.cuda_kernel(9000, &[x.range(half.clone())], &[squares.range(half)], &square)
        });
        graph.cuda_kernel(10, &[squares], &[sum], &axpy(device, 1., 4)?);
    }
    let mut executable = graph.compile(&CompileOptions::new().device(device.clone()).sink(Sink::new(300)))?;
    assert_eq!(executable.launch(&[("x", Tensor::new([4], vec![1f32, 2., 3., 4.])?)].into())?.steps(), 300);
    assert_eq!((executable.loop_form(), executable.plan().streams()), (LoopForm::WhileNode, 2));
    assert_eq!(executable.state()?.get("sum").unwrap().values::<f32>()?, [300., 1200., 2700., 4800.]);
    Ok(())
}

fn a_custom_operator_runs_its_cuda_kernel_unless_that_cannot_be_launched(device: &Device) -> Result<()> {
    let module = CudaModule::compile(device, SOURCE)?;
    let compile = |name: &str, device: &Device| {
        let native = module.kernel(name)?;
        let square = CustomOperator::new("com.example", "Square", move |node| {
            let x = node.input(0)?;
            let kernel = CustomKernel::new([x.clone()], |[_], [_]| Err("the Rust code ran".into()));
            // SAFETY: there is a thread for each element.
            Ok(unsafe { kernel.on_cuda(native.clone().block([x.elements() as u32, 1, 1])) })
        });
        let model = ModelBuilder::new(20)
            .operator(square)
            .input("x", DType::F32, [2])
            .node(Node::new("Neg", &["x"], &["n"]))
            .node(Node::new("com.example.Square", &["n"], &["y"]));
        model.output("y").build()?.compile(&CompileOptions::new().device(device.clone()))
    };
    let (mut executable, mut y) = (compile("square", device)?, [0f32; 2]);
    executable.run_into(&[(&[3f32, 4.]).into()], &mut [(&mut y).into()])?;
    assert_eq!((y, executable.loop_form()), ([9., 16.], LoopForm::GraphReplay));

    assert_fails(
        compile("axpy", device),
        ErrorKind::Invalid,
        "\"axpy\": its parameters have [8, 8, 4, 4] bytes",
    );
    assert_fails(compile("square", &Device::open(&device.name())?), ErrorKind::Invalid, "another device");
    // Any other kind of device takes the Rust code, and has no use for the kernel.
    compile("axpy", &Device::cpu()).map(drop)
}

fn an_adopted_pointer_is_used_in_place_and_its_owner_outlives_the_work(device: &Device) -> Result<()> {
    let (whole, half) = (Arc::new(device.upload(&filled(8, 1.))?), TensorType::new(DType::F32, [4])?);
    let address = whole.native_address().unwrap();
    // SAFETY: each owner keeps the memory, and the halves are apart. The last three calls are refused.
    let (low, high) = unsafe {
        assert_fails(device.adopt(address + 2, &half, ()), ErrorKind::Invalid, "misaligned");
        assert_fails(
            device.adopt(4096, &half, ()),
            ErrorKind::Invalid,
            "0x1000 is not in the memory of cuda:0",
        );
        assert_fails(Device::cpu().adopt(address, &half, ()), ErrorKind::Unsupported, "no memory of its own");
        (
            device.adopt(address, &half, Arc::clone(&whole))?,
            device.adopt(address + 16, &half, Arc::clone(&whole))?,
        )
    };
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [4])
        .node(Node::new("Neg", &["x"], &["y"]))
        .output("y")
        .build()?;
    let (stream, gate) = (device.create_stream()?, device.create_event()?);
    model.compile(&CompileOptions::new().device(device.clone()))?.run_on_device(
        &stream,
        &[&low],
        &[&high],
    )?;
    stream.wait(&gate)?;
    // SAFETY: both have four elements.
    unsafe { stream.launch_cuda(&axpy(device, 3., 4)?, &[&high], &[&low]) }?;
    drop((low, high));
    assert_eq!(Arc::strong_count(&whole), 3);
    device.create_stream()?.record(&gate).and(stream.sync(None))?;
    assert_eq!(
        (Arc::strong_count(&whole), whole.read()?.values::<f32>()?),
        (1, &[-2., -2., -2., -2., -1., -1., -1., -1.][..])
    );
    Ok(())
}
