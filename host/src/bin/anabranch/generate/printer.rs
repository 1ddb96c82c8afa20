//! Prints the tokens as they come, and keeps them for the JSON.

use std::io::{self, Write};
use std::ops::ControlFlow;

use super::text::TextStream;
use crate::report::{Failure, Report, unless_pipe_closed};

pub struct Printer {
    /// Without it, the tokens' ids are printed as `--prompt-ids` takes them.
    stream: Option<TextStream>,
    is_quiet: bool,
    /// The tokens that end the text and are no part of it.
    end_tokens: Vec<u32>,
    tokens: Vec<u32>,
    text: String,
    /// What has stopped the generation.
    decoded: anabranch::Result<()>,
    printed: io::Result<()>,
}

impl Printer {
    pub fn new(stream: Option<TextStream>, end_tokens: &[u32], is_quiet: bool) -> Self {
        let (tokens, text, end_tokens) = (Vec::new(), String::new(), end_tokens.to_vec());
        Self { stream, is_quiet, end_tokens, tokens, text, decoded: Ok(()), printed: Ok(()) }
    }

    pub fn push(&mut self, token: u32) -> ControlFlow<()> {
        let piece = match &mut self.stream {
            Some(_) if self.end_tokens.contains(&token) => Ok(String::new()),
            Some(stream) => stream.push(token),
            None => Ok(format!("{}{token}", if self.tokens.is_empty() { "" } else { "," })),
        };
        self.tokens.push(token);
        self.decoded = piece.map(|piece| self.print(&piece));
        if self.decoded.is_ok() && self.printed.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    /// Ends the line, and puts the tokens and their text in `report`.
    pub fn finish(mut self, report: &mut Report) -> Result<(), Failure> {
        let rest = self.stream.take().map(TextStream::finish).transpose()?;
        self.print(rest.as_deref().unwrap_or(""));
        report.field("text", rest.map(|_| self.text.clone()));
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.print("\n");
        }
        report.field("tokens", self.tokens);
        self.decoded?;
        unless_pipe_closed(self.printed)
    }

    fn print(&mut self, piece: &str) {
        self.text += piece;
        if !self.is_quiet && self.printed.is_ok() {
            let mut output = io::stdout().lock();
            self.printed = output.write_all(piece.as_bytes()).and_then(|()| output.flush());
        }
    }
}
