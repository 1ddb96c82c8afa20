//! Writes new keys and values into a cache.

use super::product::Stored;
use crate::error::Result;
use crate::ir::reference::{typed, typed_mut};
use crate::ir::{CACHE_PANEL, CacheLayout, CacheShape, live_positions};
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
        let CacheShape { key_size, value_size, .. } = cache.shape;
        let positions = live_positions(typed(reads[1]), tokens, cache.capacity())?;
        for (head, out) in out.chunks_mut(cache.head_len()).enumerate() {
            for (token, position) in positions.clone().enumerate() {
                let [key, value] = [0, 1]
                    .map(|at| &typed::<f32>(reads[2 + at])[head * strides[at][0] + token * strides[at][1]..]);
                let mut narrow = [T::zeroed(); CACHE_PANEL];
                for (part, first) in key[..key_size].chunks(CACHE_PANEL).zip((0..).step_by(CACHE_PANEL)) {
                    T::narrow(part, &mut narrow[..part.len()]);
                    (0..part.len()).for_each(|at| out[cache.key(position, first + at)] = narrow[at]);
                }
                for (part, first) in value[..value_size].chunks(CACHE_PANEL).zip((0..).step_by(CACHE_PANEL)) {
                    T::narrow(part, &mut out[cache.value(position, first)..][..part.len()]);
                }
            }
        }
        Ok(())
    }
}
