//! Compiling and running, with the caller's buffers and threads.

use anabranch::*;
use anabranch_tests::{digits, random};

use crate::support::*;

#[test]
fn the_digit_classifier_is_right_on_any_number_of_streams() {
    let (model, images, labels) = digits(4);
    for streams in [1, 2, 4, 100] {
        let mut executable = model.compile(&CompileOptions::new().inputs(&images).streams(streams)).unwrap();
        assert!((streams.min(2)..=streams).contains(&executable.plan().streams()));
        for _ in 0..20 {
            assert_eq!(
                executable.run(&images).unwrap().get("digit").unwrap().values::<i64>().unwrap(),
                labels
            );
        }
    }
}

#[test]
fn callers_buffers_can_change_between_runs_and_are_checked() {
    let (model, images, labels) = digits(1);
    let mut executable = model.compile(&CompileOptions::new().dim("batch", 5).plan_cache(0)).unwrap();
    let pixels = images.get("image").unwrap().values::<f32>().unwrap();
    let mut logits = [0f32; 50];
    let mut found = [0i64; 10];
    for (pixels, found) in pixels.chunks(5 * 64).zip(found.chunks_mut(5)) {
        executable.run_into(&[pixels.into()], &mut [(&mut logits).into(), found.into()]).unwrap();
    }
    assert_eq!(found[..], labels);

    let outcome =
        executable.run_into(&[pixels.into()], &mut [(&mut logits).into(), (&mut found[..5]).into()]);
    assert_refused(outcome, ErrorKind::Invalid, &["image", "[640]", "[5, 1, 8, 8]"]);
    let outcome =
        executable.run_into(&[pixels[..320].into()], &mut [(&mut logits).into(), (&mut [0f32; 10]).into()]);
    assert_refused(outcome, ErrorKind::Invalid, &["digit", "int64"]);
    assert_refused(executable.run(&images), ErrorKind::Invalid, &["image", "[10, 1, 8, 8]"]);
    assert_refused(executable.run(&Tensors::new()), ErrorKind::Invalid, &["image", "missing"]);
}

#[test]
fn executables_run_side_by_side_and_move_between_threads() {
    let (model, images, labels) = digits(4);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let mut executable = model.compile(&CompileOptions::new().inputs(&images).streams(3)).unwrap();
            let images = &images;
            let labels = &labels;
            scope.spawn(move || {
                for _ in 0..30 {
                    assert_eq!(
                        executable.run(images).unwrap().get("digit").unwrap().values::<i64>().unwrap(),
                        labels
                    );
                }
            });
        }
    });
}

#[test]
fn a_failed_run_names_its_cause_and_the_next_one_works() {
    let model = ModelBuilder::new(20)
        .input("ids", DType::I64, [512])
        .weight("table", random(&[10, 512], 1))
        .node(Node::new("Gather", &["table", "ids"], &["x"]).named("embed"))
        .node(Node::new("MatMul", &["x", "x"], &["y"]))
        .output("y");
    let mut executable = model.build().unwrap().compile(&CompileOptions::new().streams(4)).unwrap();
    let ids = |bad: usize| {
        [("ids", Tensor::new([512], (0..512).map(|at| if at == bad { 10i64 } else { 1 }).collect()).unwrap())]
            .into()
    };
    let expected = executable.run(&ids(512)).unwrap().clone();
    for bad in [0, 200, 300, 511] {
        assert_refused(executable.run(&ids(bad)), ErrorKind::Invalid, &["embed", "index 10"]);
        assert_eq!(executable.run(&ids(512)).unwrap(), &expected);
    }
}

#[test]
fn a_value_that_is_still_needed_is_not_overwritten() {
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [2])
        .node(Node::new("Neg", &["x"], &["t"]))
        .node(Node::new("Relu", &["t"], &["u"]))
        .node(Node::new("Add", &["t", "u"], &["y"]))
        .output("y");
    let mut executable = model.build().unwrap().compile(&CompileOptions::new()).unwrap();
    let x = [3f32, -4.];
    for _ in 0..2 {
        let mut y = [0f32; 2];
        executable.run_into(&[(&x).into()], &mut [(&mut y).into()]).unwrap();
        assert_eq!((x, y), ([3., -4.], [-3., 8.]));
    }
}

#[test]
fn outputs_with_no_producer_are_returned_intact() {
    let (x, w) = (floats([1., 2.]), floats([3.]));
    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [2])
        .weight("w", w.clone())
        .output("x")
        .output("w")
        .build()
        .unwrap();
    for is_on in [true, false] {
        let mut executable = model.compile(&CompileOptions::new().fusion(is_on)).unwrap();
        assert_eq!(
            executable.run(&[("x", x.clone())].into()).unwrap(),
            &[("x", x.clone()), ("w", w.clone())].into()
        );
    }
}

#[test]
fn an_input_that_decides_a_shape_is_pinned() {
    let dims = |rows: i64| Tensor::new([2], vec![rows, -1]).unwrap();
    let inputs = |rows| Tensors::from([("x", floats([0.; 6])), ("dims", dims(rows))]);
    let builder = ModelBuilder::new(20).input("x", DType::F32, [6]).input("dims", DType::I64, [2]);
    let model =
        builder.node(Node::new("Abs", &["dims"], &["d"])).node(Node::new("Expand", &["d", "d"], &["dead"]));
    let model = model.node(Node::new("Reshape", &["x", "dims"], &["y"])).output("y").build().unwrap();
    let fixed = model.compile(&CompileOptions::new().plan_cache(0));
    assert_refused(fixed, ErrorKind::Invalid, &["Reshape", "input \"dims\""]);
    let mut executable = model.compile(&CompileOptions::new().inputs(&inputs(2))).unwrap();
    assert_eq!(executable.run(&inputs(2)).unwrap().get("y").unwrap().shape(), [2, 3]);
    assert_eq!(executable.run(&inputs(3)).unwrap().get("y").unwrap().shape(), [3, 2]);
    let mut executable = model.compile(&CompileOptions::new().inputs(&inputs(2)).plan_cache(0)).unwrap();
    assert_refused(executable.run(&inputs(3)), ErrorKind::Invalid, &["dims", "compile again"]);
}

#[test]
fn sizes_that_would_wrap_are_errors() {
    for side in [65536, 1 << 32] {
        let model = ModelBuilder::new(20).input("x", DType::F32, [side, side]).output("x").build().unwrap();
        assert_refused(model.compile(&CompileOptions::new()), ErrorKind::Invalid, &["overflow", "\"x\""]);
    }
}

#[test]
fn a_symbol_may_have_two_lengths_where_that_cannot_hide_a_mistake() {
    let outcome = |node: Node, b: Tensor| {
        let model = ModelBuilder::new(20).input("a", DType::F32, ["n"]).input("b", DType::F32, ["n"]);
        run(model.node(node), &[("a", floats([1., 2.])), ("b", b)].into())
    };
    let [concat, add] = ["Concat", "Add"].map(|operator| Node::new(operator, &["a", "b"], &["y"]));
    assert_eq!(
        outcome(concat.attribute("axis", 0), floats([3., 4., 5.])).unwrap(),
        floats([1., 2., 3., 4., 5.])
    );
    for b in [floats([3.]), floats([3., 4., 5.])] {
        assert_refused(outcome(add.clone(), b), ErrorKind::Invalid, &["dimension \"n\"", "2 in input \"a\""]);
    }
}
