//! Batch normalisation, in inference and in training.

use super::call::Call;
use super::definition::{Definition, define};
use super::movement::as_matrix;
use super::normalization::{affine, inverse_deviation, moments};
use crate::error::{Result, ensure};
use crate::ir::{Binary, Value};

pub(super) const OPERATORS: &[Definition] = &[define("BatchNormalization", batch)];

fn batch(c: &mut Call<'_>) -> Result<Value> {
    let (x, scale, is_spatial) = (c.input(0)?, c.input(1)?, c.flag("spatial", true)?);
    let shape = c.shape(x);
    let channels = match shape[..] {
        // A vector is a batch of one channel.
        [len] => c.reshape(x, [len, 1])?,
        // Each element of a sample is a channel of its own. Some files say so, and yet have only a scale for each channel.
        [_, channels, ..] if !is_spatial && c.ty(scale).elements() != channels => {
            c.reshape(x, as_matrix(&shape, 1))?
        }
        _ => x,
    };
    normalize_channels(c, channels).and_then(|y| c.reshape(y, shape))
}

/// Before opset 14, a node asked for training by having statistics as outputs.
fn is_training(c: &mut Call<'_>) -> Result<bool> {
    let has_statistics = c.node.output_count > 1;
    let is_implied = !c.flag("is_test", false)? && c.opset() < 14 && has_statistics;
    let is_training = c.flag("training_mode", is_implied)?;
    ensure!(is_training || !has_statistics, "statistics are outputs only in training mode");
    Ok(is_training)
}

/// The input at `position`, ready to be broadcast along the channels of `x`.
fn parameter(c: &mut Call<'_>, position: usize, x: Value) -> Result<Value> {
    let vector = c.input(position)?;
    ensure!(c.dtype(vector).is_float(), "an input is {}, where a float is needed", c.dtype(vector));
    c.cast(vector, c.dtype(x)).and_then(|vector| c.along(vector, 1, x))
}

fn normalize_channels(c: &mut Call<'_>, x: Value) -> Result<Value> {
    let (epsilon, momentum) = (c.attribute_or("epsilon", 1e-5)?, c.attribute_or("momentum", 0.9)?);
    let is_training = is_training(c)?;
    let (scale, bias) = (parameter(c, 1, x)?, parameter(c, 2, x)?);
    let (mean, variance) = if is_training {
        moments(c, x, &(0..c.rank(x)).filter(|&axis| axis != 1).collect::<Vec<_>>())?
    } else {
        (parameter(c, 3, x)?, parameter(c, 4, x)?)
    };
    // With constant statistics all but the last line folds, and fusion moves that into the producer.
    let inverse_deviation = inverse_deviation(c, variance, epsilon)?;
    if is_training {
        let mut statistics =
            vec![(3, running(c, 3, mean, momentum)?), (4, running(c, 4, variance, momentum)?)];
        if c.opset() < 14 {
            // ONNX calls the last a variance, but onnxruntime and cuDNN save this.
            statistics.extend([(3, mean), (4, inverse_deviation)]);
        }
        for (position, statistic) in statistics {
            let like = c.input(position)?;
            let output =
                c.reshape(statistic, c.shape(like)).and_then(|output| c.cast(output, c.dtype(like)))?;
            c.node.further_outputs.push(output);
        }
    }
    let factor = c.binary(Binary::Mul, scale, inverse_deviation)?;
    let scaled_mean = c.binary(Binary::Mul, mean, factor)?;
    let shift = c.binary(Binary::Sub, bias, scaled_mean)?;
    affine(c, x, factor, Some(shift))
}

/// The running statistic at `position`, moved towards the batch's own.
fn running(c: &mut Call<'_>, position: usize, current: Value, momentum: f32) -> Result<Value> {
    let old = parameter(c, position, current).and_then(|old| c.with_float(Binary::Mul, old, momentum))?;
    let new = c.with_float(Binary::Mul, current, 1.0 - momentum)?;
    c.binary(Binary::Add, old, new)
}
