use serde_json::json;

use crate::support::{Origin, on_every_transport};

#[test]
fn repositories_are_listed_read_and_pulled() {
    on_every_transport(
        |_| {},
        |legacy| {
            let root = legacy.world.agent.path("repos");
            let missing =
                json!({ "ok": true, "root": root, "repos": [], "reason": "root missing" });
            assert_eq!(legacy.call("repos.list", json!({})).ok(), missing);

            let origin = Origin::new(&legacy.world.agent);
            let path = origin.clone_as("my.app");
            let listed = json!([{ "name": "my.app", "path": path, "ownerName": null }]);
            assert_eq!(
                legacy.call("repos.list", json!({})).ok(),
                json!({ "ok": true, "root": root, "repos": listed })
            );
            let status = json!({
                "ok": true, "name": "my.app", "path": path, "ownerName": null, "branch": "trunk",
                "defaultBranch": "trunk", "upstream": "origin/trunk", "ahead": 0, "behind": 0,
                "dirty": false, "inProgress": false, "fetchedAt": null,
            });
            assert_eq!(legacy.call("repos.status", json!({ "name": "my.app" })).ok(), status);

            origin.commit();
            let pull = |dry_run| {
                let row = &legacy
                    .call("repos.pull", json!({ "name": "my.app", "dryRun": dry_run }))
                    .ok()["row"];
                json!([row["status"], row["reason"]])
            };
            assert_eq!(pull(true), json!(["would", "dry-run"]));
            assert_eq!(pull(false), json!(["updated", null]));
            assert_eq!(pull(false), json!(["current", null]));
            legacy.world.agent.write("repos/my.app/file", "changed");
            assert_eq!(pull(false), json!(["skipped", "dirty"]));

            legacy
                .call("repos.pull", json!({ "name": "my.app", "dryRun": "yes" }))
                .refused_saying(400, "boolean");
            for name in ["other", ".", "..", "../origin", "my.app/", "my.app\0"] {
                for verb in ["repos.status", "repos.pull"] {
                    legacy.call(verb, json!({ "name": name })).refused(404, "no such repo");
                }
            }
        },
    );
}

#[test]
fn a_repository_that_is_listed_can_be_named_on_every_transport() {
    on_every_transport(
        |_| {},
        |legacy| {
            let origin = Origin::new(&legacy.world.agent);
            for name in ["a b", "é", "-x", "100% $(a);'b'?#+"] {
                let clone = origin.clone_as("new");
                std::fs::rename(&clone, clone.with_file_name(name)).unwrap();
                origin.commit();
                assert_eq!(legacy.call("repos.status", json!({ "name": name })).ok()["name"], name);
                let pulled = legacy.call("repos.pull", json!({ "name": name })).ok();
                assert_eq!(pulled["row"]["status"], "updated");
            }
        },
    );
}
