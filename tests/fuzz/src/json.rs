//! Changes that leave JSON well formed.

use fastrand::Rng;
use serde_json::Value;

use crate::{edge, rearrange};

pub fn change(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut root = serde_json::from_slice(bytes).ok()?;
    change_within(&mut root, rng)?;
    serde_json::to_vec(&root).ok()
}

fn change_within(value: &mut Value, rng: &mut Rng) -> Option<()> {
    match value {
        Value::Number(_) => *value = (edge(rng).unsigned_abs() << rng.choice([0, 0, 6])?).into(),
        Value::Array(items) if rng.u8(..4) == 0 => rearrange(items, rng),
        Value::Array(items) if rng.u8(..4) == 0 => {
            // A copy under a new name is one more buffer or kernel.
            let mut copy = rng.choice(items.iter())?.clone();
            *copy.get_mut("name")? = rng.u16(..).to_string().into();
            items.insert(rng.usize(..=items.len()), copy);
        }
        Value::Array(items) => change_within(rng.choice(items.iter_mut())?, rng)?,
        Value::Object(fields) => change_within(rng.choice(fields.values_mut())?, rng)?,
        _ => return None,
    }
    Some(())
}
