//! One-hot vectors.

use super::call::{Call, axis_in, count};
use super::definition::{Definition, define};
use crate::error::Result;
use crate::ir::{Binary, Value};
use crate::tensor::{DType, Shape};

pub(super) const OPERATORS: &[Definition] = &[define("OneHot", one_hot).settings(&[1])];

fn one_hot(c: &mut Call<'_>) -> Result<Value> {
    let (classes, depth, values) = (c.input(0)?, count("the depth", c.whole_number(1)?, 1)?, c.input(2)?);
    let mut shape = c.shape(classes);
    let axis = axis_in(c.attribute_or("axis", -1)?, shape.len() + 1)?;
    shape.insert(axis, 1);
    let classes = c.cast(classes, DType::I64).and_then(|classes| c.reshape(classes, shape))?;
    let (zero, span) = (c.scalar(0i64), c.scalar(depth as i64));
    let (is_negative, from_end) =
        (c.binary(Binary::Less, classes, zero)?, c.binary(Binary::Add, classes, span)?);
    let places = c.select(is_negative, from_end, classes)?;
    let is_on = one_hot_mask(c, places, axis, depth)?;
    let values = c.reshape(values, [2])?;
    let (off, on) = (c.slice(values, 0, 0..1)?, c.slice(values, 0, 1..2)?);
    c.select(is_on, on, off)
}

/// Stretches `axis` of the int64 `places` from 1 to `depth`, and tells whether each element lies at its place.
pub fn one_hot_mask(c: &mut Call<'_>, places: Value, axis: usize, depth: usize) -> Result<Value> {
    let mut column = Shape::from_elem(1, c.rank(places) - axis);
    column[0] = depth;
    let own_places = c.table(column, |place| place as i64)?;
    c.binary(Binary::Equal, places, own_places)
}
