//! Chat templates, rendered as Hugging Face's `apply_chat_template` does.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use serde_json::Value as Json;

use super::Tokenizer;
use crate::error::{Error, Result, invalid};
use crate::generate::ModelFolder;
use crate::{files, limits};

const CONFIG: &str = "tokenizer_config.json";
const TEMPLATE_FILE: &str = "chat_template.jinja";

/// The name by which errors refer to the template.
const NAME: &str = "chat template";

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: String,
    content: String,
}

impl Message {
    /// The usual roles are `system`, `user` and `assistant`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

/// A model's way of writing a conversation as a prompt.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ModelFolder {
    /// Reads the template in `chat_template.jinja`, or else in `tokenizer_config.json` or `chat_template.json`.
    pub fn chat_template(&self) -> Result<ChatTemplate> {
        let mut tokens =
            self.read_json("special_tokens_map.json", |json| Ok(named_tokens(json)))?.unwrap_or_default();
        tokens.extend(self.read_json(CONFIG, |json| Ok(named_tokens(json)))?.unwrap_or_default());
        let compile = |source: &str| ChatTemplate::new(source, &tokens);

        if let Some(path) = self.find(TEMPLATE_FILE) {
            return files::read(&path, limits::SETTINGS, |bytes| compile(&files::text(bytes)?));
        }
        for file in [CONFIG, "chat_template.json"] {
            let found = self.read_json(file, |json| default_template(json).map(compile).transpose())?;
            if let Some(template) = found.flatten() {
                return Ok(template);
            }
        }
        Err(self.lacks(format_args!(
            "chat template, in {TEMPLATE_FILE} or {CONFIG}; it may not be a model for chat"
        )))
    }
}

/// The variables such as `bos_token`. Each is its text, or an object with that as its `content`.
fn named_tokens(config: &Json) -> BTreeMap<String, String> {
    let entries = config.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
    let spelling = |token: &Json| Some(token.as_str().or(token["content"].as_str())?.to_owned());
    entries.filter_map(|(name, token)| Some((name.clone(), spelling(token)?))).collect()
}

/// The only template, or in a list of named ones, the default.
fn default_template(config: &Json) -> Option<&str> {
    match &config["chat_template"] {
        Json::Array(named) => named.iter().find(|entry| entry["name"] == "default")?["template"].as_str(),
        only => only.as_str(),
    }
}

impl ChatTemplate {
    pub(super) fn new(source: &str, named_tokens: &BTreeMap<String, String>) -> Result<Self> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.expect("the delimiters are the usual ones"));
        environment.set_fuel(Some(limits::TEMPLATE_FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<Value, minijinja::Error> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        #[cfg(unix)]
        environment.add_function("strftime_now", strftime_now);
        for (name, token) in named_tokens {
            environment.add_global(name.clone(), token.as_str());
        }
        environment
            .add_template_owned(NAME, as_minijinja(source))
            .map_err(|cause| Error::malformed("the chat template is malformed", cause))?;
        Ok(Self { environment })
    }

    /// The conversation as text, ending where the assistant's answer starts.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let message = |Message { role, content }: &Message| context! { role, content };
        let messages = Value::from_iter(messages.iter().map(message));
        let variables = context! { messages, add_generation_prompt => true, tools => (), documents => () };
        let rendered = self.environment.get_template(NAME).and_then(|template| template.render(variables));
        rendered.map_err(|cause| Error::malformed("the chat template refuses the conversation", cause))
    }

    /// The tokens of [that text](Self::render). Special tokens come only from the template: one that a message spells out
    /// stays text, and none is added.
    pub fn encode(&self, tokenizer: &Tokenizer, messages: &[Message]) -> Result<Vec<u32>> {
        // A mark goes inside each such spelling, and the two sides are then encoded apart.
        let is_unused = |&mark: &char| messages.iter().all(|message| !message.content.contains(mark));
        let mark = ('\u{fdd0}'..='\u{fdef}').find(is_unused);
        let mark =
            mark.ok_or_else(|| invalid!("the messages hold all of Unicode's noncharacters from U+FDD0"))?;
        let mut messages = messages.to_vec();
        for special in tokenizer.special_tokens() {
            let Some((second, _)) = special.char_indices().nth(1) else { continue };
            let marked = format!("{}{mark}{}", &special[..second], &special[second..]);
            for Message { content, .. } in &mut messages {
                while content.contains(&special) {
                    *content = content.replace(&special, &marked);
                }
            }
        }
        let mut tokens = Vec::new();
        for piece in self.render(&messages)?.split(mark) {
            tokens.extend(tokenizer.encode_bare(piece)?);
        }
        Ok(tokens)
    }
}

/// Jinja reads any line ending as `\n`. Transformers' own `generation` block only marks the answers for training.
fn as_minijinja(source: &str) -> String {
    let mut source = source.replace("\r\n", "\n");
    for (open, close) in [("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")] {
        for (theirs, ours) in [("generation", "if true"), ("endgeneration", "endif")] {
            source = source.replace(&format!("{open} {theirs} {close}"), &format!("{open} {ours} {close}"));
        }
    }
    source
}

/// The local time, as C and Python format it.
#[cfg(unix)]
fn strftime_now(format: &str) -> String {
    let (format, mut text) = (std::ffi::CString::new(format).unwrap_or_default(), [0u8; 256]);
    // SAFETY: zeros are a valid `tm`, each pointer is to a local, and `strftime` writes at most the length that it is given.
    let len = unsafe {
        let (now, mut parts) = (libc::time(std::ptr::null_mut()), std::mem::zeroed());
        libc::localtime_r(&now, &mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &parts)
    };
    String::from_utf8_lossy(&text[..len]).into_owned()
}
