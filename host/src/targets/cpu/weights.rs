//! Rearranges constants when compiling, once for all plans.
//!
//! Each rearrangement is [derived](Constant::derive) under a key that does not depend on the inputs' shapes. A lossless
//! one then takes the place of the weight's own elements, unless some plan reads those as they are.

use std::any::Any;

use anabranch_core::BufferId;

use super::CpuLowering;
use crate::error::Result;
use crate::ir::reference::{Map, typed, typed_mut};
use crate::ir::{Constant, Function};
use crate::kernels::{FilterTransform, GroupLayout};
use crate::tensor::{DType, HugePages, Layout, Tensor, TensorType, prefault};

/// The elements that `layout`, which has no gaps, finds in `constant`, in row-major order.
pub fn permuted(constant: &Constant, layout: &Layout) -> Result<Constant> {
    if layout.is_dense() {
        return Ok(constant.clone());
    }
    let restore = |layout: &Layout, permuted: &Tensor| {
        let order = layout.order();
        gather(&Layout::dense(&layout.shape).transposed(&order), permuted)
    };
    derive_lossless(constant, layout, gather, restore)
}

fn gather(layout: &Layout, source: &Tensor) -> Result<Tensor> {
    let dtype = source.dtype();
    let mut target = Tensor::zeros(&TensorType::new(dtype, &layout.shape)?)?;
    Map::new(Function::Cast(dtype), &[(dtype, layout.clone())]).run(
        &[source.bytes()],
        target.bytes_mut(),
        0,
    )?;
    Ok(target)
}

/// A narrow group's weights are few, so those of half precision are widened.
pub fn narrow_groups(weight: &Constant, layout: &GroupLayout) -> Result<Constant> {
    let pack = |layout: &GroupLayout, weight: &Tensor| {
        let mut packed = blank(DType::F32, layout.packed_len())?;
        let (source, out) = (typed::<f32>(weight.bytes()), typed_mut(packed.bytes_mut()));
        layout.for_each_weight(|packed, plain| out[packed] = source[plain]);
        Ok(packed)
    };
    let unpack = |layout: &GroupLayout, packed: &Tensor| {
        let mut weight = blank(DType::F32, layout.source_len())?;
        let (source, out) = (typed::<f32>(packed.bytes()), typed_mut(weight.bytes_mut()));
        layout.for_each_weight(|packed, plain| out[plain] = source[packed]);
        Ok(weight)
    };
    derive_lossless(weight, layout, pack, unpack)
}

pub fn winograd_filters(
    weight: &Constant,
    transform: FilterTransform,
    pages: &mut HugePages,
) -> Result<Constant> {
    weight.owner().derive(transform, |transform, weight| {
        let ty = TensorType::new(DType::F32, [transform.transformed_len()])?;
        let mut filters = Tensor::from_storage(&ty, pages.zeroed(ty.bytes())?)?;
        prefault(filters.bytes_mut());
        transform.run(typed(weight.bytes()), typed_mut(filters.bytes_mut()))?;
        Ok(filters)
    })
}

/// A tensor that is about to be written whole.
fn blank(dtype: DType, len: usize) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(&TensorType::new(dtype, [len])?)?;
    prefault(tensor.bytes_mut());
    Ok(tensor)
}

type Conversion<K> = fn(&K, &Tensor) -> Result<Tensor>;

pub fn derive_lossless<K: Any + Clone + PartialEq + Send>(
    constant: &Constant,
    key: &K,
    pack: Conversion<K>,
    unpack: Conversion<K>,
) -> Result<Constant> {
    // A key describes elements and not a shape, so all reshapes of a weight share its forms.
    let (owner, mut is_new) = (constant.owner(), false);
    let packed = owner.derive(key.clone(), |key, values| {
        is_new = true;
        pack(key, values)
    })?;
    if is_new {
        let key = key.clone();
        owner.keep_packed(&packed, move |packed| {
            unpack(&key, packed).expect("there is memory to unpack a weight")
        });
    }
    Ok(packed)
}

impl CpuLowering<'_> {
    /// The one buffer that holds a rearranged weight.
    pub fn add_weight(&mut self, weight: Constant) -> BufferId {
        let builder = &mut self.builder;
        *self
            .weights
            .entry(weight.id())
            .or_insert_with(|| builder.add_constant(builder.label(" weights"), weight))
    }
}
