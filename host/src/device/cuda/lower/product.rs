//! Matrix products. cuBLAS reads transposed, sliced and broadcast factors where they lie.

use super::emit::Emitter;
use super::lazy::{Lazy, Place, Term};
use super::source::type_name;
use crate::device::Routine;
use crate::device::cuda::Operation;
use crate::device::cuda::driver::{Gemm, Matrices};
use crate::ops::{Binary, Epilogue, Function, Unary};
use crate::tensor::{DType, Layout};

const OPERATIONS_PER_NANOSECOND_AND_MULTIPROCESSOR: u64 = 100;

/// cuBLAS splits a long sum by keeping several partial results in its workspace. That is a feature like any other,
/// so the verifier covers it, and products that follow each other share one.
const PARTIAL_RESULTS: usize = 16;
const WORKSPACE_FLOATS: [usize; 2] = [4 << 10, 1 << 20];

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

impl Emitter<'_> {
    /// The stacks broadcast to that of `target`, which is dense.
    pub fn multiply(&mut self, name: &str, a: &Lazy<'_>, b: &Lazy<'_>, target: &Place) {
        let (stack, &[rows, columns]) =
            target.layout.shape.split_last_chunk().expect("a product is a matrix");
        let (count, depth) = (stack.iter().product(), a.shape[a.shape.len() - 1]);
        let shapes = [[stack, &[rows, depth]].concat(), [stack, &[depth, columns]].concat()];
        let sizes =
            [count, rows, columns, depth].map(|size| i32::try_from(size).ok().filter(|&size| size > 0));
        let (DType::F32, [Some(count), Some(rows), Some(columns), Some(depth)]) = (target.dtype, sizes)
        else {
            let (ty, elements) = (type_name(target.dtype), target.layout.elements());
            let (a, b) = (self.cheap(a).expanded(&shapes[0]), self.cheap(b).expanded(&shapes[1]));
            let template = format!("product<{ty}, {elements}, {rows}, {columns}, {depth}>");
            return self.generate(name, &template, elements, &[&a, &b], target);
        };
        let ((a, left), (b, right)) = (self.factor(a, &shapes[0]), self.factor(b, &shapes[1]));
        // With one right factor for all, the left ones may be the rows of one tall matrix.
        let is_tall = right.stride == 0
            && !left.is_transposed
            && left.stride == i64::from(rows) * i64::from(left.pitch);
        let (count, rows) =
            rows.checked_mul(count).filter(|_| is_tall).map_or((count, rows), |rows| (1, rows));

        let floats =
            (target.layout.elements() * PARTIAL_RESULTS).clamp(WORKSPACE_FLOATS[0], WORKSPACE_FLOATS[1]);
        let workspace = self.feature(&format!("{name} workspace"), DType::F32, &[floats]);
        let gemm =
            Gemm { count, rows, columns, depth, left, right, workspace_bytes: floats * size_of::<f32>() };
        let speed = OPERATIONS_PER_NANOSECOND_AND_MULTIPROCESSOR * u64::from(self.info.multiprocessors());
        let cost = target.layout.elements() as u64 * depth as u64 / speed;
        let accesses = vec![a.read(), b.read(), workspace.write(), target.write()];
        self.add(name, cost, accesses, Routine::Native(Box::new(Operation::Product(gemm))));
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

    fn factor(&mut self, lazy: &Lazy<'_>, shape: &[usize]) -> (Place, Matrices) {
        let usable = |place: &Place| {
            let layout = place.layout.broadcast(shape);
            matrices(&layout).map(|matrices| (Place { layout, ..*place }, matrices))
        };
        // A broadcast is spelt out only as a last resort, which is when the stack's strides are uneven.
        let can_broadcast = matrices(&Layout::dense(&lazy.shape).broadcast(shape)).is_some();
        lazy.place().and_then(usable).unwrap_or_else(|| {
            let copy = if can_broadcast { self.dense(lazy) } else { self.dense(&lazy.expanded(shape)) };
            usable(&copy).expect("cuBLAS takes a dense stack")
        })
    }
}
