//! Writes new keys and values into a cache.

use super::product::Stored;
use crate::error::Result;
use crate::ir::reference::{typed, typed_mut};
use crate::ir::{CACHE_PANEL, CacheLayout, live_positions};
use crate::tensor::DType;

/// Writes whole heads. It reads their old bytes, which are lent only as its write if it works in place, then the span, and
/// the keys and values of those heads.
#[derive(Clone, Copy, Debug)]
pub struct Append {
    pub cache: CacheLayout,
    pub tokens: usize,
    /// For the keys and for the values: between heads, and between tokens.
    pub strides: [[usize; 2]; 2],
}

impl Append {
    pub fn run(&self, reads: &[&[u8]], out: &mut [u8]) -> Result<()> {
        if !reads[0].is_empty() {
            out.copy_from_slice(reads[0]);
        }
        match self.cache.dtype {
            DType::F16 => self.write::<half::f16>(reads, typed_mut(out)),
            _ => self.write::<f32>(reads, typed_mut(out)),
        }
    }

    fn write<T: Stored>(&self, reads: &[&[u8]], out: &mut [T]) -> Result<()> {
        let Self { cache, tokens, strides } = *self;
        let positions = live_positions(typed(reads[1]), tokens, cache.capacity())?;
        for (head, out) in out.chunks_mut(cache.head_len()).enumerate() {
            for (token, position) in positions.clone().enumerate() {
                let new = |at: usize| {
                    &typed::<f32>(reads[2 + at])[head * strides[at][0] + token * strides[at][1]..]
                };
                for_each_part(&new(0)[..cache.shape.key_size], |first, part: &[T]| {
                    (first..).zip(part).for_each(|(at, &element)| out[cache.key(position, at)] = element);
                });
                for_each_part(&new(1)[..cache.shape.value_size], |first, part| {
                    out[cache.value(position, first)..][..part.len()].copy_from_slice(part);
                });
            }
        }
        Ok(())
    }
}

/// Narrows a panel's worth of `values` at a time, and gives each part with the number of its first element.
#[inline(always)]
fn for_each_part<T: Stored>(values: &[f32], mut visit: impl FnMut(usize, &[T])) {
    let ((parts, rest), mut narrow) = (values.as_chunks::<CACHE_PANEL>(), [T::zeroed(); CACHE_PANEL]);
    for (number, part) in parts.iter().enumerate() {
        T::narrow(part, &mut narrow);
        visit(number * CACHE_PANEL, &narrow);
    }
    if !rest.is_empty() {
        T::narrow(rest, &mut narrow[..rest.len()]);
        visit(parts.len() * CACHE_PANEL, &narrow[..rest.len()]);
    }
}
