//! Random layers of int8. The references spell out TFLite's arithmetic, apart from the kernels'.

use anabranch_micro::fixed_point::{self, Levels, Multiplier};
use anabranch_micro::kernel::{InstructionSet, Kernel, Packer};
use anabranch_micro::layers::{Add, Addend, Axis, Conv, Filters, Lookup, Mean, Mul, Pool, Softmax};
use fastrand::Rng;

use super::Kind;
use super::bench::{Access, Tensors, Trial};
use super::shapes::{Pairs, Shape, between, channels, height, pick};

fn scale(x: i32, multiplier: Multiplier) -> i32 {
    let product = i64::from(x << multiplier.shift.max(0)) * i64::from(multiplier.fraction);
    let (high, bits) = ((product + (1 << 30)) >> 31, (-multiplier.shift).max(0));
    (high.signum() * ((high.abs() + (1 << bits >> 1)) >> bits)) as i32
}

fn requantize(x: i32, multiplier: Multiplier, levels: Levels) -> i8 {
    scale(x, multiplier).wrapping_add(levels.zero_point).clamp(levels.low, levels.high) as i8
}

fn zero_point(rng: &mut Rng) -> i32 {
    let any = rng.i32(-128..128);
    pick(rng, [any, any, any, -128, -128, 0, 127])
}

fn levels(rng: &mut Rng) -> Levels {
    let (zero_point, cut) = (zero_point(rng), (rng.i32(-128..0), rng.i32(0..128)));
    let (low, high) = pick(rng, [(-128, 127), (-128, 127), (-128, 127), (zero_point.min(100), 127), cut]);
    Levels { zero_point, low, high }
}

/// About `2^shift`. Powers of two make many ties.
fn multiplier(rng: &mut Rng, shift: i32) -> Multiplier {
    let any = rng.i32(1 << 30..);
    Multiplier {
        fraction: pick(rng, [any, any, any, any, 1 << 30, i32::MAX]),
        shift: shift + rng.i32(-1..=1),
    }
}

/// Levels within `2^bits` of `middle`, or now and then only the extremes, which fill accumulators soonest.
fn levels_around(trial: &mut Trial<'_>, len: usize, middle: i32, bits: i32) -> &'static mut [i8] {
    let (low, high) = ((middle - (1 << bits)).max(-128) as i8, (middle + (1 << bits)).min(127) as i8);
    match trial.rng.u8(..16) {
        0 => trial.random(len, |rng| pick(rng, [low, low, low, high])),
        1 => trial.random(len, |rng| pick(rng, [low, high, high, high])),
        _ => trial.random(len, |rng| rng.i8(low..=high)),
    }
}

fn any_levels(trial: &mut Trial<'_>, len: usize) -> &'static mut [i8] {
    levels_around(trial, len, 0, 8)
}

pub fn conv(trial: &mut Trial<'_>, set: &dyn InstructionSet) {
    let shape = Shape::of_conv(&mut trial.rng, trial.kind);
    let Shape { window, input_channels, output_channels, groups } = shape;
    let (input_zero_point, output) = (zero_point(&mut trial.rng), levels(&mut trial.rng));
    let layer = Conv { window, input_channels, output_channels, groups, input_zero_point, output };
    // Small sums get positive shifts. The multipliers bring most sums within the levels.
    let (input_bits, weight_bits) = pick(&mut trial.rng, [(8, 7), (8, 7), (8, 7), (8, 7), (4, 2), (1, 0)]);
    let sum_bits = input_bits + weight_bits - 2 + shape.depth().ilog2() as i32 / 2;
    let input = levels_around(trial, shape.inputs(), input_zero_point, input_bits);
    let weights = levels_around(trial, shape.weights(), 0, weight_bits);
    // TFLite's converter leaves out -128, and kernels may be faster without it.
    let least = pick(&mut trial.rng, [-127, -127, -128]);
    weights.iter_mut().for_each(|weight| *weight = least.max(*weight));
    let biases = trial.random(output_channels, |rng| rng.i32(-2 << sum_bits.max(0)..2 << sum_bits.max(0)));
    let multipliers = trial.random(output_channels, |rng| multiplier(rng, 5 - sum_bits));
    match trial.rng.u8(..8) {
        0 | 1 => {
            let shared = multipliers[0];
            multipliers.fill(shared);
        }
        2 | 3 => spoil_filters(&mut trial.rng, weights, biases, multipliers),
        _ => {}
    }
    let expected = trial.slots.table(shape.outputs(), |i| {
        let products =
            shape.terms(i).map(|(x, w)| (i32::from(input[x]) - input_zero_point) * i32::from(weights[w]));
        let channel = i % output_channels;
        requantize(products.fold(biases[channel], i32::wrapping_add), multipliers[channel], output)
    });
    let filters = Filters { weights, biases, multipliers };
    let tensors = Tensors { y: window.y, inputs: &[input], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |packer| set.conv(&layer, &filters, packer));
}

/// Gives some filters what converters make of dead channels: no weights, a huge bias, and a tiny multiplier or none.
fn spoil_filters(rng: &mut Rng, weights: &mut [i8], biases: &mut [i32], multipliers: &mut [Multiplier]) {
    for ((weights, bias), scale) in
        weights.chunks_mut(weights.len() / biases.len()).zip(biases).zip(multipliers)
    {
        match rng.u8(..8) {
            0 => *scale = Multiplier { fraction: 0, shift: 0 },
            1 => weights.fill(0),
            2 => {
                let (any, shift) = (rng.i32(..), rng.i32(-30..-22));
                (*bias, *scale) = (pick(rng, [any, any, i32::MIN, i32::MAX]), multiplier(rng, shift));
            }
            _ => {}
        }
    }
}

fn run_pairs<L: core::fmt::Debug>(
    trial: &mut Trial<'_>,
    pairs: Pairs,
    layer: &L,
    reference: impl Fn([i32; 2]) -> i8,
    select: impl Fn(Packer<'_>) -> Kernel<L>,
) {
    let [first, second] = pairs.lens().map(|len| any_levels(trial, len));
    let expected =
        trial.slots.table(first.len(), |i| reference([first[i], second[pairs.partner(i)]].map(i32::from)));
    let (y, access) = (Axis::pointwise(pairs.height), Access::Elementwise);
    trial.run(layer, &Tensors { y, inputs: &[first, second], expected, access }, select);
}

pub fn add(trial: &mut Trial<'_>, set: &dyn InstructionSet) {
    let rng = &mut trial.rng;
    // TFLite scales the coarser input by exactly a half.
    let (half, none) = (Multiplier { fraction: 1 << 30, shift: 0 }, Multiplier { fraction: 0, shift: 0 });
    let [near, far] = [-2, rng.i32(-30..-2)].map(|shift| multiplier(rng, shift));
    let mut scales = pick(
        rng,
        [[half, near], [half, near], [half, near], [half, half], [half, far], [near, far], [half, none]],
    );
    scales.rotate_left(between(rng, 0..=1));
    let signs = pick(rng, [[1, 1], [1, 1], [1, -1], [-1, 1]]);
    let addends =
        [0, 1].map(|i| Addend { zero_point: zero_point(rng), multiplier: scales[i], sign: signs[i] });
    let (pairs, shift) = (Pairs::random(rng), pick(rng, [-19, -19, -19, -19, -22, -14, -2]));
    let layer =
        Add { pairing: pairs.pairing, addends, multiplier: multiplier(rng, shift), output: levels(rng) };
    let reference = |levels: [i32; 2]| {
        let term = |i: usize| scale((levels[i] - addends[i].zero_point) << 20, scales[i]) * signs[i];
        requantize(term(0) + term(1), layer.multiplier, layer.output)
    };
    run_pairs(trial, pairs, &layer, reference, |packer| set.add(&layer, packer));
}

pub fn mul(trial: &mut Trial<'_>, set: &dyn InstructionSet) {
    let rng = &mut trial.rng;
    let (pairs, shift) = (Pairs::random(rng), pick(rng, [-7, -7, -7, -4, 1]));
    let zero_points = [zero_point(rng), zero_point(rng)];
    let layer =
        Mul { pairing: pairs.pairing, zero_points, multiplier: multiplier(rng, shift), output: levels(rng) };
    let reference = |[a, b]: [i32; 2]| {
        requantize((a - zero_points[0]) * (b - zero_points[1]), layer.multiplier, layer.output)
    };
    run_pairs(trial, pairs, &layer, reference, |_| set.mul(&layer));
}

pub fn pool(trial: &mut Trial<'_>, set: &dyn InstructionSet) {
    let (shape, Levels { low, high, .. }) = (Shape::of_pool(&mut trial.rng), levels(&mut trial.rng));
    let layer = Pool { window: shape.window, channels: shape.groups, low, high };
    let (input, is_max) = (any_levels(trial, shape.inputs()), trial.kind == Kind::MaxPool);
    let expected = trial.slots.table(shape.outputs(), |i| {
        let taps = || shape.terms(i).map(|(x, _)| i32::from(input[x]));
        let (sum, count) = (taps().sum::<i32>(), taps().count() as i32);
        let level = if is_max { taps().max().unwrap() } else { (sum + sum.signum() * (count / 2)) / count };
        level.clamp(low, high) as i8
    });
    let tensors = Tensors { y: shape.window.y, inputs: &[input], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |_| if is_max { set.max_pool(&layer) } else { set.average_pool(&layer) });
}

pub fn mean(trial: &mut Trial<'_>, set: &dyn InstructionSet) {
    let rng = &mut trial.rng;
    let (shape, input_zero_point, output) = (Shape::of_pool(rng), zero_point(rng), levels(rng));
    // TFLite divides the fraction itself, and so may leave it below 2^30.
    let mut multiplier = multiplier(rng, -(shape.depth().ilog2() as i32));
    multiplier.fraction >>= rng.u8(..2);
    let layer = Mean { window: shape.window, channels: shape.groups, input_zero_point, multiplier, output };
    let input = any_levels(trial, shape.inputs());
    let expected = trial.slots.table(shape.outputs(), |i| {
        requantize(
            shape.terms(i).map(|(x, _)| i32::from(input[x]) - input_zero_point).sum(),
            multiplier,
            output,
        )
    });
    let tensors = Tensors { y: shape.window.y, inputs: &[input], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |_| set.mean(&layer));
}

/// The reference is the host's arithmetic, which other tests hold to TFLite Micro's.
pub fn softmax(trial: &mut Trial<'_>, set: &dyn InstructionSet) {
    let rng = &mut trial.rng;
    let (height, pixels, channels, shift) =
        (height(rng), between(rng, 1..=4), channels(rng), rng.i32(18..27));
    let multiplier = multiplier(rng, shift);
    let layer = Softmax { pixels, channels, multiplier, radius: (31 << 26) >> multiplier.shift };
    let input = any_levels(trial, height * pixels * channels);
    let expected = trial.slots.table(input.len(), |_| 0);
    for (input, output) in input.chunks(channels).zip(expected.chunks_mut(channels)) {
        fixed_point::softmax(multiplier, layer.radius, input, output);
    }
    let tensors = Tensors { y: Axis::pointwise(height), inputs: &[input], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |packer| set.softmax(&layer, packer));
}

pub fn lookup(trial: &mut Trial<'_>, set: &dyn InstructionSet) {
    let (height, layer) = (height(&mut trial.rng), Lookup { elements: channels(&mut trial.rng) });
    let table = core::array::from_fn(|_| trial.rng.i8(..));
    let input = any_levels(trial, height * layer.elements);
    let expected = trial.slots.table(input.len(), |i| table[(i32::from(input[i]) + 128) as usize]);
    let tensors =
        Tensors { y: Axis::pointwise(height), inputs: &[input], expected, access: Access::Elementwise };
    trial.run(&layer, &tensors, |packer| set.lookup(&layer, &table, packer));
}
