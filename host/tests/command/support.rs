//! A folder to work in, and small ONNX files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anabranch::{Tensor, Tensors};
use prost::Message;
use serde_json::Value;

#[path = "../../src/frontend/onnx/proto.rs"]
pub mod proto;

pub fn repository_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// With the environment variables that the command gets, and the shell's limits on it.
pub struct Folder(tempfile::TempDir, Vec<(String, OsString)>, String);

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        // The machine's own GPUs would change what is listed, and a rescued checkpoint is to stay in the folder.
        let folder = Self(tempfile::tempdir().unwrap(), Vec::new(), String::new());
        folder.with("CUDA_VISIBLE_DEVICES", "").with("TMPDIR", ".")
    }

    pub fn with(mut self, variable: &str, value: impl Into<OsString>) -> Self {
        self.1.push((variable.to_owned(), value.into()));
        self
    }

    pub fn with_digits() -> Self {
        let folder = Self::new();
        ["digits.onnx", "images.npz"].into_iter().for_each(|file| folder.copy("examples/digits", file));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn copy(&self, from: &str, name: &str) {
        self.write(name, std::fs::read(repository_file(from).join(name)).unwrap());
    }

    pub fn write_model(&self, name: &str, graph: proto::Graph) {
        self.write(name, model(graph).encode_to_vec());
    }

    pub fn read_model(&self, name: &str) -> proto::Model {
        proto::Model::decode(&self.read(name)[..]).unwrap()
    }

    /// Replaces one array of an `.npz` file.
    pub fn replace_array(&self, file: &str, name: &str, tensor: Tensor) {
        let mut arrays = Tensors::load(self.path(file)).unwrap();
        arrays.insert(name, tensor);
        arrays.save(self.path(file)).unwrap();
    }

    /// Runs the command under this limit of the shell's `ulimit`, such as `-v 1000000`.
    #[cfg(target_os = "linux")]
    pub fn capped(mut self, limit: &str) -> Self {
        self.2 += &format!("ulimit {limit} && ");
        self
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anabranch"));
        if !self.2.is_empty() {
            command = Command::new("sh");
            command.args(["-c", &format!("{} exec \"$0\" \"$@\"", self.2), env!("CARGO_BIN_EXE_anabranch")]);
        }
        command.args(arguments.split(' ')).current_dir(&self.0).envs(self.1.iter().cloned());
        command
    }

    pub fn names(&self) -> Vec<OsString> {
        let mut names: Vec<_> =
            self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        names
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code().unwrap_or_else(|| panic!("{arguments}: {}", output.status)),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn json(&self, arguments: &str, status: i32) -> Value {
        let outcome = self.run(&format!("{arguments} --json"));
        assert_eq!(outcome.status, status, "{arguments}: {}", outcome.stderr);
        serde_json::from_str(&outcome.stdout).unwrap()
    }

    /// The output `y` of `run`.
    #[track_caller]
    pub fn y(&self, arguments: &str) -> Tensor {
        self.json(&format!("run {arguments} --output out.npz"), 0);
        Tensors::load(self.path("out.npz")).unwrap().get("y").unwrap().clone()
    }

    #[track_caller]
    pub fn assert_bad_input(&self, arguments: &str, words: &[&str]) {
        let Outcome { status, stdout, stderr } = self.run(arguments);
        let names_cause = words.iter().all(|word| stderr.contains(word));
        assert!(status == 2 && stdout.is_empty() && names_cause, "{arguments}: status {status}, {stderr}");
    }
}

pub const FLOAT: i32 = 1;

pub fn model(graph: proto::Graph) -> proto::Model {
    let opset_import = vec![proto::Opset { domain: None, version: Some(17) }];
    proto::Model { graph: Some(graph), opset_import, ..Default::default() }
}

pub fn entry(key: &str, value: &str) -> proto::Entry {
    proto::Entry { key: Some(key.into()), value: Some(value.into()) }
}

pub fn integer_attribute(name: &str, value: i64) -> proto::Attribute {
    proto::Attribute { name: Some(name.into()), i: Some(value), r#type: Some(2), ..Default::default() }
}

/// Seeded floats from -1 to 1.
pub fn random_weight(name: &str, dims: &[i64]) -> proto::Tensor {
    let mut rng = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
    let values: Vec<_> = (0..dims.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect();
    proto::Tensor { dims: dims.to_vec(), ..weight(name, &values) }
}

/// A dimension that is not a number is symbolic.
pub fn value(name: &str, elem_type: i32, dims: &[&str]) -> proto::ValueInfo {
    let dim = |text: &&str| proto::Dimension {
        dim_value: text.parse().ok(),
        dim_param: text.parse::<i64>().err().map(|_| text.to_string()),
    };
    let shape = Some(proto::Shape { dim: dims.iter().map(dim).collect() });
    let tensor_type = Some(proto::TensorType { elem_type: Some(elem_type), shape });
    proto::ValueInfo {
        name: Some(name.into()),
        r#type: Some(proto::Type { tensor_type, ..Default::default() }),
    }
}

pub fn node(op_type: &str, inputs: &[&str], output: &str) -> proto::Node {
    let input = inputs.iter().map(|&name| name.into()).collect();
    proto::Node { op_type: Some(op_type.into()), input, output: vec![output.into()], ..Default::default() }
}

pub fn weight(name: &str, values: &[f32]) -> proto::Tensor {
    let (name, dims) = (Some(name.into()), vec![values.len() as i64]);
    proto::Tensor { name, dims, data_type: Some(FLOAT), float_data: values.to_vec(), ..Default::default() }
}

pub fn integers(name: &str, values: &[i64]) -> proto::Tensor {
    proto::Tensor {
        data_type: Some(7),
        int64_data: values.to_vec(),
        dims: vec![values.len() as i64],
        ..weight(name, &[])
    }
}

/// A weight of `len` floats that are in another file.
pub fn external(name: &str, len: i64, location: &str, offset: u64) -> proto::Tensor {
    let external_data = vec![entry("location", location), entry("offset", &offset.to_string())];
    proto::Tensor { external_data, data_location: Some(1), dims: vec![len], ..weight(name, &[]) }
}

/// From the float input `x` to the output `y`.
pub fn graph(dims: &[&str], node: Vec<proto::Node>, initializer: Vec<proto::Tensor>) -> proto::Graph {
    let (input, output) = (vec![value("x", FLOAT, dims)], vec![value("y", FLOAT, dims)]);
    proto::Graph { node, initializer, input, output, ..Default::default() }
}
