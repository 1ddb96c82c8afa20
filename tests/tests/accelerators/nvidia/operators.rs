//! Every operator and gradient, against the reference evaluation that the simulator runs.

use anabranch::*;
use anabranch_tests::cases::{self, Case};
use anabranch_tests::random;

use crate::common::compare::*;

crate::tests_for!([cuda], 1;
    every_operator_and_gradient_agrees_with_the_reference,
    wide_groups_and_long_rows_agree_with_the_reference,
    integers_and_extremes_keep_their_meanings,
    a_scaled_softmax_of_a_masked_row_is_finite,
    a_chain_is_one_kernel_and_names_never_reach_its_source,
    products_are_exact_unless_tf32_is_asked_for,
);

fn assert_cases_agree(device: &Device, differentiable: &[Case], others: &[Case]) -> Result<()> {
    let cases = differentiable.iter().map(|case| (case, true)).chain(others.iter().map(|case| (case, false)));
    assert_eq!(refusals_among(device, cases)?, []);
    Ok(())
}

/// Whether the operator runs on a GPU, and is not just spelt out in the primitives of others that have cases.
fn needs_case(name: &&str) -> bool {
    const LACKING: &str = "Bernoulli BitCast Compress ConvInteger DeformConv DequantizeLinear Det DynamicQuantizeLinear GRU \
        GridSample LSTM MatMulInteger MaxRoiPool Multinomial NonMaxSuppression NonZero QLinearConv QLinearMatMul QuantizeLinear \
        RNN RoiAlign TopK Unique";
    const SPELT_OUT: &str = "Affine AffineGrid Attention BlackmanWindow CausalConvWithState Col2Im Crop DFT DynamicSlice \
        GlobalLpPool HammingWindow HannWindow ImageScaler LinearAttention LpPool MaxUnpool MelWeightMatrix ParametricSoftplus \
        RotaryEmbedding STFT Scale ScaledTanh SimplifiedLayerNormalization TensorScatter TfIdfVectorizer";
    let is_in_family =
        ["com.microsoft.", "Random", "Optional", "Sequence"].iter().any(|part| name.contains(part));
    let mut listed = LACKING.split(' ').chain(SPELT_OUT.split(' ')).chain(["If", "Loop", "Scan"]);
    !is_in_family && !listed.any(|other| other == *name)
}

fn every_operator_and_gradient_agrees_with_the_reference(device: &Device) -> Result<()> {
    let (differentiable, others) = (differentiable_cases(), cases::others());
    let nodes: String =
        differentiable.iter().chain(&others).map(|case| format!("{:?}", case.nodes)).collect();
    let missing: Vec<_> = operators()
        .filter(needs_case)
        .filter(|name| !nodes.contains(&format!("op_type: {name:?}")))
        .collect();
    assert!(missing.is_empty(), "there is no case of {missing:?}");
    assert_cases_agree(device, &differentiable, &others)
}

/// Sizes at which the GPU takes another path than for the small cases.
fn wide_groups_and_long_rows_agree_with_the_reference(device: &Device) -> Result<()> {
    let (op, list) = (cases::op, cases::list);
    let differentiable = [
        op("Conv", &[&[2, 16, 5, 4], &[18, 8, 3, 3], &[18]]).set("group", 2).set("pads", [1, 1, 1, 1]),
        op("ConvTranspose", &[&[2, 16, 3, 3], &[16, 9, 2, 2]]).set("group", 2).set("strides", [2, 2]),
        op("ConvTranspose", &[&[1, 3, 4, 4], &[3, 5, 1, 1]]),
        op("Softmax", &[&[3, 1300]]),
        op("LogSoftmax", &[&[700, 9]]).set("axis", 0),
        op("LayerNormalization", &[&[5, 300], &[300], &[300]]),
        cases::with("ReduceMean", &[&[70, 9000]], &[list([0])]),
        cases::with("ReduceMax", &[&[19, 150]], &[list([1])]),
    ];
    assert_cases_agree(
        device,
        &differentiable,
        &[op("ArgMin", &[&[3, 2000]]).set("axis", 1), op("Tanh", &[&[300, 4000]])],
    )
}

fn integers_and_extremes_keep_their_meanings(device: &Device) -> Result<()> {
    let casts = [
        "Cast to=1",
        "Cast to=6",
        "Cast to=7",
        "Cast to=9",
        "ArgMax",
        "ArgMin select_last_index=1",
        "ReduceMax",
    ];
    let whole = ["Add", "Sub", "Mul", "Max", "Min", "Less", "Equal", "Pow", "Div", "Mod", "Mod fmod=1"];
    let unary = [&casts[..], &["Neg", "Abs", "Sign", "ReduceSum", "ReduceProd", "ReduceMean"]].concat();
    let curves =
        "Relu Sigmoid Tanh Softplus Erf Gelu Exp Log Sqrt Round Floor Elu HardSwish IsNaN IsInf".split(' ');
    let floats = [0.0, -0.5, 2.5, 2.0, -100.0, 100.0, 3e9, -3e19, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    for (model, inputs) in [
        table(&[i64::MIN, -7, -1, 2, 3, 39, i64::MAX], &unary, &whole)?,
        table(&[i32::MIN, -7, -1, 2, 3, i32::MAX], &unary, &whole)?,
        table(
            &[true, false],
            &["Not", "Cast to=1", "ReduceMax", "ReduceMin"],
            &["And", "Or", "Xor", "Equal"],
        )?,
        table(
            &floats,
            &curves.chain(casts).collect::<Vec<_>>(),
            &["Max", "Min", "Div", "Pow", "Mod fmod=1", "LessOrEqual"],
        )?,
    ] {
        assert_table_agrees(device, &model, &inputs)?;
    }
    let (square, matrix) =
        (Node::new("MatMul", &["a", "a"], &["y"]), Tensor::new([2, 2], vec![1i64 << 55, 1, -3, 2])?);
    let model = ModelBuilder::new(20).input("a", DType::I64, [2, 2]).node(square).output("y").build()?;
    assert_eq!(differences(device, &model, &[("a", matrix)].into())?, [""; 0]);
    Ok(())
}

fn a_chain_is_one_kernel_and_names_never_reach_its_source(device: &Device) -> Result<()> {
    let name = "\"); } #error \0 */";
    let model = ModelBuilder::new(20).input(name, DType::F32, [3, 4]).weight("b", random(&[3], 1));
    let model =
        model.node(Node::new("Transpose", &[name], &["t"])).node(Node::new("Add", &["t", "b"], &["sum"]));
    let model = model.node(Node::new("Tanh", &["sum"], &["gate"]).named(name)).node(Node::new(
        "Mul",
        &["gate", "b"],
        &["y"],
    ));
    let (model, options) = (model.output("y").build()?, CompileOptions::new().device(device.clone()));
    assert_eq!(
        [model.compile(&options)?.plan().kernels(), model.compile(&options.fusion(false))?.plan().kernels()],
        [1, 3]
    );
    assert_eq!(differences(device, &model, &[(name, random(&[3, 4], 2))].into())?, [""; 0]);
    Ok(())
}

/// The product is computed both for the row's maximum and beside it, and must be rounded alike.
fn a_scaled_softmax_of_a_masked_row_is_finite(device: &Device) -> Result<()> {
    let model =
        ModelBuilder::new(20).input("x", DType::F32, [1, 4]).weight("scale", Tensor::scalar(0.1767767f32));
    let model = model.node(Node::new("Mul", &["x", "scale"], &["scaled"])).node(Node::new(
        "Softmax",
        &["scaled"],
        &["y"],
    ));
    let outputs = run(
        device,
        &model.output("y").build()?,
        &[("x", Tensor::from_fn([1, 4], |_| f32::MIN)?)].into(),
        true,
    )?;
    assert_eq!(outputs.get("y").unwrap().values::<f32>()?, [0.25; 4]);
    Ok(())
}

fn products_are_exact_unless_tf32_is_asked_for(device: &Device) -> Result<()> {
    assert_eq!(rounds_only_if_allowed(device)?, device.info()?.capability() >= Capability::AMPERE);
    Ok(())
}
