//! The manual keeps its word.

use std::path::{Path, PathBuf};

use anabranch::{KernelGraph, Plan};
use anabranch_tests::entries;
use serde_json::Value;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

fn pages() -> impl Iterator<Item = PathBuf> {
    entries(&root().join("docs")).into_iter().filter(|path| path.extension() == Some("md".as_ref()))
}

fn sources(folder: &Path) -> String {
    let text = |path: &Path| {
        if path.is_dir() { sources(path) } else { std::fs::read_to_string(path).unwrap_or_default() }
    };
    entries(folder).iter().map(|path| text(path)).collect()
}

#[test]
fn each_row_of_the_porting_page_names_a_test_that_exists() {
    let tests =
        ["core/tests", "host/tests", "tests/tests"].map(|folder| sources(&root().join(folder))).concat();
    let page = read("docs/porting.md");
    let rows: Vec<_> =
        page.lines().filter(|line| line.starts_with("| ") && !line.ends_with("| Test |")).collect();
    assert!(rows.len() > 100);
    for row in rows {
        let name = row.rsplit('|').nth(1).unwrap().trim().trim_matches('`');
        assert!(tests.contains(&format!("\nfn {name}(")), "{row}");
    }
}

#[test]
fn each_page_is_in_the_index_and_has_its_rust_compiled() {
    let readme = read("README.md");
    let compiled = ["tests/src/lib.rs", "host/src/generate/text/mod.rs", ".ci/install"].map(read).concat();
    let index = readme.split_once("## Manual").unwrap().1;
    for page in pages() {
        let name = format!("docs/{}", page.file_name().unwrap().display());
        assert!(index.contains(&name), "{name} is not in the index");
        assert!(!read(&page).contains("```rust") || compiled.contains(&name), "{name} is not compiled");
    }
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in pages().chain([root().join("README.md")]) {
        let text = read(&page);
        let prose: String = text.split("```").step_by(2).collect();
        for link in prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0) {
            let (file, wanted) = link.split_once('#').map_or((link, None), |(file, part)| (file, Some(part)));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has = |wanted| {
                let text = read(&target);
                text.lines()
                    .filter_map(|line| line.split_once("# "))
                    .any(|(_, heading)| anchor(heading) == wanted)
            };
            let is_sound = link.starts_with("https://") || (target.exists() && wanted.is_none_or(has));
            assert!(is_sound, "{}: {link}", page.display());
        }
    }
}

#[test]
fn the_json_of_the_formats_page_is_what_it_is_said_to_be() {
    let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let page = read("docs/formats.md");
    let blocks = page.split("```json").skip(1).map(|rest| parse(rest.split_once("```").unwrap().0));
    let [mut graph, plan, looping, pipelined] = blocks.collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(graph, parse(&read("examples/fork.json")));

    graph["buffers"][1]["offset"] = 0.into();
    graph.as_object_mut().unwrap().extend(plan.as_object().unwrap().clone());
    assert_eq!(Plan::from_json(&graph.to_string()).unwrap().waits(), 1);
    let planned = KernelGraph::from_json(&read("examples/loop.json")).unwrap().plan(2).unwrap();
    assert_eq!(parse(&planned.to_json())["streams"], looping);
    assert_eq!(Plan::from_json(&pipelined.to_string()).unwrap().verified().plan().steps_in_flight(), 2);
}
