//! What each family of chips can do.

use crate::targets::acl::Arithmetic;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::device) struct Chip {
    /// Per device, for a driver that cannot be asked.
    pub streams: u32,
    pub events: u32,
    /// Whether it captures, and runs a model without blocking.
    pub captures: bool,
    pub switches: bool,
    pub arithmetic: Arithmetic,
}

const IEEE: Arithmetic = Arithmetic { multiplies_floats: true, saturates: false, casts_int64: true };
const SATURATING: Arithmetic = Arithmetic { multiplies_floats: false, saturates: true, ..IEEE };

const A2: Chip = Chip { streams: 1984, events: 65536, captures: true, switches: true, arithmetic: IEEE };
const A3: Chip = Chip { switches: false, ..A2 };
const OLDER: Chip = Chip { arithmetic: SATURATING, ..A2 };
const FIRST_910: Chip = Chip { streams: 2048, events: 65535, captures: false, ..OLDER };
const INFERENCE_310P: Chip =
    Chip { streams: 1024, events: 1023, arithmetic: Arithmetic { casts_int64: false, ..SATURATING }, ..A2 };
const EDGE_310B: Chip = Chip { streams: 512, captures: false, ..OLDER };

impl Chip {
    /// One that we do not know is taken for an A2, and refuses for itself what it lacks.
    pub fn named(soc: &str) -> Self {
        match soc.strip_prefix("Ascend").unwrap_or(soc).as_bytes() {
            [b'9', b'1', b'0', b'_', ..] => A3,
            [b'9', b'1', b'0', b'B', b'0'..=b'9', ..] => A2,
            [b'9', b'1', b'0', ..] => FIRST_910,
            [b'3', b'1', b'0', b'P', ..] => INFERENCE_310P,
            [b'3', b'1', b'0', b'B', ..] => EDGE_310B,
            _ => A2,
        }
    }
}

#[test]
fn a_plain_910b_is_of_the_first_generation() {
    let names = ["910B", "910ProB", "910B2C", "910B4-1", "910_9391", "310P3", "310B1", "950PR"];
    let chips = [FIRST_910, FIRST_910, A2, A2, A3, INFERENCE_310P, EDGE_310B, A2];
    assert_eq!(names.map(|name| Chip::named(&format!("Ascend{name}"))), chips);
}
