//! `inspect`, and constants of types that are only cast.

use anabranch::Tensor;
use serde_json::json;

use crate::support::*;

const DOUBLE: i32 = 11;

#[test]
fn it_lists_a_models_values_operators_and_weights() {
    let folder = Folder::with_digits();
    let report = folder.json("inspect digits.onnx", 0);
    assert_eq!(report["inputs"], json!([{"name": "image", "dtype": "float32", "shape": ["batch", 1, 8, 8]}]));
    assert_eq!(report["outputs"][1], json!({"name": "digit", "dtype": "int64", "shape": ["batch"]}));
    assert_eq!((&report["operators"]["Conv"], &report["unsupported"]), (&4.into(), &json!([])));
    let first = &report["weights"][0];
    assert_eq!(
        (&first["name"], &first["shape"], &first["trains"]),
        (&"head.2.weight".into(), &json!([10, 768]), &true.into())
    );
    assert!(folder.run("inspect digits.onnx").stdout.contains("16858 parameters in 10 weights"));
    folder.assert_bad_input("inspect images.npz", &["images.npz", "not an ONNX model"]);
}

fn branching(branch: &proto::Graph) -> proto::Graph {
    let attribute = proto::Attribute {
        name: Some("then_branch".into()),
        g: Some(branch.clone().into()),
        r#type: Some(5),
        ..Default::default()
    };
    graph(&["1"], vec![proto::Node { attribute: vec![attribute], ..node("If", &["x"], "y") }], vec![])
}

#[test]
fn it_looks_into_the_subgraphs_of_a_model_that_cannot_run() {
    let folder = Folder::new();
    let half = proto::Tensor { data_type: Some(10), ..weight("inner", &[]) };
    let mut nested = graph(&["1"], vec![node("Guess", &["x"], "h"), node("Relu", &["h"], "y")], vec![half]);
    nested = branching(&branching(&nested));
    folder.write_model("m.onnx", nested.clone());
    let report = folder.json("inspect m.onnx", 0);
    assert_eq!(report["operators"], json!({"If": 2, "Guess": 1, "Relu": 1}));
    assert_eq!(
        (&report["unsupported"], &report["weights"][0]["dtype"]),
        (&json!(["Guess"]), &"float16".into())
    );

    folder.write_model("m.onnx", (0..40).fold(nested, |inner, _| branching(&inner)));
    folder.assert_bad_input("inspect m.onnx", &["limit of 30"]);
}

#[test]
fn an_export_states_no_rank_that_depends_on_the_lengths() {
    let folder = Folder::new();
    let mut squeezing = graph(&["n", "3"], vec![node("Squeeze", &["x"], "y")], vec![]);
    squeezing.output[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().shape = None;
    folder.write_model("m.onnx", squeezing);
    folder.json("plan m.onnx --dim n=1 --output fixed.onnx", 0);
    anabranch::Model::load(folder.path("m.onnx")).unwrap().save(folder.path("open.onnx")).unwrap();
    let shape = |file: &str| folder.json(&format!("inspect {file}"), 0)["outputs"][0]["shape"].clone();
    assert_eq!([shape("fixed.onnx"), shape("open.onnx")], [json!([3]), json!(null)]);
}

#[test]
fn a_constant_of_any_type_may_be_cast_to_one_that_runs() {
    let folder = Folder::new();
    let of_type = |code| proto::Tensor { data_type: Some(code), dims: vec![2], ..weight("c", &[]) };
    let doubles = |values: [f64; 2]| proto::Tensor { double_data: values.to_vec(), ..of_type(DOUBLE) };
    let cast = |input, output, to| proto::Node {
        attribute: vec![integer_attribute("to", to)],
        ..node("Cast", &[input], output)
    };
    let minus_one = [node("Sub", &["whole", "one"], "less"), cast("less", "f", 1)];
    let half = vec![0x00, 0x3c, 0x00, 0xc0];
    for (constant, nodes, expected) in [
        (doubles([0.1, -1e300]), vec![cast("c", "f", 1)], [0.1, f32::NEG_INFINITY]),
        (doubles([0.1, -2.5]), vec![node("CastLike", &["c", "x"], "f")], [0.1, -2.5]),
        // Through float32, the first would lose its last bit.
        (doubles([16_777_217., 2.9]), [&[cast("c", "whole", 7)], &minus_one[..]].concat(), [16_777_216., 1.]),
        (proto::Tensor { raw_data: Some(half.into()), ..of_type(10) }, vec![cast("c", "f", 1)], [1., -2.]),
        (proto::Tensor { int32_data: vec![-128, 127], ..of_type(3) }, vec![cast("c", "f", 1)], [-128., 127.]),
    ] {
        let value = proto::Attribute {
            name: Some("value".into()),
            t: Some(constant.clone()),
            r#type: Some(4),
            ..Default::default()
        };
        let as_node = proto::Node { attribute: vec![value], ..node("Constant", &[], "c") };
        for (weights, first) in [(vec![constant], vec![]), (vec![], vec![as_node])] {
            let nodes = [first, nodes.clone(), vec![node("Identity", &["f"], "y")]].concat();
            folder
                .write_model("m.onnx", graph(&["2"], nodes, [weights, vec![integers("one", &[1])]].concat()));
            assert_eq!(folder.y("m.onnx"), Tensor::new([2], expected.to_vec()).unwrap());
        }
    }
    folder.write_model("m.onnx", graph(&["2"], vec![node("Add", &["x", "c"], "y")], vec![doubles([1., 2.])]));
    folder.assert_bad_input("run m.onnx", &["mix float32 and float64"]);
}
