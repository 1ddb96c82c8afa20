//! Simplifying and writing models. Each rewrite is judged by the file that results and by its answers.

use std::path::{Path, PathBuf};
use std::process::Command;

use anabranch::{CompileOptions, DType, Dim, ErrorKind, Model, ModelBuilder, Node, Tensor, Tensors};
use anabranch_tests::{difference_beyond, digits, folder_from, model_files, nested_models, random};
use prost::Message;

/// The contents of the fields at the end of a path of field numbers; a number is given in decimal.
fn fields(message: &[u8], path: &[usize]) -> Vec<Vec<u8>> {
    fn varint(bytes: &mut &[u8]) -> usize {
        let digits = bytes.split_off(..=bytes.iter().position(|byte| *byte < 128).unwrap()).unwrap();
        digits.iter().rev().fold(0, |value, digit| value << 7 | usize::from(digit & 127))
    }
    let [wanted, deeper @ ..] = path else { return vec![message.to_vec()] };
    let (mut rest, mut found) = (message, Vec::new());
    while !rest.is_empty() {
        let (key, value) = (varint(&mut rest), varint(&mut rest));
        let contents = match key & 7 {
            0 => value.to_string().into_bytes(),
            _ => rest.split_off(..value).unwrap().to_vec(),
        };
        if key >> 3 == *wanted {
            found.extend(fields(&contents, deeper));
        }
    }
    found
}

fn words(message: &[u8], path: &[usize]) -> String {
    String::from_utf8(fields(message, path).join(&b' ')).unwrap()
}

fn operators(model: &Model) -> String {
    words(&model.to_onnx().unwrap(), &[7, 1, 4])
}

fn weights(model: &Model) -> String {
    words(&model.to_onnx().unwrap(), &[7, 5, 8])
}

/// Each output's declared dimensions, as in `batch,?,3`.
fn output_shapes(model: &Model) -> Vec<String> {
    let dim = |dim: &Vec<u8>| if dim.is_empty() { "?".into() } else { words(dim, &[1]) + &words(dim, &[2]) };
    let shape = |shape: &Vec<u8>| fields(shape, &[1]).iter().map(dim).collect::<Vec<_>>().join(",");
    fields(&model.to_onnx().unwrap(), &[7, 12, 2, 1, 2]).iter().map(shape).collect()
}

fn reloaded(model: &Model) -> Model {
    Model::from_onnx(model.to_onnx().unwrap()).unwrap()
}

fn run(model: &Model, inputs: &Tensors) -> Tensors {
    model.compile(&CompileOptions::new().inputs(inputs)).unwrap().run(inputs).unwrap().clone()
}

/// Simplifies the model, and checks that its file has these operators and gives the same answers.
#[track_caller]
fn simplify(builder: ModelBuilder, expected_operators: &str) -> Model {
    let model = builder.build().unwrap();
    let simple = reloaded(&model.simplified().unwrap());
    assert_eq!(operators(&simple), expected_operators);
    assert_eq!(simple.inputs(), model.inputs());
    assert!(simple.output_names().eq(model.output_names()));
    for symbol_length in [1, 5] {
        let length = |dim: &Dim| if let Dim::Fixed(len) = dim { *len } else { symbol_length };
        let seeded = |dims: &[Dim]| random(&dims.iter().map(length).collect::<Vec<_>>(), 9);
        let inputs =
            model.inputs().iter().map(|input| (input.name(), seeded(input.dims().unwrap()))).collect();
        let outputs = run(&simple, &inputs);
        for (name, expected) in run(&model, &inputs).iter() {
            assert_eq!(difference_beyond(1e-5, outputs.get(name).unwrap(), expected), None, "{name}");
        }
    }
    simple
}

/// A model with the input `x`, of a symbolic batch and then these dimensions.
fn batch_of(dims: &[usize]) -> ModelBuilder {
    let dims = [Dim::from("batch")].into_iter().chain(dims.iter().map(|&len| len.into()));
    ModelBuilder::new(17).input("x", DType::F32, dims)
}

fn node(op_type: &str, inputs: &[&str], output: &str) -> Node {
    Node::new(op_type, inputs, &[output])
}

fn integers(values: &[i64]) -> Tensor {
    Tensor::new([values.len()], values.to_vec()).unwrap()
}

/// From `x` to `h`, of four channels.
fn convolution() -> ModelBuilder {
    batch_of(&[2, 6, 6]).weight("w", random(&[4, 2, 3, 3], 1)).node(node("Conv", &["x", "w"], "h"))
}

/// Adds the normalisation of the four channels of `h` as the output `y`.
fn normalized(builder: ModelBuilder, training_mode: i64) -> ModelBuilder {
    let norm = node("BatchNormalization", &["h", "scale", "shift", "mean", "variance"], "y");
    builder
        .weight("scale", random(&[4], 2))
        .weight("shift", random(&[4], 3))
        .weight("mean", random(&[4], 4))
        .weight("variance", Tensor::new([4], vec![0.5f32, 1., 2., 0.01]).unwrap())
        .node(norm.attribute("epsilon", 0.1).attribute("training_mode", training_mode))
        .output("y")
}

fn scratch_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}-{name}", std::process::id()))
}

#[test]
fn the_digit_classifier_survives_a_file_with_its_symbolic_batch() {
    let ((model, inputs, _), path) = (digits(2), scratch_file("digits.onnx"));
    model.save(&path).unwrap();
    let loaded = Model::load(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert_eq!(loaded.inputs(), model.inputs());
    assert_eq!(run(&loaded, &inputs), run(&model, &inputs));
    assert_eq!(output_shapes(&loaded), ["batch,10", "batch"]);
    assert_eq!(output_shapes(&loaded.with_dims(&[("batch", 3)]).unwrap()), ["3,10", "3"]);
}

#[test]
fn every_kind_of_attribute_and_element_is_written() {
    let constant =
        |output, name, value: anabranch::Attribute| node("Constant", &[], output).attribute(name, value);
    let nodes = [
        constant("a", "value_float", 0.5.into()),
        constant("b", "value_int", (-3).into()),
        constant("c", "value_floats", vec![1f32, 2.].into()),
        constant("d", "value_ints", [4, 5].into()),
        constant("e", "value", Tensor::new([2], vec![true, false]).unwrap().into()),
        constant("f", "value", Tensor::scalar(7i32).into()),
        node("Gelu", &["c"], "g").attribute("approximate", "tanh"),
    ];
    let builder = nodes.into_iter().fold(ModelBuilder::new(20), ModelBuilder::node);
    let model = ["a", "b", "c", "d", "e", "f", "g"].into_iter().fold(builder, ModelBuilder::output);
    let model = model.build().unwrap();
    assert_eq!(run(&reloaded(&model), &Tensors::new()), run(&model, &Tensors::new()));
}

#[test]
fn a_model_from_pytorch_keeps_its_meaning() {
    let resize = node("Resize", &["x", "", "scales"], "y")
        .attribute("mode", "linear")
        .attribute("coordinate_transformation_mode", "align_corners");
    let model = ModelBuilder::new(17)
        .input("x", DType::F32, [4])
        .weight("scales", Tensor::new([1], vec![0.6f32]).unwrap())
        .node(resize)
        .output("y");
    let bytes = model.build().unwrap().to_onnx().unwrap();
    let compiles = |model: &Model| reloaded(model).compile(&CompileOptions::new()).is_ok();
    assert!(!compiles(&Model::from_onnx(&bytes[..]).unwrap()));
    // A later field replaces an earlier one, here the producer's name.
    assert!(compiles(&Model::from_onnx([&bytes[..], b"\x12\x07pytorch"].concat()).unwrap()));
}

#[test]
fn a_name_that_nodes_share_is_written_once() {
    let nodes =
        batch_of(&[]).node(node("Neg", &["x"], "h").named("n")).node(node("Abs", &["h"], "y").named("n"));
    assert_eq!(words(&nodes.output("y").build().unwrap().to_onnx().unwrap(), &[7, 1, 3]), "n");
}

#[test]
fn an_output_is_declared_with_only_the_lengths_that_are_certain() {
    let model = batch_of(&[3])
        .input("z", DType::F32, ["other", "width"])
        .weight("zero", integers(&[0]))
        .weight("end", integers(&[1000]))
        .node(node("Slice", &["x", "zero", "end"], "clamped"))
        .node(node("Add", &["x", "z"], "sum"))
        .node(node("ReduceSum", &["x", "zero"], "total"))
        .node(node("Unsqueeze", &["x", "zero"], "wider"))
        .node(node("Transpose", &["x"], "turned"))
        .node(node("Shape", &["x"], "shape"))
        .node(Node::new("Dropout", &["x"], &["dropped", "mask"]));
    let outputs = ["clamped", "sum", "total", "wider", "turned", "shape", "mask", "x"];
    assert_eq!(
        output_shapes(&outputs.into_iter().fold(model, ModelBuilder::output).build().unwrap()),
        ["?,?", "?,3", "1,3", "1,batch,3", "3,batch", "2", "batch,3", "batch,3"]
    );
}

/// The declared shape of `y`, where the inputs are floats, and `a`, `b` and so on, of dimensions such as `n,3`.
fn declared_shape(
    inputs: &[&str],
    rest: impl FnOnce(ModelBuilder) -> ModelBuilder,
) -> (Model, Option<String>) {
    let dim = |word: &str| word.parse::<usize>().map_or(Dim::from(word), Dim::from);
    let mut builder = ModelBuilder::new(17);
    for (name, dims) in ["a", "b", "c"].into_iter().zip(inputs) {
        builder = builder.input(name, DType::F32, dims.split(',').map(dim));
    }
    let model = rest(builder).output("y").build().unwrap();
    let shape = model.to_onnx().is_ok().then(|| output_shapes(&model).pop()).flatten();
    (model, shape)
}

#[test]
fn a_length_that_only_seems_fixed_or_symbolic_is_left_unknown() {
    let pool = |stride: i64| {
        node("MaxPool", &["a"], "y").attribute("kernel_shape", [1]).attribute("strides", [stride])
    };
    let list = |values: &[i64]| node("Constant", &[], "list").attribute("value", integers(values));
    let join = |inputs, axis: i64| node("Concat", inputs, "y").attribute("axis", axis);
    let reshaped = || vec![node("Shape", &["a"], "shape"), node("Reshape", &["a", "shape"], "h")];
    for (inputs, nodes, expected) in [
        (&["n,2,m"][..], vec![pool(1)], "n,2,m"),
        (&["n,2,m"], vec![pool(1000)], "n,2,?"),
        (&["n,2,m"], vec![pool(1 << 30)], "?,?,?"),
        (&["n,m", "n,k"], vec![node("Add", &["a", "b"], "y")], "n,?"),
        (&["n,m,k", "j,36,5"], vec![node("MatMul", &["a", "b"], "y")], "?,m,5"),
        // The Add is valid only where `n` is 1 or 3, and the length that follows it differs between those.
        (&["n", "3"], vec![node("Add", &["a", "b"], "h"), join(&["a", "h"], 0)], "?"),
        (&["n,m,2", "j,k,3"], vec![join(&["a", "b"], 2)], "?,?,5"),
        (&["n"], vec![list(&[1, 5]), node("Expand", &["a", "list"], "y")], "?,5"),
        (&["n,8"], vec![list(&[-1, 2, 4]), node("Reshape", &["a", "list"], "y")], "n,2,4"),
        (&["n,3"], vec![list(&[-1, 4]), node("Reshape", &["a", "list"], "y")], "?,4"),
        (&["n,3"], vec![list(&[-1, 11]), node("Reshape", &["a", "list"], "y")], "?,?"),
        (&["n,3"], vec![list(&[0, 1, 1, 0]), node("Pad", &["a", "list"], "y")], "?,4"),
        (&["n,4", "4,7"], [reshaped(), vec![node("MatMul", &["h", "b"], "y")]].concat(), "?,7"),
        (
            &["n,6,9", "4,3,2"],
            [reshaped(), vec![node("Conv", &["h", "b"], "y").attribute("group", 2)]].concat(),
            "?,4,?",
        ),
    ] {
        let (_, shape) =
            declared_shape(inputs, |builder| nodes.into_iter().fold(builder, ModelBuilder::node));
        assert_eq!(shape.as_deref(), Some(expected), "{inputs:?}");
    }
}

#[test]
fn a_declared_shape_holds_at_every_length_that_compiles() {
    let mut rng = fastrand::Rng::with_seed(17);
    let mut checked = 0;
    for _ in 0..150 {
        let rank = rng.usize(1..=3);
        let mut dims =
            || Vec::from_iter((0..rank).map(|_| rng.choice(["n", "m", "k", "1", "3", "36"]).unwrap()));
        let [a, b] = [dims().join(","), dims().join(",")];
        let axis = rng.i64(0..rank as i64);
        let nodes = [
            node("Add", &["a", "b"], "y"),
            node("MatMul", &["a", "b"], "y"),
            node("Concat", &["a", "b"], "y").attribute("axis", axis),
            node("Flatten", &["a"], "y").attribute("axis", axis),
            node("ReduceMax", &["a"], "y").attribute("axes", [axis]),
        ];
        let node = rng.choice(nodes).unwrap();
        let (model, Some(declared)) = declared_shape(&[&a, &b], |builder| builder.node(node.clone())) else {
            continue;
        };
        for choice in 0..27 {
            let lengths = [("n", choice), ("m", choice / 3), ("k", choice / 9)];
            let lengths = lengths.map(|(symbol, digit)| (symbol, [1, 3, 36][digit % 3]));
            let used =
                Vec::from_iter(lengths.into_iter().filter(|(symbol, _)| format!("{a}{b}").contains(symbol)));
            // With every length fixed, the declared shape is the one that compiling gives.
            let fixed = model.with_dims(&used).unwrap();
            if fixed.to_onnx().is_err() {
                continue;
            }
            let expected = used
                .iter()
                .fold(declared.clone(), |all, (symbol, len)| all.replace(symbol, &len.to_string()));
            let actual = output_shapes(&fixed).remove(0);
            let holds = expected.split(',').count() == actual.split(',').count()
                && expected
                    .split(',')
                    .zip(actual.split(','))
                    .all(|(stated, len)| stated == "?" || stated == len);
            assert!(holds, "{node:?} of {a} and {b} is declared {declared}, but is {actual} at {used:?}");
            checked += 1;
        }
    }
    assert!(checked > 2000, "{checked}");
}

#[test]
fn what_cannot_be_valid_onnx_is_refused_and_no_file_is_written() {
    let quarter = Tensor::new([1 << 27], vec![0f32; 1 << 27]).unwrap();
    let huge =
        ["a", "b", "c", "d"].into_iter().fold(batch_of(&[]), |all, name| all.weight(name, quarter.clone()));
    let mismatched =
        ModelBuilder::new(17).input("x", DType::F32, [2, 3]).node(node("MatMul", &["x", "x"], "y"));
    for (builder, cause) in [
        (huge.output("x"), "limit of 2147483647 bytes for an ONNX file"),
        (batch_of(&[]).node(node("Gelu", &["x"], "y")).output("y"), "from opset 20, and the model uses 17"),
        (batch_of(&[usize::MAX]).output("x"), "past ONNX's limit"),
        (mismatched.output("y"), "node \"y\" (MatMul)"),
    ] {
        let path = scratch_file("refused.onnx");
        let error = builder.build().unwrap().save(&path).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
        assert!(!path.exists());
    }
}

#[test]
fn only_the_named_dimensions_are_fixed() {
    let model = ModelBuilder::new(17).input("x", DType::F32, ["n", "m", "n"]).output("x").build().unwrap();
    assert_eq!(model.with_dims(&[("n", 2)]).unwrap().inputs()[0].to_string(), "float32 [2, m, 2]");
    let error = |dims| model.with_dims(dims).unwrap_err().to_string();
    assert_eq!(error(&[("k", 2)]), "no input has a dimension named \"k\"");
    assert_eq!(error(&[("n", 2), ("n", 3)]), "dimension \"n\" is given as both 2 and 3");
}

#[test]
fn constants_are_folded_and_what_is_dead_is_dropped() {
    let model = batch_of(&[3])
        .weight("kept", random(&[3], 1))
        .weight("unused", random(&[3], 2))
        .node(node("Exp", &["kept"], "folded"))
        .node(node("Sum", &["x", "kept", "folded"], "y"))
        .node(node("Mul", &["x", "unused"], "dead"));
    assert_eq!(weights(&simplify(model.output("y").output("folded").output("x"), "Sum")), "kept folded");
}

#[test]
fn a_shape_is_folded_only_once_it_is_fixed() {
    let model = batch_of(&[3])
        .node(node("Relu", &["x"], "h"))
        .node(node("Shape", &["h"], "shape"))
        .node(node("Reshape", &["x", "shape"], "y"));
    let symbolic = simplify(model.output("y"), "Relu Shape Reshape");
    assert_eq!(operators(&symbolic.with_dims(&[("batch", 2)]).unwrap().simplified().unwrap()), "Reshape");
}

#[test]
fn a_small_constant_is_not_blown_up() {
    for (op_type, inputs) in
        [("ConstantOfShape", &["shape"][..]), ("Expand", &["w", "shape"]), ("Tile", &["w", "shape"])]
    {
        let model = |side| {
            let weights = batch_of(&[]).weight("w", random(&[1, 1], 1)).weight("shape", integers(&[side; 2]));
            weights.node(node(op_type, inputs, "y")).output("y")
        };
        simplify(model(8), "");
        assert_eq!(operators(&model(40_000).build().unwrap().simplified().unwrap()), op_type);
    }
}

#[test]
fn copies_go_unless_an_output_needs_its_own_name() {
    let chain = batch_of(&[3])
        .weight("w", random(&[3], 1))
        .node(node("Constant", &[], "no").attribute("value", Tensor::scalar(false)))
        .node(node("Identity", &["w"], "same"))
        .node(node("Mul", &["x", "same"], "h"))
        .node(Node::new("Dropout", &["h", "", "no"], &["dropped", "mask"]))
        .node(node("Neg", &["h"], "negated"))
        .node(node("Identity", &["dropped"], "y"))
        .output("y");
    assert_eq!(weights(&simplify(chain.clone().output("negated"), "Mul Neg")), "w");
    simplify(chain.clone().output("dropped"), "Mul Identity");
    simplify(chain.clone().output("h"), "Mul Identity");
    simplify(chain.clone().output("mask"), "Mul Dropout");
    simplify(chain.output("same").output("w"), "Mul");
    simplify(batch_of(&[]).node(node("Dropout", &["x"], "y")).output("y"), "Identity");
}

#[test]
fn dropout_that_may_be_training_stays() {
    let model =
        ModelBuilder::new(17).input("x", DType::F32, [3]).node(node("Dropout", &["x", "", "mode"], "y"));
    for model in
        [model.clone().weight("mode", Tensor::scalar(true)), model.input("mode", DType::Bool, [0; 0])]
    {
        assert_eq!(operators(&model.output("y").build().unwrap().simplified().unwrap()), "Dropout");
    }
}

#[test]
fn batch_normalisation_goes_into_the_product_before_it() {
    let product = |op_type, bias| node(op_type, &["x", "w", bias], "h");
    let scaled = product("Gemm", "b").attribute("alpha", 2.0).attribute("beta", 0.5);
    for (x, w, product, op_type) in [
        (&[2, 5][..], &[4, 2, 3][..], product("Conv", ""), "Conv"),
        (&[6, 5, 5], &[4, 3, 2, 2], product("Conv", "b").attribute("group", 2), "Conv"),
        (&[3, 5, 5], &[3, 4, 2, 2], product("ConvTranspose", ""), "ConvTranspose"),
        (&[6, 5, 5], &[6, 2, 2, 2], product("ConvTranspose", "b").attribute("group", 2), "ConvTranspose"),
        (&[4], &[4, 4], scaled.clone(), "Gemm"),
        (&[4], &[4, 4], scaled.attribute("transB", 1), "Gemm"),
        (&[3], &[3, 4], product("Gemm", ""), "Gemm"),
    ] {
        let model = batch_of(x).weight("w", random(w, 5)).weight("b", random(&[4], 6)).node(product);
        assert_eq!(weights(&simplify(normalized(model, 0), op_type)), "y.weight y.bias");
    }
}

#[test]
fn fusion_spares_what_others_use() {
    let model = normalized(convolution(), 0);
    simplify(model.clone().output("h"), "Conv BatchNormalization");
    simplify(model.clone().node(node("Relu", &["h"], "z")).output("z"), "Conv BatchNormalization Relu");
    let shared = model.node(node("Conv", &["x", "w"], "y.weight")).output("y.weight");
    assert_eq!(weights(&simplify(shared, "Conv Conv")), "w y.weight_ y.bias");
}

#[test]
fn fusion_needs_constant_weights_and_statistics() {
    simplify(normalized(convolution(), 1), "Conv BatchNormalization");
    let conv = batch_of(&[2, 5]).node(node("Conv", &["x", "w", "b"], "h"));
    for model in [
        conv.clone().input("w", DType::F32, [4, 2, 3]).weight("b", random(&[4], 1)),
        conv.input("b", DType::F32, [4]).weight("w", random(&[4, 2, 3], 1)),
    ] {
        simplify(normalized(model, 0), "Conv BatchNormalization");
    }
}

#[test]
fn only_an_addend_for_each_channel_becomes_a_bias() {
    for (shape, expected) in [
        (&[4, 1, 1][..], "Conv"),
        (&[1, 4, 1, 1], "Conv"),
        (&[], "Conv"),
        (&[4], "Conv Add"),
        (&[1, 1, 4, 1, 1], "Conv Add"),
    ] {
        let model = convolution().weight("b", random(shape, 2)).node(node("Add", &["b", "h"], "y"));
        simplify(model.output("y"), expected);
    }
}

#[test]
fn a_scale_for_each_channel_goes_into_the_weights() {
    let scaled = |builder: ModelBuilder, shape| {
        builder.weight("s", random(shape, 7)).node(node("Mul", &["s", "h"], "y")).output("y")
    };
    assert_eq!(weights(&simplify(scaled(convolution(), &[4, 1, 1]), "Conv")), "y.weight");
    simplify(scaled(convolution(), &[4]), "Conv Mul");
    let linear = batch_of(&[2, 3])
        .weight("w", random(&[3, 4], 1))
        .weight("b", random(&[4], 2))
        .node(node("MatMul", &["x", "w"], "product"))
        .node(node("Add", &["product", "b"], "h"));
    for shape in [&[][..], &[4], &[1, 1, 4]] {
        assert_eq!(weights(&simplify(scaled(linear.clone(), shape), "MatMul Add")), "y.weight y.bias");
    }
    for shape in [&[2, 1][..], &[1, 1, 1, 4]] {
        assert_eq!(weights(&simplify(scaled(linear.clone(), shape), "MatMul Add Mul")), "w b s");
    }
}

#[test]
fn only_a_product_of_matrices_that_its_addend_does_not_enlarge_becomes_a_gemm() {
    let affine = |x, b| {
        let weights = batch_of(x).weight("w", random(&[3, 4], 1)).weight("b", random(b, 2));
        weights.node(node("MatMul", &["x", "w"], "product")).node(node("Add", &["product", "b"], "h"))
    };
    assert_eq!(weights(&simplify(affine(&[3], &[4]).output("h"), "Gemm")), "w b");
    simplify(normalized(affine(&[3], &[1, 4]), 0), "Gemm");
    simplify(affine(&[2, 3], &[4]).output("h"), "MatMul Add");
    simplify(affine(&[3], &[5, 4]).output("h"), "MatMul Add");
    simplify(affine(&[3], &[1, 1, 4]).output("h"), "MatMul Add");
}

#[test]
#[ignore = "needs ANABRANCH_MODELS and ANABRANCH_PYTHON, which .ci/run provides"]
fn simplified_models_pass_the_checker_and_match_in_onnxruntime() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/check_export.py");
    let (file, mut failures) = (scratch_file("simplified.onnx"), Vec::new());
    for path in &model_files() {
        let model = Model::load(path).unwrap();
        let inputs = Tensors::load(path.with_extension("inputs.npz")).unwrap();
        let mut lengths = Vec::new();
        for input in model.inputs() {
            for (dim, &len) in input.dims().unwrap().iter().zip(inputs.get(input.name()).unwrap().shape()) {
                lengths.extend(if let Dim::Symbol(name) = dim { Some((name.as_str(), len)) } else { None });
            }
        }
        let fixed = (!lengths.is_empty()).then(|| model.with_dims(&lengths).unwrap());
        for form in [&model].into_iter().chain(&fixed) {
            let simple = form.simplified().unwrap();
            simple.save(&file).unwrap();
            let [before, after] = [form, &simple].map(|model| operators(model).split(' ').count());
            println!("{:24} {before:5} nodes to {after:5}", path.file_name().unwrap().display());
            let check = Command::new(folder_from("ANABRANCH_PYTHON")).args([&script, &file, path]).output();
            std::fs::remove_file(&file).unwrap();
            let check = check.unwrap();
            if !check.status.success() {
                failures.push(format!("{}: {}", path.display(), String::from_utf8_lossy(&check.stderr)));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Noise, and com.microsoft's Gelu of a product with weights that are stored in 8 bits.
fn noisy_quantized_layer() -> Model {
    let weights = Tensor::from_fn([3, 4], |at| at as i8 - 5).unwrap();
    let model = ModelBuilder::new(20).input("x", DType::F32, [2, 3]).weight("q", weights);
    let model = model
        .weight("bias", Tensor::from_fn([4], |at| at as i32).unwrap())
        .weight("scale", Tensor::scalar(0.1f32))
        .node(node("DequantizeLinear", &["q", "scale"], "w"))
        .node(node("DequantizeLinear", &["bias", "scale"], "b"))
        .node(node("Gemm", &["x", "w", "b"], "h"))
        .node(node("com.microsoft.Gelu", &["h"], "g"))
        .node(node("RandomUniform", &[], "noise").attribute("shape", [4]).attribute("seed", 1.0))
        .node(node("Add", &["g", "noise"], "y"));
    model.output("y").build().unwrap()
}

#[test]
fn neither_quantised_weights_nor_random_numbers_are_folded() {
    let simple = noisy_quantized_layer().simplified().unwrap();
    assert_eq!(operators(&simple), "DequantizeLinear DequantizeLinear Gemm Gelu RandomUniform Add");
    assert_eq!(weights(&simple), "q bias scale");
}

#[test]
#[ignore = "needs ANABRANCH_PYTHON, which .ci/run provides"]
fn subgraphs_and_other_domains_pass_the_checker_and_match_in_onnxruntime() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/check_export.py");
    let (folder, inputs) = (tempfile::tempdir().unwrap(), nested_models::inputs());
    let file = folder.path().join("m.onnx");
    inputs.save(file.with_extension("inputs.npz")).unwrap();
    let nested = |seed| nested_models::generate(&mut fastrand::Rng::with_seed(seed)).encode_to_vec();
    for model in (0..6).map(|seed| Model::from_onnx(nested(seed)).unwrap()).chain([noisy_quantized_layer()]) {
        let mut executable = model.compile(&CompileOptions::new()).unwrap();
        executable.run(&inputs).unwrap().save(file.with_extension("expected.npz")).unwrap();
        model.simplified().unwrap().save(&file).unwrap();
        let check =
            Command::new(folder_from("ANABRANCH_PYTHON")).args([&script, &file, &file]).output().unwrap();
        assert!(check.status.success(), "{}", String::from_utf8_lossy(&check.stderr));
    }
}
