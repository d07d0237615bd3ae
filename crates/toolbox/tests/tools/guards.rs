use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;

use super::{Harness, at, find, put, swap};

#[test]
fn git_settings_and_a_read_only_machine_are_never_changed() {
    let harness = Harness::new();
    harness.write("repo/.git/config", "settings");
    harness.link("alias", "repo/.git");
    for name in ["bare/HEAD", "bare/objects/x", "bare/refs/x"] {
        harness.write(name, "");
    }
    for path in ["repo/.git/config", "alias/config", "new/.GiT/config", "new/.git", "bare/config"] {
        harness.refuses("write_file", put(path, "changed"), "`.git`");
    }
    harness.refuses("edit_file", swap("repo/.git/config", "settings", "changed"), "`.git`");
    for path in ["repo/.git/config", "repo/.git", "repo"] {
        harness.refuses("delete_path", at(path), "`.git`");
    }
    harness.refuses(
        "workspace_snapshot",
        json!({ "files": [harness.path("repo/.git/config")] }),
        "`.git`",
    );
    assert!(harness.text("read_file", at("repo/.git/config")) == "settings" && !harness.has("new"));
    harness.ok("write_file", put("repo/.gitignore", "before"));

    let file = "repo/.gitignore";
    let id = &harness.ok("workspace_snapshot", json!({ "files": [harness.path(file)] }))["id"];
    harness.write(file, "after");
    harness.0.configure("policy.paths = ['~/work']\npolicy.max_permission = 'read_only'");
    harness.refuses("write_file", put(file, ""), "read_only");
    harness.refuses("edit_file", swap(file, "after", ""), "read_only");
    harness.refuses("delete_path", at(file), "read_only");
    harness.refuses("rollback_changes", json!({ "id": id }), "read_only");
    assert_eq!(harness.text("read_file", at(file)), "after");
    assert_eq!(harness.ok("list_allowed_paths", json!({}))["readOnly"], true);
}

#[test]
fn a_folder_that_keeps_turning_into_a_link_leads_nowhere() {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let harness = Harness::new();
    let outside = harness.write("../outside/file", "private");
    harness.write("folder/file", "public");
    harness.link("link", "../outside");
    let (folder, link, stopped) =
        (harness.path("folder"), harness.path("link"), AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(Relaxed) {
                renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).unwrap();
            }
        });
        let (mut served, mut refused) = (0, 0);
        let deadline = Instant::now() + Duration::from_secs(90);
        // Calls are quick here, so many are needed for some to meet a swap halfway.
        while served < 50 || refused < 100 {
            assert!(Instant::now() < deadline, "the race did not go both ways");
            let calls = [
                ("read_file", at("folder/file")),
                ("search_code", find("", "p")),
                ("write_file", put("folder/new/file", "public")),
                ("delete_path", at("folder/file")),
                ("write_file", put("folder/file", "public")),
            ];
            for (tool, input) in calls {
                let answer = harness.call(tool, input);
                assert!(!answer.to_string().contains("private"), "{answer}");
                if tool == "write_file" {
                    *if answer["ok"] == true { &mut served } else { &mut refused } += 1;
                }
            }
        }
    });
    assert_eq!(fs::read_to_string(outside).unwrap(), "private");
    assert_eq!(fs::read_dir(harness.path("../outside")).unwrap().count(), 1);
}
