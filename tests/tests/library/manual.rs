//! The porting page keeps its word.

use std::path::Path;

use anabranch_tests::entries;

fn sources(folder: &Path) -> String {
    let text = |path: &Path| {
        if path.is_dir() { sources(path) } else { std::fs::read_to_string(path).unwrap_or_default() }
    };
    entries(folder).iter().map(|path| text(path)).collect()
}

#[test]
fn each_row_of_the_porting_page_names_a_test_that_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let tests =
        ["core/tests", "host/tests", "tests/tests"].map(|folder| sources(&root.join(folder))).concat();
    let page = std::fs::read_to_string(root.join("docs/porting.md")).unwrap();
    let rows: Vec<_> =
        page.lines().filter(|line| line.starts_with("| ") && !line.ends_with("| Test |")).collect();
    assert!(rows.len() > 100);
    for row in rows {
        let name = row.rsplit('|').nth(1).unwrap().trim().trim_matches('`');
        assert!(tests.contains(&format!("\nfn {name}(")), "{row}");
    }
}
