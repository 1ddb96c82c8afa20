//! Generates text with a decoder.

mod engine;
mod folder;
mod generator;
mod growing;
mod in_place;
mod options;
mod outcome;
#[cfg(feature = "text")]
mod text;
mod token_loop;

pub use folder::ModelFolder;
pub use generator::Generator;
pub use options::{Decoding, GeneratorOptions};
pub use outcome::{Finish, Generated};
#[cfg(feature = "text")]
pub use text::{ChatTemplate, Message, TextStream, Tokenizer};
