//! `anabranch generate`

mod args;
mod printer;
#[cfg_attr(not(feature = "text"), path = "no_text.rs")]
mod text;

use std::time::Instant;

use anabranch::{ErrorKind, Finish, Generated, Generator, GeneratorOptions, ModelFolder};
pub use args::Generate;
use bytesize::ByteSize;
use printer::Printer;
use text::TextStream;

use crate::report::{Failure, Report, counted, print_message, usage};
use crate::signals::Signals;
use crate::{paths, run};

const WITHOUT_TEXT: &str = "--prompt-ids needs no tokenizer";

/// The room that the cache has after the prompt, unless the options ask for another.
const NEW_TOKENS: usize = 2048;

/// The most room that `--max-tokens` asks for where the folder states no context length.
const ASSUMED_CONTEXT: usize = 1 << 15;

pub fn generate(arguments: &Generate, as_json: bool) -> Result<Report, Failure> {
    let decoding = arguments.decoding()?;
    if arguments.temperature == 0.0 && (arguments.top_k > 0 || arguments.top_p < 1.0) {
        print_message("note: --top-k and --top-p do nothing without a --temperature");
    }
    paths::check_output(arguments.trace.as_deref(), "a trace is", "json")?;
    let device = crate::args::open_device(&arguments.device, arguments.seed)?;

    let start = Instant::now();
    let folder = ModelFolder::open(&arguments.folder)?;
    // The tokenizer comes first, so that the memory in which it is parsed is free again before the model's is taken.
    let (prompt, stream) = read_prompt(&folder, arguments)?;
    let streams = arguments.streams.map_or(device.default_streams(), usize::from);
    let options = GeneratorOptions::new().device(device.clone()).streams(streams);
    let mut generator = folder.generator(&options.capacity(capacity(&folder, prompt.len(), arguments)?))?;
    if let Some(reason) = generator.fallback() {
        print_message(format_args!("warning: this is slow, since it plans again for each token: {reason}"));
    }

    let mut report = Report::default();
    report.describe_device(&device);
    report.field("load_ms", start.elapsed().as_secs_f64() * 1e3);
    report.field("prompt_tokens", prompt.len());
    if arguments.perplexity {
        let perplexity = perplexity(&mut generator, &prompt)?;
        report
            .line("perplexity", format_args!("{perplexity:.4}, over {}", counted(prompt.len() - 1, "token")));
        report.field("perplexity", perplexity);
        return Ok(report);
    }

    let signals = Signals::catch(generator.stop_flag())?;
    let end_tokens = if arguments.ignore_eos { &[] } else { folder.end_tokens() };
    let mut printer = Printer::new(stream, end_tokens, as_json);
    let generated = generator.feed(&prompt).and_then(|()| {
        if arguments.trace.is_some() {
            generator.start_trace();
        }
        generator.generate(&decoding, |token| printer.push(token))
    });
    printer.finish(&mut report)?;
    let generated = match generated {
        Err(error) if error.kind() == ErrorKind::Stopped => None,
        other => Some(other?),
    };
    describe(&mut report, &generator, generated);
    if let Some(path) = &arguments.trace {
        run::save_trace(&mut report, &generator.take_trace(), path)?;
    }
    report.status = signals.status().unwrap_or(0);
    report.is_aside = true;
    Ok(report)
}

/// The prompt's tokens, and if there is a tokenizer, the decoder of what follows them.
fn read_prompt(
    folder: &ModelFolder,
    arguments: &Generate,
) -> Result<(Vec<u32>, Option<TextStream>), Failure> {
    let from_file = arguments.prompt_file.as_deref().map(anabranch::command::read_prompt).transpose()?;
    match (from_file.as_ref().or(arguments.prompt.as_ref()), &arguments.prompt_ids) {
        (Some(text), _) if !text.is_empty() => {
            text::encode(folder, text, arguments).map(|(tokens, stream)| (tokens, Some(stream)))
        }
        (_, Some(ids)) if !ids.0.is_empty() => Ok((ids.0.clone(), text::stream_after(folder, &ids.0))),
        _ => Err(usage!("the prompt is empty, and the model needs something to go on from")),
    }
}

/// Refuses a prompt that cannot fit before the model is loaded.
fn capacity(folder: &ModelFolder, prompt: usize, arguments: &Generate) -> Result<usize, Failure> {
    let context = folder.context_length();
    let given = arguments.capacity.map(|capacity| capacity as usize);
    match (given, context) {
        (Some(given), Some(context)) if given > context => {
            Err(usage!("--capacity is {given}, but the model's context is {}", counted(context, "token")))
        }
        (Some(given), _) if prompt > given => {
            Err(usage!("the prompt has {prompt} tokens, past the --capacity of {given}"))
        }
        (Some(given), _) => Ok(given),
        (None, Some(context)) if prompt > context => Err(usage!(
            "the prompt has {prompt} tokens, past the capacity of the model's context, which is {context}"
        )),
        (None, _) => {
            let new_tokens = arguments.max_tokens.map_or(NEW_TOKENS, |tokens| tokens as usize);
            Ok(prompt + new_tokens.min(context.map_or(ASSUMED_CONTEXT, |context| context - prompt)))
        }
    }
}

/// Of each token but the first, given those before it.
fn perplexity(generator: &mut Generator, tokens: &[u32]) -> Result<f64, Failure> {
    if tokens.len() < 2 {
        return Err(usage!("the prompt has one token, and perplexity needs two or more"));
    }
    let (mut following, mut surprise) = (tokens[1..].iter(), 0.0);
    generator.score(tokens, |logits| {
        let Some(&token) = following.next() else { return };
        let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f64 = logits.iter().map(|logit| f64::from((logit - max).exp())).sum();
        surprise += total.ln() - f64::from(logits[token as usize] - max);
    })?;
    if surprise.is_nan() {
        return Err(usage!("the logits hold NaN; the model's values may have overflowed"));
    }
    Ok((surprise / (tokens.len() - 1) as f64).exp())
}

/// `generated` is `None` if the prompt was stopped.
fn describe(report: &mut Report, generator: &Generator, generated: Option<Generated>) {
    let (capacity, cache_bytes) = (generator.capacity(), generator.memory().parameter_bytes);
    report.describe_plan(generator.plan());
    report.line(
        "cache",
        format_args!("{} of {capacity} tokens, in {}", generator.tokens().len(), ByteSize(cache_bytes)),
    );
    report.field("fallback", generator.fallback());
    report.field("capacity", capacity);
    report.field("cache_bytes", cache_bytes);

    let prompt =
        generated.map_or((0, None), |generated| (generated.prompt_tokens(), generated.prompt_rate()));
    let answer = generated.map_or((0, None), |generated| (generated.tokens(), generated.decode_rate()));
    for (label, field, (tokens, rate)) in
        [("prompt", "prefill_tokens_per_s", prompt), ("decoded", "decode_tokens_per_s", answer)]
    {
        let speed = rate.map_or(String::new(), |rate| format!(", at {rate:.1} tokens/s"));
        report.line(label, format_args!("{}{speed}", counted(tokens, "token")));
        report.field(field, rate);
    }

    let (finish, reason) = match generated.map(|generated| generated.finish()) {
        Some(Finish::EndToken) => ("end_token", "at the end token"),
        Some(Finish::Limit) => ("max_tokens", "at --max-tokens"),
        Some(Finish::CacheFull) => ("cache_full", "because the cache is full; --capacity sets its size"),
        _ => ("stopped", "because it was stopped"),
    };
    report.line("ended", reason);
    report.field("finish", finish);
}
