//! A hundred steps against PyTorch's, which `peers/training_reference.py` stores.

use anabranch::*;
use anabranch_tests::folder_from;

use crate::support::{distance, train};

const BATCHES: usize = 4;

#[test]
#[ignore = "needs ANABRANCH_TRAINING_REFERENCE, which .ci/run provides"]
fn weights_match_pytorch_after_a_hundred_steps() {
    let (folder, mut failures) = (folder_from("ANABRANCH_TRAINING_REFERENCE"), Vec::new());
    let load = |name: String| Tensors::load(folder.join(name + ".npz")).unwrap();
    for network in ["mlp", "cnn", "attention"] {
        let model = Model::load(folder.join(format!("{network}.onnx"))).unwrap();
        for loss in [Loss::CrossEntropy, Loss::MeanSquaredError] {
            let batches: Vec<_> =
                (0..BATCHES).map(|batch| load(format!("{network}.{loss}.{batch}"))).collect();
            for optimizer in [Optimizer::sgd(0.02, 0.9).unwrap(), Optimizer::adam(0.001).unwrap()] {
                let case = format!("{network}.{loss}.{}", optimizer.name());
                let (step, expected) =
                    (model.training_step(&Recipe::new(loss, optimizer)).unwrap(), load(case.clone()));
                assert_eq!(step.weight_names().len(), expected.len(), "{case}");
                let mut state = step.initial_state();
                train(&step, &mut state, &batches, 100);
                let [actual, expected] = [&state, &expected].map(|weights| {
                    step.weight_names()
                        .flat_map(|name| weights.get(name).unwrap().to_f64())
                        .collect::<Vec<_>>()
                });
                let error = distance(&actual, &expected);
                println!("{case}: off by {error:.1e}");
                failures.extend((error.is_nan() || error >= 1e-4).then_some((case, error)));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:?}");
}
