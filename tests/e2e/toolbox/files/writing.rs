use std::{fs, thread};

use serde_json::json;

use super::{Harness, at, fake_token, put, swap, utf16};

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

#[test]
fn an_edit_changes_no_other_byte_and_loses_no_other_edit() {
    let harness = Harness::new();
    let (old, new) = ("é\r\nb\r\nc\r\nlone\nd", "é\r\nx\r\ny\r\nz\r\nlone\nd");
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(text, u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    for encode in encodings {
        harness.write("file", encode(old));
        harness.ok("edit_file", swap("file", "b\nc", "x\ny\nz"));
        assert_eq!(harness.bytes("file"), encode(new));
    }
    harness.write("file", "a\r\nb\r\nc\r\n");
    harness.ok("edit_file", swap("file", "\nb\n", " "));
    assert_eq!(harness.bytes("file"), b"a c\r\n");
    let odd = [utf16("a", u16::to_le_bytes), vec![1]].concat();
    for (content, cause) in [(&b"a caf\xe9"[..], "neither"), (&odd, "neither"), (b"a\0", "NUL")] {
        harness.write("file", content);
        harness.refuses("edit_file", swap("file", "a", "b"), cause);
        assert_eq!(harness.bytes("file"), content);
    }

    harness.write("file", "aaa b b b");
    harness.refuses("edit_file", swap("file", "b", "c"), "occurs 3 times");
    harness.refuses("edit_file", swap("file", "aa", "c"), "overlap");
    harness.refuses("edit_file", swap("file", "z", "c"), "not in the file");
    harness.refuses("edit_file", swap("file", "", "c"), "empty");
    let every = json!({ "path": "file", "old_text": "b", "new_text": "bb", "all": true });
    assert_eq!(harness.ok("edit_file", every)["replacements"], 3);
    assert_eq!(harness.bytes("file"), b"aaa bb bb bb");

    // The padding makes each edit long enough to overlap the others.
    let padding = ".".repeat(2 << 20);
    harness.write("file", format!("abcdefgh{padding}"));
    thread::scope(|scope| {
        for letter in ('a'..='h').map(String::from) {
            let harness = &harness;
            scope.spawn(move || {
                harness.ok("edit_file", swap("file", &letter, &letter.to_uppercase()))
            });
        }
    });
    assert!(harness.bytes("file") == format!("ABCDEFGH{padding}").as_bytes());
}

#[test]
fn an_edit_does_not_undo_what_another_program_writes_meanwhile() {
    let harness = Harness::new();
    let path = harness.write("big", format!("old{}", "\r\n".repeat(4 << 20)));
    let input = json!({ "path": path, "old_text": "old", "new_text": "new" }).to_string();
    let mut edit = harness.0.console.spawn(&["console", "call", "box", "edit_file", &input]);
    // The file has been read by the time that its replacement is being written.
    let has_draft = || fs::read_dir(harness.path("")).unwrap().count() > 1;
    while !has_draft() && !edit.has_exited() {
        thread::yield_now();
    }
    let mut file = fs::File::options().append(true).open(&path).unwrap();
    std::io::Write::write_all(&mut file, b"theirs").unwrap();
    let is_done = edit.finish().json()["ok"] == true;
    let content = harness.bytes("big");
    assert!(content.ends_with(b"theirs"));
    assert_eq!(content.starts_with(b"new"), is_done);
}
