//! The options of `generate`.

use std::path::PathBuf;

use anabranch::{Decoding, Sampling};
use clap::{ArgGroup, Args, value_parser};

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true).args(["prompt", "prompt_file", "prompt_ids"])))]
pub struct Generate {
    /// A decoder's folder, from onnxruntime-genai or a plain export; or an .onnx file in it
    pub folder: PathBuf,
    /// The text to go on from
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// A file that holds that text, such as /dev/stdin
    #[arg(long, value_name = "FILE")]
    pub prompt_file: Option<PathBuf>,
    /// The prompt as tokens, which needs no tokenizer
    #[arg(long, value_name = "1,2,3", value_parser = parse_ids, allow_hyphen_values = true)]
    pub prompt_ids: Option<TokenIds>,
    /// Take the prompt as a user's message, in the folder's chat template
    #[arg(long, conflicts_with = "prompt_ids")]
    pub chat: bool,
    /// The system's message in that chat [default: the template's own]
    #[arg(long, value_name = "TEXT", requires = "chat", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// The most new tokens [default: until the end token, or the cache is full]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub max_tokens: Option<u32>,
    /// Go on past the end token
    #[arg(long)]
    pub ignore_eos: bool,
    /// Divides the logits before a token is drawn; 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.0, allow_negative_numbers = true)]
    pub temperature: f32,
    /// Draw among so many of the likeliest tokens; 0 is all
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub top_k: u32,
    /// Draw among the likeliest tokens whose probabilities add up to this
    #[arg(long, value_name = "P", default_value_t = 1.0, allow_negative_numbers = true)]
    pub top_p: f32,
    /// The seed of the draws, and of the simulator's interleaving
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub seed: u64,
    /// The tokens that the cache holds [default: the prompt and --max-tokens or 2048 more, within the model's context]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), allow_negative_numbers = true)]
    pub capacity: Option<u32>,
    /// Generate nothing, but give the model's perplexity on the prompt
    #[arg(long, conflicts_with_all = ["max_tokens", "ignore_eos", "temperature", "top_k", "top_p"])]
    pub perplexity: bool,
    /// auto, which is the CPU, or a name that `devices` lists
    #[arg(long, default_value = "auto")]
    pub device: String,
    /// The most streams to use; on the CPU also the most threads [default: the CPU's cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..), allow_negative_numbers = true)]
    pub streams: Option<u16>,
    /// Write a Chrome trace of the decoding, with a row for each stream
    #[arg(long, value_name = "FILE.json", conflicts_with = "perplexity")]
    pub trace: Option<PathBuf>,
}

#[derive(Clone)]
pub struct TokenIds(pub Vec<u32>);

/// Also takes a list as Python or JSON prints it.
fn parse_ids(text: &str) -> Result<TokenIds, String> {
    let entries = text.trim().trim_start_matches('[').trim_end_matches(']').split(',');
    let parse = |id: &str| id.parse().map_err(|_| format!("{id:?} is not a token's id"));
    entries.flat_map(str::split_whitespace).map(parse).collect::<Result<_, _>>().map(TokenIds)
}

impl Generate {
    pub fn decoding(&self) -> anabranch::Result<Decoding> {
        let sampling = Sampling::new().temperature(self.temperature).seed(self.seed);
        let sampling = sampling.top_k(self.top_k as usize).top_p(self.top_p);
        sampling.check()?;
        let decoding = Decoding::new().sampling(sampling).ignore_end(self.ignore_eos);
        Ok(self.max_tokens.map_or(decoding, |tokens| decoding.max_tokens(tokens as usize)))
    }
}
