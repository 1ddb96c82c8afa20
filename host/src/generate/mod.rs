//! Generates text with a decoder.

mod engine;
mod generator;
mod growing;
mod in_place;
mod options;
mod outcome;
mod token_loop;

pub use generator::Generator;
pub use options::{Decoding, GeneratorOptions};
pub use outcome::{Finish, Generated};
