//! Keys that are skipped because a mask hides them, rows with no key at all, and values that are not finite.

use super::{Script, flags, operands, random};
use crate::Tensor;

/// Three blocks of keys.
const KEYS: usize = 401;
const QUERIES: usize = 19;
const SHAPES: [&[usize]; 3] = [&[1, 1, QUERIES, 3], &[1, 1, 3, KEYS], &[1, 1, KEYS, 2]];

/// Each adds a mask, or chooses by it, with the scalar `fill`.
const MASKINGS: [&str; 3] = [
    "mask Where seen zero fill; m Add s mask",
    "m Where seen s fill",
    "a Mul s scale; b Tanh a; m Add b floats",
];

fn masked(masking: &str, fill: f32, is_guarded: bool, is_seen: impl Fn(usize, usize) -> bool) -> Script {
    let floats =
        Tensor::from_fn([QUERIES, KEYS], |at| if is_seen(at / KEYS, at % KEYS) { 0.0 } else { fill });
    operands(SHAPES)
        .input("seen", flags([QUERIES, KEYS], is_seen))
        .input("floats", floats.unwrap())
        .weight("fill", Tensor::scalar(fill))
        .nodes(&format!("s MatMul q k; {masking}; w Softmax m"))
        .nodes(if is_guarded { "nan IsNaN w; p Where nan zero w; y MatMul p v" } else { "y MatMul w v" })
}

/// The operand `name` with one element changed.
fn with_element(script: Script, name: &str, position: usize, value: f32) -> Script {
    let old = script.inputs.get(name).unwrap();
    let values = old.values::<f32>().unwrap();
    let changed = Tensor::from_fn(old.shape(), |at| if at == position { value } else { values[at] }).unwrap();
    script.input(name, changed)
}

#[test]
fn a_window_skips_only_keys_with_no_weight() {
    for (masking, fill) in MASKINGS.into_iter().zip([f32::NEG_INFINITY, f32::MIN, -3.0]) {
        masked(masking, fill, false, |query, key| (150 + query..=180 + 3 * query).contains(&key)).checked();
    }
    // A score may outweigh a finite mask.
    let script = masked(MASKINGS[0], -1e4, false, |_, key| key < 40);
    with_element(script, "k", KEYS - 1, 1e6).checked();
}

#[test]
fn padding_is_skipped_only_where_it_has_no_weight() {
    for (fill, seen, last_key) in [(f32::MIN, 40, 1.0), (f32::MIN, 0, 1.0), (-1e4, 40, 1e6), (-5.0, 40, 1.0)]
    {
        let padding = Tensor::from_fn([KEYS], |key| if key < seen { 0.0 } else { fill }).unwrap();
        let script = with_element(operands(SHAPES), "k", KEYS - 1, last_key).input("padding", padding);
        script.nodes("s MatMul q k; m Add s padding; p Softmax m; y MatMul p v").checked();
    }
}

#[test]
fn a_query_that_sees_no_key_gives_what_its_operators_would() {
    let is_seen = |query, key| query % 17 != 0 && key < 30 + query;
    for masking in MASKINGS {
        let result = |fill, is_guarded| masked(masking, fill, is_guarded, is_seen).checked().expected[0];
        assert!(result(f32::NEG_INFINITY, false).is_nan() && result(f32::MIN, false).is_normal());
        assert_eq!(result(f32::NEG_INFINITY, true), 0.0);
    }
}

#[test]
fn what_is_not_finite_spreads_even_from_hidden_keys() {
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    for (masking, is_guarded) in MASKINGS.into_iter().zip([false, true, true]) {
        for (name, position, value) in [
            ("q", 4, infinity),
            ("k", KEYS - 1, nan),
            ("k", 0, -infinity),
            ("v", 2 * KEYS - 1, infinity),
            ("floats", 300, nan),
        ] {
            let script = masked(masking, f32::NEG_INFINITY, is_guarded, |query, key| key < 30 + query);
            with_element(script, name, position, value).checked();
        }
    }
}

#[test]
fn scores_that_keep_rising_leave_nothing_of_earlier_blocks() {
    let script =
        operands(SHAPES).input("bias", Tensor::from_fn([KEYS], |key| key as f32 * 0.25 - 100.0).unwrap());
    let script = script.input("k", random(SHAPES[1], 2, |_| 0.5));
    script.nodes("s MatMul q k; m Add s bias; p Softmax m; y MatMul p v").checked().assert_is_one_kernel();
}
