//! Random layers that read or write float32. Their numbers are eighths, so that sums are exact in any order.

use anabranch_micro::kernel::Kernel;
use anabranch_micro::layers::{
    Axis, Bits, Clamp, FloatBinary, FloatConv, FloatMap, FloatMean, FloatPool, FloatSoftmax, Quantize,
};
use anabranch_micro::portable;
use fastrand::Rng;

use super::Kind;
use super::bench::{Access, Tensors, Trial};
use super::shapes::{Pairs, Shape, between, channels, height, pick};

fn number(rng: &mut Rng) -> f32 {
    f32::from(rng.i8(-64..64)) / 8.0
}

/// Now and then not a finite one.
fn any_number(rng: &mut Rng) -> f32 {
    if rng.u8(..16) == 0 { pick(rng, [f32::NAN, f32::INFINITY, f32::NEG_INFINITY]) } else { number(rng) }
}

fn activation(rng: &mut Rng) -> Clamp {
    let (low, high) = pick(rng, [(f32::NEG_INFINITY, f32::INFINITY), (0.0, f32::INFINITY), (-1.0, 6.0)]);
    Clamp { low: Bits::of(low), high: Bits::of(high) }
}

fn clamp(x: f32, range: Clamp) -> f32 {
    x.clamp(range.low.get(), range.high.get())
}

pub fn conv(trial: &mut Trial<'_>) {
    let kind = pick(&mut trial.rng, [Kind::Conv, Kind::Conv, Kind::Pointwise, Kind::Depthwise, Kind::Dense]);
    let (shape, output) = (Shape::of_conv(&mut trial.rng, kind), activation(&mut trial.rng));
    let Shape { window, input_channels, output_channels, groups } = shape;
    let layer = FloatConv { window, input_channels, output_channels, groups, output };
    let [input, weights, biases] =
        [shape.inputs(), shape.weights(), output_channels].map(|len| trial.random(len, number));
    let expected = trial.slots.table(shape.outputs(), |i| {
        clamp(
            shape.terms(i).map(|(x, w)| input[x] * weights[w]).sum::<f32>() + biases[i % output_channels],
            output,
        )
    });
    let tensors = Tensors { y: window.y, inputs: &[input], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |packer| portable::float_conv(&layer, weights, biases, packer));
}

pub fn pool(trial: &mut Trial<'_>) {
    let (shape, output) = (Shape::of_pool(&mut trial.rng), activation(&mut trial.rng));
    let (window, channels, input) = (shape.window, shape.groups, &*trial.random(shape.inputs(), number));
    let taps = |i| shape.terms(i).map(|(x, _)| input[x]);
    let slots = &mut trial.slots;
    let maxima = slots.table(shape.outputs(), |i| clamp(taps(i).fold(f32::MIN, f32::max), output));
    let averages =
        slots.table(shape.outputs(), |i| clamp(taps(i).sum::<f32>() / taps(i).count() as f32, output));
    let means = slots.table(shape.outputs(), |i| taps(i).sum::<f32>() * 0.3);
    let inputs = &[input];
    let tensors = |expected| Tensors { y: window.y, inputs, expected, access: Access::Plain };
    let (pool, mean) =
        (FloatPool { window, channels, output }, FloatMean { window, channels, scale: Bits::of(0.3) });
    trial.run(&pool, &tensors(maxima), |_| portable::float_max_pool(&pool));
    trial.run(&pool, &tensors(averages), |_| portable::float_average_pool(&pool));
    trial.run(&mean, &tensors(means), |_| portable::float_mean(&mean));
}

pub fn binary(trial: &mut Trial<'_>) {
    let pairs = Pairs::random(&mut trial.rng);
    let layer = FloatBinary { pairing: pairs.pairing, output: activation(&mut trial.rng) };
    let (kernel, operator): (_, fn(f32, f32) -> f32) = match trial.rng.u8(..3) {
        0 => (portable::float_add(&layer), |a, b| a + b),
        1 => (portable::float_sub(&layer), |a, b| a - b),
        _ => (portable::float_mul(&layer), |a, b| a * b),
    };
    let [first, second] = pairs.lens().map(|len| trial.random(len, any_number));
    let expected =
        trial.slots.table(first.len(), |i| clamp(operator(first[i], second[pairs.partner(i)]), layer.output));
    let (y, access) = (Axis::pointwise(pairs.height), Access::Elementwise);
    trial.run(&layer, &Tensors { y, inputs: &[first, second], expected, access }, |_| kernel);
}

pub fn map(trial: &mut Trial<'_>) {
    let (height, elements) = (height(&mut trial.rng), channels(&mut trial.rng));
    let layer = FloatMap { elements, constants: [0.25, 5.0].map(Bits::of) };
    let (kernel, function): (Kernel<FloatMap>, fn(f64) -> f64) = match trial.rng.u8(..5) {
        0 => (portable::float_clip(&layer), |x| x.clamp(0.25, 5.0)),
        1 => (portable::float_leaky_relu(&layer), |x| x.max(x / 4.0)),
        2 => (portable::float_sigmoid(&layer), |x| 0.5 + libm::tanh(x / 2.0) / 2.0),
        3 => (portable::float_tanh(&layer), libm::tanh),
        _ => (portable::float_hard_swish(&layer), |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
    };
    let input = trial.random(height * elements, any_number);
    let expected = trial.slots.table(input.len(), |i| function(input[i].into()) as f32);
    let tensors =
        Tensors { y: Axis::pointwise(height), inputs: &[input], expected, access: Access::Elementwise };
    trial.run(&layer, &tensors, |_| kernel);
}

pub fn softmax(trial: &mut Trial<'_>) {
    let rng = &mut trial.rng;
    let (height, pixels, channels) = (height(rng), between(rng, 1..=4), channels(rng));
    // The exponential of a large logit overflows float32.
    let middle = pick(rng, [0.0, 200.0, -200.0]);
    let input = trial.random(height * pixels * channels, |rng| middle + number(rng));
    let expected = trial.slots.table(input.len(), |i| {
        let pixel = &input[i - i % channels..][..channels];
        (1.0 / pixel.iter().map(|&x| libm::exp((x - input[i]).into())).sum::<f64>()) as f32
    });
    let layer = FloatSoftmax { pixels, channels };
    let tensors = Tensors { y: Axis::pointwise(height), inputs: &[input], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |_| portable::float_softmax(&layer));
}

/// Its height too. A scale of a quarter makes every other eighth a tie.
fn quantization(rng: &mut Rng) -> (usize, Quantize) {
    let scale = Bits::of(pick(rng, [0.25, 0.25, 0.07, 0.0001]));
    (height(rng), Quantize { elements: channels(rng), scale, zero_point: rng.i32(-128..128) })
}

pub fn quantize(trial: &mut Trial<'_>) {
    let (height, layer) = quantization(&mut trial.rng);
    let (kernel, round): (_, fn(f32) -> f32) = match trial.rng.bool() {
        true => (portable::quantize(&layer), libm::roundf),
        false => (portable::quantize_ties_even(&layer), libm::rintf),
    };
    let input = trial.random(height * layer.elements, |rng| {
        let x = any_number(rng);
        pick(rng, [x, x, x.next_down(), x.next_up()])
    });
    let expected = trial.slots.table(input.len(), |i| {
        (round(input[i] / layer.scale.get()) as i32).saturating_add(layer.zero_point).clamp(-128, 127) as i8
    });
    let tensors = Tensors { y: Axis::pointwise(height), inputs: &[input], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |_| kernel);
}

pub fn dequantize(trial: &mut Trial<'_>) {
    let (height, layer) = quantization(&mut trial.rng);
    let input = trial.random(height * layer.elements, |rng| rng.i8(..));
    let expected = trial
        .slots
        .table(input.len(), |i| (f32::from(input[i]) - layer.zero_point as f32) * layer.scale.get());
    let tensors = Tensors { y: Axis::pointwise(height), inputs: &[input], expected, access: Access::Plain };
    trial.run(&layer, &tensors, |_| portable::dequantize(&layer));
}
