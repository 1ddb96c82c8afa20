//! Tiny, huge and non-finite values, on each instruction set.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2};
use std::sync::Arc;

use super::{model, random};
use crate::ir::{Op, PatchOp, Unary, Window, WindowAxis, reference};
use crate::kernels::{Activate, Im2ColTable, PatchKernel, Simd, UnaryGrad};
use crate::{CompileOptions, Device, Executable, Model, Node, Tensor, Tensors};

/// Sizes from 1e-30 to 80 on either side of 0, closely spaced where the functions bend.
fn arguments() -> Vec<f32> {
    let sizes = (-300..20).map(|tenths| 10f32.powf(tenths as f32 / 10.0));
    sizes
        .chain((1..1300).map(|hundredths| hundredths as f32 / 100.0))
        .flat_map(|size| [size, -size])
        .collect()
}

fn cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// A tail magnifies the rounding of the argument, and is allowed that much more.
#[track_caller]
fn assert_precise(what: &str, x: f32, actual: f32, expected: f64) {
    let allowed = 2e-6 * expected.abs() * (1.0 + f64::from(x * x).min(100.0) / 4.0) + 1e-36;
    assert!(
        (f64::from(actual) - expected).abs() <= allowed,
        "{what} at {x:e} is {actual:e}, not {expected:e}"
    );
}

#[test]
fn activations_keep_their_digits_near_zero_and_in_the_tails() {
    let exact = |unary, x: f64| match unary {
        Unary::Erf => libm::erf(x),
        Unary::Exp => x.exp(),
        Unary::Gelu => x * cdf(x),
        Unary::GeluTanh => x * sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x.powi(3))),
        Unary::Sigmoid => sigmoid(x),
        Unary::Silu => x * sigmoid(x),
        Unary::Softplus => x.exp().ln_1p(),
        Unary::Tanh => x.tanh(),
        _ => x.max(0.0) + x.min(0.0).exp_m1(),
    };
    let gated = [Unary::Gelu, Unary::GeluTanh, Unary::Silu, Unary::Sigmoid];
    let others = [Unary::Erf, Unary::Exp, Unary::Softplus, Unary::Tanh, Unary::Elu { alpha: 1.0 }];
    for (unary, simd) in
        gated.into_iter().chain(others).flat_map(|unary| Simd::available().map(move |simd| (unary, simd)))
    {
        let mut outputs = arguments();
        simd.run(Activate(unary, &mut outputs));
        for (x, tuned) in arguments().into_iter().zip(outputs) {
            assert_precise(&format!("{unary:?} on {}", simd.name()), x, tuned, exact(unary, x.into()));
            assert_precise(&format!("reference {unary:?}"), x, unary.apply(x), exact(unary, x.into()));
        }
    }
}

#[test]
fn sines_keep_their_digits_for_any_argument() {
    let mut rng = fastrand::Rng::with_seed(0);
    let sizes = (0..4000).map(|_| 2f32.powf(rng.f32() * 40.0 - 14.0));
    let near_zeros = (1..400_000).step_by(97).map(|quarters| (f64::from(quarters) * FRAC_PI_2) as f32);
    let inputs: Vec<_> =
        sizes.chain(near_zeros).chain([0.0, 1e-40, f32::MAX]).flat_map(|size| [size, -size]).collect();
    for (unary, exact) in [(Unary::Sin, f64::sin as fn(f64) -> f64), (Unary::Cos, f64::cos)] {
        for simd in Simd::available() {
            let mut outputs = [&inputs[..], &[f32::INFINITY, f32::NAN]].concat();
            simd.run(Activate(unary, &mut outputs));
            for (&x, &actual) in inputs.iter().zip(&outputs) {
                let expected = exact(x.into());
                let is_close = (f64::from(actual) - expected).abs() <= 2.5e-7 * expected.abs();
                assert!(
                    is_close && actual.abs() <= 1.0,
                    "{unary:?}({x}) on {} is {actual}, not {expected}",
                    simd.name()
                );
            }
            assert!(outputs[inputs.len()..].iter().all(|output| output.is_nan()));
        }
    }
}

#[test]
fn vector_activations_agree_with_the_reference_ones_at_the_extremes() {
    let sizes = [0.0, 1e-20, 1e-3, 0.5, 3.0, 20.0, 87.0, 100.0, 1e10, f32::MAX, f32::NAN];
    let inputs: Vec<f32> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    for unary in
        [Unary::Erf, Unary::Exp, Unary::Gelu, Unary::GeluTanh, Unary::Sigmoid, Unary::Silu, Unary::Tanh]
    {
        let mut outputs = inputs.clone();
        Simd::detect().run(Activate(unary, &mut outputs));
        for (&x, actual) in inputs.iter().zip(outputs) {
            let expected = unary.apply(x);
            let is_close = actual == expected || (actual - expected).abs() <= 2e-6 * expected.abs().max(1.0);
            assert!(
                is_close || (actual.is_nan() && expected.is_nan()),
                "{unary:?}({x}) is {actual}, not {expected}"
            );
        }
    }
}

#[test]
fn gelus_slope_keeps_its_digits_in_the_lower_tail() {
    let at: Vec<_> = (20..120).map(|tenths| tenths as f32 / -10.0).collect();
    let (gradient, mut slopes) = (vec![1.0; at.len()], vec![0.0; at.len()]);
    for simd in Simd::available() {
        simd.run_kernel(
            &UnaryGrad(Unary::Gelu),
            &[&gradient, &at].map(|read| bytemuck::cast_slice(read)),
            &mut slopes,
        );
        for (&x, &tuned) in at.iter().zip(&slopes) {
            let wide = f64::from(x);
            let exact = cdf(wide) + wide * 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (-0.5 * wide * wide).exp();
            assert_precise(simd.name(), x, tuned, exact);
            assert_precise("the reference slope", x, Unary::Gelu.backward(1.0, x), exact);
        }
    }
}

fn changed(tensor: &Tensor, change: impl Fn(usize, f32) -> f32) -> Tensor {
    let values = tensor.values::<f32>().unwrap();
    Tensor::from_fn(tensor.shape(), |at| change(at, values[at])).unwrap()
}

fn compile(model: &Model, simd: Simd, streams: usize) -> Executable {
    model.compile(&CompileOptions::new().device(Device::cpu_with(simd)).streams(streams)).unwrap()
}

fn run(executable: &mut Executable, x: &Tensor) -> Vec<f64> {
    executable.run(&[("x", x.clone())].into()).unwrap().get("y").unwrap().to_f64()
}

/// The reference evaluation.
fn folded(model: &Model, x: &Tensor) -> Vec<f64> {
    let mut executable =
        model.compile(&CompileOptions::new().device(Device::cpu()).constant("x", x.clone())).unwrap();
    executable.run(&Tensors::new()).unwrap().get("y").unwrap().to_f64()
}

#[track_caller]
fn assert_matches(actual: &[f64], expected: &[f64], allowed: impl Fn(usize) -> f64, case: &str) {
    assert_eq!(actual.len(), expected.len());
    for (at, (&a, &e)) in actual.iter().zip(expected).enumerate() {
        let is_close =
            a == e || (a.is_nan() && e.is_nan()) || (e.is_finite() && (a - e).abs() <= allowed(at));
        assert!(is_close, "{case}: element {at} is {a:e}, not {e:e}");
    }
}

/// Numbers, with a few NaNs and many stretches of minus infinity.
fn strewn(shape: &[usize]) -> Tensor {
    changed(&random(shape, 0, |_| 1.0), |at, x| match x {
        0.96.. => f32::NAN,
        _ if at / 40 % 3 == 0 => f32::NEG_INFINITY,
        _ => x,
    })
}

#[test]
fn nan_wins_in_every_max_pooling() {
    let x = strewn(&[2, 19, 9, 11]);
    for (kernel, stride) in [([3, 3], 1), ([3, 3], 2), ([2, 2], 2), ([2, 5], 1)] {
        let pool = Node::new("MaxPool", &["x"], &["y"]).attribute("kernel_shape", kernel);
        let model = model(
            x.shape().to_vec(),
            &[],
            [pool.attribute("strides", [stride; 2]).attribute("pads", [1; 4])],
        );
        let expected = folded(&model, &x);
        assert!(expected.iter().any(|y| y.is_nan()) && expected.contains(&f64::NEG_INFINITY));
        for simd in Simd::available() {
            assert_matches(&run(&mut compile(&model, simd, 1), &x), &expected, |_| 0.0, simd.name());
        }
    }
}

#[test]
fn a_poolings_gradient_goes_to_the_last_nan_or_the_first_maximum() {
    let axis = WindowAxis { input: 12, output: 3, kernel: 4, stride: 4, ..WindowAxis::UNIT };
    let (window, nan, low) = (Window(vec![axis]), f32::NAN, f32::NEG_INFINITY);
    let inputs =
        [&[1., nan, nan, 3., low, low, low, low, 0., 2., 2., 1.][..], &[nan, low, 2.], &[5., 6., 7.]]
            .map(|values| Tensor::new([1, 1, values.len()], values.to_vec()).unwrap());
    let expected = [0f32, 0., 5., 0., 6., 0., 0., 0., 0., 7., 0., 0.];
    let kernel =
        PatchKernel { op: PatchOp::MaxPoolGrad, table: Arc::new(Im2ColTable::new(&window, 1).unwrap()) };
    for simd in Simd::available() {
        let mut out = [0.0; 12];
        simd.run_kernel(&kernel, &inputs.each_ref().map(Tensor::bytes), &mut out);
        assert_eq!(out, expected, "{}", simd.name());
    }
    let evaluated =
        reference::evaluate(&Op::Patch { patch_op: kernel.op, window }, &inputs.each_ref()).unwrap();
    assert_eq!(evaluated.values::<f32>().unwrap(), expected);
}

#[test]
fn nan_survives_products_their_activations_and_softmax() {
    let x = changed(&random(&[1, 5, 6, 7], 0, |_| 1.0), |at, x| if at == 50 { f32::NAN } else { x });
    let weights = [&[3, 5, 2, 2][..], &[5, 1, 3, 3], &[7, 9]].map(|shape| random(shape, 1, |_| 1.0));
    let firsts = [
        (Node::new("Conv", &["x", "w"], &["h"]), &weights[0]),
        (Node::new("Conv", &["x", "w"], &["h"]).attribute("group", 5), &weights[1]),
        (Node::new("MatMul", &["x", "w"], &["h"]), &weights[2]),
    ];
    for (first, weights) in firsts {
        for second in ["Identity", "Relu", "Gelu", "Erf", "Tanh", "HardSwish", "Softmax", "LogSoftmax"] {
            let model = model(
                x.shape().to_vec(),
                &[("w", weights)],
                [first.clone(), Node::new(second, &["h"], &["y"])],
            );
            let expected = folded(&model, &x);
            assert!(expected.iter().any(|y| y.is_nan()));
            for simd in Simd::available() {
                let actual = run(&mut compile(&model, simd, 1), &x);
                assert_matches(&actual, &expected, |_| 1e-4, &format!("{second} on {}", simd.name()));
            }
        }
    }
}

/// Enough for the method to pay along one axis too.
const CHANNELS: usize = 99;
const FILTERS: usize = 70;
const SIDES: [usize; 2] = [13, 15];
const PIXELS: usize = SIDES[0] * SIDES[1];
const IMAGE: [usize; 4] = [1, CHANNELS, SIDES[0], SIDES[1]];

fn convolution(weights: &Tensor) -> Model {
    let conv = Node::new("Conv", &["x", "w"], &["y"]).attribute("auto_pad", "SAME_UPPER");
    model(IMAGE, &[("w", weights)], [conv])
}

fn takes_winograd(executable: &Executable) -> bool {
    executable.plan().to_json().contains(" scratch")
}

/// Checks each output against the sizes of just the inputs that it reads, and that streams change no bit.
fn assert_reads_only_its_window(weights: &Tensor, images: &[Tensor], is_winograd: bool, case: &str) {
    // The method mixes a kernel's taps, so each rounds as the largest does.
    let (values, taps) = (weights.values::<f32>().unwrap(), weights.ty().stride(1));
    let largest = |at: usize, _| {
        values[at - at % taps..][..taps].iter().fold(0.0, |most, weight| weight.abs().max(most))
    };
    let (model, sizes) = (convolution(weights), convolution(&changed(weights, largest)));
    let mut executables: Vec<_> = Simd::available()
        .map(|simd| (simd.name(), [1, 3].map(|streams| compile(&model, simd, streams))))
        .collect();
    assert_eq!(executables.iter().any(|(_, [one, _])| takes_winograd(one)), is_winograd, "{case}");
    for (number, x) in images.iter().enumerate() {
        let (expected, sizes) = (folded(&model, x), folded(&sizes, &changed(x, |_, x| x.abs())));
        for (name, [one, several]) in &mut executables {
            let (actual, case) = (run(one, x), format!("{case}, image {number}, {name}"));
            assert_matches(&actual, &expected, |at| 1e-5 * sizes[at], &case);
            assert_matches(&run(several, x), &actual, |_| 0.0, &case);
        }
    }
}

#[test]
fn winograd_keeps_an_outlier_from_the_outputs_that_do_not_read_it() {
    let mut rng = fastrand::Rng::with_seed(0);
    for kernel in [[3, 3], [5, 5], [1, 7], [3, 1]] {
        let weights = random(&[FILTERS, CHANNELS, kernel[0], kernel[1]], 1, |_| 0.1);
        let outliers =
            [(1.0, -9999.0), (1.0, 1e8), (1.0, 1e37), (1e-9, 1e-3), (1e-25, 1e-18), (1e12, 1e18), (0.0, 1.0)];
        let outliers = outliers.into_iter().chain([(1.0, f32::NAN), (1.0, f32::NEG_INFINITY)]);
        let images = outliers.map(|(scale, outlier)| {
            let places =
                [0, CHANNELS * PIXELS - 1, rng.usize(..CHANNELS * PIXELS), rng.usize(..CHANNELS * PIXELS)];
            changed(&random(&IMAGE, 2, |_| scale), |at, x| if places.contains(&at) { outlier } else { x })
        });
        let missing_half =
            changed(&random(&IMAGE, 2, |_| 1.0), |at, x| if at % SIDES[1] > 6 { -9999.0 } else { x });
        let images: Vec<_> = images.chain([missing_half]).collect();
        assert_reads_only_its_window(&weights, &images, true, &format!("{kernel:?}"));
    }
}

#[test]
fn winograd_keeps_an_outlier_from_the_outputs_whose_weight_for_it_is_zero() {
    let dense = random(&[FILTERS, CHANNELS, 3, 3], 1, |_| 0.1);
    let in_block =
        |at: usize| at < PIXELS && [5, 6].contains(&(at / SIDES[1])) && [5, 6].contains(&(at % SIDES[1]));
    let x = random(&IMAGE, 2, |_| 1.0);
    let images = [
        changed(&x, |at, x| if in_block(at) { 1e8 } else { x }),
        changed(&x, |at, x| if at < PIXELS { 1e8 } else { x }),
    ];
    for kept in [0.99, 0.5] {
        let weights = changed(&dense, |at, weight| {
            if at > 0 && fastrand::Rng::with_seed(at as u64).f32() < kept { weight } else { 0.0 }
        });
        let (model, sizes) =
            (convolution(&weights), convolution(&changed(&weights, |_, weight| weight.abs())));
        for (simd, x) in Simd::available().flat_map(|simd| images.iter().map(move |x| (simd, x))) {
            let (mut executable, sizes) =
                (compile(&model, simd, 1), folded(&sizes, &changed(x, |_, x| x.abs())));
            assert!(takes_winograd(&executable));
            assert_matches(
                &run(&mut executable, x),
                &folded(&model, x),
                |at| 1e-5 * sizes[at],
                &format!("{kept} kept"),
            );
        }
    }
}

#[test]
fn winograd_judges_each_channel_by_its_weights() {
    let scale = |channel: usize| [1e-6, 1.0, 1e6][channel % CHANNELS % 3];
    let weights = random(&[FILTERS, CHANNELS, 3, 3], 1, |at| 1.0 / scale(at / 9));
    let x = changed(&random(&IMAGE, 2, |at| scale(at / PIXELS)), |at, x| if at == 82 { 1.0 } else { x });
    assert_reads_only_its_window(&weights, &[x], true, "scaled channels");
}

#[test]
fn extreme_weights_are_kept_from_winograd() {
    let usual = random(&[FILTERS, CHANNELS, 3, 3], 1, |_| 0.1);
    let x = changed(&random(&IMAGE, 2, |_| 1.0), |_, x| x.max(0.0));
    let spike = changed(&usual, |at, weight| if at == 18 { 1e8 } else { weight });
    let loud_channel = changed(&usual, |at, weight| if at < 9 { weight * 1e8 } else { weight });
    let masked = changed(&usual, |at, weight| if at % 9 > 4 { 0.0 } else { weight });
    let huge = changed(&usual, |_, weight| weight * 1e37);
    for (case, weights) in
        [("spike", spike), ("loud channel", loud_channel), ("masked", masked), ("huge", huge)]
    {
        assert_reads_only_its_window(&weights, std::slice::from_ref(&x), false, case);
    }
    let with_nan = convolution(&changed(&usual, |at, weight| if at == 4 { f32::NAN } else { weight }));
    assert!(!takes_winograd(&compile(&with_nan, Simd::detect(), 1)));
}

#[test]
fn outputs_computed_again_get_their_bias_residual_and_activation() {
    let (weights, bias) = (random(&[CHANNELS, CHANNELS, 3, 3], 1, |_| 0.1), random(&[CHANNELS], 3, |_| 1.0));
    let x = changed(&random(&IMAGE, 2, |_| 1.0), |at, x| if at == 82 { f32::NAN } else { x });
    for activation in ["Relu", "Tanh"] {
        let nodes = [
            Node::new("Conv", &["x", "w", "b"], &["h"]).attribute("pads", [1; 4]),
            Node::new("Add", &["h", "x"], &["sum"]),
            Node::new(activation, &["sum"], &["y"]),
        ];
        let model = model(IMAGE, &[("w", &weights), ("b", &bias)], nodes);
        let expected = folded(&model, &x);
        for simd in Simd::available() {
            let mut executable = compile(&model, simd, 4);
            assert!(takes_winograd(&executable));
            assert_matches(&run(&mut executable, &x), &expected, |_| 1e-4, simd.name());
        }
    }
}
