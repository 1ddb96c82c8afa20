//! Elementary functions, transposes and scatters, against plain loops.

use super::random;
use crate::ir::Unary;
use crate::kernels::{Activate, Simd};
use crate::{CompileOptions, DType, Device, ModelBuilder, Node, Result, Tensor, Tensors};

/// The output `y` of one node.
fn run(node: Node, inputs: &Tensors, streams: usize) -> Result<Tensor> {
    let declare = |builder: ModelBuilder, (name, x): (&str, &Tensor)| {
        builder.input(name, x.dtype(), x.shape().to_vec())
    };
    let model = inputs.iter().fold(ModelBuilder::new(20), declare).node(node).output("y").build()?;
    let mut executable = model.compile(&CompileOptions::new().device(Device::cpu()).streams(streams))?;
    Ok(executable.run(inputs)?.get("y").unwrap().clone())
}

#[test]
fn elementary_functions_keep_their_digits_for_any_argument() {
    let any_bits = (0..f32::INFINITY.to_bits()).step_by(1 << 20).map(f32::from_bits);
    let near_one = (1..24).flat_map(|bit| [1.0 - 0.5f32.powi(bit), 1.0 + 0.5f32.powi(bit)]);
    let sizes = any_bits.chain(near_one).chain((0..900).map(|hundredths| hundredths as f32 / 100.0));
    let inputs: Vec<_> =
        sizes.chain([f32::MAX, f32::INFINITY, f32::NAN]).flat_map(|size| [size, -size]).collect();
    let (elu, leaky) = (Unary::Elu { alpha: 1.5 }, Unary::LeakyRelu { alpha: 0.25 });
    for unary in [Unary::Acos, Unary::Asin, Unary::Atan, Unary::Log, Unary::Softplus, Unary::Tanh, elu, leaky]
    {
        for simd in Simd::available() {
            let mut outputs = inputs.clone();
            simd.run(Activate(unary, &mut outputs));
            for (&x, actual) in inputs.iter().zip(outputs.into_iter().map(f64::from)) {
                let exact = unary.apply(f64::from(x));
                let is_close = exact.is_finite() && (actual - exact).abs() <= 4e-7 * exact.abs() + 2e-38;
                assert!(
                    is_close || actual == exact || (actual.is_nan() && exact.is_nan()),
                    "{unary:?}({x:e}) on {} is {actual:e}, not {exact:e}",
                    simd.name()
                );
            }
        }
    }
}

#[test]
fn elements_of_each_width_are_transposed_at_odd_shapes() {
    for dtype in [DType::U8, DType::I16, DType::I32, DType::I64] {
        for [rows, columns] in [[3, 701], [701, 3], [2, 300], [4, 131], [5, 259], [37, 131], [67, 70]] {
            let value =
                |matrix: usize, row: usize, column: usize| ((matrix + 7 * row + 31 * column) % 251) as i64;
            let x = Tensor::from_fn([2, rows, columns], |at| {
                value(at / columns / rows, at / columns % rows, at % columns)
            });
            let y = Tensor::from_fn([2, columns, rows], |at| {
                value(at / rows / columns, at % rows, at / rows % columns)
            });
            let inputs = [("x", x.unwrap().cast(dtype).unwrap())].into();
            let node = Node::new("Transpose", &["x"], &["y"]).attribute("perm", vec![0i64, 2, 1]);
            assert_eq!(
                run(node, &inputs, 3).unwrap(),
                y.unwrap().cast(dtype).unwrap(),
                "{dtype}, {rows} by {columns}"
            );
        }
    }
}

#[test]
fn elements_are_gathered_and_scattered_along_each_axis() {
    let (shape, picks, mut rng) = ([4, 5, 7], [3, 4, 6], fastrand::Rng::with_seed(0));
    let (x, updates) = (random(&shape, 1, |_| 1.0), random(&picks, 2, |_| 1.0));
    for axis in 0..3 {
        let len = shape[axis] as i64;
        let mut indices = Tensor::from_fn(picks, |_| rng.i64(-len..len)).unwrap();
        let (mut gathered, mut scattered) = (Vec::new(), x.values::<f32>().unwrap().to_vec());
        for (at, index) in indices.values::<i64>().unwrap().iter().enumerate() {
            let mut place = [at / 24, at / 6 % 4, at % 6];
            place[axis] = index.rem_euclid(len) as usize;
            let position = (place[0] * 5 + place[1]) * 7 + place[2];
            gathered.push(x.values::<f32>().unwrap()[position]);
            scattered[position] += updates.values::<f32>().unwrap()[at];
        }
        let gather = Node::new("GatherElements", &["x", "i"], &["y"]).attribute("axis", axis as i64);
        let scatter = Node::new("ScatterElements", &["x", "i", "u"], &["y"]).attribute("axis", axis as i64);
        let cases = [(gather, gathered), (scatter.attribute("reduction", "add"), scattered)];
        let inputs =
            |indices: &Tensor| [("x", x.clone()), ("i", indices.clone()), ("u", updates.clone())].into();
        for (node, expected) in &cases {
            assert_eq!(run(node.clone(), &inputs(&indices), 2).unwrap().values::<f32>().unwrap(), expected);
        }
        // This index would still land inside the tensor.
        indices.values_mut::<i64>().unwrap()[0] = len;
        for (node, _) in cases {
            let error = run(node, &inputs(&indices), 2).unwrap_err();
            assert!(error.to_string().contains("out of range"), "{error}");
        }
    }
}
