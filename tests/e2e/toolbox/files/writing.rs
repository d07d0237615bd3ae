use std::fs;

use serde_json::json;

use super::{Harness, at, fake_token, put, swap};

#[test]
fn a_write_is_whole_and_keeps_the_mode_and_a_delete_follows_no_link() {
    let harness = Harness::new();
    let input = json!({ "path": "a/b/run", "content": "", "mkdir": false });
    harness.refuses("write_file", input, "cannot write");
    assert_eq!(harness.ok("write_file", put("a/b/run", "one"))["created"], true);
    harness.set_mode("a/b/run", 0o750);
    let earlier = fs::File::open(harness.path("a/b/run")).unwrap();
    assert_eq!(harness.ok("write_file", put("a/b/run", "two"))["created"], false);
    assert_eq!((harness.bytes("a/b/run"), harness.mode("a/b/run")), (b"two".into(), 0o750));
    assert_eq!(std::io::read_to_string(earlier).unwrap(), "one");
    assert_eq!(fs::read_dir(harness.path("a/b")).unwrap().count(), 1);
    harness.set_mode("a/b/run", 0o444);
    harness.refuses("write_file", put("a/b/run", "three"), "read-only");
    harness.refuses("write_file", put("a", ""), "a folder");

    let settings = format!("key = {}\nport = 1\n", fake_token());
    harness.write("settings", &settings);
    let shown = harness.text("read_file", at("settings"));
    harness.refuses("write_file", put("settings", &shown), "edit_file");
    harness.ok("edit_file", swap("settings", "port = 1", "port = 2"));
    assert_eq!(harness.bytes("settings"), settings.replace("port = 1", "port = 2").as_bytes());

    harness.write("kept/file", "");
    harness.link("a/link", "kept");
    harness.link("link", "kept");
    assert_eq!(harness.ok("delete_path", at("a"))["deleted"], 4);
    assert_eq!(harness.ok("delete_path", at("link"))["deleted"], 1);
    assert!(!harness.has("a") && !harness.has("link") && harness.has("kept/file"));
    harness.refuses("delete_path", at("a"), "cannot delete");
}
