//! Fused attention against the reference evaluation: each way to spell it, odd shapes, and extreme values.

mod extremes;
mod spellings;

use super::random;
use super::script::{Checked, Script};
use crate::Tensor;
use crate::kernels::Kernel;
use crate::lower::KernelOp;
use crate::targets::TargetKernel;

fn operands([q, k, v]: [&[usize]; 3]) -> Script {
    Script::new(&[("q", q), ("k", k), ("v", v)])
}

impl Checked {
    /// That there is one attention on one stream, and how many other kernels write how many bytes.
    #[track_caller]
    fn others(&self) -> (usize, u64) {
        let lowered = self.lowered();
        let (attentions, others): (Vec<_>, Vec<_>) = (lowered.kernels.iter()).partition(|kernel| {
            matches!(kernel.op, KernelOp::Target(TargetKernel::Cpu(_, Kernel::Attention(_))))
        });
        assert_eq!(attentions.len(), 1);
        (others.len(), others.iter().map(|kernel| kernel.accesses.last().unwrap().region().bytes()).sum())
    }

    #[track_caller]
    fn assert_is_one_kernel(&self) {
        assert_eq!(self.others(), (0, 0));
    }
}

/// A matrix of bools in two further axes.
fn flags([rows, columns]: [usize; 2], is_set: impl Fn(usize, usize) -> bool) -> Tensor {
    Tensor::from_fn([1, 1, rows, columns], |at| is_set(at / columns, at % columns)).unwrap()
}

#[test]
fn odd_shapes_agree_with_the_reference_evaluation() {
    // These have a ragged panel of each width, several blocks of keys, and several groups of queries.
    for [heads, queries, keys, depth, value_len] in [
        [3, 4, 90, 1, 1],
        [2, 13, 403, 5, 6],
        [1, 25, 49, 17, 35],
        [5, 41, 7, 8, 16],
        [1, 73, 21, 3, 9],
        [1, 211, 6, 350, 2],
    ] {
        operands([&[heads, queries, depth], &[heads, depth, keys], &[keys, value_len]])
            .input("bias", random(&[heads, queries, keys], 4, |_| 3.0))
            .weight("root", Tensor::scalar((depth as f32).sqrt()))
            .nodes("s MatMul q k; t Div s root; u Add t bias; p Softmax u; y MatMul p v")
            .checked()
            .assert_is_one_kernel();
    }
}

#[test]
fn masks_with_no_pattern_agree_with_the_reference_evaluation() {
    let (queries, keys) = (70, 37);
    let scattered = |at: usize| fastrand::Rng::with_seed(at as u64).i64(0..5);
    let flags = |shape: [usize; 2]| Tensor::from_fn(shape, |at| scattered(at) < 3).unwrap();
    for masking in [
        "m Where square s low",
        "t Transpose flipped perm=[1,0]; mask Where t low zero; m Add s mask",
        "m Where column s one",
        "seen LessOrEqual at from; m Where seen s hidden",
    ] {
        operands([&[queries, 3], &[3, keys], &[keys, 2]])
            .input("square", flags([queries, keys]))
            .input("flipped", flags([keys, queries]))
            .input("column", flags([queries, 1]))
            .input("at", Tensor::from_fn([keys], scattered).unwrap())
            .input("from", Tensor::from_fn([queries, 1], scattered).unwrap())
            .nodes(&format!("s MatMul q k; {masking}; p Softmax m; y MatMul p v"))
            .checked()
            .assert_is_one_kernel();
    }
}
