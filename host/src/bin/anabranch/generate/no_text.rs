//! Stands for `text.rs` in a build without tokenizers.

use anabranch::{ModelFolder, Result};

use super::Generate;
use crate::report::{Failure, usage};

pub enum TextStream {}

impl TextStream {
    pub fn push(&mut self, _: u32) -> Result<String> {
        match *self {}
    }

    pub fn finish(self) -> Result<String> {
        match self {}
    }
}

pub fn encode(_: &ModelFolder, _: &str, _: &Generate) -> Result<(Vec<u32>, TextStream), Failure> {
    Err(usage!("this build has no tokenizers, for which it needs `--features text`")
        .with_advice(super::WITHOUT_TEXT))
}

pub fn stream_after(_: &ModelFolder, _: &[u32]) -> Option<TextStream> {
    None
}
