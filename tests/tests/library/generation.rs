//! Generators, held to what the untouched model says of the whole text in one run.

use std::ops::ControlFlow::{Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

use anabranch::*;
use anabranch_tests::decoders::{Attention, Decoder, Mask, POSITIONS, Positions, VOCABULARY};

fn options() -> GeneratorOptions {
    GeneratorOptions::new().capacity(80).chunk(16).streams(2)
}

fn prompt(len: u32) -> Vec<u32> {
    (0..len).map(|at| (at * at + 3 * at + 7) % VOCABULARY as u32).collect()
}

fn generate(generator: &mut Generator, tokens: usize) -> Generated {
    generator.generate(&Decoding::new().max_tokens(tokens), |_| Continue(())).unwrap()
}

fn prompted(decoder: Decoder, options: &GeneratorOptions, len: u32) -> Generator {
    let mut generator = Generator::new(decoder.model(), options).unwrap();
    generator.feed(&prompt(len)).unwrap();
    generator
}

/// The logits that follow each token.
fn logits_of(decoder: Decoder, text: &[u32]) -> Vec<Vec<f64>> {
    let inputs = decoder.inputs(text);
    let mut executable =
        decoder.model().compile(&CompileOptions::new().device(Device::cpu()).streams(1)).unwrap();
    let logits = executable.run(&inputs).unwrap().get("logits").unwrap().to_f64();
    logits.chunks(VOCABULARY).map(<[_]>::to_vec).collect()
}

/// Feeds, generates, scores a second turn and generates again. Returns why the generator fell back, if it did.
fn converse(decoder: Decoder) -> Option<String> {
    let tolerance = if decoder.dtype == DType::F32 { 1e-4 } else { 3e-2 };
    let (mut generator, mut scored) = (prompted(decoder, &options(), 23), Vec::new());
    generate(&mut generator, 20);
    generator.score(&prompt(18), |logits| scored.push(logits.to_vec())).unwrap();
    assert_eq!(generate(&mut generator, 100).finish(), Finish::CacheFull);

    let (text, expected) = (generator.tokens(), logits_of(decoder, generator.tokens()));
    assert_eq!((text.len(), scored.len()), (80, 18));
    for position in (23..43).chain(61..80) {
        let logits = &expected[position - 1];
        let chosen = logits[text[position] as usize];
        assert!(logits.iter().all(|&other| other <= chosen + tolerance), "{decoder:?} at {position}");
    }
    for (found, expected) in scored.iter().flatten().zip(expected[43..].iter().flatten()) {
        assert!((f64::from(*found) - expected).abs() <= tolerance, "{decoder:?}: {found} for {expected}");
    }
    generator.fallback().map(str::to_owned)
}

#[test]
fn each_spelling_of_attention_gets_a_cache_in_place() {
    for attention in [Attention::GroupQuery, Attention::MultiHead, Attention::Standard, Attention::Capped] {
        assert_eq!(converse(Decoder { attention, ..Decoder::PLAIN }), None, "{attention:?}");
    }
    assert_eq!(converse(Decoder { is_merged: true, ..Decoder::PLAIN }), None);
}

#[test]
fn two_streams_give_the_models_tokens() {
    for decoder in [Decoder::FUSED.wide(), Decoder::PLAIN.wide()] {
        assert_eq!(prompted(decoder, &options(), 1).plan().streams(), 2);
        assert_eq!(converse(decoder), None);
    }
}

#[test]
fn half_precision_gets_a_cache_in_place() {
    for decoder in [Decoder::FUSED, Decoder::PLAIN] {
        assert_eq!(converse(Decoder { dtype: DType::F16, ..decoder }), None, "{decoder:?}");
    }
}

#[test]
fn positions_follow_the_live_length() {
    for positions in
        [Positions::Counted, Positions::Summed, Positions::Sliced, Positions::Cut, Positions::Wrapped]
    {
        assert_eq!(converse(Decoder { positions, ..Decoder::PLAIN }), None, "{positions:?}");
    }
}

#[test]
fn windows_and_slopes_follow_the_live_length() {
    let masks = [
        (Decoder::FUSED, Mask::Window(9)),
        (Decoder::PLAIN, Mask::Window(78)),
        (Decoder::PLAIN, Mask::Alibi),
    ];
    for (decoder, mask) in masks {
        assert_eq!(converse(Decoder { mask, ..decoder }), None, "{mask:?}");
    }
}

#[test]
fn a_mask_that_is_right_only_for_a_first_prompt_still_takes_chunks() {
    for attention in [Attention::MultiHead, Attention::Loose] {
        let decoder = Decoder { attention, mask: Mask::Square, ..Decoder::PLAIN };
        assert_eq!(converse(decoder), None, "{attention:?}");
    }
}

#[test]
fn a_graph_with_no_causal_mask_takes_its_prompt_a_token_at_a_time() {
    for (attention, falls_back) in [(Attention::Loose, false), (Attention::Interleaved, true)] {
        let causal = Decoder { attention, ..Decoder::PLAIN };
        let mut generator = prompted(Decoder { mask: Mask::Absent, ..causal }, &options(), 9);
        assert_eq!(generator.fallback().is_some(), falls_back, "{:?}", generator.fallback());
        generate(&mut generator, 8);
        let (text, expected) = (generator.tokens(), logits_of(causal, generator.tokens()));
        for (&token, logits) in text[9..].iter().zip(&expected[8..]) {
            assert!(logits.iter().all(|&other| other <= logits[token as usize] + 1e-4), "{attention:?}");
        }
    }
}

#[test]
fn a_graph_that_no_cache_fits_runs_as_written_and_says_why() {
    let misfits = [
        (Decoder { mask: Mask::Blocks(32), ..Decoder::PLAIN }, "is not causal, with a window or a bias"),
        (Decoder { attention: Attention::Interleaved, ..Decoder::PLAIN }, "in groups of neighbours"),
        (
            Decoder { attention: Attention::Trimmed(8), mask: Mask::Window(9), ..Decoder::PLAIN },
            "does not hand on all",
        ),
    ];
    for (decoder, cause) in misfits {
        let fallback = converse(decoder).unwrap_or_default();
        assert!(fallback.contains(cause), "{decoder:?}: {fallback}");
    }
}

#[test]
fn a_rule_on_the_whole_texts_length_falls_back_only_if_the_capacity_reaches_it() {
    let fallback = |capacity| {
        let model = Decoder { positions: Positions::Switched(40), ..Decoder::PLAIN }.model();
        Generator::new(model, &options().capacity(capacity)).unwrap().fallback().map(str::to_owned)
    };
    assert_eq!(fallback(40), None);
    assert!(fallback(41).unwrap().contains("the length of the whole text"));
}

#[test]
fn the_capacity_is_cut_to_the_models_table_of_positions() {
    for decoder in [Decoder::FUSED, Decoder::PLAIN] {
        // The ragged chunk has no room for its padding.
        let mut generator = prompted(decoder, &options().capacity(1000).chunk(13), POSITIONS as u32 - 2);
        assert_eq!((generator.capacity(), generator.vocabulary()), (POSITIONS, VOCABULARY));
        let generated = generate(&mut generator, 10);
        assert_eq!((generated.tokens(), generated.finish()), (2, Finish::CacheFull));
        assert_eq!(generate(&mut generator, 10).tokens(), 0);
    }
}

#[test]
fn the_simulator_decodes_the_same_tokens_under_every_seed() {
    for decoder in [Decoder::FUSED.wide(), Decoder::PLAIN.wide()] {
        let mut expected = prompted(decoder, &options().streams(1), 19);
        generate(&mut expected, 6);
        let swept = Simulation::new().sweep(0..12, |device| {
            let mut generator = prompted(decoder, &options().device(device.clone()).streams(3), 19);
            assert!(generator.plan().is_loop() && generator.plan().streams() > 1);
            generate(&mut generator, 6);
            assert_eq!(generator.tokens(), expected.tokens());
            Ok(())
        });
        swept.unwrap();
    }
}

#[test]
fn a_text_ends_at_an_end_token_unless_that_is_ignored() {
    let mut free = prompted(Decoder::FUSED, &options(), 5);
    assert_eq!(generate(&mut free, 30).finish(), Finish::Limit);
    let (text, end) = (free.tokens(), free.tokens()[12]);
    let len = 6 + text[5..].iter().position(|&token| token == end).unwrap();

    let mut generator = prompted(Decoder::FUSED, &options().end_tokens(&[1000, end]), 5);
    let generated = generate(&mut generator, 30);
    assert_eq!(
        (generated.finish(), generated.tokens(), generated.prompt_tokens()),
        (Finish::EndToken, len - 5, 5)
    );
    assert_eq!(generator.tokens(), &text[..len]);
    generator.truncate(5);
    generator.generate(&Decoding::new().max_tokens(30).ignore_end(true), |_| Continue(())).unwrap();
    assert_eq!(generator.tokens(), text);
}

#[test]
fn a_text_goes_on_from_the_last_token_heard_however_it_was_stopped() {
    let mut generator = prompted(Decoder::FUSED, &options(), 1);
    let sampled = Decoding::new().sampling(Sampling::new().temperature(1.5).seed(3));
    generator.generate(&sampled, |_| Continue(())).unwrap();
    let (text, stop) = (generator.tokens().to_vec(), generator.stop_flag());
    generator.truncate(1);

    assert_eq!(generator.generate(&sampled, |_| Break(())).unwrap().finish(), Finish::Stopped);
    let stopped = generator.generate(&sampled, |_| {
        stop.store(true, Ordering::Relaxed);
        Continue(())
    });
    assert_eq!((stopped.unwrap().finish(), generator.tokens()), (Finish::Stopped, &text[..3]));
    assert_eq!(generator.feed(&prompt(9)).unwrap_err().kind(), ErrorKind::Stopped);
    stop.store(false, Ordering::Relaxed);
    assert!(
        catch_unwind(AssertUnwindSafe(|| generator.generate(&sampled, |_| panic!("by design")))).is_err()
    );
    assert_eq!(generator.tokens(), &text[..4]);

    generator.generate(&sampled, |_| Continue(())).unwrap();
    assert_eq!(generator.tokens(), text);
}

#[test]
fn forks_go_on_from_one_cache_at_once() {
    let mut generator = prompted(Decoder::PLAIN, &options().streams(1), 37);
    let forks = [1, 2].map(|token| {
        let mut fork = generator.fork().unwrap();
        assert_eq!(fork.memory().constant_bytes, generator.memory().constant_bytes);
        std::thread::spawn(move || {
            fork.feed(&[token]).unwrap();
            generate(&mut fork, 30);
            fork.tokens().to_vec()
        })
    });
    for (fork, token) in forks.into_iter().zip([1, 2]) {
        generator.truncate(37);
        generator.feed(&[token]).unwrap();
        generate(&mut generator, 30);
        assert_eq!(fork.join().unwrap(), generator.tokens());
    }
}

#[test]
fn a_bad_prompt_or_model_is_named_and_changes_nothing() {
    let mut generator = Generator::new(Decoder::FUSED.model(), &options()).unwrap();
    let unprompted = generator.generate(&Decoding::new(), |_| Continue(()));
    assert_eq!(unprompted.unwrap_err().to_string(), "the prompt is empty: feed one before generating");
    let mut refusal =
        |tokens: &[u32]| generator.feed(tokens).err().map(|error| error.to_string()).unwrap_or_default();
    assert_eq!(refusal(&[]), "the prompt is empty");
    assert_eq!(refusal(&prompt(81)), "the prompt has 81 tokens, past the capacity of 80");
    assert_eq!(refusal(&[3, 101]), "token 101 is outside the vocabulary of 101");
    assert_eq!(refusal(&[3]), "");
    assert_eq!(refusal(&prompt(80)), "the prompt has 80 tokens and follows 1, past the capacity of 80");
    assert_eq!(generator.tokens(), [3]);

    let refusal = |model, options| Generator::new(model, &options).unwrap_err().to_string();
    assert!(refusal(anabranch_tests::digits(1).0, options()).starts_with("the model has no cache"));
    assert!(refusal(Decoder::FUSED.model(), options().capacity(0)).starts_with("the capacity is 0"));
}
