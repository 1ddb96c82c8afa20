//! Poolings and depthwise convolutions, cut into tiles of pixels.

use std::sync::Arc;

use super::Lowering;
use super::addends::Addends;
use super::places::{Place, channels_last};
use super::tiles::Tile;
use crate::allocate::tabulated;
use crate::error::Result;
use crate::ir::{Epilogue, Instruction, Pooling, Window};
use crate::kernels::{Combine, Patches, WindowKernel};

impl Lowering<'_> {
    pub fn pool(&mut self, inst: &Instruction, window: &Window, pooling: Pooling) -> Result<Place> {
        let combine = match pooling {
            Pooling::Average { count_padding } => {
                let scale = |output| 1.0 / window.divisor(output, count_padding) as f32;
                Combine::Average(Arc::new(tabulated(window.outputs(), scale)?))
            }
            _ => Combine::Max,
        };
        self.sweep(inst, window, &combine, None, &Addends::default())
    }

    pub fn depthwise(&mut self, inst: &Instruction, window: &Window, epilogue: Epilogue) -> Result<Place> {
        let ty = self.program.ty(inst.inputs[1]);
        let filters_last: Vec<_> = (1..ty.rank()).chain([0]).collect();
        let weights = if let Some(weight) = self.program.constant(inst.inputs[1]) {
            let layout = crate::tensor::Layout::dense(ty.shape()).transposed(&filters_last);
            self.add_weight(super::weights::permuted(weight, &layout)?)
        } else {
            let weights = self.place(inst.inputs[1]);
            self.dense_in(&weights, &filters_last)?
        };
        let addends = self.addends(inst, epilogue, &channels_last(ty.rank()))?;
        let combine = Combine::Weighted { epilogue, residual_stride: addends.residual_stride() };
        self.sweep(inst, window, &combine, Some(&weights), &addends)
    }

    fn sweep(
        &mut self,
        inst: &Instruction,
        window: &Window,
        combine: &Combine,
        weights: Option<&Place>,
        addends: &Addends,
    ) -> Result<Place> {
        let (image, simd) = (self.image(inst)?, self.simd);
        let (target, out) = self.output_rows(inst, &channels_last(image.rank()));
        let (pixels, channels) = (out.layout.shape[0], out.layout.shape[1]);
        let patches = Arc::new(Patches::of_image(window, &image.layout, channels));
        let cost = (pixels * (channels.div_ceil(simd.lanes) + 2)) as u64 * (window.taps() as u64 + 3) / 2;
        self.tiles.add(cost, (pixels, 1), |pixels| {
            let (extent, start) = (patches.extent(pixels.clone()), image.layout.offset);
            let seen = image.read(start + extent.start..start + extent.end - 1 + channels);
            let kernel = WindowKernel {
                simd,
                patches: Arc::clone(&patches),
                combine: combine.clone(),
                first_patch: pixels.start,
                offset: extent.start.wrapping_neg(),
            };
            Tile {
                reads: [seen]
                    .into_iter()
                    .chain(weights.map(Place::read_all))
                    .chain(addends.reads(&pixels, &(0..channels)))
                    .collect(),
                write: out.block(pixels, 0..channels).write_rows(),
                kernel: Box::new(move |reads, out| {
                    kernel.run(reads, out);
                    Ok(())
                }),
            }
        })?;
        Ok(target)
    }
}
