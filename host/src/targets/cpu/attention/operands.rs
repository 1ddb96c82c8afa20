//! Finds an attention's matrices where they lie.
//!
//! Its kernel needs only each matrix's start and strides, so it can follow reshapes that no layout could: those that merge
//! sequences with heads, or that repeat a head of keys for each head of its group.

use super::matching::{ViewChain, matrix_shape};
use crate::error::Result;
use crate::ir::{Op, Program, Value, ViewOp, joined};
use crate::kernels::MatrixStack;
use crate::lower::Lowering;
use crate::targets::cpu::CpuLowering;
use crate::targets::cpu::view::{BufferView, row_major};
use crate::tensor::Layout;

fn view_op(ir: &Program, value: Value) -> &ViewOp {
    match ir.producer(value).map(|at| &ir.instructions[at].op) {
        Some(Op::View(view)) => view,
        _ => unreachable!("a chain has only views"),
    }
}

pub fn swap_last_axes(layout: &mut Layout) {
    let last = layout.shape.len() - 1;
    layout.shape.swap(last - 1, last);
    layout.strides.swap(last - 1, last);
}

/// `layout` after `views`, if those only regroup its rows and transpose its matrices. Its outer axes stay as they are, and
/// so do its rows, which must divide into heads of `queries` if they are not the last view's.
fn regrouped(ir: &Program, mut layout: Layout, views: &[Value], queries: Option<usize>) -> Option<Layout> {
    for &view in views {
        let (&[rows, columns], shape) = (layout.shape.last_chunk()?, matrix_shape(ir, view));
        match view_op(ir, view) {
            ViewOp::Reshape(_) if shape[1] == columns => (),
            ViewOp::Transpose(order)
                if shape == [columns, rows]
                    && order.len() >= 2
                    && order[..order.len() - 2] == *row_major(order.len() - 2)
                    && !order.is_sorted() =>
            {
                swap_last_axes(&mut layout);
            }
            _ => return None,
        }
    }
    let rows = layout.shape[layout.shape.len() - 2];
    let fits =
        queries.map_or(rows == matrix_shape(ir, *views.last()?)[0], |queries| rows.is_multiple_of(queries));
    fits.then_some(layout)
}

/// The matrices of `layout`, each taken `count` times, `rows` further down each time.
pub fn matrix_stack(read: usize, layout: &Layout, count: usize, rows: usize) -> MatrixStack {
    let (mut starts, &[row_stride, column_stride]) =
        (layout.outer(layout.shape.len() - 2), layout.strides.last_chunk().expect("it has matrices"));
    starts.shape.push(count);
    starts.strides.push(rows as isize * row_stride);
    MatrixStack { read, starts, strides: [row_stride as usize, column_stride as usize] }
}

impl CpuLowering<'_> {
    /// An operand of the product that makes `product`, with as many rows in all as that takes of it. The queries come with
    /// their number in each head.
    pub(super) fn attention_operand(
        &mut self,
        chain: &ViewChain,
        product: Value,
        queries: Option<usize>,
    ) -> Result<BufferView> {
        let (ir, mut view) = (self.ir, self.operand(chain.base));
        let matrix = matrix_shape(ir, *chain.views.last().unwrap_or(&chain.base));
        let shape = ir.ty(product).shape();
        let shape = joined([&shape[..shape.len() - 2], &matrix]);
        let is_forward = |layout: &Layout| layout.strides.iter().all(|&stride| stride >= 0);
        for (at, &value) in chain.views.iter().enumerate() {
            if let Some(layout) = view_op(ir, value).of(&view.layout) {
                view.layout = layout;
            } else if let Some(layout) = regrouped(ir, view.layout.clone(), &chain.views[at..], queries)
                && layout.elements() == shape.iter().product::<usize>()
                && is_forward(&layout)
            {
                return Ok(view.with(layout));
            } else {
                view = self.row_major_copy(view)?.reinterpreted(ir.ty(value).shape());
            }
        }
        if !is_forward(&view.layout) {
            view = self.row_major_copy(view)?;
        }
        Ok(view.with(view.layout.broadcast(&shape)))
    }

    /// `mask` in the shape of `scores`. If neither its rows nor its columns are adjacent, its distinct elements are copied.
    pub(super) fn attention_mask(&mut self, mask: Value, scores: Value) -> Result<BufferView> {
        let (mut view, shape) = (self.operand(mask), self.ir.ty(scores).shape());
        let strides = view.layout.broadcast(shape).strides;
        if strides.iter().any(|&stride| stride < 0)
            || strides[shape.len() - 2..].iter().all(|&stride| stride > 1)
        {
            for (len, _) in
                view.layout.shape.iter_mut().zip(&view.layout.strides).filter(|(_, stride)| **stride == 0)
            {
                *len = 1;
            }
            view = self.row_major_copy(view)?;
        }
        Ok(view.with(view.layout.broadcast(shape)))
    }

    fn row_major_copy(&mut self, view: BufferView) -> Result<BufferView> {
        let order = row_major(view.rank());
        self.dense_in(view, order)
    }
}
