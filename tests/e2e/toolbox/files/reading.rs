use serde_json::json;

use super::{Harness, at, fake_token};
use crate::support::assert_has;

#[test]
fn a_project_is_described_and_its_secrets_are_located_but_not_shown() {
    let harness = Harness::new();
    harness.write("Cargo.toml", "[package]\n");
    harness.write("README.md", "# It\n");
    harness.write(".gitignore", ".env\n");
    harness.write("src/main.rs", "// TODO: one\n// FIXME: two\nlet password = read();\n");
    let url = "postgres://app:hunter2hunter@db/app";
    harness
        .write(".env", format!("A=1\nGH={}\nDB={url}\nDB_PASSWORD=hunter2hunter\n", fake_token()));

    let scan = harness.ok("secret_scan", at(""));
    let text = ".env:2: GitHub token\n.env:3: password in a URL\n.env:4: assigned secret\n";
    assert_eq!(scan, json!({ "ok": true, "text": text, "findings": 3, "filesScanned": 5 }));
    let short = harness.ok("secret_scan", json!({ "path": "", "max_files": 2 }));
    assert_eq!(short["filesScanned"], 2);
    assert_has(short["cut"].to_string(), "max_files");

    let analysis = harness.ok("analyze_project", at(""));
    assert_eq!(json!([analysis["files"], analysis["lines"]]), json!([4, 6]));
    assert_eq!(analysis["extensions"][0]["extension"], "rs");
    assert_eq!(analysis["manifests"], json!(["Cargo.toml"]));
    assert_eq!(analysis["entryPoints"], json!(["src/main.rs"]));

    assert_has(harness.ok("project_health_check", at(""))["warnings"].to_string(), "no git state");
    let mut git = harness.0.agent.program("git");
    assert!(git.args(["init", "-qb", "trunk", &harness.path("")]).status().unwrap().success());
    let health = harness.ok("project_health_check", at(""));
    assert_eq!(json!([health["git"]["branch"], health["git"]["dirty"]]), json!(["trunk", true]));
    let facts = json!([health["hasReadme"], health["hasLicense"], health["todos"]]);
    assert_eq!(facts, json!([true, false, 2]));
}
