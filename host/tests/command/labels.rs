//! Labels in each form, and data that is found bad before the first step.

use anabranch::{DType, Dim, ModelBuilder, Node, Tensor, Tensors};

use crate::support::*;
use crate::training::{TRAIN, with_task};

/// For the task's 50 samples, rows that have `hot` at the class and `cold` elsewhere.
fn rows(hot: f32, cold: f32) -> Tensor {
    Tensor::from_fn([50, 3], |at| if at / 3 % 3 == at % 3 { hot } else { cold }).unwrap()
}

#[test]
fn one_hot_labels_train_as_class_numbers_do() {
    let folder = with_task();
    let train = |options: &str| folder.json(&format!("{TRAIN} --epochs 3 --holdout d.npz{options}"), 0);
    let expected = train("");
    let integers = Tensor::from_fn([50, 3], |at| i32::from(at / 3 % 3 == at % 3)).unwrap();
    for (labels, options) in [(rows(1., 0.), ""), (rows(1., 0.), " --loss cross-entropy"), (integers, "")] {
        folder.replace_array("d.npz", "label", labels);
        let report = train(options);
        assert!((report["loss"].as_f64().unwrap() - expected["loss"].as_f64().unwrap()).abs() < 1e-5);
        assert_eq!(report["accuracy"], expected["accuracy"]);
    }
}

#[test]
fn labels_that_look_like_probabilities_never_get_mse_unasked() {
    let folder = with_task();
    for (labels, options, loss) in [
        (rows(0.9, 0.05), "", "cross-entropy"),
        (rows(0.33, 0.33), "", "cross-entropy"),
        (rows(1., 0.), " --loss mse", "mse"),
        (rows(2., -0.5), "", "mse"),
    ] {
        folder.replace_array("d.npz", "label", labels);
        let Outcome { status, stdout, .. } = folder.run(&format!("{TRAIN}{options}"));
        assert!(status == 0 && stdout.contains(&format!(" {loss}, adam")), "{stdout}");
    }
    let mut labels = rows(1., 0.);
    labels.values_mut::<f32>().unwrap()[3 * 41..3 * 42].fill(0.);
    folder.replace_array("d.npz", "label", labels);
    folder.assert_bad_input(TRAIN, &["sample 41", "--loss"]);
}

#[test]
fn a_loss_that_the_labels_chose_and_that_does_not_suit_them_points_to_the_option() {
    let folder = with_task();
    let integers = Tensor::from_fn([50, 7], |_| 0i64).unwrap();
    let floats = Tensor::from_fn([50, 7], |_| 2.5f32).unwrap();
    for (labels, loss) in [(integers, "cross-entropy"), (floats, "mse")] {
        folder.replace_array("d.npz", "label", labels);
        folder.assert_bad_input(TRAIN, &[loss, "the labels chose that loss"]);
        let outcome = folder.run(&format!("{TRAIN} --loss {loss}"));
        assert!(outcome.status == 2 && !outcome.stderr.contains("chose"), "{}", outcome.stderr);
    }
}

#[test]
fn padded_positions_are_left_out_and_integers_that_are_not_one_hot_are_refused() {
    let folder = with_task();
    let labels =
        |value: fn(usize, usize) -> i32| Tensor::from_fn([50, 3], |at| value(at / 3, at % 3)).unwrap();
    let padded = labels(|sample, class| i32::from(sample < 9 && sample % 3 == class));
    folder.replace_array("d.npz", "label", padded.convert(DType::F32).unwrap());
    folder.assert_bad_input(TRAIN, &["sample 9", "--loss"]);
    let report = folder.json(&format!("{TRAIN} --loss cross-entropy --epochs 99 --holdout d.npz"), 0);
    assert_eq!(report["accuracy"], 1.0);

    for (bad, sample) in [
        (labels(|sample, class| i32::from(class == 0 || sample == 20)), "sample 20"),
        (labels(|_, _| 0), "sample 0"),
    ] {
        folder.replace_array("d.npz", "label", bad);
        folder.assert_bad_input(TRAIN, &[sample, "not one-hot"]);
    }
}

#[test]
fn a_bad_sample_is_named_before_the_first_step() {
    let with = |tensor: Tensor, at: usize, value: f32| {
        let mut tensor = tensor;
        tensor.values_mut().unwrap()[at] = value;
        tensor
    };
    for (name, tensor, options, words) in [
        (
            "label",
            Tensor::from_fn([50], |at| if at == 49 { 3 } else { 0 }).unwrap(),
            "",
            ["sample 49", "a label is 3"],
        ),
        (
            "label",
            Tensor::from_fn([50], |at| -i32::from(at >= 7)).unwrap(),
            "",
            ["sample 7", "a label is -1"],
        ),
        ("label", with(rows(2., 0.), 100, f32::NAN), "", ["sample 33", "a label is NaN"]),
        ("label", with(rows(1., 0.), 4, -0.5), " --loss cross-entropy", ["sample 1", "a probability"]),
        ("x", with(rows(1., 0.), 140, f32::NAN), "", ["sample 46", "\"x\" holds NaN"]),
        ("x", with(rows(1., 0.), 140, f32::INFINITY), "", ["sample 46", "\"x\" holds inf"]),
    ] {
        let folder = with_task();
        folder.replace_array("d.npz", name, tensor);
        folder.assert_bad_input(
            &format!("{TRAIN} --no-shuffle --checkpoint c --checkpoint-every 1{options}"),
            &words,
        );
        assert_eq!(folder.names(), ["d.npz", "m.onnx"]);
    }
}

#[test]
fn a_token_past_the_table_is_named_and_a_nan_that_the_model_replaces_is_taken() {
    let folder = Folder::new();
    let model = ModelBuilder::new(17)
        .input("token", DType::I64, ["n"])
        .input("x", DType::F32, [Dim::from("n"), 2.into()])
        .weight("table", Tensor::from_fn([5, 2], |at| at as f32).unwrap())
        .node(Node::new("Gather", &["table", "token"], &["row"]))
        .node(Node::new("IsNaN", &["x"], &["is_missing"]))
        .node(Node::new("Where", &["is_missing", "row", "x"], &["y"]));
    model.output("y").build().unwrap().save(folder.path("m.onnx")).unwrap();
    let tokens = |last: i32| Tensor::from_fn([90], |at| if at == 77 { last } else { at as i32 % 5 }).unwrap();
    let (x, label) = (Tensor::from_fn([90, 2], |_| f32::NAN).unwrap(), Tensor::from_fn([90], |_| 1).unwrap());
    Tensors::from([("token", tokens(4)), ("x", x), ("label", label)]).save(folder.path("d.npz")).unwrap();
    folder.json("train m.onnx --data d.npz", 0);
    folder.replace_array("d.npz", "token", tokens(5));
    folder.assert_bad_input("train m.onnx --data d.npz", &["sample 77", "\"token\" holds 5"]);
}

#[test]
fn a_bad_sample_at_the_end_of_the_holdout_is_found_before_training() {
    let folder = with_task();
    folder.write("h.npz", folder.read("d.npz"));
    folder.replace_array("h.npz", "label", Tensor::from_fn([50], |at| 3 * i32::from(at == 49)).unwrap());
    folder.assert_bad_input(&format!("{TRAIN} --holdout h.npz --checkpoint c"), &["h.npz", "sample 49"]);
    assert!(!folder.path("c").exists());
}
