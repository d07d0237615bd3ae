use serde_json::json;

use super::{Bench, at, fake_token, find, utf16};
use crate::support::{assert_has, counted};

#[test]
fn files_and_logs_are_read_in_bounded_windows() {
    let bench = Bench::new();
    bench.write("a.txt", "one\r\ntwo\r\nthree");
    bench.write("sub/wide", utf16("é\nü\n", u16::to_le_bytes));
    bench.link("link", "a.txt");
    let listed = format!("a.txt\t15\nlink -> {}\nsub/\n", bench.path("a.txt"));
    assert_eq!(bench.text("list_directory", at("")), listed);
    bench.set_mode("a.txt", 0o640);
    let info = bench.ok("file_info", at("a.txt"));
    assert_eq!(json!([info["kind"], info["bytes"], info["mode"]]), json!(["file", 15, "640"]));
    assert_eq!(bench.ok("file_info", at("link"))["kind"], "symlink");

    assert_eq!(
        bench.ok("read_file", at("link")),
        json!({ "ok": true, "text": "one\r\ntwo\r\nthree" })
    );
    let window = bench.ok("read_file", json!({ "path": "a.txt", "offset": 2, "limit": 1 }));
    assert_eq!(window, json!({ "ok": true, "text": "two\r\n", "totalLines": 3, "nextOffset": 3 }));
    bench.refuses("read_file", json!({ "path": "a.txt", "offset": 4 }), "has 3 lines");
    bench.refuses("read_file", json!({ "path": "a.txt", "host": "other" }), "unknown field");
    let wide = bench.ok("read_file", at("sub/wide"));
    assert_eq!(wide, json!({ "ok": true, "text": "é\nü\n", "encoding": "utf-16le" }));
    bench.write("latin", b"caf\xe9");
    assert_eq!(bench.ok("read_file", at("latin"))["hasInvalidBytes"], true);
    bench.write("binary", b"a\0b");
    bench.refuses("read_file", at("binary"), "binary");

    bench.write("long", counted(30_000));
    let first = bench.ok("read_file", at("long"));
    assert_has(first["cut"].to_string(), "go on with offset");
    let rest = bench.text("read_file", json!({ "path": "long", "offset": first["nextOffset"] }));
    assert!(first["text"].as_str().unwrap().to_owned() + &rest == counted(30_000));

    bench.write("log", counted(100_000));
    assert_eq!(bench.text("tail_logs", json!({ "path": "log", "lines": 2 })), "99999\n100000\n");
    assert_eq!(bench.text("tail_logs", at("log")).lines().count(), 100);
    assert_eq!(bench.text("tail_logs", json!({ "path": "sub/wide", "lines": 1 })), "ü\n");
    let most = bench.ok("tail_logs", json!({ "path": "log", "lines": 90_000 }));
    assert_has(most["cut"].to_string(), "search_logs");
    let input = json!({ "path": "log", "pattern": "^5.$", "context": 1, "max_results": 1 });
    let found = bench.ok("search_logs", input);
    assert_eq!(found["text"], "49-49\n50:50\n");
    assert_has(found["cut"].to_string(), "more matches");
    let input = json!({ "path": "log", "pattern": "^77$", "context": 1 });
    assert_eq!(bench.text("search_logs", input), "76-76\n77:77\n78-78\n");

    let body = format!("{}\n", "Qk".repeat(32)).repeat(3);
    bench.write("key", format!("-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n"));
    assert_eq!(bench.text("read_file", json!({ "path": "key", "offset": 3, "limit": 1 })), "***");
    assert!(!bench.text("tail_logs", json!({ "path": "key", "lines": 2 })).contains("Qk"));
}

#[test]
fn a_search_skips_what_ripgrep_would_and_keeps_its_order() {
    let bench = Bench::new();
    bench.write(".gitignore", "*.log\n/built\n");
    bench.write("src/.gitignore", "!kept.log\n");
    for name in [".git/x", "node_modules/x", "built/x", "src/a.log", "src/kept.log", "z.md"] {
        bench.write(name, "needle\n");
    }
    bench.write("src/a.rs", "hay\r\nneedle\r\nÉTÉ\r\n");
    bench.write("binary", "\0needle\n");
    let search = |input| bench.text("search_code", input);
    let all = "z.md:1:needle\nsrc/a.rs:2:needle\nsrc/kept.log:1:needle\n";
    assert_eq!(search(find("", "^needle$")), all);
    assert_eq!(search(find("src", "needle")), "a.rs:2:needle\nkept.log:1:needle\n");
    assert_eq!(search(find("src/a.log", "needle")), "a.log:1:needle\n");
    assert_eq!(search(find("", r"(?i)é\wé")), "src/a.rs:3:ÉTÉ\n");
    for include in ["*.{rs,py}", ".rs", "src/*.rs"] {
        let input = json!({ "path": "", "pattern": "needle", "include": include });
        assert_eq!(search(input), "src/a.rs:2:needle\n", "{include}");
    }
    bench.refuses("search_code", find("", "("), "not valid");

    bench.write("minified", format!("{}{}", " ".repeat(380), fake_token()));
    let clipped = format!("minified:1:{}ghp_*** [20 more bytes]\n", " ".repeat(380));
    assert_eq!(search(find("", "ghp_")), clipped);

    bench.write(&format!("deep/{}file", "d/".repeat(65)), "needle");
    assert_has(
        bench.ok("search_code", find("deep", "needle"))["cut"].to_string(),
        "64 levels down",
    );

    let names: Vec<_> = (0..400).map(|it| format!("{}/{:02}", it / 50, it % 50)).collect();
    names.iter().for_each(|name| drop(bench.write(&format!("many/{name}"), "pin\n")));
    let first: String = names[..100].iter().map(|name| format!("{name}:1:pin\n")).collect();
    for _ in 0..3 {
        let found = bench.ok("search_code", find("many", "pin"));
        assert_eq!(found["text"], first);
        assert_has(found["cut"].to_string(), "max_results");
    }
    let exact =
        bench.ok("search_code", json!({ "path": "many", "pattern": "pin", "max_results": 400 }));
    assert_eq!(json!([exact["matches"], exact["cut"]]), json!([400, null]));
}

#[test]
fn a_project_is_described_and_its_secrets_are_located_but_not_shown() {
    let bench = Bench::new();
    bench.write("Cargo.toml", "[package]\n");
    bench.write("README.md", "# It\n");
    bench.write(".gitignore", ".env\n");
    bench.write("src/main.rs", "// TODO: one\n// FIXME: two\nlet password = read();\n");
    let url = "postgres://app:hunter2hunter@db/app";
    bench.write(".env", format!("A=1\nGH={}\nDB={url}\nDB_PASSWORD=hunter2hunter\n", fake_token()));

    let scan = bench.ok("secret_scan", at(""));
    let text = ".env:2: GitHub token\n.env:3: password in a URL\n.env:4: assigned secret\n";
    assert_eq!(scan, json!({ "ok": true, "text": text, "findings": 3, "filesScanned": 5 }));
    let short = bench.ok("secret_scan", json!({ "path": "", "max_files": 2 }));
    assert_eq!(short["filesScanned"], 2);
    assert_has(short["cut"].to_string(), "max_files");

    let analysis = bench.ok("analyze_project", at(""));
    assert_eq!(json!([analysis["files"], analysis["lines"]]), json!([4, 6]));
    assert_eq!(analysis["extensions"][0]["extension"], "rs");
    assert_eq!(analysis["manifests"], json!(["Cargo.toml"]));
    assert_eq!(analysis["entryPoints"], json!(["src/main.rs"]));

    assert_has(bench.ok("project_health_check", at(""))["warnings"].to_string(), "no git state");
    let mut git = bench.0.agent.program("git");
    assert!(git.args(["init", "-qb", "trunk", &bench.path("")]).status().unwrap().success());
    let health = bench.ok("project_health_check", at(""));
    assert_eq!(json!([health["git"]["branch"], health["git"]["dirty"]]), json!(["trunk", true]));
    let facts = json!([health["hasReadme"], health["hasLicense"], health["todos"]]);
    assert_eq!(facts, json!([true, false, 2]));
}
