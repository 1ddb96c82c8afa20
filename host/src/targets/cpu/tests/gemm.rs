//! Which form a product or a dense convolution takes, and that each agrees with the reference evaluation.

use super::{lower, model, random};
use crate::device::Device;
use crate::kernels::{InstructionSet, Kernel, Simd};
use crate::lower::KernelOp;
use crate::targets::TargetKernel;
use crate::targets::random_models::Case;
use crate::{CompileOptions, Model, Node, Tensor};

fn has_kernel(model: &Model, shape: &[usize], set: InstructionSet, is_wanted: fn(&Kernel) -> bool) -> bool {
    let kernels = lower(model, shape, set).kernels;
    kernels
        .iter()
        .any(|each| matches!(&each.op, KernelOp::Target(TargetKernel::Cpu(_, kernel)) if is_wanted(kernel)))
}

fn assert_agrees(model: Model, shape: &[usize]) {
    let case = Case::of(0, model, [("x", random(shape, 0, |_| 1.0))].into());
    for (simd, streams) in Simd::available().flat_map(|simd| [(simd, 1), (simd, 3)]) {
        case.assert_agrees(Device::cpu_with(simd), streams);
    }
}

#[test]
fn narrow_groups_fill_vectors() {
    for (groups, width, side, stride) in
        [(5, 4, 3, 1), (16, 4, 1, 1), (3, 8, 3, 2), (2, 16, 2, 1), (4, 4, 5, 3)]
    {
        let channels = groups * width;
        let (weights, bias) =
            (random(&[channels, width, side, side], 1, |_| 0.3), random(&[channels], 2, |_| 1.0));
        let conv = Node::new("Conv", &["x", "w", "b"], &["h"])
            .attribute("group", groups as i64)
            .attribute("strides", [stride, 1])
            .attribute("auto_pad", "SAME_UPPER");
        let sum = if stride == 1 {
            Node::new("Add", &["h", "x"], &["s"])
        } else {
            Node::new("Identity", &["h"], &["s"])
        };
        let shape = [2, channels, 11, 7];
        let model =
            model(shape, &[("w", &weights), ("b", &bias)], [conv, sum, Node::new("Tanh", &["s"], &["y"])]);
        for set in InstructionSet::ALL {
            let is_narrow =
                has_kernel(&model, &shape, set, |kernel| matches!(kernel, Kernel::NarrowGroups(_)));
            assert_eq!(is_narrow, width <= set.lanes());
        }
        assert_eq!(model.weights().get("w"), Some(&weights));
        assert_agrees(model, &shape);
    }
}

#[test]
fn a_large_product_goes_in_pairs_where_adders_are_spare() {
    let weights = random(&[136, 300], 1, |_| 0.3);
    let model = model(["rows", "depth"], &[("w", &weights)], [Node::new("MatMul", &["x", "w"], &["y"])]);
    let is_paired = |kernel: &Kernel| matches!(kernel, Kernel::Gemm(gemm) if gemm.pairing.is_some());
    for set in InstructionSet::ALL {
        assert_eq!(has_kernel(&model, &[35, 136], set, is_paired), set.has_spare_adders());
        assert!(!has_kernel(&model, &[5, 136], set, is_paired));
    }
    let x: Tensor = random(&[35, 136], 0, |_| 1.0);
    let [one, several] = [1, 3].map(|streams| {
        let mut executable = model.compile(&CompileOptions::new().streams(streams)).unwrap();
        executable.run(&[("x", x.clone())].into()).unwrap().clone()
    });
    assert_eq!(one, several);
    assert_agrees(model, x.shape());
}

#[test]
fn transposed_convolutions_add_up_long_lines_in_pieces() {
    for (groups, depth, filters, kernel, stride, dilation) in
        [(1, 2, 37, 3, 2, 1), (37, 1, 1, 4, 3, 2), (3, 2, 19, 2, 3, 1)]
    {
        let weights = random(&[groups * depth, filters, 2, kernel], 1, |_| 0.5);
        let node = Node::new("ConvTranspose", &["x", "w"], &["y"])
            .attribute("group", groups as i64)
            .attribute("strides", [1, stride])
            .attribute("dilations", [1, dilation])
            .attribute("pads", [0, 2, 1, 1]);
        let shape = [1, groups * depth, 2, 115];
        assert_agrees(model(shape, &[("w", &weights)], [node]), &shape);
    }
}

#[test]
fn transposed_convolutions_of_a_column_add_up_along_it() {
    for (groups, filters, height, kernel) in [(1, 9, 50, 3), (10, 1, 50, 3), (2, 3, 1, 1)] {
        let weights = random(&[10, filters, kernel, 1], 1, |_| 0.5);
        let node = Node::new("ConvTranspose", &["x", "w"], &["y"])
            .attribute("group", groups as i64)
            .attribute("strides", [2, 1]);
        let shape = [2, 10, height, 1];
        assert_agrees(model(shape, &[("w", &weights)], [node]), &shape);
    }
}
