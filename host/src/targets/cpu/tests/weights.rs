//! Each weight is packed once and held once.

use super::{ANY_IMAGE, lower, model, random};
use crate::ir::Constant;
use crate::kernels::{InstructionSet, PanelLayout};
use crate::lower::BufferSource;
use crate::targets::cpu::repack::repack;
use crate::targets::cpu::weights::permuted;
use crate::tensor::{HugePages, Layout, StorageId};
use crate::{Model, Node, Tensor};

/// What a lowering for an input of this shape keeps in memory. The lowering itself is dropped.
fn held(model: &Model, shape: &[usize]) -> Vec<Tensor> {
    let constants = lower(model, shape, InstructionSet::Avx2).buffers.into_iter().filter_map(|buffer| {
        match buffer.source {
            BufferSource::Constant(constant) => Some(constant.stored()),
            _ => None,
        }
    });
    constants.collect()
}

fn ids(tensors: &[Tensor]) -> Vec<StorageId> {
    tensors.iter().map(Tensor::storage_id).collect()
}

#[test]
fn unpacking_restores_every_bit_for_every_layout_and_instruction_set() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..300 {
        let shape = [rng.usize(1..4), rng.usize(1..4), rng.usize(3..12), rng.usize(11..40)];
        let values = Tensor::from_fn(shape, |_| f32::from_bits(rng.u32(..) | rng.u32(..))).unwrap();
        let mut order = [0, 1, 2, 3];
        rng.shuffle(&mut order);
        let (weight, layout) = (Constant::new(values.clone()), Layout::dense(&shape).transposed(&order));
        let packed = InstructionSet::ALL.map(|set| Some(PanelLayout::new(&layout, set.panel_width())));
        for panel_layout in [None].into_iter().chain(packed) {
            let form = match &panel_layout {
                Some(panel_layout) => repack(&weight, panel_layout, &mut HugePages::default()).unwrap(),
                None => permuted(&weight, &layout).unwrap(),
            };
            assert_eq!(weight.stored().storage_id(), form.stored().storage_id());
            assert_eq!(weight.values().ty(), values.ty());
            assert_eq!(weight.values().bytes(), values.bytes(), "{layout:?} as {panel_layout:?}");
        }
    }
}

#[test]
fn the_packed_form_is_all_that_is_held_and_serves_every_shape() {
    let masked = Tensor::from_fn([32, 32, 3, 3], |at| f32::from(at % 9 < 4)).unwrap();
    let cases = [
        (Node::new("MatMul", &["x", "w"], &["y"]), random(&[9, 20], 0, |_| 1.0)),
        (Node::new("Conv", &["x", "w"], &["y"]), random(&[20, 32, 2, 2], 0, |_| 1.0)),
        (Node::new("Conv", &["x", "w"], &["y"]).attribute("group", 32), random(&[32, 1, 3, 3], 0, |_| 1.0)),
        (Node::new("ConvTranspose", &["x", "w"], &["y"]), random(&[32, 5, 2, 3], 0, |_| 1.0)),
        // Winograd's method would pay, but for these weights.
        (Node::new("Conv", &["x", "w"], &["y"]), masked),
    ];
    for (node, values) in cases {
        let model = model(ANY_IMAGE, &[("w", &values)], [node]);
        let first = held(&model, &[4, 32, 30, 9]);
        assert_eq!(ids(&first), [model.weights[0].1.stored().storage_id()]);
        assert_ne!(ids(&first), [values.storage_id()]);
        assert_eq!(ids(&held(&model, &[5, 32, 41, 9])), ids(&first));
        assert_eq!(model.weights().get("w"), Some(&values));
    }
}

#[test]
fn a_weight_that_is_also_read_as_it_is_is_held_so_once() {
    let values = random(&[9, 9], 0, |_| 1.0);
    for [first, second] in [["MatMul", "Add"], ["Sub", "MatMul"]] {
        let nodes = [
            Node::new(first, &["x", "w"], &["h"]),
            Node::new("Softmax", &["h"], &["s"]),
            Node::new(second, &["s", "w"], &["y"]),
        ];
        let model = model(ANY_IMAGE, &[("w", &values)], nodes);
        let plan = lower(&model, &[1, 1, 9, 9], InstructionSet::Avx2);
        let tensors = held(&model, &[1, 2, 9, 9]);
        assert_eq!(tensors.len(), 2);
        assert!(ids(&tensors).contains(&model.weights[0].1.values().storage_id()));
        assert_eq!(ids(&held(&model, &[1, 3, 9, 9])), ids(&tensors));
        drop(plan);
    }
}

#[test]
fn winograds_filters_are_transformed_once_and_its_weights_are_never_copied() {
    let values = random(&[64, 64, 3, 3], 0, |_| 1.0);
    let model = model(ANY_IMAGE, &[("w", &values)], [Node::new("Conv", &["x", "w"], &["y"])]);
    let plan = lower(&model, &[1, 64, 34, 34], InstructionSet::Avx2);
    let tensors = held(&model, &[2, 64, 34, 34]);
    assert_eq!((tensors.len(), tensors[0].storage_id()), (2, values.storage_id()));
    assert_eq!(ids(&held(&model, &[3, 64, 34, 34])), ids(&tensors));
    drop(plan);
}
