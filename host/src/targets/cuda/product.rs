//! Matrix products. cuBLAS reads transposed, sliced and broadcast factors where they lie.

use anabranch_core::Capability;

use super::COPY_LIMIT;
use super::emit::Emitter;
use super::lazy::{Lazy, Place, Term};
use super::source::type_name;
use crate::device::cuda::Operation;
use crate::device::cuda::driver::{Gemm, Matrices};
use crate::ir::{Binary, Epilogue, Function, Unary};
use crate::tensor::{DType, Layout};

const OPERATIONS_PER_NANOSECOND_AND_MULTIPROCESSOR: u64 = 100;

/// cuBLAS keeps partial sums and rearranged factors in its workspace. That is a feature like any other, so the verifier
/// covers it, and products that follow each other share one. It has the size that NVIDIA advises, unless that is more
/// than this many times the operands.
const WORKSPACE_PER_OPERAND: usize = 16;
const LEAST_WORKSPACE_BYTES: usize = 16 << 10;

/// On capability 12, cuBLAS from 13.1 on can read past a factor that batches share, if that has "a few hundred KB" or
/// less (NVIDIA's issue 6040940).
const OVERREAD_BYTES: usize = 1 << 20;

fn advised_workspace_bytes(capability: Capability) -> usize {
    if capability.major() >= 9 { 32 << 20 } else { 4 << 20 }
}

/// How cuBLAS can read this stack of matrices, if it can.
fn matrices(layout: &Layout) -> Option<Matrices> {
    let stack = layout.shape.len() - 2;
    let stride = match layout.outer(stack).runs()[..] {
        [] => 0,
        [(_, stride @ 0..)] => stride as i64,
        _ => return None,
    };
    let pitch = |outer: usize, inner: usize| {
        let len = layout.shape[inner] as isize;
        let pitch = if layout.shape[outer] == 1 { len } else { layout.strides[outer] };
        i32::try_from(pitch).ok().filter(|_| pitch >= len && (len == 1 || layout.strides[inner] == 1))
    };
    let plain = pitch(stack, stack + 1).map(|pitch| Matrices { is_transposed: false, pitch, stride });
    plain.or_else(|| pitch(stack + 1, stack).map(|pitch| Matrices { is_transposed: true, pitch, stride }))
}

/// How cuBLAS can read `factor` as a stack of `shape`, where it lies or from a dense copy. `None` if the stack's
/// strides are uneven in both.
fn broadcast_matrices(factor: &Lazy<'_>, shape: &[usize]) -> Option<Matrices> {
    let in_place = factor.place().and_then(|place| matrices(&place.layout.broadcast(shape)));
    in_place.or_else(|| matrices(&Layout::dense(&factor.shape).broadcast(shape)))
}

impl Emitter<'_> {
    /// The stacks broadcast to that of `target`, which is dense.
    pub fn multiply(&mut self, name: &str, a: &Lazy<'_>, b: &Lazy<'_>, target: &Place) {
        let (stack, &[rows, columns]) =
            target.layout.shape.split_last_chunk().expect("a product is a matrix");
        let depth = a.shape[a.shape.len() - 1];
        let shapes = [[stack, &[rows, depth]].concat(), [stack, &[depth, columns]].concat()];
        let sizes = [stack.iter().product(), rows, columns, depth];
        if self.multiply_in_cublas(name, [a, b], &shapes, sizes, target).is_none() {
            let (ty, elements) = (type_name(target.dtype), target.layout.elements());
            let (a, b) = (self.cheap(a).expanded(&shapes[0]), self.cheap(b).expanded(&shapes[1]));
            let template = format!("product<{ty}, {elements}, {rows}, {columns}, {depth}>");
            self.generate(name, &template, elements, &[&a, &b], target);
        }
    }

    /// Takes each factor's shape as a whole stack. Adds nothing, and returns `None`, if cuBLAS is not suited.
    fn multiply_in_cublas(
        &mut self,
        name: &str,
        [a, b]: [&Lazy<'_>; 2],
        [a_shape, b_shape]: &[Vec<usize>; 2],
        sizes: [usize; 4],
        target: &Place,
    ) -> Option<()> {
        let sizes = sizes.map(|size| i32::try_from(size).ok().filter(|&size| size > 0));
        let (DType::F32, [Some(mut count), Some(mut rows), Some(columns), Some(depth)]) =
            (target.dtype, sizes)
        else {
            return None;
        };
        let (left, right) = (broadcast_matrices(a, a_shape), broadcast_matrices(b, b_shape));
        // With one right factor for all, the left ones may be the rows of one tall matrix.
        if let (Some(left), Some(right), Some(all_rows)) = (left, right, rows.checked_mul(count))
            && right.stride == 0
            && !left.is_transposed
            && left.stride == i64::from(rows) * i64::from(left.pitch)
        {
            (count, rows) = (1, all_rows);
        }
        let (expands_a, expands_b) =
            (self.must_expand(left, a_shape, count)?, self.must_expand(right, b_shape, count)?);
        let ((a, left), (b, right)) =
            (self.factor(a, a_shape, expands_a), self.factor(b, b_shape, expands_b));

        let operands = a.layout.extent().len() + b.layout.extent().len() + target.layout.elements();
        let workspace_bytes = (operands * size_of::<f32>() * WORKSPACE_PER_OPERAND)
            .clamp(LEAST_WORKSPACE_BYTES, advised_workspace_bytes(self.info.capability()));
        let workspace =
            self.feature(&format!("{name} workspace"), DType::F32, &[workspace_bytes / size_of::<f32>()]);
        let gemm = Gemm { count, rows, columns, depth, left, right, workspace_bytes };
        let speed = OPERATIONS_PER_NANOSECOND_AND_MULTIPROCESSOR * u64::from(self.info.multiprocessors());
        let cost = target.layout.elements() as u64 * depth as u64 / speed;
        let accesses = vec![a.read(), b.read(), workspace.write(), target.write()];
        self.add(name, cost, accesses, Operation::Product(gemm).into_op());
        Some(())
    }

    /// Whether a factor's broadcast must be spelt out for `count` products. `None` if it must, and is too large.
    fn must_expand(&self, matrices: Option<Matrices>, shape: &[usize], count: i32) -> Option<bool> {
        let matrix_bytes = shape[shape.len() - 2..].iter().product::<usize>() * size_of::<f32>();
        let can_be_overread =
            self.info.capability().major() == 12 && count > 1 && matrix_bytes < OVERREAD_BYTES;
        let must_expand = matrices.is_none_or(|matrices| matrices.stride == 0 && can_be_overread);
        (!must_expand || shape.iter().product::<usize>() <= COPY_LIMIT).then_some(must_expand)
    }

    /// A product's bias, residual and activation, which are left to whatever reads it.
    pub fn finish<'n>(
        &mut self,
        mut sums: Lazy<'n>,
        epilogue: Epilogue,
        channel_axis: usize,
        rest: &[Lazy<'n>],
    ) -> Lazy<'n> {
        let (bias, residual) = epilogue.split(&rest.iter().collect::<Vec<_>>());
        let column = [vec![sums.shape[channel_axis]], vec![1; sums.shape.len() - channel_axis - 1]].concat();
        let bias = bias.map(|bias| self.reshaped(bias, &column));
        for addend in bias.iter().chain(residual) {
            let addend = self.repeated(addend, &sums.shape).term;
            sums.term = Term::Apply(Function::Binary(Binary::Add), vec![sums.term, addend]);
        }
        let activate = |term, activation: Unary| Term::Apply(Function::Unary(activation), vec![term]);
        Lazy { term: epilogue.activation.into_iter().fold(sums.term, activate), ..sums }
    }

    fn factor(&mut self, lazy: &Lazy<'_>, shape: &[usize], expands: bool) -> (Place, Matrices) {
        let usable = |place: &Place| {
            let layout = place.layout.broadcast(shape);
            matrices(&layout).map(|matrices| (Place { layout, ..*place }, matrices))
        };
        let found = if expands {
            usable(&self.dense(&lazy.expanded(shape)))
        } else {
            lazy.place().and_then(usable).or_else(|| usable(&self.dense(lazy)))
        };
        found.expect("cuBLAS takes a dense stack")
    }
}
