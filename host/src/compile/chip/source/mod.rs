//! A compiled model as text. A name from the model appears only as an escaped literal, in code or in a line comment.

pub(super) mod c;
pub(super) mod rust;

use super::ChipModel;
use super::tables::Port;

/// The first line of each file has this.
pub(super) const NOTICE: &str = "Written by `anabranch compile`; do not edit.";

const NAME_LETTERS: usize = 48;

/// Words that Rust, Cargo or CMake keeps for itself.
const RESERVED: &str = "abstract all alloc anabranch anabranch_core anabranch_micro as async await become box break build \
    clean const continue core crate deps do dyn else enum examples extern false final fn for gen help if impl in \
    incremental install let loop macro match mod move mut override package priv proc_macro pub ref return self static std \
    struct super test trait true try type typeof unsafe unsized use virtual where while yield";

/// A name for a crate, a file and C functions: the runs of ASCII letters and digits in `text`, joined by underscores.
pub(super) fn identifier(text: &str) -> String {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name = words.collect::<Vec<_>>().join("_").to_ascii_lowercase();
    name.truncate(NAME_LETTERS);
    if !name.starts_with(char::is_alphabetic) || RESERVED.split(' ').any(|word| word == name) {
        name.insert_str(0, "model_");
    }
    name.trim_end_matches('_').to_owned()
}

pub(super) fn weights_file(model: &ChipModel) -> String {
    format!("{}.weights", model.name())
}

/// In printable ASCII, so that it cannot leave a comment.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.escape_default())
}

/// `noun` for each of `count` things, with a number if there are several.
fn numbered(noun: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| if count == 1 { noun.to_owned() } else { format!("{noun}_{number}") })
}

fn inputs(model: &ChipModel) -> impl Iterator<Item = (String, &Port)> {
    numbered("input", model.tables.inputs.len()).zip(&model.tables.inputs)
}

fn outputs(model: &ChipModel) -> impl Iterator<Item = (String, &Port)> {
    numbered("output", model.tables.outputs.len()).zip(&model.tables.outputs)
}

/// An arena, as source names it.
struct Arena {
    /// `arena`, or `arena_0`.
    name: String,
    /// The constant of its size.
    size: String,
    bytes: u64,
    /// Says which region it is for, if any.
    region: String,
}

fn arenas(model: &ChipModel) -> Vec<Arena> {
    let names = numbered("arena", model.region_bytes().len()).zip(model.region_bytes()).enumerate();
    let arena = |(number, (name, &bytes)): (usize, (String, &u64))| Arena {
        size: format!("{}_BYTES", name.to_ascii_uppercase()),
        name,
        bytes,
        region: model
            .options
            .regions
            .get(number)
            .map_or(String::new(), |(name, _)| format!(" in {}", quoted(name))),
    };
    names.map(arena).collect()
}

fn joined<T>(items: impl IntoIterator<Item = T>, separator: &str, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(separator)
}

/// Replaces each `@key@` of a template, in one pass, so that no value is read as a template.
fn fill(template: &str, model: &ChipModel, values: &[(&str, &str)]) -> String {
    let (prefix, chip) = (model.name().to_ascii_uppercase(), model.options.chip);
    let common = [("notice", NOTICE), ("name", model.name()), ("NAME", &prefix), ("chip", chip.name())];
    let value = |key| {
        values.iter().chain(&common).find(|(own, _)| *own == key).expect("the template's keys have values").1
    };
    template.split('@').enumerate().map(|(at, part)| if at % 2 == 1 { value(part) } else { part }).collect()
}

#[test]
fn any_text_becomes_an_identifier() {
    let texts = ["Kws-Ref model.v2", "3d", "", "модель", "type", "\"; drop", &"a ".repeat(99)];
    let names =
        ["kws_ref_model_v2", "model_3d", "model", "model", "model_type", "drop", &["a"; 24].join("_")];
    assert_eq!(texts.map(identifier), names);
}
