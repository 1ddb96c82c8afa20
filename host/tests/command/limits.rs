//! Input past each limit is refused, and large input below it is not slow, under a cap on memory and CPU time.

use std::fs::File;
use std::io::Write;

use anabranch::{Tensor, Tensors};

use crate::support::*;

fn capped_at(megabytes: u32) -> Folder {
    Folder::with_digits().capped(&format!("-v {}", megabytes << 10)).capped("-t 30")
}

#[test]
fn a_file_past_its_size_is_not_read() {
    let folder = capped_at(256);
    let label = Tensor::from_fn([10], |digit| digit as i64).unwrap();
    let mut data = Tensors::load(folder.path("images.npz")).unwrap();
    data.insert("label", label);
    data.save(folder.path("d.npz")).unwrap();
    let cases: [(_, _, u64); 7] = [
        ("run", "big.onnx", (2 << 30) - 1),
        ("plan", "big.json", 1 << 30),
        ("verify", "big.plan", 1 << 30),
        ("pack", "big.csv", 256 << 20),
        ("run digits.onnx --input", "big.npz", 64 << 30),
        ("run digits.onnx --input", "big.npy", 64 << 30),
        ("train digits.onnx --data d.npz --resume --checkpoint", "big.safetensors", 64 << 30),
    ];
    for (command, file, limit) in cases {
        File::create(folder.path(file)).unwrap().set_len(limit + 1).unwrap();
        folder.assert_bad_input(&format!("{command} {file}"), &[file, &format!("limit of {limit} bytes")]);
    }
}

#[test]
fn a_source_with_no_end_is_given_up() {
    capped_at(1500).assert_bad_input("run /dev/zero", &["limit of 536870912 bytes for a pipe"]);
    capped_at(256).assert_bad_input("verify /dev/zero", &["out of memory"]);
}

/// `inner` as a field of a protobuf message.
fn field(tag: u8, inner: &[u8]) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    prost::encode_length_delimiter(inner.len(), &mut bytes).unwrap();
    [&bytes, inner].concat()
}

#[test]
fn millions_of_empty_parts_are_counted_and_not_decoded() {
    let folder = capped_at(256);
    // Nodes, a node's attributes, a weight's entries, an input's dimensions, opsets, and a subgraph's nodes.
    for path in [&[7, 1][..], &[7, 1, 5], &[7, 5, 13], &[7, 11, 2, 1, 2, 1], &[8], &[7, 1, 5, 6, 1]] {
        let (last, outer) = path.split_last().unwrap();
        let many = field(*last, &[]).repeat((1 << 22) + 1);
        folder.write("m.onnx", outer.iter().rfold(many, |inner, &tag| field(tag, &inner)));
        folder.assert_bad_input("run m.onnx", &["limit of 4194304 nodes"]);
    }
}

#[test]
fn deep_nesting_overflows_no_stack() {
    let folder = capped_at(256);
    let deep = "[".repeat(1 << 20);
    for json in [
        deep.clone(),
        format!(r#"{{"buffers": [], "kernels": [{{"reads": {deep}"#),
        format!(r#"{{"x": {deep}"#),
    ] {
        folder.write("g.json", json);
        folder.assert_bad_input("plan g.json", &["not a valid kernel graph"]);
    }
    // A graph in an attribute of a node of a graph, and so on.
    let graph = (0..5000)
        .fold(Vec::new(), |graph, _| field(1, &[field(4, b"If"), field(5, &field(6, &graph))].concat()));
    folder.write("m.onnx", field(7, &graph));
    folder.assert_bad_input("run m.onnx", &["nested past the limit of 30"]);
    folder.write("m.onnx", vec![1 << 3 | 3; 1 << 20]);
    folder.assert_bad_input("run m.onnx", &["not an ONNX model"]);
}

#[test]
fn a_graph_with_too_many_kernels_is_refused_where_it_passes_the_limit() {
    let folder = capped_at(1500);
    folder.write("g.json", format!(r#"{{"buffers": [], "kernels": [{}"#, r#"{"name":""},"#.repeat(5 << 20)));
    folder.assert_bad_input("plan g.json", &["limit of 4194304 kernels"]);
    let stream = format!("[{}\"switch\"],", "\"switch\",".repeat(1 << 20));
    folder.write("p.json", format!(r#"{{"streams": [{}"#, stream.repeat(17)));
    folder.assert_bad_input("verify p.json", &["limit of 16777216 entries"]);
}

#[test]
fn an_archive_that_would_unpack_to_too_much_is_not_unpacked() {
    let folder = capped_at(256);
    let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (8000000, 1, 8, 8), }\n";
    let start = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    folder.write("claim.npy", &start);
    folder.assert_bad_input("run digits.onnx --input claim.npy", &["after 0 of the 512000000 values"]);
    folder.assert_bad_input("run digits.onnx --input image=images.npz", &["is an .npz archive"]);

    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file("image.npy", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&start).unwrap();
    let mut bytes = archive.finish().unwrap().into_inner();
    let size = bytes.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap() + 24;
    bytes[size..][..4].copy_from_slice(&2_048_000_128u32.to_le_bytes());
    folder.write("bomb.npz", bytes);
    folder.assert_bad_input(
        "run digits.onnx --input bomb.npz",
        &["unpacks to 2048000128 bytes, past the limit"],
    );
}

#[test]
fn folding_stops_before_it_takes_too_much_memory_or_time() {
    let folder = capped_at(256);
    let write = |nodes: &[proto::Node], shape: &[i64]| {
        let sum = [node("ReduceSum", &["t"], "sum"), node("Add", &["x", "sum"], "y")];
        let scalars =
            [("zero", 0), ("one", 1), ("end", 1 << 30)].map(|(name, value)| integers(name, &[value]));
        let weights = [integers("shape", shape)].into_iter().chain(scalars).collect();
        folder.write_model("m.onnx", graph(&["1"], [nodes, &sum].concat(), weights));
    };
    write(&[node("ConstantOfShape", &["shape"], "t")], &[1 << 15, 1 << 15]);
    folder.assert_bad_input("run m.onnx", &["ConstantOfShape", "4294967296 bytes", "folding limit"]);
    write(&[node("Range", &["zero", "end", "one"], "t")], &[]);
    folder.assert_bad_input("run m.onnx", &["Range", "folding limit"]);

    let square = [node("ConstantOfShape", &["shape"], "a"), node("MatMul", &["a", "a"], "t")];
    write(&square, &[4096, 4096]);
    folder.assert_bad_input("run m.onnx", &["MatMul", "operations"]);
    write(&square, &[16, 16]);
    folder.json("run m.onnx --folding-limit 3kB", 0);
    folder.assert_bad_input("run m.onnx --folding-limit 2kB", &["2048 bytes", "folding limit of 2000"]);
}

#[test]
fn a_tensor_past_its_limits_is_refused_and_one_past_the_memory_fails_the_run() {
    let folder = capped_at(256);
    folder.assert_bad_input("run digits.onnx --dim batch=100000000", &["limit of 2147483648 elements"]);
    assert!(
        folder.json("run digits.onnx --dim batch=200000", 3)["error"]
            .as_str()
            .unwrap()
            .contains("out of memory")
    );
    let axes: Vec<_> = (0..500_000).collect();
    folder.write_model(
        "m.onnx",
        graph(&["1"], vec![node("Unsqueeze", &["x", "axes"], "y")], vec![integers("axes", &axes)]),
    );
    folder.assert_bad_input("run m.onnx", &["500000 axes are past the limit of 12"]);
}

#[test]
fn planning_a_huge_window_takes_no_table_that_cannot_be_had() {
    let folder = capped_at(256);
    let write = |op_type, kernel: i64, pad: i64| {
        let list = |(name, ints): (&str, Vec<i64>)| proto::Attribute {
            name: Some(name.into()),
            ints,
            r#type: Some(7),
            ..Default::default()
        };
        let attribute = [("kernel_shape", vec![kernel]), ("pads", vec![pad, 0])].map(list).to_vec();
        folder.write_model(
            "m.onnx",
            graph(&["1", "1", "4"], vec![proto::Node { attribute, ..node(op_type, &["x"], "y") }], vec![]),
        );
    };
    for (op_type, kernel) in [("MaxPool", 2), ("MaxPool", 1 << 30), ("AveragePool", 1 << 30)] {
        write(op_type, kernel, 1 << 30);
        folder.json("plan m.onnx", 0);
    }
    write("AveragePool", 2, 1 << 30);
    assert!(folder.json("plan m.onnx", 3)["error"].as_str().unwrap().contains("out of memory"));
}

#[test]
fn weights_cannot_multiply_their_external_file() {
    let folder = capped_at(256);
    folder.write("w.data", vec![0; 8 << 20]);
    let write = |step: u64| {
        let weights =
            (0..1000).map(|number| external(&format!("w{number}"), 1 << 20, "w.data", number * step));
        folder.write_model("m.onnx", graph(&["1"], vec![node("Relu", &["x"], "y")], weights.collect()));
    };
    write(0);
    folder.json("run m.onnx", 0);
    write(4);
    folder.assert_bad_input("run m.onnx", &["\"w2\"", "overlap"]);
}

/// Time that grew with the square of any of these counts would pass the cap.
#[test]
fn a_model_may_have_very_many_nodes_inputs_weights_and_outputs() {
    let (folder, mut graph, mut inputs) = (capped_at(2000), proto::Graph::default(), Tensors::new());
    for number in 0..60_000 {
        let [x, w, y] = ["x", "w", "y"].map(|name| format!("{name}{number}"));
        graph.input.push(value(&x, FLOAT, &["1"]));
        graph.initializer.push(weight(&w, &[number as f32]));
        graph.node.push(node("Add", &[&x, &w], &y));
        graph.output.push(value(&y, FLOAT, &["1"]));
        inputs.insert(x, Tensor::new([1], vec![1f32]).unwrap());
    }
    folder.write_model("m.onnx", graph);
    inputs.save(folder.path("x.npz")).unwrap();
    assert_eq!(folder.json("run m.onnx --input x.npz --streams 2", 0)["outputs"][59_999]["max"], 60_000.0);
}
