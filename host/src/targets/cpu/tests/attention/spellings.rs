//! The ways in which exporters write an attention. Each must be one kernel, with no copy before or after it.

use super::{Script, flags, operands, random};
use crate::Tensor;

const TOKENS: usize = 23;
const PACKED: &[usize] = &[2, TOKENS, 24];

/// Two sequences of four heads of 6, from `q`, `k` and `v` as their projections leave them. `middle` makes `p` from the
/// heads `qh` and the transposed heads `kt`.
fn layer(middle: &str) -> Script {
    operands([PACKED; 3])
        .nodes("qs Reshape q [2,23,4,6]; ks Reshape k [2,23,4,6]; vs Reshape v [2,23,4,6]")
        .nodes(
            "qh Transpose qs perm=[0,2,1,3]; kt Transpose ks perm=[0,2,3,1]; vh Transpose vs perm=[0,2,1,3]",
        )
        .nodes(middle)
        .nodes("o MatMul p vh; t Transpose o perm=[0,2,1,3]; y Reshape t [2,23,24]")
}

fn padding() -> Tensor {
    Tensor::from_fn([2, 1, 1, TOKENS], |at| at % TOKENS < 11 + at / TOKENS * 9).unwrap()
}

fn causal() -> Tensor {
    flags([TOKENS; 2], |query, key| key <= query)
}

#[test]
fn a_scale_may_be_anywhere() {
    for middle in [
        "s MatMul qh kt; p Softmax s",
        "s MatMul qh kt; a Div s scale; p Softmax a",
        "s MatMul qh kt; a Mul scale s; b Mul a scale; p Softmax b",
        "a Mul qh scale; s MatMul a kt; p Softmax s",
        "a Mul qh scale; b Div kt scale; c Mul b scale; s MatMul a c; p Softmax s",
    ] {
        layer(middle).checked().assert_is_one_kernel();
    }
}

#[test]
fn masks_and_biases_are_read_as_they_are_broadcast() {
    for (middle, shape) in [
        ("a Div s scale; m Add a bias", &[2, 1, 1, TOKENS][..]),
        ("m Add bias s", &[TOKENS]),
        ("m Add s bias", &[2, 4, TOKENS, TOKENS]),
        ("e Expand bias [2,4,23,23]; m Add s e", &[2, 1, TOKENS, 1]),
        ("e Transpose bias perm=[0,2,1]; m Sub s e", &[4, TOKENS, TOKENS]),
        // T5's, Swin's with its shifted windows and its scale for each head, older OPT's, and Gemma's cap.
        ("a Add s bias; c Where causal zero least; m Add a c", &[1, 4, TOKENS, TOKENS]),
        ("a Reshape s [1,2,4,23,23]; b Add a bias; m Reshape b [2,4,23,23]", &[1, 2, 1, TOKENS, TOKENS]),
        ("m Mul s bias", &[4, 1, 1]),
        ("a Add s bias; m Max a least", &[TOKENS, TOKENS]),
        ("a Mul s scale; b Tanh a; c Div b scale; m Add c bias", &[TOKENS, TOKENS]),
        // GPT-2's, and masked_fill.
        ("a Where causal s least; m Add a bias", &[2, 1, 1, TOKENS]),
        ("n Not causal; a Where n hidden s; m Where padding a low", &[1]),
    ] {
        let script = layer(&format!("s MatMul qh kt; {middle}; p Softmax m"));
        let script = script.input("causal", causal()).input("padding", padding());
        script.input("bias", random(shape, 4, |_| 2.0)).checked().assert_is_one_kernel();
    }
}

#[test]
fn dynamos_guard_and_its_mask_of_positions_are_never_stored() {
    let positions = Tensor::from_fn([TOKENS], |at| at as i64).unwrap();
    for comparison in ["LessOrEqual at from", "GreaterOrEqual from at", "Less at from", "Less from at"] {
        layer(&format!(
            "from Reshape at [23,1]; causal {comparison}; all And everywhere causal; both And all padding; \
             wide Expand both [2,1,23,23]; mask Where wide zero hidden; \
             kh Transpose ks perm=[0,2,1,3]; flat Reshape kh [8,23,6]; swapped Transpose flat perm=[0,2,1]; \
             again Reshape swapped [2,4,6,23]; a Mul qh scale; b Mul again scale; s MatMul a b; m Add s mask; \
             w Softmax m; nan IsNaN w; p Where nan zero w"
        ))
        .input("at", positions.clone())
        .input("padding", padding())
        .weight("everywhere", flags([TOKENS, 1], |_, _| true))
        .checked()
        .assert_is_one_kernel();
    }
}

#[test]
fn arithmetic_on_an_expanded_mask_stores_one_row_of_it() {
    let (shape, keys) = ([2, 50, 3], Tensor::from_fn([2, 1, 50], |at| i64::from(at % 50 < 37)).unwrap());
    let checked = operands([&shape, &[2, 3, 50], &shape])
        .input("keys", keys)
        .nodes("e Expand keys [2,50,50]; f Cast e to=1; n Sub one f; b Cast n to=9; mask Where b least n")
        .nodes("s MatMul q k; m Add s mask; p Softmax m; y MatMul p v")
        .checked();
    assert_eq!(checked.others(), (3, 2 * 50 * (4 + 4 + 1)));
}

#[test]
fn a_bias_that_lies_across_its_heads_is_copied_once() {
    let script = layer("s MatMul qh kt; b Transpose bias perm=[2,0,1]; m Add s b; p Softmax m");
    let checked = script.input("bias", random(&[TOKENS, TOKENS, 4], 4, |_| 2.0)).checked();
    assert_eq!(checked.others(), (1, (TOKENS * TOKENS * 4 * size_of::<f32>()) as u64));
}

#[test]
fn packed_projections_are_parted_in_place() {
    for parts in [
        "a,b,c Split h num_outputs=3; qh Squeeze a [0]; kh Squeeze b [0]; vh Squeeze c [0]",
        "qh Gather h 0; kh Gather h 1; vh Gather h 2",
    ] {
        (0..3)
            .fold(operands([&[2, TOKENS, 72], &[1], &[1]]), |script, at: i64| {
                script.weight(&at.to_string(), Tensor::scalar(at))
            })
            .nodes("r Reshape q [2,23,3,4,6]; h Transpose r perm=[2,0,3,1,4]")
            .nodes(parts)
            .nodes("kt Transpose kh perm=[0,1,3,2]; s MatMul qh kt; p Softmax s; o MatMul p vh")
            .nodes("t Transpose o perm=[0,2,1,3]; y Reshape t [2,23,24]")
            .checked()
            .assert_is_one_kernel();
    }
}

#[test]
fn heads_that_are_merged_with_the_sequences_or_repeated_are_not_copied() {
    let heads = |name: &str| {
        format!(
            "{name}s Reshape {name} [2,23,2,6]; {name}h Transpose {name}s perm=[0,2,1,3]; {name}u Unsqueeze {name}h [2]; \
             {name}e Expand {name}u [2,2,2,23,6]; {name}r Reshape {name}e [8,23,6]"
        )
    };
    operands([PACKED, &[2, TOKENS, 12], &[2, TOKENS, 12]])
        .nodes(&[heads("k"), heads("v")].join(";"))
        .nodes("qs Reshape q [2,23,4,6]; qh Transpose qs perm=[0,2,1,3]; qr Reshape qh [8,23,6]")
        .nodes("kt Transpose kr perm=[0,2,1]; s MatMul qr kt; p Softmax s; o MatMul p vr")
        .nodes("h Reshape o [2,4,23,6]; t Transpose h perm=[0,2,1,3]; y Reshape t [2,23,24]")
        .checked()
        .assert_is_one_kernel();
}

#[test]
fn the_operators_for_attention_are_one_kernel() {
    let grouped = || operands([PACKED, &[2, TOKENS, 12], &[2, TOKENS, 12]]);
    for attributes in ["is_causal=0", "is_causal=1", "is_causal=1 softcap=1.5"] {
        let node = format!("y Attention q k v q_num_heads=4 kv_num_heads=2 {attributes}");
        grouped().nodes(&node).checked().assert_is_one_kernel();
    }
    let node = "y com.microsoft.MultiHeadAttention q k v num_heads=4 unidirectional=1";
    operands([PACKED; 3]).nodes(node).checked().assert_is_one_kernel();

    // These have kernels of their own for a projection, or to find the queries that see nothing.
    let masked =
        grouped().input("mask", causal()).nodes("y Attention q k v mask q_num_heads=4 kv_num_heads=2");
    assert_eq!(masked.checked().others().0, 5);
    let projected = operands([PACKED, &[1], &[1]]).weight("w", random(&[24, 72], 4, |_| 0.2));
    assert_eq!(projected.nodes("y com.microsoft.Attention q w num_heads=4").checked().others().0, 1);
}

#[test]
fn a_mask_of_too_many_parts_is_stored() {
    let script = layer(
        "a And f0 f1; b And f2 f3; c And f4 f5; d And a b; e And d c; s MatMul qh kt; m Where e s low; p Softmax m",
    );
    let parts = (0..6).map(|at| (format!("f{at}"), flags([TOKENS; 2], |query, key| (query + key) % 9 != at)));
    assert_eq!(parts.fold(script, |script, (name, part)| script.input(&name, part)).checked().others().0, 5);
}
