//! A hundred steps of a two-layer network, against the same worked out element by element in `f64`.

use anabranch::*;
use anabranch_tests::random;

use crate::support::{distance, mlp, train};

const SIZES: [usize; 3] = [7, 20, 5];
const BATCH: usize = 13;
const NAMES: [&str; 4] = ["w1", "b1", "w2", "b2"];

type Weights = [Vec<f64>; 4];

/// Changes a weight and its two averages, given its gradient and the number of the step, from 1.
type Rule = fn(&mut f64, &mut [f64; 2], f64, i32);

fn layer(x: &[f64], weights: &[f64], bias: &[f64]) -> Vec<f64> {
    let dot = |row: &[f64]| row.iter().zip(x).map(|(w, x)| w * x).sum::<f64>();
    weights.chunks(x.len()).zip(bias).map(|(row, bias)| dot(row) + bias).collect()
}

/// One row's share of the loss, and its gradient.
fn row_loss(loss: Loss, y: &[f64], label: &[f64]) -> (f64, Vec<f64>) {
    if loss == Loss::CrossEntropy {
        let (total, class) = (y.iter().map(|y| y.exp()).sum::<f64>(), label[0] as usize);
        let slope = |at: usize| (y[at].exp() / total - f64::from(at == class)) / BATCH as f64;
        return ((total.ln() - y[class]) / BATCH as f64, (0..y.len()).map(slope).collect());
    }
    let (errors, count) = (y.iter().zip(label).map(|(y, label)| y - label), (BATCH * y.len()) as f64);
    (
        errors.clone().map(|error| error * error / count).sum(),
        errors.map(|error| 2.0 * error / count).collect(),
    )
}

fn loss_and_gradients(loss: Loss, weights: &Weights, batch: &Tensors) -> (f64, Weights) {
    let [xs, labels] = ["x", "label"].map(|name| batch.get(name).unwrap().to_f64());
    let (mut total, [w1, b1, w2, b2]) = (0.0, weights);
    let [mut dw1, mut db1, mut dw2, mut db2] = weights.each_ref().map(|weight| vec![0.0; weight.len()]);
    for (x, label) in xs.chunks(SIZES[0]).zip(labels.chunks(labels.len() / BATCH)) {
        let h: Vec<_> = layer(x, w1, b1).iter().map(|z| z.max(0.0)).collect();
        let (share, dy) = row_loss(loss, &layer(&h, w2, b2), label);
        total += share;
        for (output, dy) in dy.into_iter().enumerate() {
            db2[output] += dy;
            for unit in (0..h.len()).filter(|&unit| h[unit] > 0.0) {
                dw2[output * h.len() + unit] += dy * h[unit];
                let dz = dy * w2[output * h.len() + unit];
                db1[unit] += dz;
                dw1[unit * x.len()..].iter_mut().zip(x).for_each(|(dw, x)| *dw += dz * x);
            }
        }
    }
    (total, [dw1, db1, dw2, db2])
}

fn batch(loss: Loss, seed: u64) -> Tensors {
    let mut rng = fastrand::Rng::with_seed(seed);
    let label = match loss {
        Loss::CrossEntropy => Tensor::from_fn([BATCH], |_| rng.i64(0..SIZES[2] as i64)).unwrap(),
        _ => random(&[BATCH, SIZES[2]], seed + 100),
    };
    [("x", random(&[BATCH, SIZES[0]], seed)), ("label", label)].into()
}

fn assert_matches(optimizer: Optimizer, rule: Rule) {
    for loss in [Loss::CrossEntropy, Loss::MeanSquaredError] {
        let step =
            mlp(SIZES).output("y").build().unwrap().training_step(&Recipe::new(loss, optimizer)).unwrap();
        let (mut state, batches) = (step.random_state(1), [10, 11, 12].map(|seed| batch(loss, seed)));
        let mut weights = NAMES.map(|name| state.get(name).unwrap().to_f64());
        let mut averages = weights.each_ref().map(|weight| vec![[0.0; 2]; weight.len()]);
        let mut losses = Vec::new();
        for (number, batch) in (1..=100).zip(batches.iter().cycle()) {
            let (value, gradients) = loss_and_gradients(loss, &weights, batch);
            losses.push(value);
            let elements = weights.iter_mut().flatten().zip(averages.iter_mut().flatten());
            for ((weight, averages), gradient) in elements.zip(gradients.concat()) {
                rule(weight, averages, gradient, number);
            }
        }
        assert!(distance(&train(&step, &mut state, &batches, 100), &losses) < 1e-4, "{loss}");
        let error =
            distance(&NAMES.map(|name| state.get(name).unwrap().to_f64()).concat(), &weights.concat());
        println!("{loss}, {optimizer}: off by {error:.1e}");
        assert!(error < 1e-4, "{loss}: {error}");
    }
}

#[test]
fn plain_descent() {
    assert_matches(Optimizer::sgd(0.1, 0.0).unwrap(), |weight, _, gradient, _| *weight -= 0.1 * gradient);
}

#[test]
fn descent_with_momentum() {
    assert_matches(Optimizer::sgd(0.05, 0.9).unwrap(), |weight, [velocity, _], gradient, _| {
        *velocity = 0.9 * *velocity + gradient;
        *weight -= 0.05 * *velocity;
    });
}

#[test]
fn adam() {
    assert_matches(Optimizer::adam(0.01).unwrap(), |weight, [mean, square], gradient, step| {
        *mean = 0.9 * *mean + 0.1 * gradient;
        *square = 0.999 * *square + 0.001 * gradient * gradient;
        let (mean, square) = (*mean / (1.0 - 0.9f64.powi(step)), *square / (1.0 - 0.999f64.powi(step)));
        *weight -= 0.01 * mean / (square.sqrt() + 1e-8);
    });
}
