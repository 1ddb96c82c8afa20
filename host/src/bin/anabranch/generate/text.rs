//! What `generate` does with a tokenizer.

pub use anabranch::TextStream;
use anabranch::{Message, ModelFolder};

use super::Generate;
use crate::report::{Failure, print_message};

/// The prompt's tokens, and the decoder of what follows them.
pub fn encode(
    folder: &ModelFolder,
    text: &str,
    arguments: &Generate,
) -> Result<(Vec<u32>, TextStream), Failure> {
    let tokenizer =
        folder.tokenizer().map_err(|cause| Failure::from(cause).with_advice(super::WITHOUT_TEXT))?;
    let tokens = if arguments.chat {
        let system = arguments.system.iter().map(|system| Message::new("system", system));
        let messages = Vec::from_iter(system.chain([Message::new("user", text)]));
        folder.chat_template()?.encode(&tokenizer, &messages)?
    } else {
        tokenizer.encode(text)?
    };
    let stream = tokenizer.stream(&tokens);
    Ok((tokens, stream))
}

/// A prompt of tokens can do without the tokenizer.
pub fn stream_after(folder: &ModelFolder, prompt: &[u32]) -> Option<TextStream> {
    let tokenizer = folder.has_tokenizer().then(|| folder.tokenizer())?;
    let tokenizer =
        tokenizer.map_err(|cause| print_message(format_args!("note: there is no text, since {cause}")));
    Some(tokenizer.ok()?.stream(prompt))
}
