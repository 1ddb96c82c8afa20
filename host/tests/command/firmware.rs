//! `.plan` files, and their ids as C and Rust.

use anabranch::Plan;
use serde_json::json;

use crate::support::*;

fn text(folder: &Folder, name: &str) -> String {
    String::from_utf8(folder.read(name)).unwrap()
}

/// Makes the checksum match again.
fn reseal(bytes: &mut [u8]) {
    let checksum = crc32fast::hash(&bytes[16..]);
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn a_plan_file_holds_all_that_the_json_does() {
    let folder = Folder::with_digits();
    folder.copy("examples", "loop.json");
    for source in ["digits.onnx --dim batch=64", "loop.json"] {
        let report = folder.json(&format!("plan {source} --streams 4 --output p.PLAN --output p.json"), 0);
        assert_eq!(Plan::load(folder.path("p.PLAN")).unwrap().to_json(), text(&folder, "p.json").trim_end());
        folder.write("flash.bin", [folder.read("p.PLAN"), vec![0xff; 100]].concat());
        assert_eq!(folder.json("verify flash.bin", 0), folder.json("verify p.json", 0));
        assert_eq!(folder.json("plan p.PLAN --streams 4", 0)["kernels"], report["kernels"]);
    }
}

#[test]
fn the_example_firmware_has_the_plan_and_ids_of_its_graph() {
    let folder = Folder::new();
    folder.copy("examples/firmware/plan", "graph.json");
    for name in ["pipeline.plan", "pipeline.h", "pipeline.rs"] {
        folder.json(&format!("plan graph.json --streams 2 --output {name}"), 0);
        let committed = std::fs::read(repository_file("examples/firmware/plan").join(name)).unwrap();
        assert!(folder.read(name) == committed, "{name} is out of date");
    }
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
        (8, &[2], false, "version 2"),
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
    let ids = module.lines().filter(|line| line.contains(" // "));
    assert_eq!(ids.clone().count(), expected.len());
    for (line, expected) in ids.zip(expected) {
        let (identifier, comment) =
            (expected.split(' ').next().unwrap(), expected.split_once(" // ").unwrap().1);
        assert!(line.starts_with(&format!("pub const {identifier}:")) && line.ends_with(comment), "{line}");
    }
}
