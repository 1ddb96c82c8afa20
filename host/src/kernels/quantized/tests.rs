//! The kernels with each dot product that the processor has, of which a plan takes only the fastest.

use std::sync::Arc;

use anabranch_micro::fixed_point::{Levels, Multiplier};
use anabranch_micro::layers::Addend;
use fastrand::Rng;

use super::narrow::{Narrowing, SETS};
use super::schedule::Schedule;
use super::*;
use crate::ir::reference::evaluate;
use crate::ir::{
    Affine, IntegerProduct, ProductKind, ProductOutput, QuantizedOp, Rescale, Window, WindowAxis,
};
use crate::kernels::{GemmBlock, Patches};
use crate::tensor::{Layout, Tensor, TensorType};

fn each_dot_product() -> impl Iterator<Item = (Simd, DotProduct)> {
    let all = |simd: Simd| DotProduct::all_for(simd.instruction_set()).iter().map(move |&dot| (simd, dot));
    Simd::available().flat_map(all).filter(|(_, dot_product)| dot_product.is_available())
}

fn bytes(dtype: DType, shape: &[usize], byte: impl FnMut() -> u8) -> Tensor {
    let mut tensor = Tensor::zeros(&TensorType::new(dtype, shape).unwrap()).unwrap();
    tensor.bytes_mut().fill_with(byte);
    tensor
}

fn transposed<T: Copy>(matrix: &[T], rows: usize) -> Vec<T> {
    Vec::from_iter((0..matrix.len()).map(|at| matrix[at % rows * (matrix.len() / rows) + at / rows]))
}

/// One image's bytes, with its channels last.
fn channels_last(image: &Tensor) -> Vec<u8> {
    transposed(image.bytes(), image.shape()[1])
}

fn multiplier(rng: &mut Rng, greatest: f64) -> Multiplier {
    Multiplier::new(greatest * rng.f64()).unwrap()
}

fn run(simd: Simd, kernel: &QuantizedKernel, reads: &[&[u8]], scratch_bytes: usize, len: usize) -> Vec<u8> {
    let [mut scratch, mut out] = [scratch_bytes, len].map(|len| bytes(DType::U8, &[len], || 0xa5));
    // SAFETY: the rows are the tensor's bytes, which nothing else uses meanwhile.
    let rows = unsafe { Rows::from_raw(out.bytes_mut().as_mut_ptr(), len, len, 1) };
    kernel.run(simd, reads, scratch.bytes_mut(), rows);
    out.bytes().to_vec()
}

/// A product's expected result, and its epilogue.
fn reference(product: IntegerProduct, inputs: &[Tensor; 4]) -> (Tensor, IntegerEpilogue) {
    let expected = evaluate(&QuantizedOp::Product(product.clone()).into(), &inputs.each_ref()).unwrap();
    let (dtypes, output) = (product.inputs(&inputs.each_ref().map(Tensor::dtype)), expected.dtype());
    (expected, IntegerEpilogue { product, dtypes, output, residual_stride: 0, first_channel: 0 })
}

/// Whether the GEMM gives the reference's sums for two matrices, the second of int8, and their zero points.
fn is_product_exact(simd: Simd, dot_product: DotProduct, inputs: &[Tensor; 4]) -> bool {
    let (rows, depth, columns) = (inputs[0].shape()[0], inputs[0].shape()[1], inputs[1].shape()[1]);
    let (expected, epilogue) =
        reference(IntegerProduct::sums(ProductKind::MatMul { transposed_rhs: false }), inputs);

    let layout = IntegerPanels { source: Layout::dense(&[1, depth, columns]), dtype: DType::I8, dot_product };
    let mut panels = bytes(DType::U8, &[layout.panels() * layout.panel_bytes()], || 0xa5);
    layout.pack_constant(inputs[1].bytes(), panels.bytes_mut(), 0);
    let patches = Arc::new(Patches::of_matrix(rows, depth, depth));
    let scratch_bytes = IntegerGemm::scratch_bytes(dot_product, &patches, rows);
    let block =
        GemmBlock { lhs_offset: 0, rhs_offset: 0, patches: 0..rows, first_row: 0, columns: 0..columns };
    let gemm = IntegerGemm { dot_product, patches, blocks: [block].into(), columns, epilogue };
    let reads = [&inputs[0], &panels, &inputs[2], &inputs[3]].map(Tensor::bytes);
    run(simd, &QuantizedKernel::Gemm(gemm), &reads, scratch_bytes, expected.bytes().len()) == expected.bytes()
}

/// Sums of pairs, and of two pairs, fall on both sides of what 16 bits hold.
#[test]
fn products_are_exact_where_a_shortcut_would_saturate() {
    const WEIGHTS: [&[i8]; 6] =
        [&[32], &[-32, -32, -32, -33], &[64, 0], &[64, 64, 64, 65], &[-128, 0, 0, 0], &[-128, 127, 1]];
    for (seed, (simd, dot_product)) in (0..48).flat_map(|seed| each_dot_product().map(move |dot| (seed, dot)))
    {
        let mut rng = Rng::with_seed(seed);
        let [rows, depth, columns] = [18, 40, 100].map(|limit| rng.usize(1..limit));
        let (usual, rarity) = (WEIGHTS[seed as usize % 6], [1, 50][seed as usize / 6 % 2]);
        let lhs = bytes(DType::U8, &[rows, depth], || if rng.u8(..8) > 0 { 255 } else { rng.u8(..) });
        let weight = || usual[if rng.usize(..rarity) == 0 { rng.usize(..usual.len()) } else { 0 }] as u8;
        let rhs = bytes(DType::I8, &[depth, columns], weight);
        let inputs = [lhs, rhs, Tensor::scalar(rng.u8(..)), Tensor::scalar(rng.i8(-1..2))];
        assert!(is_product_exact(simd, dot_product, &inputs), "{dot_product:?}, seed {seed}");
    }
}

/// The steps beyond the schedule are multiplied in place, by the same instructions.
#[test]
fn products_deeper_than_a_schedule_are_exact() {
    let (mut rng, depth) = (Rng::with_seed(0), (1 << 16) + 37);
    let lhs = bytes(DType::U8, &[2, depth], || rng.u8(..));
    let rhs = bytes(DType::I8, &[depth, 2], || (rng.i8(..) >> rng.u8(..8)).cast_unsigned());
    let inputs = [lhs, rhs, Tensor::scalar(7u8), Tensor::scalar(0i8)];
    for (simd, dot_product) in each_dot_product().filter(|(_, dot)| dot.favours_small_weights()) {
        assert!(is_product_exact(simd, dot_product, &inputs), "{dot_product:?}");
    }
}

#[test]
fn steps_are_coupled_only_where_they_are_small_together() {
    let steps = [[100i8, 0], [65, 64], [64, 64], [-128, 28], [-1, 0], [-128, -128], [0, 127]];
    let Schedule { coupled, small, large } =
        Schedule::of(steps.iter().map(|step| bytemuck::cast_slice(step)));
    assert_eq!([coupled, small, large], [vec![0, 3, 2, 4], vec![6], vec![1, 5]]);
}

#[test]
fn unpacking_restores_every_byte() {
    let mut rng = Rng::with_seed(0);
    for &dot_product in InstructionSet::ALL.into_iter().flat_map(DotProduct::all_for) {
        for (dtype, middle) in [(DType::U8, 128u8), (DType::I8, 0)] {
            let values =
                bytes(dtype, &[2, 19, 15, 3], || middle.wrapping_add_signed(rng.i8(..) >> rng.u8(..8)));
            let source = Layout::dense(values.shape()).transposed(&[0, 3, 2, 1]);
            let layout = IntegerPanels { source, dtype, dot_product };
            let mut panels = bytes(DType::U8, &[layout.panels() * layout.panel_bytes()], || 0xa5);
            let mut restored = vec![0; values.bytes().len()];
            layout.pack_constant(values.bytes(), panels.bytes_mut(), 0);
            layout.unpack(panels.bytes(), &mut restored);
            assert_eq!(restored, values.bytes(), "{dot_product:?}");
        }
    }
}

/// Of an image with its channels last.
fn patches(axes: &[WindowAxis; 2], channels: usize) -> Arc<Patches> {
    let strides = [0, 1, axes[1].input * channels, channels].map(|stride| stride as isize);
    Arc::new(Patches::of_image(axes, &strides, channels))
}

/// A window over an image, with its tile of all the outputs.
fn window(rng: &mut Rng, channels: usize) -> (Window, WindowTile, Tensor) {
    let axes = [[5, 3], [7, 30]].map(|[kernel, output]| {
        let [kernel, output, stride, dilation] = [kernel, output, 2, 2].map(|most| rng.usize(1..=most));
        let axis = WindowAxis { kernel, output, stride, dilation, ..WindowAxis::UNIT };
        let [pad_before, pad_after] = [(); 2].map(|()| rng.isize(0..=(axis.extent() - 1) / 2));
        WindowAxis {
            input: (axis.coverage() - pad_before - pad_after) as usize,
            pad_before,
            pad_after,
            ..axis
        }
    });
    let tile = WindowTile { patches: patches(&axes, channels), first_patch: 0, offset: 0 };
    (
        Window(axes.to_vec()),
        tile,
        bytes(DType::I8, &[1, channels, axes[0].input, axes[1].input], || rng.u8(..)),
    )
}

#[test]
fn depthwise_convolutions_rescale_exactly() {
    for (seed, (simd, dot_product)) in (0..24).flat_map(|seed| each_dot_product().map(move |dot| (seed, dot)))
    {
        let mut rng = Rng::with_seed(seed);
        let channels = rng.usize(1..25);
        let (window, tile, image) = window(&mut rng, channels);
        let (axis, kernel) = (window.0[1], [window.0[0].kernel, window.0[1].kernel]);
        let weights = bytes(DType::I8, &[channels, 1, kernel[0], kernel[1]], || rng.u8(..));
        let weight_zero = Tensor::scalar([0, 0, 5, i8::MIN][seed as usize % 4]);
        let inputs = [image, weights, Tensor::scalar(rng.i8(..)), weight_zero];
        let greatest = if seed % 5 == 0 { 1.5 } else { 0.004 };
        let rescale = Rescale {
            axis: 1,
            biases: Vec::from_iter((0..channels).map(|_| rng.i32(-9000..9000))),
            multipliers: Vec::from_iter((0..channels).map(|_| multiplier(&mut rng, greatest))),
            output: Levels { zero_point: 3, low: -120, high: 127 },
        };
        let sums = IntegerProduct::sums(ProductKind::Conv { window, groups: channels });
        let (expected, epilogue) =
            reference(IntegerProduct { output: ProductOutput::Rescaled(Arc::new(rescale)), ..sums }, &inputs);

        let reads = [
            &channels_last(&inputs[0]),
            &transposed(inputs[1].bytes(), channels),
            inputs[2].bytes(),
            inputs[3].bytes(),
        ];
        let conv = IntegerDepthwise { tile, dot_product, axis, pixel_stride: channels, epilogue };
        let actual = run(simd, &QuantizedKernel::DepthwiseConv(conv), &reads, 0, expected.bytes().len());
        assert_eq!(actual, channels_last(&expected), "{dot_product:?}, seed {seed}");
    }
}

/// With the ends of both ranges, the transformed values reach their bounds, and the sums of those wrap.
#[test]
fn winograd_gives_the_direct_sums() {
    for (seed, (simd, dot_product)) in (0..8).flat_map(|seed| each_dot_product().map(move |dot| (seed, dot)))
    {
        let mut rng = Rng::with_seed(seed);
        let [height, width, channels, filters] =
            [[15, 45, 3, 3], [6, 6, 36, 20]][seed as usize % 2].map(|most| rng.usize(most / 2..=most));
        let axes = [height, width].map(|output| {
            let [pad_before, pad_after] = [(); 2].map(|()| rng.isize(0..2));
            let input = output + 2 - (pad_before + pad_after) as usize;
            WindowAxis { input, output, kernel: 3, pad_before, pad_after, ..WindowAxis::UNIT }
        });
        let mut byte = || if seed < 4 { rng.u8(..) } else { [128, 128, 128, 127][rng.usize(..4)] };
        let image = bytes(DType::I8, &[1, channels, axes[0].input, axes[1].input], &mut byte);
        let weights = bytes(DType::I8, &[filters, channels, 3, 3], &mut byte);
        let inputs = [image, weights, Tensor::scalar(127i8), Tensor::scalar(0i8)];
        let kind = ProductKind::Conv { window: Window(axes.to_vec()), groups: 1 };
        let (expected, epilogue) = reference(IntegerProduct::sums(kind), &inputs);

        let layout = IntegerFilters { filters, channels, dtype: DType::I8 };
        let mut transformed = bytes(DType::U8, &[layout.sets() * layout.set_bytes()], || 0xa5);
        layout.transform(inputs[1].bytes(), bytemuck::cast_slice_mut(transformed.bytes_mut()));
        let window = axes.each_ref().map(|axis| IntegerWinograd::cells_along(axis).unwrap());
        let (patches, cells) = (patches(&window, channels), 0..window[0].output * window[1].output);
        let scratch_bytes = IntegerWinograd::scratch_bytes(channels, cells.len());
        let size = [height, width];
        let kernel =
            IntegerWinograd { dot_product, patches, offset: 0, cells, size, columns: filters, epilogue };
        let reads = [&channels_last(&inputs[0]), transformed.bytes(), inputs[2].bytes(), inputs[3].bytes()];
        let actual =
            run(simd, &QuantizedKernel::Winograd(kernel), &reads, scratch_bytes, expected.bytes().len());
        let expected = transposed(expected.values::<i32>().unwrap(), filters);
        assert_eq!(actual, bytemuck::cast_slice::<_, u8>(&expected), "{dot_product:?}, seed {seed}");
    }
}

#[test]
fn winograd_is_refused_where_an_output_could_pass_26_bits() {
    let are_exact = |channels: usize, weight: i8| {
        IntegerFilters { filters: 1, channels, dtype: DType::I8 }.are_exact(&vec![weight as u8; 9 * channels])
    };
    assert_eq!(
        [(114, -128), (115, -128), (115, 127), (116, 127)]
            .map(|(channels, weight)| are_exact(channels, weight)),
        [true, false, true, false]
    );
}

#[test]
fn fixed_point_kernels_give_the_bits_of_the_chips() {
    for (seed, simd) in (0..12).flat_map(|seed| Simd::available().map(move |simd| (seed, simd))) {
        let mut rng = Rng::with_seed(seed);
        let channels = rng.usize(1..20);
        let (window, tile, image) = window(&mut rng, channels);
        let (other, output) = (bytes(DType::I8, image.shape(), || rng.u8(..)), Levels::all(rng.i32(-9..9)));
        let addends =
            [1, -1].map(|sign| Addend { zero_point: 7, multiplier: multiplier(&mut rng, 0.5), sign });
        let op = match seed % 4 {
            0 => FixedPointOp::Add { addends, multiplier: multiplier(&mut rng, 4e-6), output },
            1 => FixedPointOp::Mul { zero_points: [5, -3], multiplier: multiplier(&mut rng, 0.02), output },
            2 => FixedPointOp::AveragePool { window, low: -30, high: 40 },
            _ => FixedPointOp::Mean {
                window,
                input_zero_point: 9,
                multiplier: multiplier(&mut rng, 0.2),
                output,
            },
        };
        let (inputs, kernel) = match seed % 4 {
            0 | 1 => (&[&image, &other][..], QuantizedKernel::FixedPointMap(op.clone())),
            _ => (&[&image][..], QuantizedKernel::FixedPointPool { tile, op: op.clone() }),
        };
        let expected = channels_last(&evaluate(&op.into(), inputs).unwrap());
        let actual = run(simd, &kernel, &[&channels_last(&image), &channels_last(&other)], 0, expected.len());
        assert_eq!(actual, expected, "{}, seed {seed}", simd.name());
    }
}

#[test]
fn narrowing_rounds_to_even_and_saturates_whatever_the_float() {
    struct Narrow(Narrowing, [[f32; lanes::LANES]; SETS]);
    impl rten_simd::SimdOp for Narrow {
        type Output = [[u8; lanes::LANES]; SETS];
        fn eval<I: rten_simd::Isa>(self, isa: I) -> Self::Output {
            self.0.apply(isa, self.1)
        }
    }
    let mut floats: [f32; 64] = std::array::from_fn(|at| (at as f32 - 36.0) * 8.5);
    floats[..7].copy_from_slice(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e9, -3e9, 4e4, -4e4]);
    for (dtype, zero_point) in [(DType::U8, 0), (DType::U8, 255), (DType::I8, -128), (DType::I8, 3)] {
        let expected = floats.map(|x| Affine { scale: 1.0, zero_point }.quantize(x, dtype) as u8);
        let narrowing = Narrowing::new(dtype, zero_point as u8, [f32::NEG_INFINITY, f32::INFINITY]);
        for simd in Simd::available() {
            let actual = simd.run(Narrow(narrowing, bytemuck::cast(floats.map(Narrowing::lowered))));
            assert_eq!(actual.as_flattened(), expected, "{}, {dtype}", simd.name());
        }
    }
}
