//! Input files as NumPy saves them; `numpy/write.py` wrote these.

use anabranch::{DType, Tensor, Tensors};

use crate::support::*;

fn folder_with(files: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.write_model("m.onnx", graph(&["rows", "3"], vec![node("Identity", &["x"], "y")], vec![]));
    files.iter().for_each(|file| folder.copy("host/tests/command/numpy", file));
    folder
}

#[test]
fn every_way_of_saving_an_array_gives_the_same_input() {
    let expected = Tensor::new([2, 3], vec![0f32, 1., 2., 3., 4., 5.]).unwrap();
    let arrays = ["float64_fortran.npy", "big_endian.npy", "float16.npy", "uint8.npy"];
    for file in arrays.into_iter().chain(["compressed.npz", "unnamed.npz", "with_labels.npz"]) {
        assert_eq!(folder_with(&[file]).y(&format!("m.onnx --input {file}")), expected, "{file}");
    }
    assert_eq!(folder_with(&arrays).y("m.onnx --input x=float16.npy"), expected);
}

#[test]
fn a_float64_that_overflows_float32_is_refused_and_an_infinite_one_is_not() {
    let folder = folder_with(&["float64_fortran.npy"]);
    let with_last = |value: f64| {
        let file = folder.read("float64_fortran.npy");
        folder.write("x.npy", [&file[..file.len() - 8], &value.to_le_bytes()].concat());
    };
    with_last(-3.5e38);
    folder.assert_bad_input("run m.onnx --input x.npy", &["\"x\"", "-3.5e38", "does not fit float32"]);
    with_last(f64::INFINITY);
    assert_eq!(folder.y("m.onnx --input x.npy").to_f64()[5], f64::INFINITY);
}

#[test]
fn outputs_of_every_type_and_name_survive_saving() {
    let folder = Folder::new();
    let tensors = Tensors::from([
        ("/layer/out:0", Tensor::scalar(1.5f32)),
        ("größe", Tensor::new([2], vec![i64::MIN, 7]).unwrap()),
        ("empty", Tensor::new::<i32>([0, 3], vec![]).unwrap()),
        ("half", Tensor::scalar(anabranch::half::f16::from_f32(0.1))),
        ("double", Tensor::scalar(0.1f64)),
        ("pixels", Tensor::new([3], vec![0u8, 7, 255]).unwrap()),
        ("hash", Tensor::scalar(u64::MAX)),
        ("mask.npy", Tensor::new([1, 2], vec![true, false]).unwrap()),
    ]);
    tensors.save(folder.path("all.npz")).unwrap();
    assert_eq!(Tensors::load(folder.path("all.npz")).unwrap(), tensors);
}

#[test]
fn types_that_numpy_lacks_are_saved_as_wider_ones() {
    let (folder, values) = (Folder::new(), Tensor::new([3], vec![1u8, 7, 0]).unwrap());
    for (dtype, saved) in [(DType::BF16, DType::F32), (DType::I4, DType::I8), (DType::U4, DType::U8)] {
        Tensors::from([("x", values.convert(dtype).unwrap())]).save(folder.path("x.npz")).unwrap();
        assert_eq!(
            Tensors::load(folder.path("x.npz")).unwrap().get("x"),
            Some(&values.convert(saved).unwrap())
        );
    }
}

#[test]
fn mismatched_inputs_name_the_cause() {
    let folder = folder_with(&["float16.npy", "text.npy"]);
    let save = |name, tensor| Tensors::from([(name, tensor)]).save(folder.path("in.npz")).unwrap();
    save("x", Tensor::new([3, 2], vec![0f32; 6]).unwrap());
    folder.assert_bad_input("run m.onnx --input in.npz", &["\"x\" is float32 [3, 2]", "[rows, 3]"]);
    save("z", Tensor::scalar(0f32));
    folder.assert_bad_input("run m.onnx --input in.npz", &["missing: \"x\"", "\"z\""]);
    folder.assert_bad_input("run m.onnx --input z=float16.npy", &["no input \"z\""]);
    folder.assert_bad_input("run m.onnx --input float16.npy --dim rows=5", &["\"rows\" is 2", "5"]);
    folder.assert_bad_input("run m.onnx --input float16.npy --input x=float16.npy", &["twice"]);
    folder.assert_bad_input("run m.onnx --input text.npy", &["text.npy", "not a number"]);

    let mut ids = graph(&[], vec![node("Identity", &["x"], "y")], vec![]);
    (ids.input, ids.output) = (vec![value("x", 6, &[])], vec![value("y", 6, &[])]);
    folder.write_model("ids.onnx", ids);
    for (tensor, cause) in
        [(Tensor::scalar(0.5f32), "float32, where int32"), (Tensor::scalar(1i64 << 40), "does not fit int32")]
    {
        save("x", tensor);
        folder.assert_bad_input("run ids.onnx --input in.npz", &["\"x\"", cause]);
    }
}

#[test]
fn an_input_file_cut_anywhere_is_called_truncated() {
    for file in ["float64_fortran.npy", "compressed.npz"] {
        let folder = folder_with(&[file]);
        let whole = folder.read(file);
        for len in (0..whole.len()).step_by(13) {
            folder.write(file, &whole[..len]);
            folder.assert_bad_input(&format!("run m.onnx --input {file}"), &[file, "truncated"]);
        }
    }
}

#[test]
fn a_damaged_archive_is_refused() {
    let folder = folder_with(&["unnamed.npz"]);
    let mut bytes = folder.read("unnamed.npz");
    let last_value = bytes.windows(4).position(|window| window == 5f32.to_le_bytes()).unwrap();
    bytes[last_value] ^= 1;
    folder.write("unnamed.npz", bytes);
    folder.assert_bad_input("run m.onnx --input unnamed.npz", &["unnamed.npz", "damaged"]);
}

#[test]
fn a_header_that_is_huge_or_deeply_nested_is_refused_at_once() {
    let folder = folder_with(&[]);
    folder.write("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{");
    folder.assert_bad_input("run m.onnx --input x.npy", &["limit of 10000"]);
    folder.write("x.npy", [&b"\x93NUMPY\x01\x00\x40\x00"[..], &[b'['; 64]].concat());
    folder.assert_bad_input("run m.onnx --input x.npy", &["nested"]);
}
