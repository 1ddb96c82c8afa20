//! Convolutions and dense layers. A dense layer is a convolution of one tap.

use anabranch_micro::fixed_point::{Levels, Multiplier};
use anabranch_micro::layers::{Axis, Clamp, Conv, Filters, FloatConv, Window};
use anabranch_micro::portable;

use super::builder::{Builder, SHORTEST_ROW_BYTES, View};
use super::images::Images;
use super::moves::Operand;
use super::network::Storage;
use crate::error::{Result, unsupported};
use crate::ir::ProductKind;
use crate::tensor::{Layout, PerAxis, inverse};

/// A product's input, laid out for its kernel.
pub(super) struct Product {
    images: Images,
    groups: usize,
    pub output_channels: usize,
    /// For each weight in the order of [`Filters`], its position in the model's tensor.
    weight_positions: Vec<usize>,
}

impl Product {
    /// The model's weights in the order of [`Filters`].
    pub fn in_order<T: Copy>(&self, weights: &[T]) -> Vec<T> {
        self.weight_positions.iter().map(|&position| weights[position]).collect()
    }
}

/// What follows an integer product's sums, with a bias and a multiplier for each channel.
pub(super) struct Requantization {
    pub biases: Vec<i32>,
    pub multipliers: Vec<Multiplier>,
    pub output: Levels,
}

impl Builder {
    /// `rank` is the output's. `zero` is the input's zero, repeated to four bytes.
    pub fn product(
        &mut self,
        kind: &ProductKind,
        input: Operand,
        weight_shape: &[usize],
        rank: usize,
        zero: u32,
    ) -> Result<Product> {
        let weights = Layout::dense(weight_shape);
        if weights.elements() == 0 {
            return Err(unsupported!("a product with no weights"));
        }
        match kind {
            ProductKind::Conv { window, groups } => {
                let images = self.images(input, window, Some(zero))?;
                let weights = weights.transposed(&images.order);
                let weight_positions =
                    (0..weights.elements()).map(|number| weights.position(number)).collect();
                Ok(Product { images, groups: *groups, output_channels: weight_shape[0], weight_positions })
            }
            ProductKind::MatMul { transposed_rhs } => {
                let &[.., rows, columns] = weight_shape else { unreachable!("both operands are matrices") };
                if rows * columns != weights.elements() {
                    return Err(unsupported!("a product with a stack of weight matrices"));
                }
                let (units, depth) = if *transposed_rhs { (rows, columns) } else { (columns, rows) };
                let (images, terms) = self.vectors(input, depth, rank)?;
                let position =
                    |unit, term| if *transposed_rhs { unit * depth + term } else { term * units + unit };
                let of_unit = |unit| terms.iter().map(move |&term| position(unit, term));
                let weight_positions = (0..units).flat_map(of_unit).collect();
                Ok(Product { images, groups: 1, output_channels: units, weight_positions })
            }
        }
    }

    /// `input` as vectors of `depth`, and for each place in one, which of its terms lies there. A single vector stays in
    /// whatever order it has.
    fn vectors(&mut self, input: Operand, depth: usize, rank: usize) -> Result<(Images, Vec<usize>)> {
        let (view, terms) = match input {
            Operand::Plain(view) | Operand::Reshaped(view, _) if view.layout.elements() == depth => {
                let view = self.dense(&view, &view.layout.order())?;
                let places: Vec<_> =
                    (0..depth).map(|term| view.layout.position(term) - view.layout.offset).collect();
                (view, inverse(&places))
            }
            input => {
                let view = self.settled(input)?;
                (self.row_major(&view)?, Vec::from_iter(0..depth))
            }
        };
        let window = Window { y: Axis::pointwise(1), x: Axis::pointwise(view.layout.elements() / depth) };
        let images = Images { view, count: 1, window, channels: depth, order: PerAxis::from_iter(0..rank) };
        Ok((images.with_height(), terms))
    }

    /// A single vector as the rows that it was written in, under a window that takes in them all. Those rows then need not
    /// lie together.
    fn as_written(&self, Product { images, groups, .. }: &Product) -> Option<Images> {
        let unit = Axis::pointwise(1);
        let writer = self
            .network
            .layers
            .iter()
            .rfind(|layer| Storage::Tensor(layer.output.tensor) == images.view.storage)?;
        let (rows, row_bytes) = (writer.output.rows, writer.output.row_bytes);
        let is_vector = images.window == Window { y: unit, x: unit } && (images.count, *groups) == (1, 1);
        let is_whole = images.view.start() == 0 && rows * row_bytes == images.channels;
        let y = Axis { output: 1, kernel: rows, ..Axis::pointwise(rows) };
        (is_vector && is_whole && rows > 1 && row_bytes >= 4 * SHORTEST_ROW_BYTES).then(|| Images {
            window: Window { y, x: unit },
            channels: row_bytes,
            ..images.clone()
        })
    }

    pub fn integer_product(
        &mut self,
        product: &Product,
        weights: &[i8],
        input_zero_point: i32,
        Requantization { biases, multipliers, output }: &Requantization,
        shape: &[usize],
    ) -> Result<View> {
        let (set, filters) = (self.set, Filters { weights, biases, multipliers });
        let layer_for = |images: &Images| Conv {
            window: images.window,
            input_channels: images.channels,
            output_channels: product.output_channels,
            groups: product.groups,
            input_zero_point,
            output: *output,
        };
        let demands = |images: &Images| {
            let layer = layer_for(images);
            let kernel = set.conv(&layer, &filters, &mut |_| ());
            ((kernel.cost)(&layer, 1), (kernel.scratch_bytes)(&layer, 1))
        };
        let is_nearly_free = |by_rows: &Images| {
            let ((cost, scratch), (flat_cost, flat_scratch)) = (demands(by_rows), demands(&product.images));
            cost <= flat_cost + flat_cost / 4 && scratch <= flat_scratch + by_rows.channels
        };
        let images =
            self.as_written(product).filter(is_nearly_free).unwrap_or_else(|| product.images.clone());
        let kernel = self.packed(layer_for(&images), |layer, packer| set.conv(layer, &filters, packer))?;
        self.slide(&images, &kernel, shape)
    }

    pub fn float_product(
        &mut self,
        product: &Product,
        weights: &[f32],
        biases: &[f32],
        output: Clamp,
        shape: &[usize],
    ) -> Result<View> {
        let Product { images, groups, output_channels, .. } = product;
        let (window, input_channels) = (images.window, images.channels);
        let layer =
            FloatConv { window, input_channels, output_channels: *output_channels, groups: *groups, output };
        let kernel =
            self.packed(layer, |layer, packer| portable::float_conv(layer, weights, biases, packer))?;
        self.slide(images, &kernel, shape)
    }
}
