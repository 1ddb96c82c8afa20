//! `.plan` files, and their ids as C and Rust.

use anabranch::Plan;
use serde_json::json;

use crate::support::*;

fn text(folder: &Folder, name: &str) -> String {
    String::from_utf8(folder.read(name)).unwrap()
}

/// Makes the checksum match again.
pub fn reseal(bytes: &mut [u8]) {
    let checksum = crc32fast::hash(&bytes[16..]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn a_plan_file_holds_all_that_the_json_does() {
    let folder = Folder::with_digits();
    folder.copy("examples", "loop.json");
    folder.copy("host/tests/command/stored", "version-1.json");
    for source in ["digits.onnx --dim batch=64", "loop.json", "version-1.json"] {
        let report = folder.json(&format!("plan {source} --streams 4 --output p.PLAN --output p.json"), 0);
        assert_eq!(Plan::load(folder.path("p.PLAN")).unwrap().to_json(), text(&folder, "p.json").trim_end());
        folder.write("flash.bin", [folder.read("p.PLAN"), vec![0xff; 100]].concat());
        assert_eq!(folder.json("verify flash.bin", 0), folder.json("verify p.json", 0));
        assert_eq!(folder.json("plan p.PLAN --streams 4", 0)["kernels"], report["kernels"]);
    }
}

/// Three features of which only `adjacent` keeps the first and the last from sharing bytes.
fn chain(adjacent: serde_json::Value) -> String {
    let buffers = ["a", "b", "c"].map(|name| json!({"name": name, "bytes": 64}));
    let kernels = json!([
        {"name": "first", "writes": ["a"]},
        {"name": "second", "reads": ["a"], "writes": ["b"]},
        {"name": "third", "reads": ["b"], "writes": ["c"]},
    ]);
    json!({"buffers": buffers, "kernels": kernels, "adjacent": adjacent}).to_string()
}

#[test]
fn adjacent_buffers_outlast_a_plan_file_which_only_then_is_of_version_2() {
    let folder = Folder::new();
    for (adjacent, version, arena_bytes) in [(json!([]), 1, 128), (json!([["c", "a"]]), 2, 192)] {
        folder.write("g.json", chain(adjacent));
        folder.json("plan g.json --output p.plan", 0);
        assert_eq!(folder.read("p.plan")[8], version);
        assert_eq!(folder.json("plan p.plan", 0)["arena_bytes"], arena_bytes);
    }
}

#[test]
fn a_plan_file_of_version_2_opens_whole_and_its_adjacent_buffers_are_checked() {
    let folder = Folder::new();
    folder.copy("host/tests/command/stored", "version-2.plan");
    let (stored, plan) = (folder.read("version-2.plan"), Plan::load(folder.path("version-2.plan")).unwrap());
    assert_eq!(plan.to_binary().unwrap(), stored);
    let json: serde_json::Value = serde_json::from_str(&plan.to_json()).unwrap();
    assert_eq!(json["adjacent"], json!([["c", "a"]]));

    // The file ends with the list: its length, and then the buffers 2 and 0.
    for (from_end, value, cause) in [(4, 2, "to be adjacent"), (4, 3, "an unknown one"), (12, 3, "cut short")]
    {
        let mut bytes = stored.clone();
        bytes[stored.len() - from_end] = value;
        reseal(&mut bytes);
        folder.write("p.plan", bytes);
        folder.assert_bad_input("verify p.plan", &[cause]);
    }
}

mod pipeline {
    #![allow(dead_code, reason = "it has every id and size")]
    include!("../../../examples/firmware/plan/pipeline.rs");
}

#[test]
fn generated_ids_load_their_own_plan_and_no_other() {
    let folder = Folder::new();
    folder.copy("examples/firmware/plan", "graph.json");
    folder.write("other.json", text(&folder, "graph.json").replace("filter", "sharpen"));
    let load = |graph: &str| {
        folder.json(&format!("plan {graph} --streams 2 --output p.plan"), 0);
        pipeline::plan_file(&folder.read("p.plan")).map(|file| file.graph().kernels().len())
    };
    assert_eq!(load("graph.json"), Ok(pipeline::KERNELS));
    assert_eq!(load("other.json"), Err(anabranch_core::PlanFileError::WrongPlan));
}

#[test]
fn each_committed_plan_and_its_ids_are_those_of_their_graph() {
    let check = |source: &str, graph: &str, options: &str, destination: &str, names: &[&str]| {
        let folder = Folder::new();
        folder.copy(source, graph);
        for name in names {
            folder.json(&format!("plan {graph} {options} --output {name}"), 0);
            let committed = std::fs::read(repository_file(destination).join(name)).unwrap();
            assert!(folder.read(name) == committed, "{destination}/{name} is out of date");
        }
    };
    let (rust, c) = ("examples/firmware/plan", "examples/c/firmware/overlapped");
    check(rust, "graph.json", "--streams 2", rust, &["pipeline.plan", "pipeline.h", "pipeline.rs"]);
    check(c, "graph.json", "--streams 2", c, &["pipeline.plan", "pipeline.h"]);
    let overlapped = "--streams 5 --steps-in-flight 3";
    check("examples", "audio.json", overlapped, "examples/audio/plan", &["audio.plan", "audio.rs"]);
    let leases = "core/micro/tests/leases/plans";
    check(leases, "corners.json", "--streams 3", leases, &["corners.plan", "corners.rs"]);
    check("examples", "regions.json", "--streams 1", leases, &["regions.plan", "regions.rs"]);
}

#[test]
fn a_plan_file_is_verified_again_and_damage_is_named() {
    let (folder, original) =
        (Folder::new(), std::fs::read(repository_file("core/tests/version-1.plan")).unwrap());
    let changed = |at: usize, value: &[u8], is_resealed: bool| {
        let mut bytes = original.clone();
        bytes[at..][..value.len()].copy_from_slice(value);
        if is_resealed {
            reseal(&mut bytes);
        }
        folder.write("p.plan", bytes);
    };
    let second_offset = 64 + 5 * 9 + 4 * 25 + 10 * 37 + 8;
    changed(second_offset, &[0], true);
    let fault = folder.json("verify p.plan", 1)["faults"][0].to_string();
    assert!(["samples", "smooth", "overlap in the arena"].iter().all(|word| fault.contains(word)), "{fault}");

    let name = |name: &[u8]| original.windows(name.len()).position(|bytes| bytes == name).unwrap();
    let cases: [(_, &[u8], _, _); 5] = [
        (0, b"{", false, "does not start as a .plan file"),
        (8, &[99], false, "version 99"),
        (second_offset, &[0], false, "checksum"),
        (name(b"smooth"), &[0xff], true, "not UTF-8"),
        (name(b"reduce"), b"filter", true, "two kernels are named \"filter\""),
    ];
    for (at, value, is_resealed, cause) in cases {
        changed(at, value, is_resealed);
        folder.assert_bad_input("verify p.plan", &["p.plan", cause]);
    }
    folder.write("p.plan", &original[..200]);
    folder.assert_bad_input("verify p.plan", &["cut short"]);
}

#[test]
fn names_stay_in_comments_and_identifiers_never_collide() {
    let names = ["conv1 [2/4]", "a b", "A_B", "a b 1", "é", "", "*/ \"\n#error \\", "s"];
    let (folder, kernels) = (Folder::new(), names.map(|name| json!({"name": name})));
    folder.write("g.json", json!({"buffers": [{"name": "a b", "bytes": 1}], "kernels": kernels}).to_string());
    folder.json("plan g.json --streams 1 --output 3-way.h --output ids.rs", 0);

    let expected = [
        r#"BUFFER_A_B 0u // "a b""#,
        r#"KERNEL_CONV1_2_4 0u // "conv1 [2/4]""#,
        r#"KERNEL_A_B_1_ 1u // "a b""#,
        r#"KERNEL_A_B_2_ 2u // "A_B""#,
        r#"KERNEL_A_B_1 3u // "a b 1""#,
        r#"KERNEL_4_ 4u // "\u{e9}""#,
        r#"KERNEL_5_ 5u // """#,
        r#"KERNEL_ERROR 6u // "*/ \"\n#error \\""#,
        r#"KERNEL_S 7u // "s""#,
    ];
    let (header, module) = (text(&folder, "3-way.h"), text(&folder, "ids.rs"));
    let ids = header.lines().filter(|line| line.contains(" // "));
    assert_eq!(ids.collect::<Vec<_>>(), expected.map(|line| format!("#define PLAN_3_WAY_{line}")));
    let ids = module.lines().filter(|line| line.starts_with("pub const") && line.contains(" // "));
    assert_eq!(ids.clone().count(), expected.len());
    for (line, expected) in ids.zip(expected) {
        let (identifier, comment) =
            (expected.split(' ').next().unwrap(), expected.split_once(" // ").unwrap().1);
        assert!(line.starts_with(&format!("pub const {identifier}:")) && line.ends_with(comment), "{line}");
    }
}
