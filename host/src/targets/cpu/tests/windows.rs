//! Depthwise convolutions, poolings and channel shuffles of odd shapes, against the reference evaluation.

use fastrand::Rng;

use super::random::assert_all_agree;
use super::{model, random};
use crate::targets::random_models::Case;
use crate::{Node, Tensor};

fn check(seed: u64, shape: &[usize], weights: &[(&str, &Tensor)], nodes: impl IntoIterator<Item = Node>) {
    let inputs = [("x", random(shape, seed, |_| 2.0))].into();
    assert_all_agree(&Case::of(seed, model(shape.to_vec(), weights, nodes), inputs), seed).for_each(drop);
}

fn ints(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

/// An image that a window of this size fits, often barely. Some have one axis, and some many lines or channels.
fn image(rng: &mut Rng, width: usize) -> (Vec<usize>, Vec<usize>) {
    let (height, batch) = (if rng.bool() { width } else { rng.usize(1..6) }, rng.usize(1..3));
    match rng.usize(..6) {
        0 => (vec![batch, rng.usize(16..40), width + rng.usize(..60)], vec![width]),
        1 => (vec![1, rng.usize(16..20), height + 17, width + 1], vec![height, width]),
        2 => (vec![1, rng.usize(129..135), height, width + 1], vec![height, width]),
        _ => (
            vec![batch, rng.usize(3..36), height + rng.usize(..3), width + rng.usize(..14)],
            vec![height, width],
        ),
    }
}

#[test]
fn depthwise_convolutions_agree_with_the_reference_evaluation() {
    for seed in 0..64 {
        let (mut rng, width, stride) =
            (Rng::with_seed(seed), [3, 5, 7, 4][seed as usize % 4], 1 + seed as usize / 4 % 2);
        let (mut shape, kernel) = image(&mut rng, width);
        let pads = Vec::from_iter(kernel.iter().chain(&kernel).map(|&taps| rng.usize(..=taps / 2 + 1)));
        let mut dilations = vec![1; kernel.len()];
        dilations[0] += usize::from(rng.usize(..4) == 0);
        shape[2] += (dilations[0] - 1) * kernel[0];
        let channels = shape[1];
        let filters = random(&[&[channels, 1], &kernel[..]].concat(), 1, |_| 0.5);
        let conv = |output, inputs: usize| {
            Node::new("Conv", &["x", "filters", "bias"][..inputs], &[output])
                .attribute("group", channels as i64)
                .attribute("strides", vec![stride as i64; kernel.len()])
                .attribute("dilations", ints(&dilations))
                .attribute("pads", ints(&pads))
        };
        let activation =
            |input| Node::new(["Relu", "HardSwish", "Tanh"][seed as usize % 3], &[input], &["y"]);
        let nodes = match rng.usize(..4) {
            0 => vec![conv("a", 2), conv("b", 3), Node::new("Add", &["a", "b"], &["sum"]), activation("sum")],
            _ => vec![conv("a", 3), activation("a")],
        };
        check(seed, &shape, &[("filters", &filters), ("bias", &random(&[channels], 2, |_| 1.0))], nodes);
    }
}

#[test]
fn poolings_agree_with_the_reference_evaluation() {
    for seed in 0..40 {
        let (mut rng, (width, stride)) =
            (Rng::with_seed(seed), [(2, 2), (3, 1), (3, 2), (5, 1), (4, 3)][seed as usize % 5]);
        let (shape, kernel) = image(&mut rng, width);
        let pads = Vec::from_iter(kernel.iter().chain(&kernel).map(|&taps| rng.usize(..=taps / 2)));
        let pool = match seed % 2 {
            0 => Node::new("MaxPool", &["x"], &["y"]),
            _ => Node::new("AveragePool", &["x"], &["y"]).attribute("count_include_pad", rng.i64(0..2)),
        };
        let pool = pool
            .attribute("kernel_shape", ints(&kernel))
            .attribute("strides", vec![stride; kernel.len()])
            .attribute("pads", ints(&pads))
            .attribute("ceil_mode", rng.i64(0..2));
        check(seed, &shape, &[], [pool]);
    }
}

#[test]
fn a_large_global_pooling_is_summed_in_blocks() {
    // A prime number of rows has no blocks.
    for (seed, shape) in (0..).zip([[1, 45 * 35, 43], [1, 1031, 67]]) {
        let axes = Tensor::from_fn([1], |_| 1i64).unwrap();
        check(seed, &shape, &[("axes", &axes)], [Node::new("ReduceMean", &["x", "axes"], &["y"])]);
    }
}

#[test]
fn a_few_groups_of_channels_are_shuffled() {
    for (seed, shape) in (0..).zip([[71, 2, 58], [55, 3, 21], [99, 4, 5], [1, 3, 1999], [30, 2, 64]]) {
        check(seed, &shape, &[], [Node::new("Transpose", &["x"], &["y"]).attribute("perm", [0, 2, 1])]);
    }
}
