//! A decoder's folder, as onnxruntime-genai's builder or an export from Hugging Face leaves it.

mod names;

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use self::names::PortNames;
use super::{Generator, GeneratorOptions};
use crate::error::{Context, Error, Result, ensure, invalid};
use crate::frontend::Model;
use crate::{files, limits};

/// Where Optimum's exports are on a hub, with their settings and tokenizer in the folder above.
const SUBFOLDER: &str = "onnx";

/// The names that exporters give a decoder with a cache, in the order in which they are tried.
const MODEL_FILES: [&str; 3] = ["model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx"];

/// What the families' `config.json` call the most tokens that a model can take.
const CONTEXT_KEYS: [&str; 5] =
    ["max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length", "seq_length"];

/// A decoder's files, and what its settings say of it. See the manual's page on generation for what is read.
#[derive(Clone, Debug)]
pub struct ModelFolder {
    /// Where files are sought, in order.
    folders: Vec<PathBuf>,
    model_file: PathBuf,
    port_names: PortNames,
    end_tokens: Vec<u32>,
    context_length: Option<usize>,
}

impl ModelFolder {
    /// Reads the settings in a folder. `path` may also be the ONNX file itself, to choose among several.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_folder = path.metadata().map_err(Error::io).context(|| path.display())?.is_dir();
        let mut folder = Self {
            folders: search_path(path, is_folder),
            model_file: path.to_owned(),
            port_names: PortNames::default(),
            end_tokens: Vec::new(),
            context_length: None,
        };
        let named_file = folder.read_genai_settings()?;
        if named_file.is_none() {
            folder.read_export_settings()?;
        }
        if is_folder {
            folder.model_file = named_file.map_or_else(|| folder.find_model(), Ok)?;
        }
        Ok(folder)
    }

    /// The ONNX file.
    pub fn model_file(&self) -> &Path {
        &self.model_file
    }

    /// The tokens that end a text. There may be none.
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// The most tokens that the model was made for, if its settings say.
    pub fn context_length(&self) -> Option<usize> {
        self.context_length
    }

    /// Loads the model, and makes a generator of it. The folder's end tokens count unless `options` has some, and the
    /// capacity is at most the context length.
    pub fn generator(&self, options: &GeneratorOptions) -> Result<Generator> {
        let mut options = options.clone();
        if options.end_tokens.is_empty() {
            options.end_tokens.clone_from(&self.end_tokens);
        }
        options.capacity = options.capacity.min(self.context_length.unwrap_or(usize::MAX));
        let mut model = Model::load(&self.model_file)?;
        self.port_names.make_usual(&mut model);
        Generator::new(model, &options).context(|| self.model_file.display())
    }

    /// The path of a file, if the folder has it. A broken link counts, so that reading it says what is wrong.
    pub(super) fn find(&self, name: &str) -> Option<PathBuf> {
        self.folders.iter().map(|folder| folder.join(name)).find(|path| path.symlink_metadata().is_ok())
    }

    /// Passes a JSON file's object to `parse`, if the folder has that file.
    pub(super) fn read_json<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&Value) -> Result<T>,
    ) -> Result<Option<T>> {
        self.find(name).map(|path| read_json(&path, parse)).transpose()
    }

    /// Returns the model's file, if the folder is onnxruntime-genai's.
    fn read_genai_settings(&mut self) -> Result<Option<PathBuf>> {
        let Some(path) = self.find("genai_config.json") else { return Ok(None) };
        read_json(&path, |json| {
            let (model, decoder) = (&json["model"], &json["model"]["decoder"]);
            self.end_tokens = end_tokens(model)?;
            self.context_length = length(model, "context_length")?;
            self.port_names = PortNames::of(decoder);
            Ok(Some(path.with_file_name("").join(file_name(&decoder["filename"])?)))
        })
    }

    fn read_export_settings(&mut self) -> Result<()> {
        let config = self.read_json("config.json", |json| {
            // A model that also sees or hears keeps its decoder's settings apart.
            let section = |key: &str| if json[key].is_null() { &json["text_config"] } else { json };
            let key = CONTEXT_KEYS.into_iter().find(|key| !section(key)[key].is_null());
            let context_length = key.map_or(Ok(None), |key| length(section(key), key))?;
            Ok((end_tokens(section("eos_token_id"))?, context_length))
        })?;
        (self.end_tokens, self.context_length) = config.unwrap_or_default();
        let for_generation = self.read_json("generation_config.json", end_tokens)?;
        if let Some(tokens) = for_generation.filter(|tokens| !tokens.is_empty()) {
            self.end_tokens = tokens;
        }
        Ok(())
    }

    /// A file of a usual name, or else the only ONNX file.
    fn find_model(&self) -> Result<PathBuf> {
        if let Some(path) = MODEL_FILES.into_iter().find_map(|name| self.find(name)) {
            return Ok(path);
        }
        let root = &self.folders[0];
        let listings = self.folders.iter().filter_map(|folder| folder.read_dir().ok());
        let mut models = Vec::from_iter(listings.flatten().flatten().map(|entry| entry.path()));
        models
            .retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")));
        models.sort();
        match &models[..] {
            [only] => Ok(only.clone()),
            [] => Err(invalid!("{} has no .onnx file; export the model to ONNX first", root.display())),
            several => {
                let paths = Vec::from_iter(several.iter().map(|path| path.display().to_string()));
                Err(invalid!(
                    "{} has several models; give the path of one: {}",
                    root.display(),
                    paths.join(", ")
                ))
            }
        }
    }
}

/// The folder that holds `path`, or that it is; then its subfolder, or the folder of which it is the subfolder.
fn search_path(path: &Path, is_folder: bool) -> Vec<PathBuf> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    let folder = if is_folder { path } else { parent.unwrap_or(Path::new(".")) };
    let is_subfolder = folder.canonicalize().is_ok_and(|folder| folder.ends_with(SUBFOLDER));
    vec![folder.to_owned(), folder.join(if is_subfolder { ".." } else { SUBFOLDER })]
}

fn read_json<T>(path: &Path, parse: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
    files::read(path, limits::SETTINGS, |bytes| {
        let json: Value = serde_json::from_str(&files::text(bytes)?)
            .map_err(|cause| Error::malformed("it is not JSON", cause))?;
        ensure!(json.is_object(), "it is not a JSON object");
        parse(&json)
    })
}

fn file_name(value: &Value) -> Result<PathBuf> {
    let name =
        value.as_str().ok_or_else(|| invalid!("model.decoder.filename does not name the model's file"))?;
    let is_inside =
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_inside, "model.decoder.filename is {name:?}, which is not in the folder");
    Ok(name.into())
}

/// One, a list, or none. Some files say "none" with -1.
fn end_tokens(section: &Value) -> Result<Vec<u32>> {
    let value = &section["eos_token_id"];
    let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let token = |entry: &Value| {
        let token = entry.as_u64().and_then(|token| u32::try_from(token).ok());
        token.ok_or_else(|| invalid!("eos_token_id is {value}, not a token's id or a list of those"))
    };
    listed.iter().filter(|entry| !entry.is_null() && entry.as_i64() != Some(-1)).map(token).collect()
}

fn length(section: &Value, key: &str) -> Result<Option<usize>> {
    let value = &section[key];
    let length = value.as_u64().filter(|&length| length > 0);
    ensure!(length.is_some() || value.is_null(), "{key} is {value}, not a number of tokens");
    Ok(length.map(|length| usize::try_from(length).unwrap_or(usize::MAX)))
}
