//! Each primitive's shape rule. Whatever passes here can be evaluated without further checks on shapes.

use smallvec::smallvec;

use super::{Binary, BlockOp, Function, Op, PatchOp, Pooling, Reduction, RowOp, ViewOp};
use crate::error::{Result, ensure, invalid};
use crate::tensor::{DType, Shape, TensorType};

/// The shape to which NumPy's rules stretch both.
pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (dim, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*dim == other || *dim == 1 || other == 1, "shapes {a:?} and {b:?} do not broadcast");
        if *dim == 1 {
            *dim = other;
        }
    }
    Ok(shape)
}

/// Whether NumPy's rules stretch `ty` to the shape of `target`.
fn broadcasts_to(ty: &TensorType, target: &TensorType) -> bool {
    let mut dims = ty.shape().iter().rev().zip(target.shape().iter().rev());
    std::ptr::eq(ty, target)
        || (ty.rank() <= target.rank() && dims.all(|(&dim, &wanted)| dim == wanted || dim == 1))
}

/// The axes of several shapes, one after another.
pub(crate) fn joined<const N: usize>(parts: [&[usize]; N]) -> Shape {
    let mut shape = Shape::new();
    for &dim in parts.into_iter().flatten() {
        shape.push(dim);
    }
    shape
}

fn same_dtype(inputs: &[&TensorType]) -> Result<DType> {
    let dtype = movable(inputs[0].dtype())?;
    for other in inputs {
        ensure!(other.dtype() == dtype, "the inputs mix {dtype} and {}", other.dtype());
    }
    Ok(dtype)
}

fn same_float(inputs: &[&TensorType]) -> Result<DType> {
    let dtype = computable(same_dtype(inputs)?)?;
    ensure!(dtype.is_float(), "an input is {dtype}, where a float is needed");
    Ok(dtype)
}

/// For what only training uses.
fn all_float32(inputs: &[&TensorType]) -> Result<DType> {
    for input in inputs {
        ensure!(input.dtype() == DType::F32, "an input is {}, where float32 is needed", input.dtype());
    }
    Ok(DType::F32)
}

/// Primitives only move and cast half-precision floats, and only cast and reshape 4-bit integers.
fn computable(dtype: DType) -> Result<DType> {
    ensure!(
        !dtype.is_half() && !dtype.is_packed(),
        "an input is {dtype}, which must be cast to a wider type"
    );
    Ok(dtype)
}

fn movable(dtype: DType) -> Result<DType> {
    if dtype.is_half() { Ok(dtype) } else { computable(dtype) }
}

fn numeric(dtype: DType) -> Result<DType> {
    ensure!(dtype != DType::Bool, "an input is bool, where a number is needed");
    computable(dtype)
}

fn with_dim(ty: &TensorType, axis: usize, dim: usize) -> Shape {
    let mut shape = Shape::from_slice(ty.shape());
    shape[axis] = dim;
    shape
}

impl Op {
    /// The output's type. Axes are in range already, and the number of inputs is right.
    pub fn output_type(&self, inputs: &[&TensorType]) -> Result<TensorType> {
        let x = inputs[0];
        let image = |channels: usize, spatial: Shape| joined([&[x.shape()[0], channels], &spatial]);
        let (dtype, shape) = match self {
            Self::Custom(_) | Self::CustomResult(_) | Self::DrawCounter => {
                unreachable!("it is given its type")
            }
            Self::Map(function) => {
                if let Some(ty) = inputs.iter().find(|ty| inputs.iter().all(|other| broadcasts_to(other, ty)))
                {
                    return Ok(ty.with_dtype(function.output_dtype(inputs)?));
                }
                let mut shape = Shape::from_slice(x.shape());
                for other in &inputs[1..] {
                    shape = broadcast_shapes(&shape, other.shape())?;
                }
                (function.output_dtype(inputs)?, shape)
            }
            Self::View(view) => return view.output_type(x),
            Self::BitCast(dtype) => {
                let bits = x.dtype().element().bits;
                ensure!(dtype.element().bits == bits, "{} has {bits} bits, and {dtype} does not", x.dtype());
                return Ok(x.with_dtype(*dtype));
            }
            Self::Concat { axis } => {
                for other in inputs {
                    let fits = other.rank() == x.rank() && with_dim(other, *axis, 0) == with_dim(x, *axis, 0);
                    ensure!(fits, "cannot join {:?} and {:?} along axis {axis}", x.shape(), other.shape());
                }
                (same_dtype(inputs)?, with_dim(x, *axis, inputs.iter().map(|ty| ty.shape()[*axis]).sum()))
            }
            Self::Gather { .. }
            | Self::GatherElements { .. }
            | Self::GatherNd { .. }
            | Self::ScatterNd(_) => {
                ensure!(
                    matches!(inputs[1].dtype(), DType::I64 | DType::I32),
                    "the indices are {}, not integers of 32 or 64 bits",
                    inputs[1].dtype()
                );
                let check = if let Self::ScatterNd(Some(_)) = self { computable } else { movable };
                (check(x.dtype())?, self.indexed_shape(inputs)?)
            }
            Self::Interpolate { axis } => {
                (same_float(&[x, inputs[2]])?, with_dim(x, *axis, inputs[1].shape()[0]))
            }
            Self::Reduce { reduction: Reduction::Index { .. }, axis } => {
                ensure!(x.shape()[*axis] > 0, "axis {axis} is empty");
                computable(x.dtype())?;
                (DType::I64, with_dim(x, *axis, 1))
            }
            Self::Reduce { reduction: Reduction::Max | Reduction::Min, axis } => {
                (computable(x.dtype())?, with_dim(x, *axis, 1))
            }
            Self::Reduce { axis, .. } => (numeric(x.dtype())?, with_dim(x, *axis, 1)),
            Self::Quantized(op) => return op.output_type(inputs),
            Self::FixedPoint(op) => return op.output_type(inputs),
            Self::Blocks(op) => return op.output_type(inputs),
            Self::Decoder(op) => return op.output_type(inputs),
            Self::Random(random) => return Ok(random.ty.clone()),
            Self::NextToken => return super::next_token::output_type(inputs),
            Self::Row(RowOp::CumSum { .. } | RowOp::CumProd { .. }) => {
                return Ok(x.with_dtype(numeric(x.dtype())?));
            }
            Self::Row(_) => return Ok(x.with_dtype(same_float(inputs)?)),
            Self::Search(op) => return op.output_type(inputs),
            Self::Sample(op) => return op.output_type(inputs),
            Self::Fold(window) => {
                (numeric(x.dtype())?, image(x.shape()[1], window.0.iter().map(|axis| axis.input).collect()))
            }
            Self::Eliminate => return Ok(x.with_dtype(same_float(inputs)?)),
            Self::MatMul { transposed_rhs, .. } => {
                (numeric(same_dtype(inputs)?)?, product_shape(x.shape(), inputs[1].shape(), *transposed_rhs)?)
            }
            Self::Conv { window, groups, epilogue } => {
                let (channels, w) = (x.shape()[1], inputs[1].shape());
                let fits = w[1] * groups == channels && w[0] % groups == 0;
                ensure!(
                    fits,
                    "weights {w:?} in {groups} group(s) do not fit an input of {channels} channels"
                );
                if let (Some(bias), _) = epilogue.split(&inputs[2..]) {
                    ensure!(bias.shape() == [w[0]], "the bias is {:?}, for {} channels", bias.shape(), w[0]);
                }
                (same_float(inputs)?, image(w[0], window.0.iter().map(|axis| axis.output).collect()))
            }
            Self::ConvTranspose { window, groups } => {
                let (channels, w) = (x.shape()[1], inputs[1].shape());
                let fits = w[0] == channels && channels % groups == 0;
                ensure!(
                    fits,
                    "weights {w:?} in {groups} group(s) do not fit an input of {channels} channels"
                );
                (same_float(inputs)?, image(w[1] * groups, window.0.iter().map(|axis| axis.input).collect()))
            }
            Self::Pool { pooling, window } => {
                let dtype = match pooling {
                    Pooling::Max => numeric(x.dtype())?,
                    Pooling::Average { .. } => same_float(inputs)?,
                    Pooling::MaxIndex { .. } => numeric(x.dtype()).map(|_| DType::I64)?,
                };
                (dtype, image(x.shape()[1], window.0.iter().map(|axis| axis.output).collect()))
            }
            Self::Patch { patch_op, window } => {
                let shape = match patch_op {
                    PatchOp::Im2Col => smallvec![x.shape()[0], window.outputs(), window.taps(), x.shape()[1]],
                    PatchOp::Col2Im => image(x.shape()[3], window.0.iter().map(|axis| axis.input).collect()),
                    PatchOp::MaxPoolGrad => Shape::from_slice(x.shape()),
                };
                (all_float32(inputs)?, shape)
            }
            Self::ConvBackwardWeights(window) => {
                (all_float32(inputs)?, smallvec![inputs[1].shape()[1], window.taps(), x.shape()[1]])
            }
            Self::Recurrence(recurrence) => return recurrence.output_type(inputs),
            Self::CrossEntropy => (all_float32(&[x])?, Shape::new()),
            Self::CrossEntropyGradient => return Ok(x.with_dtype(all_float32(&[x])?)),
        };
        TensorType::new(dtype, shape)
    }

    /// Whether the output is sure to be the first input itself, which is of type `x`.
    #[inline]
    pub fn is_identity(&self, x: &TensorType) -> bool {
        match self {
            Self::View(ViewOp::Reshape(shape) | ViewOp::Expand(shape)) => shape.iter().eq(x.shape()),
            Self::View(ViewOp::Transpose(order)) => order.iter().copied().eq(0..x.rank()),
            Self::View(ViewOp::Slice { axis, span }) => span.step > 0 && span.len == x.shape()[*axis],
            Self::Map(Function::Cast(dtype)) => *dtype == x.dtype(),
            _ => false,
        }
    }

    /// Roughly how much arithmetic the reference evaluation does.
    pub fn operations(&self, inputs: &[&TensorType], output: &TensorType) -> u64 {
        let for_each_element = match self {
            Self::MatMul { .. } | Self::Blocks(BlockOp::MatMul { .. }) => {
                inputs[0].shape()[inputs[0].rank() - 1]
            }
            Self::Conv { window, .. } => inputs[1].stride(0).max(window.taps()),
            Self::ConvTranspose { window, groups } => {
                window.max_taps_per_input() * (inputs[1].shape()[0] / groups).max(1)
            }
            Self::Patch { patch_op: PatchOp::Col2Im, window } | Self::Fold(window) => {
                window.max_taps_per_input()
            }
            Self::Pool { window, .. } | Self::Patch { patch_op: PatchOp::MaxPoolGrad, window } => {
                window.taps()
            }
            Self::ConvBackwardWeights(window) => inputs[0].shape()[0] * window.outputs(),
            Self::Recurrence(recurrence) => recurrence.cell.gates() * recurrence.hidden,
            Self::Interpolate { .. } => inputs[1].shape()[1],
            Self::Search(op) => return op.operations(inputs),
            Self::Sample(op) => op.taps(inputs[0]),
            Self::Eliminate => output.shape()[1],
            Self::FixedPoint(op) => op.taps(),
            Self::Quantized(op) => return op.operations(inputs, output),
            _ => 1,
        };
        let read = inputs.iter().map(|input| input.elements()).max().unwrap_or(0);
        let reads_all = matches!(self, Self::Reduce { .. } | Self::ScatterNd(_));
        (output.elements() as u64 * for_each_element as u64).max(if reads_all { read as u64 } else { 0 })
    }

    fn indexed_shape(&self, inputs: &[&TensorType]) -> Result<Shape> {
        let (data, indices) = (inputs[0].shape(), inputs[1].shape());
        let tuple_shape = |batch_dims: usize| {
            let (&depth, outer) = indices.split_last().ok_or_else(|| invalid!("the indices are a scalar"))?;
            let fits = batch_dims + depth <= data.len() && outer.starts_with(&data[..batch_dims]);
            ensure!(fits, "indices {indices:?} do not fit data {data:?}");
            Ok(joined([outer, &data[batch_dims + depth..]]))
        };
        match *self {
            Self::Gather { axis } => Ok(joined([&data[..axis], indices, &data[axis + 1..]])),
            Self::GatherElements { axis } => {
                let fits = data.len() == indices.len()
                    && (0..data.len()).all(|a| a == axis || indices[a] <= data[a]);
                ensure!(fits, "indices {indices:?} do not fit data {data:?}");
                Ok(Shape::from_slice(indices))
            }
            Self::GatherNd { batch_dims } => tuple_shape(batch_dims),
            _ => {
                same_dtype(&[inputs[0], inputs[2]])?;
                let (expected, updates) = (tuple_shape(0)?, inputs[2].shape());
                ensure!(*updates == *expected, "the updates are {updates:?}, where {expected:?} is needed");
                Ok(Shape::from_slice(data))
            }
        }
    }
}

fn product_shape(a: &[usize], b: &[usize], transposed_rhs: bool) -> Result<Shape> {
    let (a_stack, a_matrix) = a.split_at(a.len() - 2);
    let (b_stack, b_matrix) = b.split_at(b.len() - 2);
    let (depth, columns) =
        if transposed_rhs { (b_matrix[1], b_matrix[0]) } else { (b_matrix[0], b_matrix[1]) };
    ensure!(
        a_matrix[1] == depth,
        "cannot multiply {a:?} by {b:?}: the inner dimensions are {} and {depth}",
        a_matrix[1]
    );
    let mut shape = broadcast_shapes(a_stack, b_stack)?;
    shape.push(a_matrix[0]);
    shape.push(columns);
    Ok(shape)
}

impl Function {
    fn output_dtype(self, inputs: &[&TensorType]) -> Result<DType> {
        match self {
            Self::Cast(dtype) => Ok(dtype),
            Self::Unary(_) => same_float(inputs),
            Self::UnaryGrad(_) => all_float32(inputs),
            Self::Update(_) => all_float32(&inputs[..inputs.len().min(3)]),
            Self::Binary(Binary::Pow) if inputs[0].dtype().is_integer() && inputs[1].dtype().is_float() => {
                numeric(inputs[0].dtype())
            }
            Self::Binary(binary) if binary.is_comparison() => {
                computable(same_dtype(inputs)?).map(|_| DType::Bool)
            }
            Self::Binary(Binary::Max | Binary::Min) => computable(same_dtype(inputs)?),
            Self::Binary(Binary::Bitwise(_)) => {
                let dtype = same_dtype(inputs)?;
                ensure!(dtype.is_integer(), "an input is {dtype}, where an integer is needed");
                Ok(dtype)
            }
            Self::Binary(_) => numeric(same_dtype(inputs)?),
            Self::Where => {
                ensure!(inputs[0].dtype() == DType::Bool, "the condition is {}, not bool", inputs[0].dtype());
                same_dtype(&inputs[1..])
            }
        }
    }
}

impl ViewOp {
    fn output_type(&self, x: &TensorType) -> Result<TensorType> {
        if !matches!(self, Self::Reshape(_)) {
            movable(x.dtype())?;
        }
        match self {
            Self::Reshape(shape) => {
                let ty = TensorType::new(x.dtype(), shape)?;
                ensure!(ty.elements() == x.elements(), "cannot reshape {:?} to {shape:?}", x.shape());
                Ok(ty)
            }
            Self::Transpose(order) => {
                let is_permutation =
                    order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
                ensure!(is_permutation, "{order:?} is no order of the axes of {:?}", x.shape());
                TensorType::new(x.dtype(), order.iter().map(|&axis| x.shape()[axis]).collect::<Shape>())
            }
            Self::Slice { axis, span } => TensorType::new(x.dtype(), with_dim(x, *axis, span.len)),
            Self::Expand(shape) => {
                let fits = broadcast_shapes(x.shape(), shape)? == *shape;
                ensure!(fits, "cannot broadcast {:?} to {shape:?}", x.shape());
                TensorType::new(x.dtype(), shape)
            }
        }
    }
}
