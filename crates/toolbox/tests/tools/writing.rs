use std::{fs, io::Write, thread};

use serde_json::json;

use super::{Harness, swap, utf16};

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
    let is_done = thread::scope(|scope| {
        let edit = scope.spawn(|| harness.call("edit_file", swap("big", "old", "new")));
        // The file has been read by the time that its replacement is being written.
        let has_draft = || fs::read_dir(harness.path("")).unwrap().count() > 1;
        while !has_draft() && !edit.is_finished() {
            thread::yield_now();
        }
        let mut file = fs::File::options().append(true).open(&path).unwrap();
        file.write_all(b"theirs").unwrap();
        edit.join().unwrap()["ok"] == true
    });
    let content = harness.bytes("big");
    assert!(content.ends_with(b"theirs"));
    assert_eq!(content.starts_with(b"new"), is_done);
}

#[cfg(target_os = "linux")]
#[test]
fn a_changed_file_keeps_its_access_list_and_its_attributes() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    // The owner and user 4321 may read and write, and the group may not.
    let entries = [(1u16, 6u16, !0u32), (2, 6, 4321), (4, 0, !0), (16, 6, !0), (32, 0, !0)];
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (kind, rights, id) in entries {
        acl.extend([&kind.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    let attributes = [("system.posix_acl_access", &acl[..]), ("user.note", b"mine")];
    let harness = Harness::new();
    harness.write("file", "old");
    for (name, value) in attributes {
        setxattr(harness.path("file"), name, value, XattrFlags::empty()).unwrap();
    }
    harness.ok("write_file", json!({ "path": "file", "content": "new" }));
    assert_eq!(fs::read(harness.path("file")).unwrap(), b"new");
    for (name, value) in attributes {
        let mut kept = [0; 100];
        let len = getxattr(harness.path("file"), name, &mut kept[..]).unwrap();
        assert_eq!(&kept[..len], value);
    }
}
