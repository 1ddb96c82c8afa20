//! What a recipe trains, what it refuses, and the step that it makes.

use anabranch::*;
use anabranch_tests::{difference_beyond, digits, random};

use crate::support::{joined, mlp, run, sgd, train};

const SIZES: [usize; 3] = [4, 6, 3];

fn classifier() -> Model {
    mlp(SIZES).output("y").build().unwrap()
}

fn batch<const N: usize>(labels: [i64; N]) -> Tensors {
    [("x", random(&[N, SIZES[0]], 7)), ("label", Tensor::new([N], labels.to_vec()).unwrap())].into()
}

fn first_step(model: &Model, recipe: &Recipe, batch: &Tensors) -> Result<Tensors> {
    let step = model.training_step(recipe)?;
    run(step.model(), &joined(batch, &step.initial_state()))
}

fn trained_names(model: &Model, recipe: &Recipe) -> Vec<String> {
    model.training_step(recipe).unwrap().weight_names().map(str::to_owned).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn the_digit_classifier_learns_from_random_weights() {
    let (model, images, labels) = digits(2);
    let step = model.training_step(&Recipe::new(Loss::CrossEntropy, Optimizer::adam(0.01).unwrap())).unwrap();
    let batch = joined(&images, &[("label", Tensor::new([20], labels.clone()).unwrap())].into());
    let mut state = step.random_state(0);
    let losses = train(&step, &mut state, &[batch], 30);
    assert!((losses[0] - 10f64.ln()).abs() < 0.2 && losses[29] < 0.05, "{losses:?}");

    let weights = step.weight_names().map(|name| (name, state.get(name).unwrap().clone())).collect();
    let trained = model.with_weights(&weights).unwrap();
    assert_eq!(trained.weights(), weights);
    assert_eq!(run(&trained, &images).unwrap().get("digit").unwrap().values::<i64>().unwrap(), labels);
}

#[test]
fn a_step_is_the_same_in_any_legal_order() {
    let (model, images, labels) = digits(4);
    let step = model.training_step(&Recipe::new(Loss::CrossEntropy, Optimizer::adam(0.01).unwrap())).unwrap();
    let mut inputs = joined(&images, &step.random_state(0));
    inputs.insert("label", Tensor::new([40], labels).unwrap());
    let mut executable = step.model().compile(&CompileOptions::new().inputs(&inputs).streams(3)).unwrap();
    let expected = executable.run(&inputs).unwrap().clone();
    assert!(executable.plan().streams() > 1);
    (0..4).for_each(|seed| assert_eq!(executable.run_shuffled(&inputs, seed).unwrap(), &expected));
}

#[test]
fn a_step_lists_its_state_and_compiles_for_any_batch() {
    let recipe = Recipe::new(Loss::CrossEntropy, Optimizer::adam(0.01).unwrap())
        .freeze("w1")
        .freeze("b1")
        .freeze("b2");
    assert_eq!(
        recipe.to_string(),
        r#"cross-entropy, adam(lr=0.01, betas=(0.9, 0.999), eps=1e-8), frozen "b1", frozen "b2", frozen "w1""#
    );
    let step = classifier().training_step(&recipe).unwrap();
    let inputs: Vec<_> = step.model().inputs().iter().map(ModelInput::name).collect();
    assert_eq!(inputs, ["x", "label", "w2", "w2.first_moment", "w2.second_moment", "adam.steps"]);
    assert!(step.pairs().all(|(input, output)| output == format!("{input}.next")) && step.pairs().len() == 4);
    assert_eq!(step.initial_state().get("w2"), classifier().weights().get("w2"));
    for batch in [1, 33] {
        let executable = step.model().compile(&CompileOptions::new().dim("batch", batch)).unwrap();
        assert_eq!(executable.inputs().nth(1).unwrap().1.shape(), [batch]);
        assert_eq!(executable.outputs().next().map(|(name, ty)| (name, ty.shape())), Some(("loss", &[][..])));
    }
    assert_eq!(classifier().training_step(&sgd(Loss::CrossEntropy)).unwrap().pairs().len(), 4);
}

#[test]
fn a_final_softmax_is_not_applied_twice_and_other_outputs_are_ignored() {
    let (recipe, batch) = (sgd(Loss::CrossEntropy), batch([0, 2, 1]));
    let expected = first_step(&classifier(), &recipe, &batch).unwrap();
    for op_type in ["Softmax", "LogSoftmax"] {
        let model = mlp(SIZES)
            .node(Node::new("ArgMax", &["y"], &["class"]))
            .node(Node::new(op_type, &["y"], &["p"]))
            .node(Node::new("Floor", &["h"], &["unused"]))
            .output("class")
            .output("p")
            .output("unused");
        assert_eq!(first_step(&model.build().unwrap(), &recipe, &batch).unwrap(), expected);
    }
    let model = mlp(SIZES).output("y").output("h").build().unwrap();
    assert_eq!(trained_names(&model, &recipe.prediction("h")), ["w1", "b1"]);
}

#[test]
fn classes_lie_along_the_second_axis_or_the_last() {
    let loss_of = |shape: [usize; 3], order: [i64; 3], label: [usize; 2]| {
        let model = ModelBuilder::new(20).weight("w", random(&shape, 1)).output("y");
        let model = model.node(Node::new("Transpose", &["w"], &["y"]).attribute("perm", order)).build()?;
        let label = Tensor::from_fn(label, |at| at as i64 % 3)?;
        first_step(&model, &sgd(Loss::CrossEntropy), &[("label", label)].into())
    };
    let [last, second] = [[0, 1, 2], [0, 2, 1]].map(|order| loss_of([2, 5, 3], order, [2, 5]).unwrap());
    last.iter()
        .zip(second.iter())
        .for_each(|((_, a), (_, b))| assert_eq!(difference_beyond(1e-6, a, b), None));
    assert_refused(loss_of([2, 3, 3], [0, 1, 2], [2, 3]), "second axis or the last");
}

#[test]
fn a_vector_of_labels_fits_a_column_of_outputs() {
    let model = mlp([4, 6, 1]).output("y").build().unwrap();
    let step = |shape: &[usize]| {
        first_step(
            &model,
            &sgd(Loss::MeanSquaredError),
            &[("x", random(&[5, 4], 1)), ("label", random(shape, 2))].into(),
        )
    };
    assert_eq!(step(&[5]).unwrap(), step(&[5, 1]).unwrap());
    assert_refused(step(&[5, 2]), "[5, 1], but the label is [5, 2]");
}

/// The statistics are `mean` and whichever weight `variance` names.
fn normalised(variance: &str) -> Model {
    let model = mlp(SIZES)
        .weight("ones", Tensor::new([3], vec![1f32; 3]).unwrap())
        .weight("shift", random(&[3], 1))
        .weight("mean", random(&[3], 2))
        .weight("gain", Tensor::scalar(2f32))
        .weight("floor", Tensor::new([1], vec![-1f32]).unwrap())
        .weight("threshold", random(&[3], 3))
        .node(Node::new("Identity", &["ones"], &["variance"]))
        .node(Node::new("BatchNormalization", &["y", "ones", "shift", "mean", variance], &["n"]))
        .node(Node::new("Mul", &["n", "gain"], &["m"]))
        .node(Node::new("Clip", &["m", "floor"], &["c"]))
        .node(Node::new("Less", &["c", "threshold"], &["is_low"]))
        .node(Node::new("Where", &["is_low", "c", "n"], &["out"]));
    model.output("out").build().unwrap()
}

#[test]
fn only_parameters_train() {
    let (model, recipe) = (normalised("variance"), sgd(Loss::CrossEntropy));
    assert_eq!(trained_names(&model, &recipe), ["w1", "b1", "w2", "b2", "ones", "shift"]);
    let changed = model.with_weights(&[("ones", random(&[3], 5))].into()).unwrap();
    assert_eq!(changed.weights().get("variance"), model.weights().get("ones"));
    assert_refused(
        normalised("ones").training_step(&recipe),
        r#""ones" is a parameter, but also a setting of node "n""#,
    );
}

#[test]
fn random_weights_suit_their_use() {
    let state = normalised("variance").training_step(&sgd(Loss::CrossEntropy)).unwrap().random_state(1);
    assert_eq!(
        ["ones", "shift", "b2"].map(|name| state.get(name).unwrap().to_f64()),
        [[1.0; 3], [0.0; 3], [0.0; 3]]
    );

    let model = ModelBuilder::new(20)
        .input("x", DType::F32, [1, 100])
        .weight("w", random(&[4, 25, 10], 1))
        .weight("shape", Tensor::new([2], vec![100i64, 10]).unwrap())
        .node(Node::new("Reshape", &["w", "shape"], &["matrix"]))
        .node(Node::new("MatMul", &["x", "matrix"], &["y"]));
    let step = model.output("y").build().unwrap().training_step(&sgd(Loss::CrossEntropy)).unwrap();
    let largest =
        step.random_state(1).get("w").unwrap().to_f64().into_iter().fold(0.0, |most, w| w.abs().max(most));
    assert!((0.099..0.1001).contains(&largest), "{largest}");
    assert!(step.random_state(1) == step.random_state(1) && step.random_state(1) != step.random_state(2));
}

#[test]
fn an_operator_with_no_gradient_is_named_if_it_is_in_the_way() {
    let model = mlp(SIZES)
        .weight("scale", random(&[3], 1))
        .node(Node::new("Floor", &["y"], &["whole"]).named("stairs"))
        .node(Node::new("Mul", &["whole", "scale"], &["out"]));
    let (model, recipe) = (model.output("out").build().unwrap(), sgd(Loss::CrossEntropy));
    assert_refused(first_step(&model, &recipe, &batch([0])), r#"node "stairs" (Floor) has no gradient"#);
    first_step(&model, &["w1", "b1", "w2", "b2"].into_iter().fold(recipe, Recipe::freeze), &batch([0]))
        .unwrap();
}

#[test]
fn bad_input_is_refused_by_name() {
    let (model, recipe) = (classifier(), || sgd(Loss::CrossEntropy));
    assert_refused(first_step(&model, &recipe(), &batch([0, 3])), "label 3 is out of range for 3 classes");
    assert_refused(first_step(&model, &recipe(), &batch([-1, 0])), "label -1 is out of range");
    assert_refused(first_step(&model, &recipe(), &batch([])), "float32 [0, 3]");
    let too_few = joined(&batch([0, 1]), &[("x", random(&[5, 4], 1))].into());
    assert_refused(first_step(&model, &recipe(), &too_few), "a label of [2]");
    assert_refused(model.training_step(&recipe().freeze("w3")), r#"cannot freeze "w3""#);
    assert_refused(model.training_step(&recipe().prediction("z")), r#"no output "z""#);
    let all_frozen = ["w1", "b1", "w2", "b2"].into_iter().fold(recipe(), Recipe::freeze);
    assert_refused(model.training_step(&all_frozen), "no trainable weight");
    let clashing = mlp(SIZES).input("label", DType::F32, [1]).output("y").build().unwrap();
    assert_refused(clashing.training_step(&recipe()), r#"the name "label""#);

    let gradients = model.gradients(&recipe()).unwrap();
    assert_refused(gradients.training_step(&recipe()), "already computes gradients");
    let options = CompileOptions::new().dim("batch", 1).constant("b1", random(&[6], 1));
    assert_refused(gradients.compile(&options), r#""b1" changes in training"#);

    assert_refused(model.with_weights(&[("w3", random(&[1], 1))].into()), r#"no weight "w3""#);
    assert_refused(model.with_weights(&[("b1", random(&[1], 1))].into()), "float32 [6], not float32 [1]");
    for rate in [0.0, -1.0, f64::NAN, 1e300] {
        assert_refused(Optimizer::sgd(rate, 0.0), "the learning rate");
        assert_refused(Optimizer::adam(rate), "the learning rate");
    }
    assert_refused(Optimizer::sgd(0.1, 1.0), "the momentum is 1");
    assert_refused(Optimizer::adam_with(0.1, [0.9, -0.1], 1e-8), "a beta is -0.1");
    assert_refused(Optimizer::adam_with(0.1, [0.9, 0.9], 0.0), "epsilon is 0");
}
