//! Matrix products. cuBLAS reads transposed, sliced and broadcast factors where they lie.

use anabranch_core::Capability;

use super::emit::Emitter;
use super::lazy::{BufferView, Expr, LazyTensor};
use super::source::type_name;
use super::{COPY_LIMIT, Kernel};
use crate::ir::{Binary, Epilogue, Function};
use crate::tensor::{DType, Layout};

const OPERATIONS_PER_NANOSECOND_AND_MULTIPROCESSOR: u64 = 100;

/// cuBLAS keeps partial sums and rearranged factors in its workspace. That is a feature like any other, so the verifier
/// covers it, and products that follow each other share one. It has the size that NVIDIA advises, unless that is more
/// than this many times the operands.
const WORKSPACE_PER_OPERAND: usize = 16;
const MIN_WORKSPACE_BYTES: usize = 16 << 10;

/// On capability 12, cuBLAS from 13.1 on can read past a factor that batches share, if that has "a few hundred KB" or
/// less (NVIDIA's issue 6040940).
const OVERREAD_BYTES: usize = 1 << 20;

/// `count` products of `rows` by `depth` and `depth` by `columns`, whose results lie densely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Gemm {
    pub count: i32,
    pub rows: i32,
    pub columns: i32,
    pub depth: i32,
    pub left: MatrixStack,
    pub right: MatrixStack,
    pub workspace_bytes: usize,
}

/// Where a factor's row-major matrices, or their transposes, lie. Distances are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatrixStack {
    pub is_transposed: bool,
    /// From row to row: the leading dimension.
    pub pitch: i32,
    /// From matrix to matrix. It is 0 if all the products share one.
    pub stride: i64,
}

impl Gemm {
    pub fn result_bytes(&self) -> usize {
        self.count as usize * self.rows as usize * self.columns as usize * size_of::<f32>()
    }
}

fn advised_workspace_bytes(capability: Capability) -> usize {
    if capability.major() >= 9 { 32 << 20 } else { 4 << 20 }
}

/// How cuBLAS can read this stack of matrices, if it can.
fn matrix_stack(layout: &Layout) -> Option<MatrixStack> {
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
    let plain = pitch(stack, stack + 1).map(|pitch| MatrixStack { is_transposed: false, pitch, stride });
    plain.or_else(|| pitch(stack + 1, stack).map(|pitch| MatrixStack { is_transposed: true, pitch, stride }))
}

/// How cuBLAS can read `factor` as a stack of `shape`, where it lies or from a dense copy. `None` if the stack's
/// strides are uneven in both.
fn broadcast_stack(factor: &LazyTensor, shape: &[usize]) -> Option<MatrixStack> {
    let in_place = factor.in_memory().and_then(|view| matrix_stack(&view.layout.broadcast(shape)));
    in_place.or_else(|| matrix_stack(&Layout::dense(&factor.shape).broadcast(shape)))
}

impl Emitter<'_> {
    /// The stacks broadcast to that of `out`, which is dense.
    pub fn matmul(&mut self, a: &LazyTensor, b: &LazyTensor, out: &BufferView) {
        let (stack, &[rows, columns]) = out.layout.shape.split_last_chunk().expect("a product is a matrix");
        let depth = a.shape[a.shape.len() - 1];
        let shapes = [[stack, &[rows, depth]].concat(), [stack, &[depth, columns]].concat()];
        let sizes = [stack.iter().product(), rows, columns, depth];
        if self.gemm([a, b], &shapes, sizes, out).is_none() {
            let (ty, elements) = (type_name(out.dtype), out.layout.elements());
            let (a, b) = (self.rereadable(a).expanded(&shapes[0]), self.rereadable(b).expanded(&shapes[1]));
            let template = format!("product<{ty}, {elements}, {rows}, {columns}, {depth}>");
            self.generate(&template, elements, &[&a, &b], out);
        }
    }

    /// Takes each factor's shape as a whole stack. Adds nothing, and returns `None`, if cuBLAS is not suited.
    fn gemm(
        &mut self,
        [a, b]: [&LazyTensor; 2],
        [a_shape, b_shape]: &[Vec<usize>; 2],
        sizes: [usize; 4],
        out: &BufferView,
    ) -> Option<()> {
        let sizes = sizes.map(|size| i32::try_from(size).ok().filter(|&size| size > 0));
        let (DType::F32, [Some(mut count), Some(mut rows), Some(columns), Some(depth)]) = (out.dtype, sizes)
        else {
            return None;
        };
        let (left, right) = (broadcast_stack(a, a_shape), broadcast_stack(b, b_shape));
        // With one right factor for all, the left ones may be the rows of one tall matrix.
        if let (Some(left), Some(right), Some(all_rows)) = (left, right, rows.checked_mul(count))
            && right.stride == 0
            && !left.is_transposed
            && left.stride == i64::from(rows) * i64::from(left.pitch)
        {
            (count, rows) = (1, all_rows);
        }
        let expands_a = self.must_expand(left, a_shape, count)?;
        let expands_b = self.must_expand(right, b_shape, count)?;
        let (a, left) = self.factor(a, a_shape, expands_a);
        let (b, right) = self.factor(b, b_shape, expands_b);

        let operands = a.layout.extent().len() + b.layout.extent().len() + out.layout.elements();
        let workspace_bytes = (operands * size_of::<f32>() * WORKSPACE_PER_OPERAND)
            .clamp(MIN_WORKSPACE_BYTES, advised_workspace_bytes(self.target.capability));
        let workspace = self.feature(" workspace", DType::F32, &[workspace_bytes / size_of::<f32>()]);
        let gemm = Gemm { count, rows, columns, depth, left, right, workspace_bytes };
        let speed = OPERATIONS_PER_NANOSECOND_AND_MULTIPROCESSOR * u64::from(self.target.multiprocessors);
        let cost = out.layout.elements() as u64 * depth as u64 / speed;
        let accesses = vec![a.read(), b.read(), workspace.write(), out.write()];
        self.add_kernel(Kernel::Gemm(gemm), cost, accesses);
        Some(())
    }

    /// Whether a factor's broadcast must be stored for `count` products. `None` if it must, and is too large.
    fn must_expand(&self, matrices: Option<MatrixStack>, shape: &[usize], count: i32) -> Option<bool> {
        let matrix_bytes = shape[shape.len() - 2..].iter().product::<usize>() * size_of::<f32>();
        let can_be_overread =
            self.target.capability.major() == 12 && count > 1 && matrix_bytes < OVERREAD_BYTES;
        let must_expand = matrices.is_none_or(|matrices| matrices.stride == 0 && can_be_overread);
        (!must_expand || shape.iter().product::<usize>() <= COPY_LIMIT).then_some(must_expand)
    }

    /// The formula that adds a product's bias and residual to its sums, and applies its activation.
    pub fn epilogue(
        &mut self,
        sums: BufferView,
        epilogue: Epilogue,
        channel_axis: usize,
        addends: &[LazyTensor],
    ) -> Expr {
        let shape = sums.layout.shape.clone();
        let (bias, residual) = epilogue.split(&addends.iter().collect::<Vec<_>>());
        let column = [vec![shape[channel_axis]], vec![1; shape.len() - channel_axis - 1]].concat();
        let bias = bias.map(|bias| self.reshape(bias, &column));
        let mut expr = Expr::Load(sums);
        for addend in bias.iter().chain(residual) {
            expr =
                Expr::Apply(Function::Binary(Binary::Add), vec![expr, self.broadcast(addend, &shape).expr]);
        }
        match epilogue.activation {
            Some(activation) => Expr::Apply(Function::Unary(activation), vec![expr]),
            None => expr,
        }
    }

    /// A factor as a stack of `shape` that cuBLAS can read. It is stored if need be.
    fn factor(&mut self, x: &LazyTensor, shape: &[usize], expands: bool) -> (BufferView, MatrixStack) {
        let usable = |view: &BufferView| {
            let layout = view.layout.broadcast(shape);
            matrix_stack(&layout).map(|matrices| (view.with_layout(layout), matrices))
        };
        let found = if expands {
            usable(&self.dense(&x.expanded(shape)))
        } else {
            x.in_memory().and_then(usable).or_else(|| usable(&self.dense(x)))
        };
        found.expect("cuBLAS takes a dense stack")
    }
}
