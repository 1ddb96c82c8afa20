//! `compile`. What it writes is run by tests/peers/check_chip_onnx.py, and under QEMU by .ci/chips.

use crate::support::*;

/// Padded 3×3 convolutions of a 4×32×32 image, which has 16 KiB, as each of their outputs has.
fn convolutions(count: usize) -> proto::Graph {
    let name = |at: usize| match at {
        0 => "x".to_owned(),
        _ if at == count => "y".to_owned(),
        _ => format!("t{at}"),
    };
    let pads = proto::Attribute {
        name: Some("pads".into()),
        ints: vec![1; 4],
        r#type: Some(7),
        ..Default::default()
    };
    let conv =
        |at| proto::Node { attribute: vec![pads.clone()], ..node("Conv", &[&name(at), "w"], &name(at + 1)) };
    graph(&["1", "4", "32", "32"], (0..count).map(conv).collect(), vec![random_weight("w", &[4, 4, 3, 3])])
}

fn arena_bytes(folder: &Folder, options: &str, status: i32) -> u64 {
    folder.json(format!("compile m.onnx --target cortex-m4 {options}").trim_end(), status)["arena_bytes"]
        .as_u64()
        .unwrap()
}

#[test]
fn the_sizes_that_are_printed_are_constants_in_rust_and_in_c() {
    let folder = Folder::new();
    folder.write_model("My-Model.onnx", convolutions(2));
    let report = folder.json("compile My-Model.onnx --target Cortex_M4 --output out", 0);
    let [rust, c] =
        ["out/src/lib.rs", "out/c/my_model.h"].map(|name| String::from_utf8(folder.read(name)).unwrap());
    for size in ["arena_bytes", "weight_bytes", "flash_bytes", "kernels"] {
        let (constant, value) = (size.to_uppercase(), &report[size]);
        assert!(rust.contains(&format!("pub const {constant}: usize = {value};")), "{size}");
        assert!(c.contains(&format!("#define MY_MODEL_{constant} {value}u")), "{size}");
    }
    assert_eq!(report["weight_bytes"], folder.read("out/src/my_model.weights").len());
}

#[test]
fn bands_keep_no_inner_tensor_whole_and_a_limit_that_is_named_is_met() {
    let folder = Folder::new();
    folder.write_model("m.onnx", convolutions(3));
    let smallest = arena_bytes(&folder, "--memory-limit 1", 1);
    // The input and the output are channels-first, so each is whole once, and neither is while the other is.
    assert!(smallest < 3 * (16 << 10), "{smallest}");
    assert!(arena_bytes(&folder, &format!("--memory-limit {smallest}"), 0) <= smallest);

    let instructions = |limit| {
        folder.json(&format!("compile m.onnx --target rv32 --memory-limit {limit}"), 0)["estimated_instructions"].as_u64()
    };
    assert!(instructions(1 << 20) <= instructions(smallest + 4096));
}

#[test]
fn an_elementwise_layer_updates_its_input_in_place() {
    let folder = Folder::new();
    let nodes = vec![node("Tanh", &["x"], "t"), node("Sigmoid", &["t"], "y")];
    folder.write_model("m.onnx", graph(&["1000"], nodes, vec![]));
    assert_eq!(arena_bytes(&folder, "", 0), 4000);
}

#[test]
fn the_8_bit_ports_of_an_onnx_model_state_their_scales() {
    let (folder, uint8) = (Folder::new(), 2);
    let scalar = |tensor| proto::Tensor { dims: vec![], ..tensor };
    let zero = proto::Tensor { data_type: Some(uint8), int32_data: vec![7], ..weight("zero", &[]) };
    let nodes = vec![
        node("Transpose", &["x"], "a"),
        node("DequantizeLinear", &["a", "half", "zero"], "b"),
        node("QuantizeLinear", &["b", "quarter"], "c"),
        node("Flatten", &["c"], "y"),
    ];
    let weights = [weight("half", &[0.5]), weight("quarter", &[0.25]), zero].map(scalar).into();
    let [input, output] = ["x", "y"].map(|name| vec![value(name, uint8, &["2", "2"])]);
    folder.write_model("m.onnx", proto::Graph { input, output, ..graph(&[], nodes, weights) });
    folder.json("compile m.onnx --target rv32 --output out", 0);
    let header = String::from_utf8(folder.read("out/c/m.h")).unwrap();
    for line in ["INPUT_SCALE 0.5f", "INPUT_ZERO_POINT (7)", "OUTPUT_SCALE 0.25f", "OUTPUT_ZERO_POINT (0)"] {
        assert!(header.contains(&format!("#define M_{line}")), "{header}");
    }
}

#[test]
fn a_huge_window_is_not_gone_through_tap_by_tap() {
    let folder = Folder::new();
    let list = |name: &str, ints| proto::Attribute {
        name: Some(name.into()),
        ints,
        r#type: Some(7),
        ..Default::default()
    };
    let attribute = vec![list("kernel_shape", vec![8_000_001]), list("pads", vec![4_000_000; 2])];
    let pool = proto::Node { attribute, ..node("MaxPool", &["x"], "y") };
    folder.write_model("m.onnx", graph(&["1", "1", "1000000"], vec![pool], vec![]));
    assert_eq!(arena_bytes(&folder, "", 0), 8_000_000);
}

#[test]
fn names_from_the_model_stay_text() {
    let (folder, name) = (Folder::new(), "a\"; } */ @name@ \n#error \u{202e}\\");
    let relu = proto::Node { name: Some(name.into()), ..node("Relu", &[name], "y") };
    let input = vec![value(name, FLOAT, &["4"])];
    folder.write_model("m.onnx", proto::Graph { input, ..graph(&["4"], vec![relu], vec![]) });
    folder.json("compile m.onnx --target rv32 --output out", 0);
    for file in ["out/src/lib.rs", "out/c/m.h"] {
        let text = String::from_utf8(folder.read(file)).unwrap();
        let literal = r#""a\"; } */ @name@ \n#error \u{202e}\\""#;
        assert!(text.is_ascii() && text.contains(literal), "{text}");
        assert_eq!(text.matches("#error").count(), text.matches(literal).count());
    }
}

#[test]
fn compiling_again_replaces_its_own_files_and_no_others() {
    let folder = Folder::new();
    folder.write_model("m.onnx", convolutions(1));
    folder.json("compile m.onnx --target cortex-m0 --output out", 0);
    folder.json("compile m.onnx --target cortex-m55 --output out", 0);
    assert!(String::from_utf8(folder.read("out/Cargo.toml")).unwrap().contains("cortex-m55"));

    folder.write("firmware/src/lib.rs", "// Mine");
    folder.assert_bad_input("compile m.onnx --target rv32 --output firmware", &["lib.rs", "would be lost"]);
    assert_eq!(folder.read("firmware/src/lib.rs"), b"// Mine");
    assert!(!folder.path("firmware/Cargo.toml").exists());
}

#[test]
fn one_error_lists_all_that_a_chip_lacks() {
    let folder = Folder::new();
    let nodes =
        vec![node("Erf", &["x"], "a"), node("Relu", &["a"], "b"), node("CumSum", &["b", "axis"], "y")];
    let axis = proto::Tensor { dims: vec![], ..integers("axis", &[0]) };
    folder.write_model("m.onnx", graph(&["n"], nodes, vec![axis]));
    folder.assert_bad_input(
        "compile m.onnx --target rv32 --dim n=4",
        &["not supported on rv32", "Erf", "CumSum"],
    );
    folder.assert_bad_input("compile m.onnx --target rv32", &["\"n\"", "unbound", "--dim"]);
    folder.assert_bad_input("compile m.onnx --target avr", &["avr", "cortex-m4, cortex-m55"]);
    folder.assert_bad_input("compile m.onnx --target rv32 --dim n=100000000", &["limit of 268435452"]);
}
