//! What lowering decides, for instruction sets that this processor may lack.

use super::{ANY_IMAGE, lower, model, random};
use crate::Node;
use crate::kernels::{Algorithm, FilterTransform, InstructionSet, Kernel};
use crate::lower::KernelOp;
use crate::targets::TargetKernel;

#[test]
fn a_model_lowers_to_readable_kernels_for_every_instruction_set() {
    let (filters, matrix) = (random(&[64, 64, 3, 3], 0, |_| 1.0), random(&[1024, 64], 1, |_| 1.0));
    let nodes = [
        Node::new("Conv", &["x", "filters"], &["image"]),
        Node::new("MaxPool", &["image"], &["pooled"])
            .attribute("kernel_shape", [8, 8])
            .attribute("strides", [8, 8]),
        Node::new("Flatten", &["pooled"], &["row"]),
        Node::new("MatMul", &["row", "matrix"], &["y"]),
    ];
    let model = model(ANY_IMAGE, &[("filters", &filters), ("matrix", &matrix)], nodes);
    for instruction_set in InstructionSet::ALL {
        let lowered = lower(&model, &[1, 64, 34, 34], instruction_set);
        let (mut winograd_cells, mut gemm_columns) = (0, Vec::new());
        for kernel in &lowered.kernels {
            let KernelOp::Target(TargetKernel::Cpu(set, op)) = &kernel.op else {
                panic!("a kernel is not the CPU's")
            };
            assert_eq!(*set, instruction_set);
            match (kernel.node(), op) {
                ("image", Kernel::Winograd(tile)) => {
                    assert_eq!(
                        (tile.algorithms, tile.lanes),
                        ([Algorithm::F4x3; 2], instruction_set.lanes())
                    );
                    winograd_cells += tile.cells.len() * tile.columns;
                }
                ("pooled", Kernel::MaxPool(_)) | ("image" | "row", Kernel::Transpose(_)) => (),
                ("y", Kernel::Gemm(tile)) => gemm_columns.push(tile.columns),
                ("y", Kernel::Gemv(tile)) => gemm_columns.push(tile.columns),
                other => panic!("{other:?}"),
            }
        }
        assert_eq!((winograd_cells, gemm_columns), (8 * 8 * 64, vec![32, 32]));
    }
}

#[test]
fn filters_transform_alike_for_every_panel_width() {
    let (filters, channels, weights) = (37, 5, random(&[37, 5, 3, 5], 0, |_| 1.0));
    let by_filter = |panel_width| {
        let algorithms = [Algorithm::F4x3, Algorithm::F2x5];
        let transform = FilterTransform { algorithms, filters, channels, panel_width };
        let mut panels = vec![0.0; transform.transformed_len()];
        transform.run(weights.values().unwrap(), &mut panels).unwrap();
        let start = |filter: usize| filter / panel_width * transform.panel_len() + filter % panel_width;
        let column =
            |filter| panels[start(filter)..].iter().copied().step_by(panel_width).take(36 * channels);
        (0..filters).flat_map(column).collect::<Vec<f32>>()
    };
    for width in [16, 32] {
        assert!(by_filter(width).iter().zip(by_filter(8)).all(|(wide, narrow)| (wide - narrow).abs() < 1e-5));
    }
}
