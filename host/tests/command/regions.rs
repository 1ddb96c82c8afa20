//! Memory regions, and the versions of the stored formats that hold them and pipelined plans.

use anabranch::{BufferId, KernelGraph, MemoryId, Plan};
use serde_json::{Value, json};

use crate::support::*;

fn example() -> Value {
    serde_json::from_slice(&std::fs::read(repository_file("examples/regions.json")).unwrap()).unwrap()
}

fn stored() -> Value {
    let path = repository_file("host/tests/command/stored/version-2.json");
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// `file` with one field set, or left out if `value` is null.
fn changed(mut file: Value, pointer: &str, value: Value) -> String {
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    let fields = file.pointer_mut(parent).unwrap().as_object_mut().unwrap();
    if value.is_null() {
        fields.remove(field)
    } else {
        fields.insert(field.to_owned(), value)
    };
    file.to_string()
}

#[test]
fn regions_reach_the_report_both_files_and_the_ids() {
    let folder = Folder::new();
    folder.copy("examples", "regions.json");
    let report =
        folder.json("plan regions.json --output p.json --output p.plan --output p.h --output p.rs", 0);
    let expected = json!([
        {"name": "tcm", "capacity": 1024, "arena_bytes": 1024},
        {"name": "dma", "capacity": 2048, "arena_bytes": 512},
        {"name": "external", "capacity": 65536, "arena_bytes": 4096},
    ]);
    assert_eq!((&report["regions"], &report["arena_bytes"]), (&expected, &json!(5632)));
    for file in ["p.json", "p.plan"] {
        assert_eq!(folder.json(&format!("verify {file}"), 0)["regions"], expected);
        assert_eq!(folder.json(&format!("plan {file}"), 0)["regions"], expected);
        let plan = Plan::load(folder.path(file)).unwrap();
        let places = [0, 1, 2, 3].map(|buffer| plan.location(BufferId::new(buffer)));
        assert_eq!(places, [Some(1), Some(0), Some(2), None].map(|region| Some((MemoryId::new(region?), 0))));
    }
    let (header, module) = (folder.read("p.h"), folder.read("p.rs"));
    let ids = String::from_utf8([header, module].concat()).unwrap();
    for line in [
        "P_ARENA_BYTES_DMA 512u",
        "P_REGION_EXTERNAL 2u",
        "anb_plan_load_extended_matching",
        "ARENA_BYTES_TCM: usize = 1024;",
        "ExtendedPlanFile::matching",
    ] {
        assert!(ids.contains(line), "{line}");
    }
}

#[test]
fn a_region_that_is_too_small_is_named_with_its_need_and_its_capacity() {
    let folder = Folder::new();
    folder.write("g.json", changed(example(), "/regions/1/capacity", json!(500)));
    let error = folder.json("plan g.json", 1)["error"].to_string();
    assert!(
        ["dma", "needs 512 bytes", "capacity is 500"].iter().all(|words| error.contains(words)),
        "{error}"
    );
}

#[test]
fn the_library_adds_regions_to_a_graph_and_stages_a_batch_in_its_own() {
    let mut graph = KernelGraph::load(repository_file("examples/loop.json")).unwrap();
    let (fast, slow) =
        (graph.add_region("fast", 1 << 20).unwrap(), graph.add_region("slow", 1 << 20).unwrap());
    let batch = (0..).map(BufferId::new).find(|&buffer| graph.buffer_name(buffer) == Some("batch")).unwrap();
    graph.set_regions(batch, &[slow]).unwrap();
    let plan = graph.plan(2).unwrap();
    assert!(plan.prefetches());
    for buffer in (0..plan.verified().graph().buffers().len() as u32).map(BufferId::new) {
        let is_batch = plan.graph().buffer_name(buffer).unwrap().starts_with("batch");
        assert!(plan.location(buffer).is_none_or(|(region, _)| region == if is_batch { slow } else { fast }));
    }
}

#[test]
fn mistakes_in_regions_and_steps_are_named() {
    let folder = Folder::new();
    let nine = (0..9).map(|number| json!({"name": number.to_string(), "capacity": 1})).collect();
    let graph_cases = [
        (
            "/buffers/0/regions",
            json!(["DMA"]),
            r#"no region "DMA"; the regions are ["tcm", "dma", "external"]"#,
        ),
        ("/buffers/0/regions", json!(["dma", "dma"]), r#"buffer "samples" lists region "dma" twice"#),
        ("/buffers/0/regions", json!([]), r#"buffer "samples" may lie in no memory region"#),
        ("/buffers/2/region", json!("dma"), r#"list those that it may lie in as "regions""#),
        ("/buffers/3/regions", json!(["tcm"]), "only feature buffers"),
        ("/regions", Value::Null, r#"the graph has no "regions""#),
        ("/regions", nine, "from 1 to 8 memory regions, not 9"),
        ("/regions/1/name", json!("tcm"), r#"two regions are named "tcm""#),
        ("/regions/1/capacity", json!(0), r#"region "dma" has a capacity of 0"#),
        ("/regions/1/capacity", Value::Null, "missing field `capacity`"),
        ("/steps_in_flight", json!(0), "from 1 to 64 steps can be in flight, not 0"),
        ("/steps_in_flight", json!(65), "not 65"),
    ];
    for (pointer, value, cause) in graph_cases {
        folder.write("g.json", changed(example(), pointer, value));
        folder.assert_bad_input("plan g.json", &[cause]);
    }
    let plan_cases = [
        ("/buffers/1/region", Value::Null, r#""smooth" has no "region""#),
        ("/buffers/1/region", json!("sram"), r#"no region "sram""#),
        ("/buffers/0/copies", json!(0), "from 1 to 64 copies, not 0"),
        ("/regions/0/arena_bytes", Value::Null, r#"region "tcm" has no "arena_bytes""#),
        ("/steps_in_flight", json!(1), "repeats with 2 steps in flight"),
        ("/arena_bytes", json!(192), "belongs in each"),
        ("/streams/1/0/wait_back/passes", json!(258), "258 passes back"),
        ("/adjacent", json!([["smooth", "samples"]]), "must lie in one region"),
    ];
    for (pointer, value, cause) in plan_cases {
        folder.write("p.json", changed(stored(), pointer, value));
        folder.assert_bad_input("verify p.json", &[cause]);
    }
}

#[test]
fn a_plan_that_breaks_its_regions_is_unsafe() {
    let folder = Folder::new();
    for (pointer, value, fault) in [
        ("/buffers/0/regions", json!(["tcm"]), r#"buffer "samples" may not lie in region "dma""#),
        (
            "/regions/1/capacity",
            json!(127),
            r#"region "dma" has an arena of 128 bytes, and its capacity is 127"#,
        ),
        (
            "/buffers/1/offset",
            json!(64),
            r#"buffer "smooth" ends at byte 128 of region "tcm", outside its arena of 64"#,
        ),
    ] {
        folder.write("p.json", changed(stored(), pointer, value));
        assert_eq!(folder.json("verify p.json", 1)["faults"], json!([fault]));
    }
}

#[test]
fn the_stored_json_of_version_2_and_plan_of_version_3_open_whole_and_are_the_same_plan() {
    let binary = std::fs::read(repository_file("core/tests/version-3.plan")).unwrap();
    for plan in [Plan::from_json(&stored().to_string()).unwrap(), Plan::from_binary(&binary).unwrap()] {
        assert_eq!(serde_json::from_str::<Value>(&plan.to_json()).unwrap(), stored());
        assert_eq!(plan.to_binary().unwrap(), binary);
        assert_eq!(plan.graph().steps_in_flight(), Some(2));
    }
}

#[test]
fn a_plan_file_with_no_names_has_ids_of_its_own_and_its_faults_give_numbers() {
    let folder = Folder::new();
    folder.copy("examples", "fork.json");
    folder.json("plan fork.json --streams 2 --output named.plan", 0);
    folder.json("plan fork.json --streams 2 --no-names --output p.plan --output p.rs", 0);
    let mut bytes = folder.read("p.plan");
    assert_eq!(
        (bytes[8], folder.read("named.plan").len() - bytes.len()),
        (1, 6 * 4 + "xtyleftrightjoin".len())
    );
    assert_eq!(Plan::from_binary(&bytes).unwrap().to_binary().unwrap(), bytes);
    let (ids, checksum) = (String::from_utf8(folder.read("p.rs")).unwrap(), crc32fast::hash(&bytes[16..]));
    assert!(ids.contains(&format!("{checksum:#010x}")) && ids.contains("KERNEL_JOIN"), "{ids}");

    // The kernels follow the header and three buffers, and their streams follow their costs.
    bytes[64 + 3 * 9 + 2 * 25 + 8..][..8].copy_from_slice(&4u64.to_le_bytes());
    crate::firmware::reseal(&mut bytes);
    folder.write("p.plan", bytes);
    assert_eq!(folder.json("verify p.plan", 1)["faults"], json!(["kernel 2 may not run on stream 0"]));
}
