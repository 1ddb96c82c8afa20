//! ONNX files, good and bad.

use anabranch::{CompileOptions, Model, Tensor, Tensors};

use crate::support::*;

fn floats(values: &[f32]) -> Tensor {
    Tensor::new([values.len()], values.to_vec()).unwrap()
}

fn folder_with_x() -> Folder {
    let folder = Folder::new();
    Tensors::from([("x", floats(&[1., -2.]))]).save(folder.path("x.npz")).unwrap();
    folder
}

fn add(w: proto::Tensor) -> proto::Graph {
    graph(&["2"], vec![node("Add", &["x", "w"], "y")], vec![w])
}

#[test]
fn the_readmes_first_command_reads_the_digits() {
    let readme = std::fs::read_to_string(repository_file("README.md")).unwrap();
    let arguments = readme.lines().find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    let outcome = Folder::with_digits().run(&arguments.replace("examples/digits/", ""));
    assert!(
        outcome.status == 0 && outcome.stdout.contains("[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_run_reports_its_plan_and_says_when_inputs_are_seeded() {
    let folder = Folder::with_digits();
    let report = folder.json("run digits.onnx --input images.npz --streams 2 --repeat 3", 0);
    assert_eq!(
        (&report["device"], &report["streams"], &report["seeded_inputs"]),
        (&"cpu".into(), &2.into(), &false.into())
    );
    for field in ["events", "arena_bytes", "lower_bound_bytes", "compile_ms", "median_ms"] {
        assert!(report[field].as_f64().unwrap() > 0.0, "{field}");
    }
    assert!(folder.run("run digits.onnx --dim batch=1").stdout.contains("seeded"));
    let outputs =
        |seed| folder.json(&format!("run digits.onnx --dim batch=2 --seed {seed}"), 0)["outputs"].take();
    assert!(outputs(1) == outputs(1) && outputs(1) != outputs(2));
}

#[test]
fn a_missing_device_fails_with_its_reason() {
    let folder = Folder::with_digits();
    let listing = folder.json("devices", 0);
    assert_eq!(
        (&listing["devices"][0]["name"], &listing["unavailable"][0]["name"]),
        (&"cpu".into(), &"cuda".into())
    );
    let failure = folder.json("run digits.onnx --device CUDA:0", 3);
    assert!(
        failure["error"].as_str().unwrap().contains(listing["unavailable"][0]["reason"].as_str().unwrap())
    );
    folder.assert_bad_input("run digits.onnx --device abacus", &["abacus"]);
    assert!(folder.json("run digits.onnx --streams 0", 2)["error"].as_str().unwrap().contains("--streams"));
}

#[test]
fn external_data_is_found_beside_the_model_and_nowhere_else() {
    let folder = folder_with_x();
    let data: Vec<_> = [9f32, 10., 20.].into_iter().flat_map(f32::to_le_bytes).collect();
    ["w.data", "sub/w.data"].into_iter().for_each(|file| folder.write(file, &data));
    let write =
        |file, location: &str, offset| folder.write_model(file, add(external("w", 2, location, offset)));
    for file in ["m.onnx", "sub/m.onnx"] {
        write(file, "w.data", 4);
        assert_eq!(folder.y(&format!("{file} --input x.npz")), floats(&[11., 18.]));
    }
    let absolute = folder.path("w.data");
    for (location, offset) in
        [("w.data", 8), ("../w.data", 0), (absolute.to_str().unwrap(), 0), ("lost.data", 0), (".", 0)]
    {
        write("sub/m.onnx", location, offset);
        folder.assert_bad_input("run sub/m.onnx", &["weight \"w\"", location]);
    }
}

#[test]
fn overwriting_or_truncating_the_files_of_a_loaded_model_changes_nothing() {
    const WIDTH: usize = 4096;
    let folder = Folder::new();
    let write = |value: f32| {
        let bytes = value.to_le_bytes().repeat(WIDTH);
        folder.write("b.data", &bytes);
        let inner =
            proto::Tensor { raw_data: Some(bytes.into()), dims: vec![WIDTH as i64], ..weight("w", &[]) };
        let nodes = vec![node("Mul", &["x", "w"], "product"), node("Add", &["product", "b"], "y")];
        let weights = vec![inner, external("b", WIDTH as i64, "b.data", 0)];
        folder.write_model("m.onnx", graph(&["rows", "4096"], nodes, weights));
    };
    write(3.0);
    let model = Model::load(folder.path("m.onnx")).unwrap();
    let filled = |rows, value: f32| Tensor::from_fn([rows, WIDTH], |_| value).unwrap();
    let options = CompileOptions::new().inputs(&[("x", filled(1, 2.0))].into());
    let mut earlier = model.compile(&options).unwrap();
    let mut check = |new_rows| {
        for executable in [&mut earlier, &mut model.compile(&options).unwrap()] {
            for rows in [1, new_rows] {
                let outputs = executable.run(&[("x", filled(rows, 2.0))].into()).unwrap();
                assert_eq!(outputs.get("y"), Some(&filled(rows, 9.0)));
            }
        }
    };
    write(5.0);
    check(2);
    folder.write("m.onnx", "");
    folder.write("b.data", "");
    check(3);
}

#[cfg(unix)]
#[test]
fn a_link_to_external_data_may_lead_only_to_where_the_model_really_is() {
    let folder = folder_with_x();
    let link = |target: &str, name: &str| std::os::unix::fs::symlink(target, folder.path(name)).unwrap();
    folder.write("blobs/2", [10f32, 20.].map(f32::to_le_bytes).concat());
    for file in ["blobs/1", "snapshot/copy.onnx"] {
        folder.write_model(file, add(external("w", 2, "w.data", 0)));
    }
    link("../blobs/1", "snapshot/m.onnx");
    link("../blobs/2", "snapshot/w.data");
    assert_eq!(folder.y("snapshot/m.onnx --input x.npz"), floats(&[11., 18.]));
    folder.assert_bad_input("run snapshot/copy.onnx", &["w.data", "link that leaves"]);

    link("../blobs", "snapshot/inner");
    folder.write_model("snapshot/copy.onnx", add(external("w", 2, "inner/2", 0)));
    folder.assert_bad_input("run snapshot/copy.onnx", &["link that leaves"]);
}

#[test]
fn a_weight_is_no_input_whether_listed_or_not_and_cannot_be_overridden() {
    let folder = folder_with_x();
    Tensors::from([("x", floats(&[0.; 2])), ("w", floats(&[0.; 2]))]).save(folder.path("both.npz")).unwrap();
    for is_listed in [false, true] {
        let mut graph = add(weight("w", &[10., 20.]));
        graph.input.extend(is_listed.then(|| value("w", FLOAT, &["2"])));
        folder.write_model("m.onnx", graph);
        assert_eq!(folder.y("m.onnx --input x.npz"), floats(&[11., 18.]));
        folder.assert_bad_input("run m.onnx --input both.npz", &["\"w\" is a weight"]);
    }
}

#[test]
fn unnamed_nodes_are_sorted_and_a_cycle_is_named() {
    let folder = folder_with_x();
    folder.write_model(
        "m.onnx",
        graph(&["2"], vec![node("Relu", &["t"], "y"), node("Neg", &["x"], "t")], vec![]),
    );
    assert_eq!(folder.y("m.onnx --input x.npz"), floats(&[0., 2.]));
    let nodes = vec![node("Abs", &["t"], "y"), node("Neg", &["u"], "t"), node("Neg", &["t"], "u")];
    folder.write_model("m.onnx", graph(&["2"], nodes, vec![]));
    folder.assert_bad_input("run m.onnx", &["cycle", "(Neg)"]);
}

#[test]
fn symbolic_dimensions_are_opaque_names() {
    let folder = Folder::new();
    let mut graph = graph(&["Dim.0", "2"], vec![node("Relu", &["x"], "y")], vec![]);
    graph.output = vec![value("y", FLOAT, &["unk__0", "2"])];
    folder.write_model("m.onnx", graph);
    assert_eq!(folder.y("m.onnx --dim Dim.0=3").shape(), [3, 2]);
    folder.assert_bad_input("run m.onnx", &["Dim.0", "unbound"]);
    folder.assert_bad_input("run m.onnx --dim Dim.0=3 --dim batch=1", &["batch"]);
}

#[test]
fn unsupported_models_get_one_clear_refusal() {
    let folder = Folder::new();
    let custom = proto::Node { domain: Some("com.example".into()), ..node("Relu", &["b"], "y") };
    let scaler = proto::Node { domain: Some("ai.onnx.ml".into()), ..node("Scaler", &["x"], "a") };
    let inner = graph(
        &["2"],
        vec![node("Guess", &["a"], "y")],
        vec![proto::Tensor { data_type: Some(17), ..weight("w", &[]) }],
    );
    let branch = proto::Attribute { g: Some(inner.into()), r#type: Some(5), ..Default::default() };
    let branching = proto::Node { attribute: vec![branch], ..node("Relu", &["a"], "b") };
    let mut outer = graph(&["2"], vec![scaler, branching, custom], vec![]);
    outer.input.push(value("words", 8, &["1"]));
    outer.output[0].r#type = Some(proto::Type { sequence_type: Some(Box::default()), ..Default::default() });
    folder.write_model("m.onnx", outer);
    let operators = "unsupported operators: Guess, ai.onnx.ml.Scaler, com.example.Relu";
    let types = "float8e4m3fn, in weight \"w\"; string, in input \"words\"";
    folder.assert_bad_input("run m.onnx", &[operators, types, "output \"y\" is a sequence"]);
    let listed = [
        "Guess",
        "ai.onnx.ml.Scaler",
        "com.example.Relu",
        "float8e4m3fn",
        "string",
        "output \"y\" is a sequence",
    ];
    assert_eq!(folder.json("inspect m.onnx", 0)["unsupported"], serde_json::json!(listed));
}

#[test]
fn mismatched_models_name_the_cause() {
    let folder = Folder::new();
    let cases = [
        (add(weight("w", &[0.; 3])), "[2] and [3] do not broadcast"),
        (add(weight("v", &[0.; 2])), "reads \"w\", which nothing produces"),
        (add(weight("y", &[0.; 2])), "\"y\" is defined twice"),
        (add(proto::Tensor { dims: vec![2], ..weight("w", &[0.]) }), "takes 2 values, not 1"),
        (add(proto::Tensor { dims: vec![65536, 65536], ..weight("w", &[]) }), "overflow"),
        (graph(&["2"], vec![], vec![]), "nothing produces the output \"y\""),
    ];
    for (graph, cause) in cases {
        folder.write_model("m.onnx", graph);
        folder.assert_bad_input("run m.onnx", &[cause]);
    }
    folder.assert_bad_input("run absent.onnx", &["absent.onnx"]);
}

#[test]
fn a_model_cut_anywhere_is_called_truncated() {
    let folder = Folder::with_digits();
    let whole = folder.read("digits.onnx");
    for len in (0..whole.len()).step_by(4999).chain(whole.len() - 6..whole.len()) {
        folder.write("cut.onnx", &whole[..len]);
        folder.assert_bad_input("run cut.onnx --dim batch=1", &["cut.onnx", "truncated"]);
    }
}

#[test]
fn the_simulator_computes_the_same_bits_under_any_seed() {
    let folder = Folder::with_digits();
    let run = |device: &str| {
        let report =
            folder.json(&format!("run digits.onnx --input images.npz --output out.npz --device {device}"), 0);
        (report["device"].clone(), Tensors::load(folder.path("out.npz")).unwrap())
    };
    let (first, cpu) = (run("sim"), run("cpu").1);
    assert_eq!((&first.0, first.1.get("digit")), (&"sim".into(), cpu.get("digit")));
    assert_eq!(run("SIM --seed 7"), first);
    assert!(folder.run("run digits.onnx --dim batch=1 --device sim --seed 7").stdout.contains("seed 7"));
}

#[test]
fn a_stream_that_gets_no_thread_fails_the_run_with_the_need() {
    let mut command = Folder::with_digits().command("run digits.onnx --dim batch=64 --streams 2");
    let output = command
        .current_dir(repository_file("examples/digits"))
        .env("RUST_MIN_STACK", (1u64 << 60).to_string())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(
        String::from_utf8(output.stderr).unwrap().contains("the plan needs 2 streams, and the device gave 1")
    );
}

#[test]
fn plan_exports_the_model_with_its_dimensions_fixed() {
    let folder = Folder::with_digits();
    folder.json("plan digits.onnx --dim batch=10 --output fixed.onnx", 0);
    assert_eq!(folder.json("run fixed.onnx", 0)["outputs"][1]["shape"], serde_json::json!([10]));
}

#[test]
fn a_file_with_a_custom_operator_loads_once_that_is_defined() {
    use anabranch::{CompileOptions, CustomKernel, CustomOperator, Model};
    let folder = Folder::new();
    folder.write_model(
        "m.onnx",
        graph(
            &["2"],
            vec![proto::Node { domain: Some("org.test".into()), ..node("Flip", &["x"], "y") }],
            vec![],
        ),
    );
    folder.assert_bad_input("run m.onnx", &["org.test.Flip"]);
    let flip = CustomOperator::new("org.test", "Flip", |node| {
        Ok(CustomKernel::new([node.input(0)?.clone()], |[x], [y]| {
            y.values::<f32>()?.iter_mut().rev().zip(x.values::<f32>()?).for_each(|(y, x)| *y = *x);
            Ok(())
        }))
    });
    let (model, mut y) = (Model::load_with(folder.path("m.onnx"), &[flip]).unwrap(), [0f32; 2]);
    model
        .compile(&CompileOptions::new())
        .unwrap()
        .run_into(&[(&[1f32, 2.]).into()], &mut [(&mut y).into()])
        .unwrap();
    assert_eq!(y, [2., 1.]);
}

/// A Loop with no trip count, whose condition stays true.
fn endless() -> proto::Graph {
    let ports = |names: &[&str]| {
        names.iter().map(|&name| proto::ValueInfo { name: Some(name.into()), ..Default::default() }).collect()
    };
    let body = proto::Graph {
        node: vec![node("Neg", &["v"], "next")],
        input: ports(&["i", "condition", "v"]),
        output: ports(&["condition", "next"]),
        ..Default::default()
    };
    let body = proto::Attribute {
        name: Some("body".into()),
        r#type: Some(5),
        g: Some(body.into()),
        ..Default::default()
    };
    graph(
        &["2"],
        vec![proto::Node { attribute: vec![body], ..node("Loop", &["", "", "x"], "y") }],
        Vec::new(),
    )
}

#[cfg(unix)]
#[test]
fn an_interrupt_ends_an_endless_loop_and_plan_gives_up_on_it() {
    let folder = Folder::new();
    folder.write_model("m.onnx", endless());
    let mut child = folder.command("run m.onnx --output y.npz").spawn().unwrap();
    let planned = folder.run("plan m.onnx");
    assert!(planned.status == 0 && planned.stdout.contains("a loop did not end"), "{}", planned.stderr);
    let interrupt = format!("kill -INT {}", child.id());
    std::process::Command::new("sh").args(["-c", &interrupt]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(folder.names(), ["m.onnx"]);
}
