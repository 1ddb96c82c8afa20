//! `generate`, on the example's decoder, whose tokens are bytes.

use prost::Message;
use serde_json::{Value, json};

use crate::support::{Folder, node, weight};

const END: u32 = 257;

/// The start of "1, 2, 3."
const COUNTING: &str = "--prompt-ids 256,49,44,32";

/// With no tokenizer.
fn with_decoder() -> Folder {
    let folder = Folder::new();
    for file in ["genai_config.json", "model.onnx", "model.onnx.data"] {
        folder.copy("examples/decoder", file);
    }
    folder
}

fn bytes(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

fn ended(text: &str) -> Value {
    json!([bytes(text), vec![END]].concat())
}

fn edit_json(folder: &Folder, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_slice(&folder.read(name)).unwrap();
    edit(&mut json);
    folder.write(name, json.to_string());
}

fn rename(folder: &Folder, from: &str, to: &str) {
    folder.write(to, folder.read(from));
    std::fs::remove_file(folder.path(from)).unwrap();
}

#[test]
fn ids_need_no_tokenizer_and_each_way_of_ending_is_told() {
    let folder = with_decoder();
    for (options, tokens, finish) in [
        ("--device sim", ended("2, 3."), "end_token"),
        ("--max-tokens 2", json!(bytes("2,")), "max_tokens"),
        ("--max-tokens 0", json!([]), "max_tokens"),
        ("--ignore-eos --capacity 10", ended("2, 3."), "cache_full"),
    ] {
        let report = folder.json(&format!("generate . {COUNTING} {options}"), 0);
        assert_eq!(
            [&report["tokens"], &report["finish"], &report["text"]],
            [&tokens, &json!(finish), &Value::Null]
        );
    }
    let outcome = folder.run("generate . --prompt-ids [256,49,44,32] --capacity 7");
    assert_eq!((outcome.status, &*outcome.stdout), (0, "50,44,32\n"));
    assert!(
        outcome.stderr.contains("the cache is full") && outcome.stderr.contains("3 tokens, at "),
        "{}",
        outcome.stderr
    );
}

#[test]
fn draws_follow_the_seed_at_any_number_of_streams() {
    let folder = with_decoder();
    let sampled = "--temperature 4 --top-k 50 --top-p 0.9 --max-tokens 20 --ignore-eos";
    let draw = |options: &str| {
        folder.json(&format!("generate . {COUNTING} {sampled} {options}"), 0)["tokens"].take()
    };
    let first = draw("--seed 1 --streams 1");
    assert_eq!(first, draw("--seed 1 --streams 3"));
    assert_ne!(first, draw("--seed 2"));
}

#[test]
fn perplexity_is_near_1_on_what_it_knows_by_heart() {
    let folder = with_decoder();
    let perplexity = |text: &str| {
        let ids = json!([vec![256], bytes(text)].concat());
        folder.json(&format!("generate . --perplexity --prompt-ids {ids}"), 0)["perplexity"].as_f64().unwrap()
    };
    // This is onnxruntime's.
    let known = perplexity("1, 2, 3.");
    assert!((known - 1.11375).abs() < 1e-4, "{known}");
    assert!(perplexity("3. 2, 1,") > 10.0);
}

#[test]
fn a_plain_export_has_its_model_found_and_several_end_tokens() {
    let folder = with_decoder();
    std::fs::remove_file(folder.path("genai_config.json")).unwrap();
    rename(&folder, "model.onnx.data", "onnx/model.onnx.data");
    rename(&folder, "model.onnx", "onnx/model_q4.onnx");
    let generate = |path: &str| folder.json(&format!("generate {path} {COUNTING}"), 0);

    folder.write("config.json", r#"{"eos_token_id": 44, "text_config": {"n_positions": 12}}"#);
    let report = generate(".");
    assert_eq!([&report["tokens"], &report["capacity"]], [&json!(bytes("2,")), &json!(12)]);

    folder.write("generation_config.json", "\u{feff}{\"eos_token_id\": [257, 51]}\r\n");
    folder.write("onnx/model_fp16.onnx", "");
    assert_eq!(generate("onnx/model_q4.onnx")["tokens"], json!(bytes("2, 3")));
    folder.assert_bad_input(
        &format!("generate . {COUNTING}"),
        &["several", "model_fp16.onnx", "model_q4.onnx"],
    );
}

#[test]
fn genai_config_names_the_file_and_its_inputs() {
    let folder = with_decoder();
    let mut model = folder.read_model("model.onnx");
    let graph = model.graph.as_mut().unwrap();
    let respell =
        |name: &mut String| *name = name.replace("input_ids", "words").replace("past_key_values.", "old_");
    graph.input.iter_mut().filter_map(|input| input.name.as_mut()).for_each(respell);
    graph.node.iter_mut().flat_map(|node| &mut node.input).for_each(respell);
    folder.write("own.onnx", model.encode_to_vec());
    folder.write("model.onnx", "");
    edit_json(&folder, "genai_config.json", |config| {
        config["model"]["decoder"]["filename"] = "own.onnx".into();
        config["model"]["decoder"]["inputs"] =
            json!({"input_ids": "words", "past_key_names": "old_%d.key", "past_value_names": "old_%d.value"});
    });
    assert_eq!(folder.json(&format!("generate . {COUNTING}"), 0)["tokens"], ended("2, 3."));
}

#[test]
fn each_bad_option_is_named() {
    let folder = with_decoder();
    let too_long = format!("--prompt-ids {}", json!(vec![1; 257]));
    for (options, words) in [
        ("--seed 1", &["--prompt"][..]),
        ("--prompt=", &["empty"]),
        ("--prompt-ids=", &["empty"]),
        ("--prompt hello", &["tokenizer", "--prompt-ids"]),
        ("--prompt-file absent.txt", &["absent.txt"]),
        ("--prompt-ids 1,-2", &["\"-2\""]),
        ("--prompt-ids 258", &["258", "vocabulary"]),
        (&too_long, &["257", "capacity", "256"]),
        ("--prompt-ids 1,2,3 --capacity 2", &["3 tokens", "capacity of 2"]),
        ("--prompt-ids 1 --capacity 257", &["257", "256"]),
        ("--prompt-ids 1 --chat", &["--chat"]),
        ("--prompt hello --system brief", &["--chat"]),
        ("--prompt-ids 1 --max-tokens -1", &["--max-tokens"]),
        ("--prompt-ids 1 --temperature -1", &["temperature is -1"]),
        ("--prompt-ids 1 --temperature nan", &["temperature is NaN"]),
        ("--prompt-ids 1 --top-p 1.5", &["top-p is 1.5"]),
        ("--prompt-ids 1 --perplexity", &["two or more"]),
    ] {
        folder.assert_bad_input(&format!("generate . {options}"), words);
    }
}

#[test]
fn each_bad_folder_is_explained() {
    let folder = Folder::new();
    let assert_refused = |words: &[&str]| folder.assert_bad_input("generate . --prompt-ids 1", words);
    folder.assert_bad_input("generate absent --prompt-ids 1", &["absent"]);
    assert_refused(&["no .onnx file"]);
    folder.copy("examples/digits", "digits.onnx");
    assert_refused(&["digits.onnx", "cache"]);
    for (file, contents, cause) in [
        ("config.json", "{", "not JSON"),
        ("config.json", r#"{"eos_token_id": "</s>"}"#, "eos_token_id"),
        ("config.json", r#"{"n_positions": 0}"#, "n_positions"),
        ("genai_config.json", "{}", "filename"),
        (
            "genai_config.json",
            r#"{"model": {"decoder": {"filename": "../model.onnx"}}}"#,
            "not in the folder",
        ),
    ] {
        folder.write(file, contents);
        assert_refused(&[file, cause]);
    }
}

#[test]
fn logits_that_are_nan_are_an_error() {
    let folder = with_decoder();
    let mut model = folder.read_model("model.onnx");
    let graph = model.graph.as_mut().unwrap();
    let head = graph.node.iter_mut().find(|node| node.output[0] == "logits").unwrap();
    head.output[0] = "sound".into();
    graph.node.push(node("Add", &["sound", "spoiler"], "logits"));
    graph.initializer.push(weight("spoiler", &[f32::NAN]));
    folder.write("model.onnx", model.encode_to_vec());
    folder.assert_bad_input(&format!("generate . {COUNTING}"), &["is NaN"]);
}

#[cfg(target_os = "linux")]
mod interruptions {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use super::*;

    fn status_and_messages(command: &mut Command) -> (Option<i32>, String) {
        let output = command.output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    }

    #[test]
    fn a_closed_pipe_stops_it_and_a_full_disk_fails() {
        let folder = with_decoder();
        let mut command = folder.command(&format!("generate . {COUNTING} --ignore-eos"));
        let (_, closed) = std::io::pipe().unwrap();
        let (status, messages) = status_and_messages(command.stdout(closed));
        assert!(status == Some(0) && messages.contains("was stopped"), "{messages}");
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let (status, messages) = status_and_messages(command.stdout(full));
        assert!(status == Some(3) && messages.contains("cannot print"), "{messages}");
    }

    /// The pipe is too small for the whole text, so the command cannot finish before the signal.
    #[test]
    fn an_interrupt_stops_it_with_the_rates() {
        use std::io::Write;
        use std::os::fd::AsRawFd;

        const ROOM: usize = 16;
        let folder = with_decoder();
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        // SAFETY: this only resizes a pipe of our own.
        let size = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, 1) } as usize;
        writer.write_all(&vec![b' '; size - ROOM]).unwrap();
        let mut command = folder.command(&format!("generate . {COUNTING} --ignore-eos"));
        let mut child = command.stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        drop(command);

        let mut unread: libc::c_int = 0;
        while unread as usize <= size - ROOM / 2 && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(5));
            // SAFETY: this request writes one `int`.
            unsafe { libc::ioctl(reader.as_raw_fd(), libc::FIONREAD, &mut unread) };
        }
        assert!(child.try_wait().unwrap().is_none());
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) };
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        let output = child.wait_with_output().unwrap();
        let messages = String::from_utf8(output.stderr).unwrap();
        assert!(text.trim_start().starts_with("50,44,32") && text.ends_with('\n'));
        assert!(
            output.status.code() == Some(130)
                && messages.contains("tokens/s")
                && messages.contains("stopped"),
            "{messages}"
        );
    }
}

#[cfg(feature = "text")]
mod text {
    use super::*;

    fn with_tokenizer() -> Folder {
        let folder = with_decoder();
        for file in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
            folder.copy("examples/decoder", file);
        }
        folder
    }

    #[test]
    fn a_prompt_is_continued_in_whole_characters() {
        let folder = with_tokenizer();
        let outcome = folder.run("generate . --prompt Ein");
        assert_eq!((outcome.status, &*outcome.stdout), (0, " Flußarm 🌊\n"));
        assert_eq!(folder.json("generate . --prompt Ein --max-tokens 5", 0)["text"], " Flu\u{fffd}");
        assert_eq!(folder.json(&format!("generate . {COUNTING}"), 0)["text"], "2, 3.");

        folder.write("tokenizer.json", "{}");
        folder.assert_bad_input("generate . --prompt Ein", &["tokenizer.json"]);
        assert_eq!(folder.json(&format!("generate . {COUNTING}"), 0)["tokens"], ended("2, 3."));
    }

    #[test]
    fn a_chat_takes_its_template_from_either_file() {
        let folder = with_tokenizer();
        folder.write("question.txt", "What is an anabranch?\r\n");
        let report = folder.json("generate . --chat --prompt-file question.txt", 0);
        assert_eq!(report["text"], "A stream that leaves its river and rejoins it.");
        assert!(
            report["prefill_tokens_per_s"].as_f64() > Some(0.0)
                && report["decode_tokens_per_s"].as_f64() > Some(0.0)
        );

        let template = String::from_utf8(folder.read("chat_template.jinja")).unwrap();
        std::fs::remove_file(folder.path("chat_template.jinja")).unwrap();
        folder.assert_bad_input("generate . --chat --prompt Count.", &["no chat template"]);
        edit_json(&folder, "tokenizer_config.json", |config| {
            config["chat_template"] =
                json!([{"name": "tool_use", "template": ""}, {"name": "default", "template": template}]);
            config["eos_token"] = json!({"content": "</s>"});
        });
        let report = folder.json("generate . --chat --system </s> --prompt Count. --max-tokens 1", 0);
        assert_eq!(report["prompt_tokens"], "^system: </s>$user: Count.$assistant: ".len());
    }
}
