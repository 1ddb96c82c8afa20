//! Products of a row or two, tables that a product and a gather share, and packing in portions.

use super::random::assert_all_agree;
use super::{model, random};
use crate::device::Device;
use crate::ir::PackedMatrix;
use crate::kernels::{PanelLayout, SlotLayout};
use crate::targets::cpu::repack::{Packing, pack};
use crate::targets::random_models::Case;
use crate::tensor::{AlignedBytes, HugePages, Layout, Storage};
use crate::{CompileOptions, DType, Model, ModelBuilder, Node, Tensor, Tensors};

fn bytes(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| rng.u8(..)).unwrap()
}

fn nbits(inputs: [&str; 3], output: &str, [depth, columns]: [usize; 2]) -> Node {
    let node = Node::new("com.microsoft.MatMulNBits", &inputs, &[output]).attribute("accuracy_level", 4);
    node.attribute("K", depth as i64).attribute("N", columns as i64).attribute("block_size", 32)
}

#[test]
fn one_row_agrees_with_the_reference_evaluation_for_each_type_of_weights() {
    let sizes = [[1, 130], [37, 113], [33, 150]];
    let small =
        [DType::F32, DType::F16, DType::BF16].into_iter().flat_map(|dtype| sizes.map(|size| (dtype, size)));
    let mut multi_stream = 0;
    for (dtype, size @ [depth, columns]) in small.chain([(DType::F32, [201, 787])]) {
        let seed = columns as u64;
        let (stored, bias) =
            (random(&size, seed, |_| 1.0).cast(dtype).unwrap(), random(&[columns], 1, |_| 9.0));
        let nodes = [
            Node::new("Cast", &["stored"], &["w"]).attribute("to", DType::F32 as i64),
            Node::new("Gemm", &["x", "w", "bias"], &["product"]),
            Node::new("Add", &["product", "bias"], &["sum"]),
            Node::new(if columns % 2 == 0 { "Relu" } else { "Neg" }, &["sum"], &["y"]),
        ];
        let model = model([1, depth], &[("stored", &stored), ("bias", &bias)], nodes);
        let case = Case::of(seed, model, [("x", random(&[1, depth], seed, |_| 1.0))].into());
        multi_stream += assert_all_agree(&case, seed).filter(|run| run.plan().streams() > 1).count();
    }
    assert!(multi_stream > 0);
}

#[test]
fn products_of_one_input_agree_and_quantise_many_rows_once() {
    // Uneven stripes, a short register tile, and several passes of rows.
    for (rows, size @ [depth, columns], quantizations) in
        [(1, [96, 210], 0), (7, [64, 40], 1), (67, [3296, 1], 1)]
    {
        let codes = [0, 1].map(|seed| bytes(&[columns, depth / 32, 16], seed));
        let scales = random(&[columns, depth / 32], 0, |_| 1.0);
        let nodes = [
            nbits(["x", "first", "scales"], "a", size),
            nbits(["x", "second", "scales"], "b", size),
            Node::new("Add", &["a", "b"], &["y"]),
        ];
        let model =
            model([rows, depth], &[("first", &codes[0]), ("second", &codes[1]), ("scales", &scales)], nodes);
        let lowered = super::lower(&model, &[rows, depth], super::InstructionSet::Avx2);
        let first_tiles = lowered.kernels.iter().filter(|kernel| matches!(kernel.label.tile, Some([0, _])));
        assert_eq!(first_tiles.count(), 2 + quantizations);
        let case = Case::of(0, model, [("x", random(&[rows, depth], 0, |_| 1.0))].into());
        assert_all_agree(&case, 0).for_each(drop);
    }
}

const ENTRIES: usize = 261;
const DEPTH: usize = 64;

/// Models from `ids` to their `embedded` rows and on to `logits`, each with the bytes of its weights.
fn tied_models() -> Vec<(Model, usize)> {
    let build = |weights: &[(&str, Tensor)], nodes: Vec<Node>| {
        let mut builder = ModelBuilder::new(21).input("ids", DType::I64, ["batch", "tokens"]);
        for (name, tensor) in weights {
            builder = builder.weight(name, tensor.clone());
        }
        let builder = nodes.into_iter().fold(builder, ModelBuilder::node).output("embedded").output("logits");
        (builder.build().unwrap(), weights.iter().map(|(_, tensor)| tensor.ty().bytes()).sum())
    };
    let mut models = Vec::new();
    for (shape, [gathered, multiplied]) in [([ENTRIES, DEPTH], ["w", "wt"]), ([DEPTH, ENTRIES], ["wt", "w"])]
    {
        let nodes = vec![
            Node::new("Transpose", &["w"], &["wt"]),
            Node::new("Gather", &[gathered, "ids"], &["embedded"]),
            Node::new("MatMul", &["embedded", multiplied], &["logits"]),
        ];
        let table = random(&shape, 0, |_| 1.0);
        models.push(build(&[("w", table.clone())], nodes.clone()));
        // Small integers keep the products exact in half precision.
        let integers = Tensor::from_fn(shape, |at| (at % 7) as f32 - 3.0).unwrap();
        models.push(build(&[("w", integers.cast(DType::F16).unwrap())], nodes));
    }
    let weights = [
        ("codes", bytes(&[ENTRIES, DEPTH / 32, 16], 0)),
        ("scales", random(&[ENTRIES, DEPTH / 32], 0, |_| 1.0)),
        ("shape", Tensor::vector(vec![ENTRIES as i64, -1]).unwrap()),
    ];
    let gather = Node::new("com.microsoft.GatherBlockQuantized", &["table", "ids", "scales"], &["embedded"]);
    let nodes = vec![
        Node::new("Reshape", &["codes", "shape"], &["table"]),
        gather.attribute("block_size", 32),
        nbits(["embedded", "codes", "scales"], "logits", [DEPTH, ENTRIES]),
    ];
    models.push(build(&weights, nodes));
    models
}

fn ids(ids: &[i64]) -> Tensors {
    [("ids", Tensor::new([2, ids.len() / 2], ids.to_vec()).unwrap())].into()
}

#[test]
fn a_tied_table_gives_the_same_entries_as_it_does_unpacked() {
    let inputs = ids(&[0, 17, -1, 260, -261, 33]);
    for (model, _) in tied_models() {
        let options = CompileOptions::new().device(Device::open("sim").unwrap()).fusion(false);
        let expected = model.compile(&options).unwrap().run(&inputs).unwrap().clone();
        for mut executable in assert_all_agree(&Case::of(0, model, inputs.clone()), 0) {
            assert_eq!(executable.run(&inputs).unwrap().get("embedded"), expected.get("embedded"));
            let error = executable.run(&ids(&[0, 0, 0, 0, 0, 261])).unwrap_err().to_string();
            assert!(error.contains("index 261 is out of range for an axis of length 261"), "{error}");
        }
    }
}

#[test]
fn a_tied_table_is_held_once() {
    for (model, stored) in tied_models() {
        let options = CompileOptions::new().inputs(&ids(&[1, 2])).device(Device::cpu());
        let held = model.compile(&options).unwrap().memory().constant_bytes as usize;
        assert!((stored..stored + stored / 6).contains(&held), "{held} bytes for {stored}");
    }
}

#[test]
fn giving_back_a_weights_pages_changes_neither_its_panels_nor_its_clones() {
    fn check(packing: &impl Packing, source: &Tensor, pages: &mut HugePages) {
        // As a weight is read from a file.
        let mut block = AlignedBytes::zeroed(source.ty().bytes()).unwrap();
        block.bytes_mut().copy_from_slice(source.bytes());
        let mut copy = Tensor::from_storage(source.ty(), Storage::Borrowed(block.into_shared())).unwrap();
        let from_shared = pack(packing, &mut source.clone(), pages).unwrap();
        assert!(source.bytes() == copy.bytes());
        assert!(pack(packing, &mut copy, pages).unwrap().bytes() == from_shared.bytes());
        assert_eq!(source.bytes() != copy.bytes(), cfg!(target_os = "linux"));
    }
    let ([depth, columns], pages) = ([8, 70_001], &mut HugePages::default());
    let source = Tensor::new([depth * columns], (1..=depth * columns).map(|at| at as f32).collect()).unwrap();
    for (shape, is_transposed) in [([depth, columns], false), ([columns, depth], true)] {
        check(&PanelLayout::of_matrices(&Layout::dense(&shape), is_transposed, 32), &source, pages);
    }
    let codes = PackedMatrix::new(DType::U8.element(), [4 * depth, columns], true);
    check(&SlotLayout::of_codes(codes, 32), &source, pages);
}
