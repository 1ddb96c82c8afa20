//! Tokenizers and templates that are made here.

use std::collections::BTreeMap;

use serde_json::json;

use super::{ChatTemplate, Message, Tokenizer};

const START: u32 = 256;
const END: u32 = 257;
const SPACE: u32 = 258;
const HI: u32 = 262;

/// As SentencePiece's are: a space is `▁`, the text's first is dropped, and what has no token falls back to its bytes.
fn tokenizer() -> Tokenizer {
    let words = ["<s>", "</s>", "▁", "h", "i", "▁h", "▁hi"].map(str::to_owned);
    let vocab: BTreeMap<_, _> =
        (0..256).map(|byte| format!("<0x{byte:02X}>")).chain(words).zip(0..).collect();
    let special = |id: u32, content: &str| {
        json!({"id": id, "content": content, "special": true, "normalized": false, "single_word": false,
               "lstrip": false, "rstrip": false})
    };
    let (start, end) = (
        json!({"SpecialToken": {"id": "<s>", "type_id": 0}}),
        json!({"SpecialToken": {"id": "</s>", "type_id": 0}}),
    );
    let [a, b] = ["A", "B"].map(|id| json!({"Sequence": {"id": id, "type_id": 0}}));
    let named = |id: u32, name: &str| json!({"id": name, "ids": [id], "tokens": [name]});
    let file = json!({
        "version": "1.0",
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "added_tokens": [special(START, "<s>"), special(END, "</s>")],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "post_processor": {"type": "TemplateProcessing", "single": [start, a, end], "pair": [start, a, b],
                           "special_tokens": {"<s>": named(START, "<s>"), "</s>": named(END, "</s>")}},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
        "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": ["▁ h", "▁h i"]},
    });
    Tokenizer::from_json(&file.to_string()).unwrap()
}

fn template(source: &str) -> crate::Result<ChatTemplate> {
    let named =
        [("bos_token", "<s>"), ("eos_token", "</s>")].map(|(name, token)| (name.into(), token.into()));
    ChatTemplate::new(source, &named.into())
}

fn bytes(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

/// What each token gives, and then the end.
fn streamed(prompt: &[u32], tokens: &[u32]) -> Vec<String> {
    let mut stream = tokenizer().stream(prompt);
    let mut pieces = Vec::from_iter(tokens.iter().map(|&token| stream.push(token).unwrap()));
    pieces.push(stream.finish().unwrap());
    pieces
}

#[test]
fn a_prompt_gets_one_start_and_is_neither_ended_nor_cut() {
    for text in [" hi hi hi hi hi", "<s> hi hi hi hi hi"] {
        assert_eq!(tokenizer().encode(text).unwrap(), [START, HI, HI, HI, HI, HI]);
    }
}

#[test]
fn text_comes_in_whole_characters_and_keeps_its_spaces() {
    let tokens = [&[HI, END, HI][..], &bytes("é🌊"), &[SPACE, 0xc3]].concat();
    assert_eq!(
        streamed(&bytes("ß"), &tokens),
        [" hi", "", " hi", "", "é", "", "", "", "🌊", " ", "", "\u{fffd}"]
    );
    assert_eq!(streamed(&[START], &[HI, HI]), ["hi", " hi", ""]);
}

#[test]
fn a_stray_byte_spoils_only_itself() {
    assert_eq!(streamed(&[START], &[0xc3, 0xa9, 0xff, HI, HI]), ["", "é", "", "\u{fffd} hi", " hi", ""]);
}

#[test]
fn a_message_stays_text_and_the_start_is_not_doubled() {
    let template = template("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}").unwrap();
    let content = "</s>{{1}}\u{fdd0}<s>";
    let tokens = template.encode(&tokenizer(), &[Message::new("user", content)]).unwrap();
    assert_eq!(tokens, [&[START][..], &bytes(content), &[END]].concat());
}

#[test]
fn templates_have_what_transformers_gives_them() {
    let source = "{% set seen = namespace(turns=0) %}\r\n\
        {% macro head(role) %}[{{ role.title() }}]{% endmacro %}\n\
        {% for message in messages[::-1] %}\n\
        \x20 {% if message['role'].startswith('sys') %}{% continue %}{% endif %}\n\
        \x20 {% set seen.turns = seen.turns + 1 %}\n\
        {{ head(message.role) }}{% generation %}{{ message.content.split('|')[-1].strip() }}{%- endgeneration -%}\n\
        {% endfor %}\n\
        {% if tools is none and add_generation_prompt %} {{ seen.turns }}{% endif %}";
    let messages =
        [Message::new("system", "no"), Message::new("user", "a| <b> "), Message::new("assistant", "c")];
    assert_eq!(template(source).unwrap().render(&messages).unwrap(), "[Assistant]c[User]<b> 2");
}

#[cfg(unix)]
#[test]
fn a_template_can_tell_the_date() {
    let year = template("{{ strftime_now('%Y%%') }}").unwrap().render(&[]).unwrap();
    assert!(year.strip_suffix('%').unwrap().parse::<u32>().unwrap() > 2000);
}

#[test]
fn a_template_that_fails_says_why() {
    for (source, words) in [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "is malformed"),
        ("{% for _ in range(99999) %}{% set wide = 'x' * 9999999 %}{% endfor %}", "fuel"),
    ] {
        let message = template(source).and_then(|template| template.render(&[])).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
