//! What forks and the plans for new shapes share, and what they keep apart.

use anabranch::*;
use anabranch_tests::accelerator::{StandIn, Vendor};
use anabranch_tests::{difference_beyond, random};

crate::tests_for!([cuda, acl], 3;
    forks_run_at_once_at_any_shape_with_their_own_state,
    forks_of_a_sunk_loop_launch_at_once_in_either_form,
    forks_of_a_fed_loop_share_its_batches_in_either_form,
    a_loop_and_other_plans_take_turns_on_the_same_streams,
);
crate::tests_for!([cuda, acl], stand_in: forks_and_new_shapes_upload_no_weight_again);

const THREADS: usize = 3;

fn on(device: &Device) -> CompileOptions {
    CompileOptions::new().device(device.clone())
}

/// Runs `work` on a thread for each of several forks, with the fork's number.
fn on_forks<T: Send>(
    original: &Executable,
    work: impl Fn(usize, &mut Executable) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let forks = (0..THREADS).map(|_| original.fork()).collect::<Result<Vec<_>>>()?;
    let work = &work;
    std::thread::scope(|scope| {
        let spawn = |(number, mut fork)| scope.spawn(move || work(number, &mut fork));
        let threads: Vec<_> = forks.into_iter().enumerate().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn forks_run_at_once_at_any_shape_with_their_own_state(device: &Device) -> Result<()> {
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [Dim::from("rows"), 8.into()])
        .input("total", DType::F32, [1, 1])
        .weight("w", random(&[8, 8], 0))
        .node(Node::new("MatMul", &["x", "w"], &["sums"]))
        .node(Node::new("Tanh", &["sums"], &["y"]))
        .node(Node::new("ReduceSum", &["y"], &["sum"]))
        .node(Node::new("Add", &["total", "sum"], &["next"]));
    let model = model.output("y").output("next").build()?;
    let compile = |device: &Device| model.compile(&on(device).dim("rows", 1).pair("total", "next"));
    let serve = |number: usize, fork: &mut Executable| {
        let mut results = Vec::new();
        for request in 0..6 {
            let x = random(&[1 + (number + request) % 3, 8], (10 * number + request) as u64);
            results.push(fork.run(&[("x", x)].into())?.get("y").unwrap().clone());
        }
        results.push(fork.state()?.get("total").unwrap().clone());
        Ok(results)
    };
    let mut original = compile(device)?;
    let (actual, expected) = (on_forks(&original, serve)?, on_forks(&compile(&Device::cpu())?, serve)?);
    for (actual, expected) in actual.concat().iter().zip(&expected.concat()) {
        assert_eq!(difference_beyond(1e-4, actual, expected), None);
    }
    assert_eq!(original.state()?.get("total").unwrap().values::<f32>()?, [0.]);
    Ok(())
}

/// Each step adds twice the sum of `x` to the state, by two branches.
fn accumulator(options: CompileOptions) -> Result<Executable> {
    let model = ModelBuilder::new(20)
        .input("x", DType::I32, ["len"])
        .input("total", DType::I32, [1])
        .node(Node::new("ReduceSum", &["x"], &["sum"]))
        .node(Node::new("Sub", &["total", "total"], &["zero"]))
        .node(Node::new("Sub", &["zero", "x"], &["negated"]))
        .node(Node::new("ReduceSum", &["negated"], &["negated_sum"]))
        .node(Node::new("Sub", &["sum", "negated_sum"], &["twice"]))
        .node(Node::new("Add", &["total", "twice"], &["next"]));
    model.output("next").build()?.compile(&options.dim("len", 2).pair("total", "next"))
}

fn total(executable: &mut Executable) -> Result<i32> {
    Ok(executable.state()?.get("total").unwrap().values::<i32>()?[0])
}

fn filled(len: usize, value: i32) -> Tensor {
    Tensor::from_fn([len], |_| value).unwrap()
}

/// Each setting of `device_loop`, with the form that it gives. An old CANN has only the second.
fn loop_forms(device: &Device) -> [(bool, LoopForm); 2] {
    [(true, Vendor::of(device).unwrap().device_loop()), (false, LoopForm::GraphReplay)]
}

fn assert_form(executable: &Executable, expected: LoopForm) {
    let is_too_old = executable.fallback() == Some("this release of CANN has no stream switch");
    assert!(executable.loop_form() == expected || is_too_old, "{:?}", executable.fallback());
}

fn forks_of_a_sunk_loop_launch_at_once_in_either_form(device: &Device) -> Result<()> {
    for (is_looped, form) in loop_forms(device) {
        let mut original = accumulator(on(device).sink(Sink::new(5)).device_loop(is_looped))?;
        original.launch(&[("x", filled(2, 100))].into())?;
        let totals = on_forks(&original, |number, fork| {
            for _ in 0..3 {
                assert_eq!(fork.launch(&[("x", filled(2, 1 + number as i32))].into())?.steps(), 5);
                assert_form(fork, form);
            }
            total(fork)
        })?;
        assert_eq!((total(&mut original)?, totals), (2000, vec![2060, 2120, 2180]));
    }
    Ok(())
}

fn fed_accumulator(device: &Device, is_looped: bool) -> Result<(Executable, TensorQueue)> {
    let queue = TensorQueue::new(device, &[filled(2, 0).ty().clone()], 30)?;
    let options = on(device).sink(Sink::new(4).feed(&queue, &["x"])).device_loop(is_looped);
    Ok((accumulator(options)?, queue))
}

fn forks_of_a_fed_loop_share_its_batches_in_either_form(device: &Device) -> Result<()> {
    for (is_looped, form) in loop_forms(device) {
        let (original, queue) = fed_accumulator(device, is_looped)?;
        // The batches are distinct powers of two, so a total tells which ones a fork took.
        (0..2 * 4 * THREADS).try_for_each(|bit| queue.put_from_host(&[filled(2, 1 << bit)], None))?;
        let taken = on_forks(&original, |_, fork| {
            for _ in 0..2 {
                assert_eq!(fork.launch(&Tensors::new())?.steps(), 4);
                assert_form(fork, form);
            }
            Ok(total(fork)? / 4)
        })?;
        assert!(taken.iter().all(|bits| bits.count_ones() == 8), "{taken:x?}");
        assert_eq!(taken.iter().fold(0, |all, bits| all | bits), (1 << 24) - 1);
    }
    Ok(())
}

/// The loop's feed, a graph and a traced stream replay each use stream 0 and its thread.
fn a_loop_and_other_plans_take_turns_on_the_same_streams(device: &Device) -> Result<()> {
    for (is_looped, form) in loop_forms(device) {
        let (mut executable, queue) = fed_accumulator(device, is_looped)?;
        let mut expected = 0;
        for (turn, len) in [3, 5, 3, 5].into_iter().enumerate() {
            (0..4).try_for_each(|_| queue.put_from_host(&[filled(2, 1)], None))?;
            assert_eq!(executable.launch(&Tensors::new())?.steps(), 4);
            assert_form(&executable, form);

            let is_traced = turn == 2;
            if is_traced {
                executable.start_trace();
            }
            executable.run(&[("x", filled(len, 100))].into())?;
            assert_form(&executable, if is_traced { LoopForm::StreamReplay } else { LoopForm::GraphReplay });
            executable.take_trace();
            expected += 16 + 200 * len as i32;
            assert_eq!(total(&mut executable)?, expected);
        }
    }
    Ok(())
}

/// Each weight takes one allocation and one upload. Some are reshaped to a shape that only specialising knows.
fn forks_and_new_shapes_upload_no_weight_again(stand_in: &StandIn) {
    const WEIGHTS: u64 = 40;
    let mut model = ModelBuilder::new(20)
        .input("x0", DType::F32, [Dim::from("rows"), 8.into()])
        .node(Node::new("Shape", &["x0"], &["width"]).attribute("start", 1i64))
        .node(Node::new("Concat", &["width", "width"], &["square"]).attribute("axis", 0i64));
    for layer in 0..WEIGHTS {
        let [x, w, matrix] = ["x", "w", "matrix"].map(|stem| format!("{stem}{layer}"));
        let shape: &[usize] = if layer % 2 == 0 { &[8, 8] } else { &[64] };
        model = model
            .weight(&w, random(shape, layer))
            .node(Node::new("Reshape", &[&w, "square"], &[&matrix]))
            .node(Node::new("MatMul", &[&x, &matrix], &[&format!("x{}", layer + 1)]));
    }
    let model = model.output(&format!("x{WEIGHTS}")).build().unwrap();
    let x = |rows| Tensors::from([("x0", random(&[rows, 8], 0))]);
    stand_in.check(0, |device| {
        let [upload, allocate] = match Vendor::of(device).unwrap() {
            Vendor::Nvidia => ["cuMemcpyHtoDAsync_v2", "cuMemAlloc_v2"],
            Vendor::Huawei => ["aclrtMemcpyAsync", "aclrtMalloc"],
        };
        let mut original = None;
        let [uploads] =
            stand_in.count([upload], || original = model.compile(&on(device).dim("rows", 2)).ok());
        assert!(uploads >= WEIGHTS, "{uploads}");
        let mut original = original.unwrap();
        let expected = original.run(&x(2)).unwrap().clone();

        let fork_and_run = || assert_eq!(*original.fork().unwrap().run(&x(2)).unwrap(), expected);
        let counts = stand_in.count([upload, allocate], fork_and_run);
        assert!(counts.iter().all(|&count| count < WEIGHTS / 4), "{counts:?}");
        // An old CANN allocates to ask each operator for its workspace, so only the uploads tell.
        let [uploads] = stand_in.count([upload], || _ = original.run(&x(3)).unwrap());
        assert!(uploads < WEIGHTS / 4, "{uploads}");
    });
}
