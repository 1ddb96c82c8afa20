//! RMS normalisation, rotary embeddings and the GELU of decoders, as exporters spell them.

use super::script::Script;
use crate::Tensor;

/// Checks the results, and returns how many kernels one stream takes.
#[track_caller]
fn kernels(script: Script, lines: &str) -> usize {
    script.nodes(lines).checked().lowered().kernels.len()
}

#[test]
fn every_spelling_of_rms_normalisation_is_one_kernel() {
    let padded = "s Pow x two; m ReduceMean s [-1]; p Add m scale";
    for lines in [
        "y SimplifiedLayerNormalization x w".to_owned(),
        "y RMSNormalization x w".to_owned(),
        "t Transpose x perm=[1,0,2]; n RMSNormalization t w; y Transpose n perm=[1,0,2]".to_owned(),
        format!("{padded}; r Sqrt p; i Div one r; n Mul x i; y Mul w n"),
        format!("{padded}; r Sqrt p; n Div x r; y Mul n w"),
        format!("{padded}; i Pow p power; y Mul i x"),
    ] {
        let script = Script::new(&[("x", &[2, 110, 75]), ("w", &[75])]);
        let script = script.weight("two", Tensor::scalar(2f32)).weight("power", Tensor::scalar(-0.5f32));
        assert_eq!(kernels(script, &lines), 1, "{lines}");
    }
}

fn with_tables(table: &[usize]) -> Script {
    Script::new(&[("x", &[2, 3, 70, 40]), ("cos", table), ("sin", table)])
}

#[test]
fn a_rotary_embedding_that_is_spelt_out_is_one_kernel_and_lookalikes_are_left() {
    let parts =
        |x, [real, imaginary]: [&str; 2]| format!("a Slice {x} {real}; b Slice {x} {imaginary}; n Neg b");
    let sum = |x, y| format!("c Mul {x} cos; s Mul r sin; {y} Add c s");
    let halves = |spans| format!("{}; r Concat n a axis=-1; {}", parts("x", spans), sum("x", "y"));
    let neighbours = |spans| {
        let stacked = "u Unsqueeze n [-1]; v Unsqueeze a [-1]; j Concat u v axis=-1; r Reshape j [2,3,70,40]";
        format!("{}; {stacked}; {}", parts("x", spans), sum("x", "y"))
    };
    let partial = |rest| {
        let swapped = format!("{}; r Concat n a axis=-1", parts("p", ["[0] [6] [3]", "[6] [12] [3]"]));
        format!(
            "p Slice x [0] [12] [3]; {swapped}; {}; k Slice x {rest}; y Concat t k axis=-1",
            sum("p", "t")
        )
    };
    let (low, high) = ("[0] [20] [3]", "[20] [40] [3]");
    for (lines, table, is_fused) in [
        (halves([low, high]), &[2, 1, 70, 40][..], true),
        (halves([high, low]), &[70, 40], false),
        (halves([low, high]), &[70, 1], false),
        (neighbours(["[0] [40] [3] [2]", "[1] [40] [3] [2]"]), &[70, 40], true),
        (neighbours([low, high]), &[70, 40], false),
        (partial("[12] [40] [3]"), &[70, 12], true),
        (partial("[0] [28] [3]"), &[70, 12], false),
    ] {
        assert_eq!(kernels(with_tables(table), &lines) == 1, is_fused, "{lines}");
    }
}

#[test]
fn the_operator_for_rotary_embeddings_is_one_kernel() {
    for (interleaved, turned) in [(0, 40), (1, 40), (0, 18), (1, 18)] {
        let line =
            format!("y RotaryEmbedding x cos sin interleaved={interleaved} rotary_embedding_dim={turned}");
        assert_eq!(kernels(with_tables(&[2, 70, turned / 2]), &line), 1, "{line}");
    }
}

#[test]
fn rotary_embeddings_share_a_lookup_only_if_it_is_the_same() {
    for (positions, lookups) in [("first", 2), ("second", 4)] {
        let ids = |step: usize| Tensor::from_fn([2, 70], |at| (at * step % 90) as i64).unwrap();
        let script = with_tables(&[90, 20]).input("first", ids(1)).input("second", ids(7));
        let lines = format!("t RotaryEmbedding x cos sin first; y RotaryEmbedding t cos sin {positions}");
        assert_eq!(kernels(script, &lines), lookups + 2);
    }
}

#[test]
fn gelu_that_is_spelt_out_with_tanh_is_one_kernel() {
    let constants = [("three", 3.0), ("half", 0.5), ("cubic", 0.044715), ("root", 0.797_884_6f32)];
    let add = |script: Script, (name, value)| script.weight(name, Tensor::scalar(value));
    let script = constants.into_iter().fold(Script::new(&[("x", &[1, 50])]), add);
    let inner = "p Pow x three; c Mul p cubic; s Add x c; u Mul s root";
    assert_eq!(kernels(script, &format!("h Mul x half; {inner}; t Tanh u; g Add t one; y Mul h g")), 1);
}
