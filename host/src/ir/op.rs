//! The primitive operators.

use super::{
    Binary, BlockOp, CustomKernel, DecoderOp, FixedPointOp, QuantizedOp, Random, Recurrence, SampleOp,
    SearchOp, Unary, Update, Window,
};
use crate::tensor::{DType, Layout, PerAxis, Shape, Span};

/// A primitive operator. It has one output, and its attributes are resolved against its input shapes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    /// A user's kernel. Its own value only stands for the call.
    Custom(std::sync::Arc<CustomKernel>),
    /// The output with this number of the call that is its input.
    CustomResult(usize),
    /// How many times it has run before, as an int64. It has no inputs.
    DrawCounter,
    Map(Function),
    View(ViewOp),
    /// The same bits, as another type of their width.
    BitCast(DType),
    Concat {
        axis: usize,
    },
    Gather {
        axis: usize,
    },
    /// Weighted sums along an axis: the data, then indices and weights of `[outputs, taps]`.
    Interpolate {
        axis: usize,
    },
    GatherElements {
        axis: usize,
    },
    GatherNd {
        batch_dims: usize,
    },
    /// Data, indices and updates.
    ScatterNd(Option<Binary>),
    /// Shrinks one axis to length 1.
    Reduce {
        reduction: Reduction,
        axis: usize,
    },
    Row(RowOp),
    Recurrence(Recurrence),
    Search(SearchOp),
    Sample(SampleOp),
    /// Row operations that keep the determinant, on each of `[batch, rows, columns]`. They make a square matrix
    /// triangular, and the leading square of a wider one diagonal.
    Eliminate,
    /// From `[batch, channels, taps, outputs]` to the image in which each pixel is the sum of the taps that fall on it.
    Fold(Window),
    Random(Random),
    /// The token that is chosen from one row of logits, given the words of a [`Sampling`](super::Sampling) and a position.
    NextToken,
    Quantized(QuantizedOp),
    FixedPoint(FixedPointOp),
    Blocks(BlockOp),
    Decoder(DecoderOp),
    /// Two stacks of matrices, then the epilogue's inputs.
    MatMul {
        transposed_rhs: bool,
        epilogue: Epilogue,
    },
    /// Image and weights, then the epilogue's inputs.
    Conv {
        window: Window,
        groups: usize,
        epilogue: Epilogue,
    },
    /// The transpose of the convolution with this window, whose `input` is therefore our output.
    ConvTranspose {
        window: Window,
        groups: usize,
    },
    Pool {
        pooling: Pooling,
        window: Window,
    },
    Patch {
        patch_op: PatchOp,
        window: Window,
    },
    /// The gradient of an ungrouped convolution's weights, as `[filters, taps, channels]`, from its image and
    /// the gradient of its output.
    ConvBackwardWeights(Window),
    /// The mean loss, from `[rows, classes]` logarithms of probabilities and an int64 class for each row.
    CrossEntropy,
    /// From the same inputs, its gradient with respect to the logits behind the probabilities.
    CrossEntropyGradient,
}

impl Op {
    /// Where a product's own inputs end, and those of its epilogue start.
    pub fn epilogue_start(&self) -> usize {
        if let Self::Blocks(BlockOp::MatMul { weights, .. }) = self { weights.input_count() } else { 2 }
    }
}

/// Computes each element from the matching elements of its broadcast inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    /// To the type that it already has, this is a copy.
    Cast(DType),
    Unary(Unary),
    Binary(Binary),
    Where,
    /// The chain rule: a gradient, times the derivative at the second input. See [`Unary::backward`].
    UnaryGrad(Unary),
    Update(Update),
}

/// Rearranges elements without computing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ViewOp {
    Reshape(Shape),
    Transpose(PerAxis<usize>),
    Slice { axis: usize, span: Span },
    Expand(Shape),
}

impl ViewOp {
    /// The result's place in the input's memory; `None` for a reshape that strides cannot express.
    pub fn of(&self, layout: &Layout) -> Option<Layout> {
        match self {
            Self::Reshape(shape) => layout.reshaped(shape),
            Self::Transpose(order) => Some(layout.transposed(order)),
            Self::Slice { axis, span } => Some(layout.clone().sliced(*axis, *span)),
            Self::Expand(shape) => Some(layout.broadcast(shape)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    /// The index of the largest or smallest element; of the first such, or the last.
    Index {
        largest: bool,
        last: bool,
    },
}

/// Works along the last axis and keeps the shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RowOp {
    Softmax,
    LogSoftmax,
    /// To mean 0 and variance 1; then times a second input and plus a third, if there are those rows.
    Normalize {
        epsilon: f32,
    },
    CumSum {
        exclusive: bool,
        reverse: bool,
    },
    CumProd {
        exclusive: bool,
        reverse: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pooling {
    Max,
    Average {
        count_padding: bool,
    },
    /// Where in the input each maximum is.
    MaxIndex {
        column_major: bool,
    },
}

/// Moves values between an image and a window's taps, of which the gradients of windows are made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PatchOp {
    /// From an image to the `[batch, outputs, taps, channels]` that the window sees, with zeros for padding.
    Im2Col,
    /// The transpose of that: each pixel is the sum of the taps that fall on it.
    Col2Im,
    /// From an image, its maxima and their gradient: each gradient goes to the first tap that has the maximum,
    /// or to the last NaN.
    MaxPoolGrad,
}

/// What follows a product, in this order. The bias, one value for each output channel, and the residual,
/// of the output's shape, are further inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Epilogue {
    pub bias: bool,
    pub residual: bool,
    pub activation: Option<Unary>,
}

impl Epilogue {
    /// Picks the bias and the residual out of the inputs that follow the product's own.
    pub fn split<T: Copy>(self, rest: &[T]) -> (Option<T>, Option<T>) {
        (self.bias.then(|| rest[0]), self.residual.then(|| rest[usize::from(self.bias)]))
    }
}
