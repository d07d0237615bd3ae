use ac_verb_test::assert_has;
use serde_json::json;

use super::{Harness, at, fake_token, find, utf16};

/// What `seq 1 N` prints.
fn counted(to: usize) -> String {
    (1..=to).map(|number| format!("{number}\n")).collect()
}

#[test]
fn files_and_logs_are_read_in_bounded_windows() {
    let harness = Harness::new();
    harness.write("a.txt", "one\r\ntwo\r\nthree");
    harness.write("sub/wide", utf16("é\nü\n", u16::to_le_bytes));
    harness.link("link", "a.txt");
    let listed = format!("a.txt\t15\nlink -> {}\nsub/\n", harness.path("a.txt"));
    assert_eq!(harness.text("list_directory", at("")), listed);
    harness.set_mode("a.txt", 0o640);
    let info = harness.ok("file_info", at("a.txt"));
    assert_eq!(json!([info["kind"], info["bytes"], info["mode"]]), json!(["file", 15, "640"]));
    assert_eq!(harness.ok("file_info", at("link"))["kind"], "symlink");

    assert_eq!(
        harness.ok("read_file", at("link")),
        json!({ "ok": true, "text": "one\r\ntwo\r\nthree" })
    );
    let window = harness.ok("read_file", json!({ "path": "a.txt", "offset": 2, "limit": 1 }));
    assert_eq!(window, json!({ "ok": true, "text": "two\r\n", "totalLines": 3, "nextOffset": 3 }));
    harness.refuses("read_file", json!({ "path": "a.txt", "offset": 4 }), "has 3 lines");
    harness.refuses("read_file", json!({ "path": "a.txt", "host": "other" }), "unknown field");
    let wide = harness.ok("read_file", at("sub/wide"));
    assert_eq!(wide, json!({ "ok": true, "text": "é\nü\n", "encoding": "utf-16le" }));
    harness.write("latin", b"caf\xe9");
    assert_eq!(harness.ok("read_file", at("latin"))["hasInvalidBytes"], true);
    harness.write("binary", b"a\0b");
    harness.refuses("read_file", at("binary"), "binary");

    harness.write("long", counted(30_000));
    let first = harness.ok("read_file", at("long"));
    assert_has(first["cut"].to_string(), "go on with offset");
    let rest = harness.text("read_file", json!({ "path": "long", "offset": first["nextOffset"] }));
    assert!(first["text"].as_str().unwrap().to_owned() + &rest == counted(30_000));

    harness.write("log", counted(100_000));
    assert_eq!(harness.text("tail_logs", json!({ "path": "log", "lines": 2 })), "99999\n100000\n");
    assert_eq!(harness.text("tail_logs", at("log")).lines().count(), 100);
    assert_eq!(harness.text("tail_logs", json!({ "path": "sub/wide", "lines": 1 })), "ü\n");
    let most = harness.ok("tail_logs", json!({ "path": "log", "lines": 90_000 }));
    assert_has(most["cut"].to_string(), "search_logs");
    let input = json!({ "path": "log", "pattern": "^5.$", "context": 1, "max_results": 1 });
    let found = harness.ok("search_logs", input);
    assert_eq!(found["text"], "49-49\n50:50\n");
    assert_has(found["cut"].to_string(), "more matches");
    let input = json!({ "path": "log", "pattern": "^77$", "context": 1 });
    assert_eq!(harness.text("search_logs", input), "76-76\n77:77\n78-78\n");

    let body = format!("{}\n", "Qk".repeat(32)).repeat(3);
    harness.write("key", format!("-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n"));
    assert_eq!(harness.text("read_file", json!({ "path": "key", "offset": 3, "limit": 1 })), "***");
    assert!(!harness.text("tail_logs", json!({ "path": "key", "lines": 2 })).contains("Qk"));
}

#[test]
fn a_search_shows_no_line_of_a_private_key() {
    let harness = Harness::new();
    let body = format!("{}\r\n", "Qk".repeat(32)).repeat(3);
    let text =
        format!("-----BEGIN PRIVATE KEY-----\r\n{body}Qk==\r\n-----END PRIVATE KEY-----\r\nQk\r\n");
    let marked = format!("\u{feff}{text}");
    let wide = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    for content in [text.into_bytes(), marked.into_bytes(), wide] {
        harness.write("key", content);
        let lines =
            harness.text("search_logs", json!({ "path": "key", "pattern": "Qk", "context": 0 }));
        assert_eq!(lines, "2:***\n3:***\n4:***\n5:***\n7:Qk\n");
        let found = harness.text("search_code", json!({ "path": ".", "pattern": "Qk" }));
        assert_eq!(found.replace("key:", ""), lines);
    }
    let late = format!("\u{feff}{}\n-----BEGIN PRIVATE KEY-----\n{body}", "密".repeat(50_000));
    harness.write("key", Vec::from_iter(late.encode_utf16().flat_map(u16::to_le_bytes)));
    let found = harness.text("search_code", json!({ "path": ".", "pattern": "Qk" }));
    assert_eq!(found, "key:3:***\nkey:4:***\nkey:5:***\n");
}

#[test]
fn a_search_skips_what_ripgrep_would_and_keeps_its_order() {
    let harness = Harness::new();
    harness.write(".gitignore", "*.log\n/built\n");
    harness.write("src/.gitignore", "!kept.log\n");
    for name in [".git/x", "node_modules/x", "built/x", "src/a.log", "src/kept.log", "z.md"] {
        harness.write(name, "needle\n");
    }
    harness.write("src/a.rs", "hay\r\nneedle\r\nÉTÉ\r\n");
    harness.write("binary", "\0needle\n");
    let search = |input| harness.text("search_code", input);
    let all = "z.md:1:needle\nsrc/a.rs:2:needle\nsrc/kept.log:1:needle\n";
    assert_eq!(search(find("", "^needle$")), all);
    assert_eq!(search(find("src", "needle")), "a.rs:2:needle\nkept.log:1:needle\n");
    assert_eq!(search(find("src/a.log", "needle")), "a.log:1:needle\n");
    assert_eq!(search(find("", r"(?i)é\wé")), "src/a.rs:3:ÉTÉ\n");
    for include in ["*.{rs,py}", ".rs", "src/*.rs"] {
        let input = json!({ "path": "", "pattern": "needle", "include": include });
        assert_eq!(search(input), "src/a.rs:2:needle\n", "{include}");
    }
    harness.refuses("search_code", find("", "("), "not valid");

    harness.write("minified", format!("{}{}", " ".repeat(380), fake_token()));
    let clipped = format!("minified:1:{}ghp_*** [20 more bytes]\n", " ".repeat(380));
    assert_eq!(search(find("", "ghp_")), clipped);

    harness.write(&format!("deep/{}file", "d/".repeat(65)), "needle");
    assert_has(
        harness.ok("search_code", find("deep", "needle"))["cut"].to_string(),
        "64 levels down",
    );

    let names: Vec<_> = (0..400).map(|it| format!("{}/{:02}", it / 50, it % 50)).collect();
    names.iter().for_each(|name| drop(harness.write(&format!("many/{name}"), "pin\n")));
    let first: String = names[..100].iter().map(|name| format!("{name}:1:pin\n")).collect();
    for _ in 0..3 {
        let found = harness.ok("search_code", find("many", "pin"));
        assert_eq!(found["text"], first);
        assert_has(found["cut"].to_string(), "max_results");
    }
    let exact =
        harness.ok("search_code", json!({ "path": "many", "pattern": "pin", "max_results": 400 }));
    assert_eq!(json!([exact["matches"], exact["cut"]]), json!([400, null]));
}
