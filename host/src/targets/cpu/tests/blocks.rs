//! Products with weights that are quantised by block.

use super::random::assert_all_agree;
use super::{model, random};
use crate::device::Device;
use crate::kernels::Simd;
use crate::targets::random_models::Case;
use crate::{CompileOptions, DType, Node, Tensor, Tensors};

#[test]
fn every_method_agrees_with_the_reference_evaluation_and_packs_without_loss() {
    let mut multi_stream = 0;
    for seed in 0..300 {
        Case::block_product(seed).assert_keeps_weights(|case| {
            multi_stream += assert_all_agree(case, seed).filter(|run| run.plan().streams() > 1).count();
        });
    }
    assert!(multi_stream > 10, "only {multi_stream} plans had several streams");
}

fn nbits(inputs: &[&str], [depth, columns, bits, block]: [i64; 4]) -> Node {
    let node = Node::new("com.microsoft.MatMulNBits", inputs, &["y"]).attribute("accuracy_level", 4);
    node.attribute("K", depth).attribute("N", columns).attribute("bits", bits).attribute("block_size", block)
}

#[test]
fn the_largest_integers_do_not_saturate() {
    for (bits, code, sign) in
        [(2, 255, 1.0), (4, 255, 1.0), (4, 255, -1.0), (8, 255, 1.0), (8, 0, -1.0), (8, 0, 1.0)]
    {
        let codes = Tensor::from_fn([1, 1, 16 * bits as usize], |_| code as u8).unwrap();
        let weights = [("codes", &codes), ("scales", &Tensor::vector(vec![1f32]).unwrap())];
        let model = model([5, 128], &weights, [nbits(&["x", "codes", "scales"], [128, 1, bits, 128])]);
        let inputs: Tensors = [("x", Tensor::from_fn([5, 128], |_| 127f32 * sign).unwrap())].into();
        let level = code % (1 << bits) - (1 << (bits - 1));
        for simd in Simd::available() {
            let mut executable =
                model.compile(&CompileOptions::new().device(Device::cpu_with(simd))).unwrap();
            let y = executable.run(&inputs).unwrap().get("y").unwrap();
            assert_eq!(y.values::<f32>().unwrap(), [(128 * 127 * level) as f32 * sign; 5], "{}", simd.name());
        }
    }
}

#[test]
fn weights_are_held_once_and_never_as_floats() {
    const SIDE: usize = 512;
    let codes = Tensor::from_fn([SIDE, SIDE], |at| (at % 13) as u8).unwrap();
    let (bytes, nibbles) = (Tensor::from_fn([SIDE, SIDE / 32, 16], |at| at as u8), codes.cast(DType::U4));
    let scales = random(&[SIDE, SIDE / 32], 0, |_| 1.0);
    let dequantize = Node::new("DequantizeLinear", &["codes", "scales"], &["w"]).attribute("block_size", 32);
    let gemm = Node::new("Gemm", &["x", "w"], &["y"]).attribute("transB", 1);
    let product = nbits(&["x", "codes", "scales"], [SIDE as i64, SIDE as i64, 4, 32]);
    for (codes, nodes) in [(bytes.unwrap(), vec![product]), (nibbles.unwrap(), vec![dequantize, gemm])] {
        let model = model(["rows", "depth"], &[("codes", &codes), ("scales", &scales)], nodes);
        let request = |rows| Tensors::from([("x", random(&[rows, SIDE], 0, |_| 1.0))]);
        let options = CompileOptions::new().inputs(&request(1)).device(Device::cpu()).streams(1);
        let mut executable = model.compile(&options).unwrap();
        executable.run(&request(1)).unwrap();
        executable.run(&request(9)).unwrap();
        let (stored, memory) = ((codes.ty().bytes() + scales.ty().bytes()) as u64, executable.memory());
        assert!((stored..stored + 1024).contains(&memory.constant_bytes), "{memory:?} for {stored} bytes");
        assert!(memory.feature_bytes <= (SIDE * SIDE) as u64, "{memory:?}");
    }
}
