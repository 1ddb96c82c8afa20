//! `plan --steps-in-flight` and `--unroll`.

use serde_json::{Value, json};

use crate::support::*;

fn with_audio() -> Folder {
    let folder = Folder::new();
    folder.copy("examples", "audio.json");
    folder
}

fn read_json(folder: &Folder, name: &str) -> Value {
    serde_json::from_slice(&folder.read(name)).unwrap()
}

fn pick<const N: usize>(report: Value, fields: [&str; N]) -> Value {
    fields.iter().map(|&field| report[field].clone()).collect()
}

#[test]
fn the_audio_pipeline_keeps_up_with_no_copy_kernel() {
    let folder = with_audio();
    let report =
        folder.json("plan audio.json --steps-in-flight 8 --output p.json --output p.plan --output p.svg", 0);
    assert_eq!(
        pick(
            report,
            ["period", "period_lower_bound", "latency", "steps_in_flight", "kernels", "copies", "staged"]
        ),
        json!([1000, 1000, 2800, 3, 5, {"samples": 2, "mixed": 2}, []])
    );
    for file in ["p.json", "p.plan"] {
        assert_eq!(folder.json(&format!("verify {file}"), 0)["safe"], true);
        assert_eq!(
            folder.json(&format!("plan {file}"), 0)["period"],
            1000,
            "the file has the steps in flight"
        );
    }
    let picture = String::from_utf8(folder.read("p.svg")).unwrap();
    assert!(picture.contains("6 steps of a loop with a period of 1000"));
    assert!(picture.contains("play\nstep 5, from 6800 to 7800"));
    let within = folder.json("plan audio.json --steps-in-flight 8 --memory-limit 400", 0);
    assert_eq!(pick(within, ["period", "arena_bytes"]), json!([1200, 400]));
    assert_eq!(folder.json("plan audio.json --steps-in-flight 8 --memory-limit 239", 1)["arena_bytes"], 240);
}

#[test]
fn one_step_in_flight_is_the_ordinary_loop_and_its_staging_is_announced() {
    let folder = with_audio();
    let mut graph = read_json(&folder, "audio.json");
    graph["steps_in_flight"] = 3.into();
    folder.write("three.json", graph.to_string());
    let report = folder.json("plan audio.json --output default.json", 0);
    assert_eq!(folder.json("plan three.json --steps-in-flight 1 --output one.json", 0), report);
    assert_eq!(folder.read("default.json"), folder.read("one.json"));
    let staged = json!([{"buffer": "samples", "staging": "samples staging", "take": "take samples"}]);
    assert_eq!(
        pick(report, ["period", "period_lower_bound", "latency", "staged"]),
        json!([1801, 1000, 2801, staged])
    );
    assert!(
        folder
            .run("plan audio.json")
            .stdout
            .contains(r#"must write "samples staging" in place of "samples""#)
    );
}

#[test]
fn an_unrolled_loop_is_an_ordinary_plan_that_takes_a_period_for_each_further_step() {
    let folder = with_audio();
    for (in_flight, kernels, makespan) in [(1, 6, 2801 + 9 * 1801), (3, 5, 2800 + 9 * 1000)] {
        let report = folder
            .json(&format!("plan audio.json --steps-in-flight {in_flight} --unroll 10 --output u.json"), 0);
        assert_eq!(pick(report, ["kernels", "makespan"]), json!([10 * kernels, makespan]));
        assert_eq!(folder.json("verify u.json", 0)["safe"], true);
        let plan = read_json(&folder, "u.json");
        let commands =
            plan["streams"].as_array().unwrap().iter().flat_map(|stream| stream.as_array().unwrap());
        assert!(
            commands
                .clone()
                .all(|command| ["launch", "record", "wait"].iter().any(|&kind| command.get(kind).is_some()))
        );
        assert_eq!(commands.filter(|&command| *command == json!({"launch": "mix@9"})).count(), 1);
    }
    folder.copy("examples", "regions.json");
    folder.json("plan regions.json --steps-in-flight 3 --unroll 4 --output u.plan", 0);
    assert_eq!(folder.json("verify u.plan", 0)["regions"].as_array().unwrap().len(), 3);
}

#[test]
fn bad_numbers_and_graphs_with_no_loop_get_clear_answers() {
    let folder = with_audio();
    folder.copy("examples", "fork.json");
    folder.json("plan audio.json --output staged.json", 0);
    for (arguments, message) in [
        ("audio.json --steps-in-flight 0", "not in 1..=64"),
        ("audio.json --steps-in-flight 65", "not in 1..=64"),
        ("audio.json --unroll 0", "0 is not in 1.."),
        ("audio.json --unroll 4000000000", "cannot unroll 4000000000 steps"),
        ("audio.json --steps-in-flight 2 --streams 4", "needs 5 streams"),
        ("fork.json --unroll 2", "no loop to unroll"),
        ("staged.json --steps-in-flight 2", "plan the graph that has no take"),
        ("model.onnx --steps-in-flight 2", "not to models"),
    ] {
        let outcome = folder.run(&format!("plan {arguments}"));
        assert!(outcome.status == 2 && outcome.stderr.contains(message), "{arguments}: {}", outcome.stderr);
    }
    let report = folder.json("plan fork.json --steps-in-flight 4 --streams 3", 0);
    assert_eq!(pick(report, ["period", "copies"]), json!([10, {"t": 2}]), "it becomes a loop");
}
