use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use serde_json::{Value, json};

use crate::support::{Origin, Relay, Verdict, World, assert_has, read};

fn pull(world: &World, name: &str) -> Value {
    world.call("repos.pull", json!({ "name": name }))["row"].take()
}

#[test]
fn the_list_has_the_roots_checkouts_by_name_and_nothing_outside_it() {
    let world = World::new();
    let root = world.agent.path("repos");
    assert_eq!(
        world.call("repos.list", json!({})),
        json!({ "ok": true, "root": root, "repos": [], "reason": "root missing" })
    );
    let origin = Origin::new(&world.agent);
    let app = origin.clone_as("app");
    origin.git(&origin.clone_as("zed"), "remote set-url origin git@github.com:acme/zed.git");
    origin.git(&app, "worktree add -q ../linked");
    world.agent.write("repos/plain/file", "");
    symlink(world.agent.path("origin"), root.join("outside")).unwrap();
    let repo = |name: &str, owner_name| json!({ "name": name, "path": root.join(name), "ownerName": owner_name });
    let repos = [repo("app", None), repo("linked", None), repo("zed", Some("acme/zed"))];
    assert_eq!(
        world.call("repos.list", json!({})),
        json!({ "ok": true, "root": root, "repos": repos })
    );
}

#[test]
fn a_name_is_an_allowlist_entry_and_never_a_path() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let app = origin.clone_as("app");
    origin.clone_as("a;b");
    assert_eq!(world.call("repos.status", json!({ "name": "a;b" }))["name"], "a;b");
    symlink(world.agent.path("origin"), world.agent.path("repos/outside")).unwrap();
    for name in [
        "",
        ".",
        "..",
        "../origin",
        "app/",
        "app/.",
        "APP",
        "app;b",
        "outside",
        app.to_str().unwrap(),
    ] {
        for verb in ["repos.status", "repos.pull"] {
            assert_eq!(
                world.call(verb, json!({ "name": name }))["error"],
                "no such repo",
                "{verb} {name}"
            );
        }
    }
}

#[test]
fn status_reads_local_refs_and_does_not_fetch() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let app = origin.clone_as("app");
    origin.commit();
    let status = || world.call("repos.status", json!({ "name": "app" }));
    let mut expected = json!({
        "ok": true, "name": "app", "path": app, "ownerName": null, "branch": "trunk", "defaultBranch": "trunk",
        "upstream": "origin/trunk", "ahead": 0, "behind": 0, "dirty": false, "inProgress": false, "fetchedAt": null,
    });
    assert_eq!(status(), expected);
    origin.git(&app, "fetch -q");
    origin.commit_in(&app);
    origin.commit_in(&app);
    fs::write(app.join("untracked"), "").unwrap();
    (expected["ahead"], expected["behind"], expected["dirty"]) = (json!(2), json!(1), json!(true));
    let fetched_at = app.join(".git/FETCH_HEAD").metadata().unwrap().modified().unwrap();
    expected["fetchedAt"] = json!(ac_protocol::timestamp(fetched_at));
    assert_eq!(status(), expected);
}

#[test]
fn a_fetch_finds_new_commits_in_a_dirty_checkout_and_one_that_fails_leaves_no_time() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let app = origin.clone_as("app");
    origin.commit();
    fs::write(app.join("untracked"), "").unwrap();
    let call = |verb| world.call(verb, json!({ "name": "app" }));
    let fetched = call("repos.fetch");
    assert!(fetched["behind"] == 1 && fetched["fetchedAt"].is_i64(), "{fetched}");

    origin.git(&app, "remote set-url origin /nowhere");
    assert_eq!(call("repos.fetch")["ok"], false);
    assert_eq!(call("repos.status")["fetchedAt"], json!(null));
}

#[test]
fn a_pull_fast_forwards_after_a_dry_run_that_does_not() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let app = origin.clone_as("app");
    let hook =
        world.agent.write("repos/app/.git/hooks/post-merge", "#!/bin/sh\ntouch $HOME/hooked\n");
    fs::set_permissions(hook, fs::Permissions::from_mode(0o755)).unwrap();
    let (from, to) = (origin.git(&app, "rev-parse HEAD"), origin.commit());
    let row = |status, reason| json!({ "name": "app", "status": status, "reason": reason, "detail": null, "branch": "trunk", "ahead": 0, "behind": 1, "from": from, "to": to });
    assert_eq!(
        world.call("repos.pull", json!({ "name": "app", "dryRun": true })),
        json!({ "ok": true, "row": row("would", Some("dry-run")) })
    );
    assert_eq!(origin.git(&app, "rev-parse HEAD"), from);
    assert_eq!(pull(&world, "app"), row("updated", None));
    assert_eq!(origin.git(&app, "rev-parse HEAD"), to);
    assert_eq!(pull(&world, "app")["status"], "current");
    assert!(!world.agent.path("hooked").exists());
}

#[test]
fn each_of_the_six_guards_skips_a_pull_and_changes_nothing() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let guarded = [
        ("dirty", "dirty"),
        ("branch", "branch"),
        ("detached", "branch"),
        ("merging", "in-progress"),
        ("alone", "no-upstream"),
        ("diverged", "diverged"),
    ];
    let [dirty, branch, detached, merging, alone, diverged] =
        guarded.map(|(name, _)| origin.clone_as(name));
    fs::write(dirty.join("file"), "edited").unwrap();
    origin.git(&branch, "switch -q -c feature --track origin/trunk");
    origin.git(&detached, "switch -q --detach");
    origin.git(&alone, "branch --unset-upstream");
    origin.commit_in(&diverged);
    origin.commit_in(&merging);
    origin.commit();
    origin.git(&merging, "pull -q --no-rebase --no-commit -s ours");
    origin.commit_in(&origin.clone_as("ahead"));

    for (name, reason) in guarded.into_iter().chain([("ahead", "ahead")]) {
        let path = world.agent.path(&format!("repos/{name}"));
        let state = || (origin.git(&path, "rev-parse HEAD"), read(path.join("file")));
        let (before, row) = (state(), pull(&world, name));
        assert_eq!((&row["status"], &row["reason"]), (&json!("skipped"), &json!(reason)), "{name}");
        assert_eq!(state(), before);
    }
}

#[test]
fn a_broken_checkout_is_not_a_repo_even_inside_another() {
    let world = World::new();
    Origin::new(&world.agent).git(&world.agent.path(""), "init -q");
    world.agent.write("repos/broken/.git/stray", "");
    let row = pull(&world, "broken");
    assert_eq!((&row["status"], &row["reason"]), (&json!("error"), &json!("not-a-repo")));
}

#[test]
fn a_remote_that_wants_a_password_fails_the_fetch_without_a_prompt() {
    let (world, remote) = (World::new(), Relay::new());
    remote.guard(|_| {
        Verdict::Answer("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"".into())
    });
    let origin = Origin::new(&world.agent);
    origin.git(
        &origin.clone_as("app"),
        &format!("remote set-url origin http://{}/app.git", remote.address),
    );
    let row = pull(&world, "app");
    assert_eq!((&row["status"], &row["reason"]), (&json!("error"), &json!("fetch-failed")));
    assert_has(row["detail"].as_str().unwrap(), "prompts disabled");
    world.agent.await_no_job_processes();
}

#[test]
fn a_registered_checkout_is_usable_at_once_and_until_it_is_removed() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    origin.clone_as("app");
    world.agent.run(&["repos", "add", "repos"]).fails(1, "has no .git");
    world.agent.run(&["repos", "add", "origin", "--name", "app"]).fails(1, "already the name of");
    for _ in 0..2 {
        assert_eq!(
            world.agent.run(&["repos", "add", "./origin/"]).ok().out(),
            "Registered origin.\n"
        );
    }
    let ran = world.attach(&["--repo", "origin"], "pwd").finish().ok();
    assert_eq!(Path::new(ran.out().trim()), world.agent.path("origin").canonicalize().unwrap());
    assert_eq!(world.agent.run(&["repos", "--json"]).json().as_array().unwrap().len(), 2);
    world.agent.run(&["repos", "remove", "repos/app"]).fails(1, "is not registered");
    world.agent.run(&["repos", "remove", "./origin"]).ok();
    world.attach(&["--repo", "origin"], "true").finish().fails(125, "no such repo");
}

#[test]
fn a_pull_from_a_silent_remote_does_not_outlive_a_killed_agent() {
    let mut world = World::new();
    let remote = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = Origin::new(&world.agent);
    let set_url = format!("remote set-url origin http://{}/app.git", remote.local_addr().unwrap());
    origin.git(&origin.clone_as("app"), &set_url);
    let _pull = world.console.spawn(&["console", "call", "box", "repos.pull", r#"{"name":"app"}"#]);
    let _unanswered = remote.accept().unwrap();
    world.agent.kill();
    world.agent.await_no_job_processes();
}
