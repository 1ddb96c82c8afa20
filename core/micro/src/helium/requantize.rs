//! The constants that turn sums into levels, as the routines read them.

use super::LANES;
use crate::fixed_point::Multiplier;
use crate::kernel::Packer;
use crate::layers::{Conv, Filters};

/// Whether the activation cuts off every negative result, so that how those round is of no matter.
pub(super) fn rectifies(layer: &Conv) -> bool {
    layer.output.low >= layer.output.zero_point
}

/// Whether the layer needs the general form of scaling. The rectified form has no left shift, and rounds ties up.
pub(super) fn needs_general_form(layer: &Conv, filters: &Filters<'_>) -> bool {
    !rectifies(layer) || filters.multipliers.iter().any(|multiplier| multiplier.shift > 0)
}

/// The weights of one filter, or none beyond the last.
pub(super) fn weights_of<'a>(filters: &Filters<'a>, filter: usize) -> &'a [i8] {
    let depth = filters.weights.len() / filters.biases.len();
    filters.weights.chunks(depth).nth(filter).unwrap_or_default()
}

/// Packs each lane's bias, less what the input's zero point and `excess` add to its sum.
pub(super) fn pack_biases(
    layer: &Conv,
    filters: &Filters<'_>,
    lanes: [usize; LANES],
    excess: i32,
    packer: Packer<'_>,
) {
    for filter in lanes {
        let bias = filters.biases.get(filter).unwrap_or(&0).wrapping_sub(excess);
        let fold = |bias: i32, &weight: &i8| bias.wrapping_sub(i32::from(weight) * layer.input_zero_point);
        packer(&weights_of(filters, filter).iter().fold(bias, fold).to_le_bytes());
    }
}

/// Packs the lanes' left shifts (in the general form), their fractions, and their right shifts as negative numbers.
pub(super) fn pack_scales(
    filters: &Filters<'_>,
    lanes: [usize; LANES],
    is_general: bool,
    packer: Packer<'_>,
) {
    // A spare lane repeats the first filter's, which suits a layer whose filters share one multiplier.
    let scales = lanes.map(|filter| *filters.multipliers.get(filter).unwrap_or(&filters.multipliers[0]));
    if is_general {
        packer(&scales.map(|scale| scale.shift.max(0) as u8));
    }
    packer(scales.map(|scale| scale.fraction.to_le_bytes()).as_flattened());
    packer(&scales.map(|scale| scale.shift.min(0) as u8));
}

/// A [`Multiplier`] without its left shift, as `scale_by` takes it.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Scale {
    fraction: i32,
    is_shifted: i32,
    right: i32,
}

impl Scale {
    #[inline(always)]
    pub fn of(multiplier: Multiplier) -> Self {
        let Multiplier { fraction, shift } = multiplier;
        Self { fraction, is_shifted: (shift < 0).into(), right: shift.min(0) }
    }

    #[cfg(not(helium))]
    pub fn apply(self, sum: i32) -> i32 {
        Multiplier { fraction: self.fraction, shift: self.right }.apply(sum)
    }
}

/// Reads packed constants in turn, for the routines' twins.
#[cfg(not(helium))]
#[derive(Clone, Copy)]
pub(super) struct Reader(pub *const u8);

#[cfg(not(helium))]
impl Reader {
    pub unsafe fn take<T>(&mut self) -> T {
        // SAFETY: The caller knows what was packed.
        unsafe {
            let value = self.0.cast::<T>().read_unaligned();
            self.0 = self.0.add(size_of::<T>());
            value
        }
    }

    pub unsafe fn take_scales(&mut self, is_general: bool) -> [Multiplier; LANES] {
        // SAFETY: The caller knows that `pack_scales` wrote what comes next.
        unsafe {
            let left: [i8; LANES] = if is_general { self.take() } else { [0; LANES] };
            let (fractions, right) = (self.take::<[i32; LANES]>(), self.take::<[i8; LANES]>());
            core::array::from_fn(|i| Multiplier {
                fraction: fractions[i],
                shift: (left[i] + right[i]).into(),
            })
        }
    }
}
