//! `plan` and `verify`.

use serde_json::{Value, json};

use crate::support::*;

/// The example of docs/formats.md.
fn fork() -> Value {
    serde_json::from_slice(&std::fs::read(repository_file("examples/fork.json")).unwrap()).unwrap()
}

fn hand_written(streams: Value) -> Value {
    let mut plan = fork();
    (plan["buffers"][1]["offset"], plan["arena_bytes"], plan["streams"]) = (0.into(), 128.into(), streams);
    plan
}

#[test]
fn a_kernel_graph_is_planned_as_documented() {
    let folder = Folder::new();
    folder.write("g.json", fork().to_string());
    let report = folder.json("plan g.json --streams 4 --output p.json", 0);
    let expected = json!({"kernels": 3, "streams": 2, "events": 1, "waits": 1, "makespan": 11, "arena_bytes": 128, "lower_bound_bytes": 128, "optimal": true});
    assert_eq!(report, expected);
    let written: Value = serde_json::from_slice(&folder.read("p.json")).unwrap();
    assert_eq!(
        written["streams"],
        json!([[{"launch": "left"}, {"wait": 0}, {"launch": "join"}], [{"launch": "right"}, {"record": 0}]])
    );
    assert_eq!(folder.json("verify p.json", 0)["safe"], true);
    assert_eq!(folder.json("plan p.json --streams 1", 0)["makespan"], 21);
}

#[test]
fn a_models_plan_verifies_and_reads_back_unchanged() {
    let folder = Folder::with_digits();
    assert_eq!(folder.json("plan digits.onnx --dim batch=64 --streams 4 --output p.json", 0)["streams"], 4);
    assert_eq!(folder.json("verify p.json", 0)["faults"], json!([]));
    let text = String::from_utf8(folder.read("p.json")).unwrap();
    assert!(text.contains("\"stride\""), "the concatenation is written in place");
    assert_eq!(anabranch::Plan::from_json(&text).unwrap().to_json(), text.trim_end());
}

#[test]
fn a_hand_written_plan_is_judged_and_its_faults_are_named() {
    let folder = Folder::new();
    let safe = json!([[{"launch": "left"}, {"wait": 5000}, {"launch": "join"}], [{"launch": "right"}, {"record": 5000}]]);
    folder.write("p.json", hand_written(safe).to_string());
    assert_eq!(folder.json("verify p.json", 0)["safe"], true);

    folder.write(
        "p.json",
        hand_written(json!([[{"launch": "left"}, {"launch": "join"}], [{"launch": "right"}]])).to_string(),
    );
    let fault = r#"race on buffer "t": kernel "right" must finish before kernel "join" starts, and nothing ensures it"#;
    assert_eq!(folder.json("verify p.json", 1), json!({"safe": false, "faults": [fault]}));
    assert!(folder.run("verify p.json").stdout.contains(fault));
}

#[test]
fn a_read_of_unwritten_bytes_is_reported_and_a_stored_plan_with_one_still_opens() {
    let folder = Folder::new();
    let mut plan = hand_written(json!([[{"launch": "left"}, {"launch": "right"}, {"launch": "join"}]]));
    plan["kernels"][1]["writes"][0]["bytes"] = 60.into();
    folder.write("p.json", plan.to_string());
    let fault = r#"kernel "join" reads bytes 124 to 127 of buffer "t", which no earlier kernel writes"#;
    folder.assert_bad_input("plan p.json", &[fault]);

    let stored = anabranch::Plan::load(folder.path("p.json")).unwrap();
    stored.save(folder.path("p.plan")).unwrap();
    assert_eq!(anabranch::Plan::load(folder.path("p.plan")).unwrap().to_json(), stored.to_json());
    for file in ["p.json", "p.plan"] {
        assert_eq!(folder.json(&format!("verify {file}"), 1), json!({"safe": false, "faults": [fault]}));
    }
}

#[test]
fn names_stay_text_and_files_are_read_as_other_programs_write_them() {
    let (folder, name) = (Folder::new(), "a \"b\"\n\\ é");
    let text = json!({"buffers": [{"name": name, "bytes": 1.0, "kind": "Output"}], "kernels": [{"name": name, "writes": [name]}]}).to_string();
    let marked = format!("\u{feff}{text}\r\n");
    for bytes in [marked.clone().into_bytes(), marked.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        folder.write("G.JSON", bytes);
        folder.json("plan G.JSON --output p.json", 0);
        assert_eq!(
            serde_json::from_slice::<Value>(&folder.read("p.json")).unwrap()["streams"],
            json!([[{"launch": name}]])
        );
    }
}

#[test]
fn bad_graphs_and_plans_name_the_cause() {
    let folder = Folder::new();
    let check = |command: &str, mut file: Value, pointer: &str, value: Value, cause| {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        file.pointer_mut(parent).unwrap()[key] = value;
        folder.write("f.json", file.to_string());
        folder.assert_bad_input(&format!("{command} f.json"), &[cause]);
    };
    let graph_cases = [
        ("/kernels/0/write", json!([]), "unknown field `write`"),
        ("/kernels/0/reads", json!(["z"]), "no buffer \"z\""),
        ("/kernels/0/reads", json!(["t"]), "which no earlier kernel writes"),
        ("/kernels/0/writes", json!(["x"]), "read-only"),
        ("/kernels/0/writes/0/bytes", json!(129), "only 128"),
        ("/kernels/0/writes/0/count", json!(2), "stride and count"),
        ("/kernels/0/name", json!("join"), "two kernels"),
        ("/kernels/0/streams", json!([2]), "needs 3 streams; the limit is 2"),
        ("/buffers/1/kind", json!("scratch"), "the kinds are"),
        ("/buffers/1/bytes", json!(u64::MAX), "overflow"),
        ("/kernels/0/cost", json!(0.5), "0.5 is not a whole number"),
        ("/alignment", json!(0), "power of two"),
        ("/version", json!(3), "version 3"),
    ];
    graph_cases
        .into_iter()
        .for_each(|(pointer, value, cause)| check("plan --streams 2", fork(), pointer, value, cause));
    let plan_cases = [
        ("/streams", Value::Null, "not a plan"),
        ("/streams", json!([[{"launch": "middle"}]]), "\"middle\""),
        ("/buffers/1/offset", Value::Null, "has no offset"),
    ];
    plan_cases
        .into_iter()
        .for_each(|(pointer, value, cause)| check("verify", hand_written(json!([])), pointer, value, cause));
    folder.write("f.json", &fork().to_string()[..50]);
    folder.assert_bad_input("plan f.json", &["f.json", "EOF", "line 1"]);
}

#[test]
fn a_failed_write_is_reported() {
    let folder = Folder::new();
    folder.write("g.json", fork().to_string());
    folder.assert_bad_input("plan g.json --output absent/p.json", &["cannot write absent/p.json"]);
    folder.assert_bad_input("plan g.json --output p.txt", &[".json"]);
}

#[test]
fn a_graph_with_a_fetch_is_planned_as_a_loop_and_its_file_is_verified() {
    let folder = Folder::new();
    folder.copy("examples", "loop.json");
    assert_eq!(folder.json("plan loop.json --streams 1", 0)["streams"], 1);
    let report = folder.json("plan loop.json --streams 4 --output p.json", 0);
    assert_eq!((&report["streams"], &report["kernels"]), (&2.into(), &4.into()));
    assert_eq!(folder.json("plan p.json --streams 4", 0), report);
    assert_eq!(folder.json("verify p.json", 0)["safe"], true);

    // With the batch released before it is taken, the next fetch can overwrite it.
    let mut plan: serde_json::Value = serde_json::from_slice(&folder.read("p.json")).unwrap();
    assert_eq!(plan["streams"][0][2]["launch"], "take batch");
    plan["streams"][0].as_array_mut().unwrap().swap(2, 3);
    folder.write("p.json", plan.to_string());
    let fault = folder.json("verify p.json", 1)["faults"][0].to_string();
    assert!(
        ["take batch", "next", "batch staging", "in the next step"].iter().all(|name| fault.contains(name)),
        "{fault}"
    );
}

#[test]
fn a_take_that_stages_nothing_gets_a_loop_with_no_prefetch() {
    let folder = Folder::new();
    let kernels = r#"{"name": "f", "role": "fetch", "writes": ["b"]}, {"name": "t", "role": "take"}, {"name": "k", "reads": ["b"]}"#;
    folder
        .write("g.json", format!(r#"{{"buffers": [{{"name": "b", "bytes": 64}}], "kernels": [{kernels}]}}"#));
    assert!(folder.run("plan g.json --streams 2").stdout.contains(" sunk\n"));
}

#[test]
fn a_plan_of_version_1_opens_whole() {
    let stored =
        std::fs::read_to_string(repository_file("host/tests/command/stored/version-1.json")).unwrap();
    let parse = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
    assert_eq!(parse(&anabranch::Plan::from_json(&stored).unwrap().to_json()), parse(&stored));
}

#[test]
fn a_fetch_that_is_pinned_to_the_first_stream_pays_for_no_staging() {
    let folder = Folder::new();
    let plan = |fetch: u8| {
        let kernels = [
            serde_json::json!({"name": "dma", "role": "fetch", "writes": ["a"], "streams": [fetch], "cost": 20}),
            serde_json::json!({"name": "filter", "reads": ["a"], "streams": [1 - fetch], "cost": 50}),
        ];
        folder.write(
            "g.json",
            serde_json::json!({"buffers": [{"name": "a", "bytes": 64}], "kernels": kernels}).to_string(),
        );
        let report = folder.json("plan g.json", 0);
        ["kernels", "arena_bytes", "makespan"].map(|field| report[field].as_u64().unwrap())
    };
    assert_eq!([plan(0), plan(1)], [[2, 64, 70], [3, 128, 51]]);
}

#[test]
fn a_plan_with_a_huge_event_number_is_drawn_like_any_other() {
    let draw = |event: u32| {
        let json = serde_json::json!({
            "buffers": [], "kernels": [{"name": "a"}, {"name": "b"}], "arena_bytes": 0,
            "streams": [[{"launch": "a"}, {"record": event}], [{"wait": event}, {"launch": "b"}]],
        });
        anabranch::Plan::from_json(&json.to_string()).unwrap().to_svg()
    };
    assert_eq!(draw(268_000_000), draw(0).replace("by event 0", "by event 268000000"));
}

/// Time that grew with the square of `USERS` would pass the cap on CPU time several times over.
#[cfg(target_os = "linux")]
mod very_many_kernels_on_one_buffer {
    use super::*;

    const USERS: u64 = 40_000;

    fn capped() -> Folder {
        Folder::new().capped("-v 1000000").capped("-t 20")
    }

    /// Takes each kernel's reads and writes of the square matrix `m`, and returns the makespan on two streams.
    fn plan(kind: &str, kernels: impl Iterator<Item = [Vec<Value>; 2]>) -> Value {
        let kernel = |(number, [reads, writes]): (usize, [Vec<Value>; 2])| json!({"name": number.to_string(), "reads": reads, "writes": writes});
        let kernels: Vec<_> = kernels.enumerate().map(kernel).collect();
        let buffers = [json!({"name": "m", "bytes": USERS * USERS, "kind": kind})];
        let folder = capped();
        folder.write("g.json", json!({"buffers": buffers, "kernels": kernels}).to_string());
        folder.json("plan g.json --streams 2", 0)["makespan"].take()
    }

    fn rows(rows: std::ops::Range<u64>) -> Vec<Value> {
        vec![json!({"buffer": "m", "start": rows.start * USERS, "bytes": (rows.end - rows.start) * USERS})]
    }

    /// The columns come in no order. Their heights differ if they are `ragged`, so that no two form one region.
    fn column(number: u64, ragged: u64) -> Vec<Value> {
        let start = number * 7919 % USERS;
        vec![
            json!({"buffer": "m", "start": start, "bytes": 1, "stride": USERS, "count": USERS - start % 2 * ragged}),
        ]
    }

    #[test]
    fn columns_are_written_and_then_read_as_columns_or_as_rows() {
        let writes = |ragged| (0..USERS).map(move |at| [vec![], column(at, ragged)]);
        let columns = (0..USERS).map(|at| [column(at, 0), vec![]]);
        assert_eq!(plan("feature", writes(0).chain(columns)), USERS);
        let rows = (0..USERS - 2).map(|at| [rows(at..at + 1), vec![]]);
        assert_eq!(plan("feature", writes(1).chain(rows)), USERS - 1);
    }

    #[test]
    fn a_log_is_appended_to_by_kernels_that_read_all_of_it() {
        assert_eq!(plan("feature", (0..USERS).map(|at| [rows(0..at), rows(at..at + 1)])), USERS);
        assert_eq!(plan("feature", (0..USERS).map(|at| [rows(0..at), rows(0..at + 1)])), USERS);
        assert_eq!(plan("parameter", (0..USERS).map(|at| [rows(0..USERS), rows(at..at + 1)])), USERS);
    }

    #[test]
    fn a_model_is_split_and_joined_on_an_inner_axis() {
        let parts = USERS as usize / 2;
        let names = |prefix: &str| (0..parts).map(|at| format!("{prefix}{at}")).collect::<Vec<_>>();
        let axis =
            proto::Attribute { name: Some("axis".into()), i: Some(1), r#type: Some(2), ..Default::default() };
        let on_axis = |op_type, input, output| proto::Node {
            input,
            output,
            attribute: vec![axis.clone()],
            ..node(op_type, &[], "")
        };
        let mut nodes = vec![
            on_axis("Split", vec!["x".into()], names("a")),
            on_axis("Concat", names("a").into_iter().rev().collect(), vec!["joined".into()]),
            on_axis("Split", vec!["joined".into()], names("b")),
        ];
        nodes.extend(names("b").iter().zip(names("c")).map(|(b, c)| node("Relu", &[b], &c)));
        nodes.push(on_axis("Concat", names("c"), vec!["y".into()]));
        let folder = capped();
        folder.write_model("m.onnx", graph(&["4", &parts.to_string()], nodes, vec![]));
        assert_eq!(folder.json("plan m.onnx --streams 2 --output p.plan", 0)["kernels"], USERS);
        assert_eq!(folder.json("verify p.plan", 0)["safe"], true);
    }
}
